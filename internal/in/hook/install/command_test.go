package install

import (
	"reflect"
	"runtime"
	"testing"
)

func TestOnlyDsmIsTakenForDsm(t *testing.T) {
	const other, ours, custom = "another tool's", "dsm's", "the user's own line around dsm"
	for line, want := range map[string]string{
		"dsm hook":                                      ours,
		"dsm hook 2>>'a;b.log'":                         ours,
		`"$HOME/my bin/dsm" hook --strict`:              ours,
		`C:\bin\dsm.exe hook`:                           ours,
		"/opt/dsm-1.2 hook --agent codex":               ours,
		"/opt/rec hook --agent codex --data-dir=/x":     ours,
		"/opt/rec hook --agent codex --if-present":      ours,
		"/opt/rec hook --agent codex":                   other,
		"/bin/not-dsm hook":                             other,
		"dsm hooks":                                     other,
		"echo dsm hook":                                 other,
		"echo 'dsm hook":                                other,
		"# dsm hook":                                    other,
		"":                                              other,
		"dsm hook && say done":                          custom,
		"tee log | dsm hook":                            custom,
		"dsm hook\nsay done":                            custom,
		"dsm hook &":                                    custom,
		"DSM_KEY_DIR=/keys dsm hook":                    custom,
		"if true; then dsm hook --agent claude; fi":     custom,
		"say \"$(dsm hook --agent claude)\" >/dev/null": custom,
	} {
		got := other
		if command, found := parseCommand(line); command.Custom {
			got = custom
		} else if found {
			got = ours
		}
		if got != want {
			t.Errorf("%q is taken for %s, and is %s", line, got, want)
		}
	}
}

func TestFlagsHaveOneForm(t *testing.T) {
	command, _ := parseCommand(`~/bin/dsm hook --shard "a b" --strict --as=clerk --data-dir "$DIR"`)
	if want := (Command{Flags: []string{"--shard=a b", "--strict", "--as=clerk", "--data-dir"}}); !reflect.DeepEqual(command, want) {
		t.Errorf("got %+v", command)
	}
}

func TestCommandReadsBack(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the quoting is that of a POSIX shell")
	}
	for _, text := range []string{"", "a b", `it's`, `\w+$`, "a\nb", `"é"`, "`x`;*", "~", "#"} {
		written := Command{Program: "/" + text + "/dsm", Flags: []string{"--redact=" + text}}
		read, found := parseCommand(written.line(Claude))
		if !found || read.Custom || read.Program != written.Program || read.Flag("--redact") != text {
			t.Errorf("%s is read as %+v", written.line(Claude), read)
		}
	}
}
