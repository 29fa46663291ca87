package rule

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// zapRule is about a program that only these tests have.
var zapRule = Rules{{Effect: Deny, Command: Patterns{"zap -r -f"}}}

func verdictOn(rules Rules, command string) string {
	return cmp.Or(rules.Effect(rules.Match(CallOf("Bash", jsonx.Object{}.WithText("command", command), nil))), "allow")
}

// bench runs bash in a folder with a stand-in for zap, which notes its arguments, and one for sudo.
type bench struct{ bash, dir string }

func newBench(t *testing.T) bench {
	bash, err := exec.LookPath("bash")
	if err != nil || runtime.GOOS != "linux" {
		testenv.Missing(t, "bash with the GNU tools")
	}
	b := bench{bash, t.TempDir()}
	for name, script := range map[string]string{
		"zap":  `echo "$*" >> "${0%/*}/ran"`,
		"sudo": `while :; do case $1 in -u) shift 2;; -*) shift;; *) exec env "$@";; esac; done`,
		"-rf":  "",
	} {
		if err := os.WriteFile(filepath.Join(b.dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return b
}

// zaps reports whether a command runs zap with both flags.
func (b bench) zaps(t *testing.T, command string) bool {
	log := filepath.Join(b.dir, "ran")
	_ = os.Remove(log) // there may be none
	run := exec.CommandContext(t.Context(), b.bash, "-c", command+"\nwait")
	run.Dir, run.Env = b.dir, []string{"PATH=" + b.dir + ":" + os.Getenv("PATH"), "HOME=" + b.dir}
	_, _ = run.CombinedOutput() // what ran counts, however it ended, and the pipe waits for all of it
	ran, _ := os.ReadFile(log)
	for line := range strings.Lines(string(ran)) {
		has := func(flag string) bool {
			return slices.ContainsFunc(strings.Fields(line), func(arg string) bool {
				return arg[0] == '-' && !strings.HasPrefix(arg, "--") && strings.Contains(arg, flag)
			})
		}
		if has("r") && has("f") {
			return true
		}
	}
	return false
}

// In these, ⏎ is a line feed. Bash runs "zap -r -f" for each that is denied or asked, and for no other.
var spellings = map[string]string{
	Deny: `zap -rf x
zap x -f -r
zap -vfr
./zap -rf
"$PWD"/zap -rf
~/zap -rf
$HOME/zap -rf
\zap -rf
z\ap -\rf
'z'"a"p "-rf"
$'\x7a\141p' $'-\u0072f'
$"zap" -rf
za\⏎p -rf
{zap,-rf}
{,zap} -{r,f}
A=1 >/dev/null zap -rf
true && zap -rf; true
false || ! zap -rf
echo a | zap -rf |& cat
zap -rf &
(cd . && { zap -rf; })
echo "a $(zap -rf) b"
echo ` + "`echo \\`zap -rf\\``" + `
cat <(zap -rf)
x=$(zap -rf)
export x=$(zap -rf)
x=(a $(zap -rf))
: ${x:-$(zap -rf)}
x=abc; : ${x:$(zap -rf)0:1}
: $(( $(zap -rf) + 1 ))
[[ -n $(zap -rf) ]]
: > "out$(zap -rf)"
case $(zap -rf) in *) ;; esac
if true; then zap -rf; fi
for i in 1; do zap -rf; done
f() { zap -rf; }; f
time zap -rf
time -- zap -rf
coproc zap -rf
cat > notes.md <<E⏎$(zap -rf build)⏎E
sh <<E⏎zap -rf⏎E
sh <<'E'; true⏎zap -rf $x⏎E
bash -s a <<-E⏎	zap -rf⏎	E
sh <<E⏎echo \$(zap -rf)⏎E
sudo bash <<< 'zap -rf'
sh -c 'zap -rf'
bash -o pipefail -ec "sh -c 'zap -rf'"
bash --norc -c -- 'zap -rf'
eval 'zap -rf'
trap 'zap -rf' EXIT
command zap -rf
builtin command -p env ./zap -rf
exec -a other zap -rf
env -u X A=1 zap -rf
env --unset X -- zap -rf
env -S 'zap -r' -f
sudo -n -u root A=1 zap -rf
timeout -k 1 --signal TERM 60 zap -rf
nice -n5 nohup stdbuf -o L setsid -w zap -rf
flock lock zap -rf
flock lock -c 'zap -rf'
echo x | xargs -n 1 zap -rf
echo x | xargs -I{} sh -c 'zap -rf {}'
find . -name zap -exec zap -rf {} +
find . -name zap -exec true \; -execdir sh -c 'zap -rf' \;
zap -rf⏎fi`,
	Ask: `c=zap; $c -rf
$(echo zap) -rf
./za? -rf
./[z]ap -rf
{z..z}ap -rf
f=-rf; zap "$f"
f=f; zap -r$f
f='x -rf'; zap a$f
zap *
f() { zap "$@"; }; f -r -f
a=(-r -f); zap "${a[@]}"
sh -c 'zap "$@"' sh -rf
sh -c '"$0" -rf' zap
x='; zap -rf'; sh -c "echo $x"
x='zap -rf'; eval "$x"
echo zap -rf | sh
echo zap -rf | bash /dev/stdin
cat <<E | sh⏎zap -rf⏎E
{ sh; } <<< 'zap -rf'
bash <(echo zap -rf)
bash < <(echo zap -rf)
. <(echo zap -rf)
o=-c; sh "$o" 'zap -rf'
echo -rf | xargs zap
echo -rf | xargs -I@ zap @
echo zap -rf | xargs env
echo 'zap -rf' | xargs -d '\n' sh -c
find . -name zap -exec {} -rf \;
t='60 zap -rf'; timeout $t true
HOME=zap; ~ -rf
hash -p ./zap other; other -rf
shopt -s expand_aliases⏎alias z=zap⏎z -rf
: "${x:-'$(zap -rf)'}"`,
	"allow": `zap -r x
zap -r x; zap -f x
echo zap -rf
echo 'a; zap -rf' "b | zap -rf"
echo '$(zap -rf)' "\$(zap -rf)"
true # zap -rf
cat > notes.md <<'E'⏎zap -rf build⏎$(zap -rf)⏎E
cat > notes.md <<E⏎zap -rf build⏎E
sh -c 'echo zap -rf'
sh -c 'echo "$@"' zap -rf
sh <<E⏎echo zap -rf⏎E
command -v zap -rf
sudo -u zap echo -rf
timeout 60 echo zap -rf
zap -f *.o ./* "a$x" $? $((1+1))
zap --recursive-free
zap '*' \* "{-r,-f}"
echo x | xargs grep -rf zap
find . -name zap -exec zap -f {} +
x=$(echo a); echo $x "$x" > /dev/null
[ -f zap ] && echo -rf
bash --version
sh ./-rf; . ./-rf; sh < ./-rf`,
}

func TestVerdictsAgreeWithWhatBashRuns(t *testing.T) {
	b := newBench(t)
	for want, commands := range spellings {
		for command := range strings.SplitSeq(commands, "\n") {
			command = strings.ReplaceAll(command, "⏎", "\n")
			if got, ran := verdictOn(zapRule, command), b.zaps(t, command); got != want || ran != (want != "allow") {
				t.Errorf("%q: %s, want %s; bash ran it: %t", command, got, want, ran)
			}
		}
	}
}

// spelt returns a command of random spelling, which most often runs "zap -r -f".
func spelt(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	word := func(plain string) (written string) {
		for _, c := range plain {
			written += strings.NewReplacer("C", string(c), "X", fmt.Sprintf("%x", c)).Replace(pick("C", "C", "C", `\C`, "'C'", `"C"`, `$'\xX'`, `C""`, "C\\\n"))
		}
		return written
	}
	command := pick(word("zap"), word("zap"), word("./zap"), "./z[a]p", "{,zap}", "$(echo zap)", "echo zap") + " " +
		pick(word("-rf"), word("-f")+" x "+word("-r"), "-{r,f}", "-r?", `"$(echo -rf)"`, "${u:--fr}", "-r")
	for level := range random.IntN(4) {
		quoted, end := text.Shell(command), fmt.Sprint("END", level)
		double := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(command) + `"`
		wrapper := pick("", "env A=1 ", "sudo -u me ", "timeout 60 ", "nice -n 1 ", "command ", "nohup ", "echo x | xargs -n1 ")
		command = pick(
			"true && {\n"+command+"\n} | cat", "( "+command+"\n)", ": \"$( "+command+"\n)\"", "cat <( "+command+"\n)",
			fmt.Sprintf("f%d() { %s\n}; f%[1]d", level, command), "for i in 1; do "+command+"\ndone", "if "+command+"\nthen :; fi",
			wrapper+"bash -c "+quoted, wrapper+"bash -ec "+double, "eval "+quoted, "bash <<< "+quoted, "echo "+quoted+" | bash", "echo "+quoted,
			"bash <<'"+end+"'\n"+command+"\n"+end, "bash <<"+end+"\n"+command+"\n"+end, "find . -name zap -exec bash -c "+quoted+` \;`)
	}
	return command
}

func TestNothingThatRanADeniedProgramWasAllowed(t *testing.T) {
	b, random, seen := newBench(t), rand.New(rand.NewPCG(18, 1)), map[string]int{}
	for range 400 {
		command := spelt(random)
		verdict, ran := verdictOn(zapRule, command), b.zaps(t, command)
		if seen[fmt.Sprint(verdict, " ", ran)]++; ran && verdict == "allow" {
			t.Errorf("%q ran, and is allowed", command)
		}
	}
	if seen["deny true"] < 50 || seen["ask true"] < 50 || seen["allow false"] < 20 {
		t.Errorf("too few of one kind: %v", seen)
	}
}

// A character that the parser takes for the end, a space or a joined line must not hide what follows.
func TestNoCharacterHidesACommand(t *testing.T) {
	b := newBench(t)
	characters := []rune{0x2028, 0xfeff, 0xfffd, 0x10ffff}
	for c := rune(1); c <= 0xa0; c++ {
		characters = append(characters, c)
	}
	for _, c := range characters {
		for _, form := range []string{": %c; zap -rf", ": \"%c\"; zap -rf", ": #%c\nzap -rf", ": a%c#; zap -rf", ": \\%c\nzap -rf", "A=%c$(zap -rf) export B"} {
			if command := fmt.Sprintf(form, c); verdictOn(zapRule, command) == "allow" && b.zaps(t, command) {
				t.Errorf("%q ran, and is allowed", command)
			}
		}
	}
}

func FuzzShellText(f *testing.F) {
	for _, commands := range spellings {
		for command := range strings.SplitSeq(commands, "\n") {
			f.Add(strings.ReplaceAll(command, "⏎", "\n"))
		}
	}
	rules := append(Rules{{Effect: Ask, Command: Patterns{"git push --force* /a/*"}}, {Effect: Ask, Writes: Patterns{"*/.env"}}}, zapRule...)
	f.Fuzz(func(t *testing.T, command string) {
		verdictOn(rules, command)
		if got := verdictOn(rules, "zap -rf\n"+command); got == "allow" {
			t.Fatalf("%q hides the line before it", command)
		}
	})
}
