package client_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

// site is a collector in a process of its own, and a user who has only its address and a token.
type site struct {
	t           *testing.T
	owner, user *agenttest.Project
	address     string
	token       string
	server      *exec.Cmd
}

func newSite(t *testing.T) *site {
	s := &site{t: t, owner: agenttest.NewProject(t), user: agenttest.NewProject(t)}
	s.address = "unix:" + filepath.Join(openDir(t), "dsm.sock") // it reaches into a network namespace
	s.token = s.owner.Sh("dsm init >&2; dsm token add bot --shard sessions --shard notes --shard agent_memory")
	s.user.Env = []string{"DSM_SERVER=" + s.address, "DSM_TOKEN=" + s.token}
	s.start()
	t.Cleanup(s.kill)
	return s
}

// openDir has a short path, and any user may enter it.
func openDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "dsm") //nolint:usetesting // a socket's path is limited
	storetest.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	storetest.Check(t, os.Chmod(dir, 0o755))
	return dir
}

func (s *site) start() {
	s.server = exec.Command(testenv.Binary(s.t), "serve", "--listen", s.address)
	s.server.Dir, s.server.Env = s.owner.Dir, []string{"HOME=" + s.owner.Home}
	out, err := s.server.StdoutPipe()
	storetest.Check(s.t, err)
	storetest.Check(s.t, s.server.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	storetest.Check(s.t, err)
}

func (s *site) kill() {
	_ = s.server.Process.Kill()
	_ = s.server.Wait()
}

// fails requires the user's script to end with that code, print nothing, and say why.
func (s *site) fails(code int, script, why string) {
	s.t.Helper()
	if out := s.user.Try(script); out.Code != code || out.Stdout != "" || !strings.Contains(out.Stderr, why) || strings.Contains(out.Stderr, s.token) {
		s.t.Errorf("%s: %+v", script, out)
	}
}

func TestRealAgentsOutliveAKilledCollector(t *testing.T) {
	for _, agent := range agenttest.All {
		t.Run(agent.Name, func(t *testing.T) {
			s := newSite(t)
			s.user.Sh("dsm hook install " + agent.Name)
			expectNowhere(t, s.user.Dir, s.token)
			first := []agenttest.Call{agent.Shell("echo $DSM_TOKEN >/dev/stderr; echo x >> calc.py"), agent.Shell(fmt.Sprint("kill -9 ", s.server.Process.Pid)), agent.Shell("exit 3")}
			s.user.Run(agent, agenttest.Turn{Prompt: "First.", Replies: agenttest.Calls(first...)})
			s.kill()
			if out := s.user.Try("dsm flush"); out.Code != 1 {
				t.Errorf("with no collector, flush gave %+v", out)
			}
			killed := s.server.Process.Pid
			s.start()
			s.user.Run(agent, agenttest.Turn{Prompt: "Second.", Replies: agenttest.Calls(agent.Shell("true"))})
			s.user.Sh("dsm flush --wait 1m; dsm doctor")
			s.owner.ExpectActions("echo $DSM_TOKEN >/dev/stderr; echo x >> calc.py => ok", fmt.Sprint("kill -9 ", killed, " => ok"), "exit 3 => tool_error", "true => ok")
			if got := s.owner.Usage(); got != s.user.Served || got.Calls == 0 {
				t.Errorf("the trail counts %+v, and the model %+v", got, s.user.Served)
			}
			if changes := s.owner.OfType("file_change"); len(changes) != 1 || !strings.Contains(fmt.Sprint(changes[0].Content["diff"]), "+x") {
				t.Errorf("the changes are %+v", changes)
			}
			replay := s.owner.Sh("dsm verify >&2; dsm replay")
			var at []int
			for _, text := range []string{"First.", "calc.py", "kill -9", "exit 3", "Second."} {
				at = append(at, strings.Index(replay, text))
			}
			if at[0] < 0 || !slices.IsSorted(at) || strings.Contains(s.owner.Sh("dsm log --json"), s.token) {
				t.Errorf("the replay is\n%s", replay)
			}
			var again struct {
				Added   int `json:"added"`
				Present int `json:"already_present"`
			}
			storetest.Check(t, json.Unmarshal([]byte(s.user.Sh("dsm import --json --agent "+agent.Name)), &again))
			if again.Added > 0 || again.Present == 0 {
				t.Errorf("an import then gives %+v", again)
			}
		})
	}
}

func TestCommandsNeedNoRepository(t *testing.T) {
	s := newSite(t)
	out := s.user.Sh(`
		first=$(dsm append notes hello --attach calc.py)
		dsm append notes '{"n":1.0}' --link $first -q
		printf '1\r\n\n2\n' | dsm append notes --stdin | wc -l
		S=$(dsm session start --id s1)
		I=$(dsm session act $S refund '{"password":"hunter2-hunter2"}')
		dsm session confirm $I done >&2; dsm session snapshot $S 1 >&2; dsm session end $S >&2
		dsm memory fact 'It is <so>.' --source-ref $first >&2
		dsm run -- sh -c 'echo "[$DSM_TOKEN]"'
		dsm run --pass-token -- dsm append notes inner -q
		echo '{"op":"show","rev":"notes"}' | dsm append --batch`)
	if !strings.HasPrefix(out, "2\n[]\n") || !strings.Contains(out, "a token cannot read") {
		t.Errorf("the output is %q", out)
	}
	log := s.owner.Sh("dsm fsck >&2; dsm log --json --reverse")
	for _, want := range []string{`"name":"calc.py"`, `{"n":1.0}`, `"redacted":1`, "It is <so>.", `"inner"`, `"session_end"`} {
		if !strings.Contains(log, want) || strings.Contains(log, "hunter2") {
			t.Errorf("%s is not in\n%s", want, log)
		}
	}
	s.fails(1, "dsm log", "a token cannot read")
	s.fails(2, "dsm append notes x --as other", "--as")
	s.fails(2, "dsm append elsewhere x", "not given the shard")
	s.fails(2, "printf '1\\nx\\n' | dsm append notes --stdin -q", "line 2")
	s.fails(1, "dsm session snapshot s1 2", "has ended")
	s.owner.Sh("dsm token revoke bot")
	s.fails(2, "dsm append notes x", "revoked")
	if out := s.user.Try("dsm doctor"); out.Code != 1 || !strings.Contains(out.Stdout, "revoked") {
		t.Errorf("doctor gave %+v", out)
	}
}

func TestNoAttachmentKeepsTheToken(t *testing.T) {
	s := newSite(t)
	padding := strings.Repeat("\xff\n", 32<<10-10) // the token lies across 64 KiB
	s.user.WriteFile("leaky", padding+s.token+"\n")
	s.user.WriteFile("plain", padding+secret+"\n")
	s.user.Sh("dsm append notes 1 --attach leaky; dsm append notes 2 --attach plain; dsm run --no-redact -- cat leaky")
	log := s.owner.Sh("dsm fsck >&2; dsm log --json")
	for held, want := range map[string]int{"[REDACTED]": 2, secret: 1, s.token: 0} {
		if got := strings.Count(log, objects.Sum([]byte(padding+held+"\n")).String()); got < want || want == 0 && got > 0 {
			t.Errorf("%d attachments end in %.10s, want %d", got, held, want)
		}
	}
}

func TestEventsWithNoTokenCanBeAdopted(t *testing.T) {
	s := newSite(t)
	other := s.owner.Sh("dsm token add other")
	s.user.Sh("export DSM_TOKEN=" + other + "; dsm doctor; dsm run --shard refused -- pwd")
	s.user.Sh("DSM_TOKEN= dsm run -- true; DSM_TOKEN=dsm_mistyped dsm run -- true")
	if out := s.user.Try("dsm doctor"); out.Code != 1 || !strings.Contains(out.Stdout, "lacks 4 events") || !strings.Contains(out.Stdout, "--adopt") {
		t.Errorf("doctor gave %+v", out)
	}
	s.fails(0, "dsm flush", "--adopt")
	s.owner.ExpectActions()
	s.fails(0, "dsm flush --adopt --wait 1m", "left for another token: 2 events")
	s.user.Sh("dsm doctor")
	s.owner.ExpectActions("true => ok", "true => ok")
}

func TestTokensAreTheCollectorsUsers(t *testing.T) {
	s := newSite(t)
	s.owner.Sh("cp -r ~/.config/dsm/keys ~/admin; rm -r ~/admin/tokens; ln -s .config/dsm/keys ~/mounted")
	for _, command := range []string{"add new", "list", "revoke bot"} {
		if out := s.owner.Try("DSM_KEY_DIR=~/admin dsm token " + command); out.Code == 0 || !strings.Contains(out.Stderr, "collector's user") || strings.Contains(out.Stdout, "dsm_") {
			t.Errorf("%s: %+v", command, out)
		}
	}
	s.user.Sh("DSM_TOKEN=" + s.owner.Sh("DSM_KEY_DIR=~/mounted dsm token add new") + " dsm append sessions 1")
	s.owner.Sh("dsm fsck")
}

func TestTheCollectorsRulesSeeCommandsAndPaths(t *testing.T) {
	s := newSite(t)
	s.owner.Sh(`dsm identity register bot; echo '{"agents":["*"],"rules":[{"effect":"deny","command":"echo ` + secret[:6] + `*"},{"effect":"deny","writes":"/etc/*"}]}' | dsm policy set -`)
	s.fails(125, "dsm run --strict -- sh -c 'true | echo "+secret+"'", "rule 1 of the policy denies")
	s.fails(2, `dsm hook --agent claude <<<'{"hook_event_name":"PreToolUse","session_id":"s","cwd":"/w","tool_name":"Write","tool_input":{"file_path":"../etc/motd"}}'`, "rule 2")
	s.user.Sh("dsm run -- echo hello")
	s.owner.Sh("dsm policy verify")
}

func TestThePolicyIsTheCollectors(t *testing.T) {
	s := newSite(t)
	s.fails(125, "dsm run --policy -- touch made", "denied")
	s.owner.Sh(`dsm identity register bot; echo '{"agents":["*"],"forbidden_actions":["rm"],"approval_required":["echo"]}' | dsm policy set -`)
	s.fails(125, "dsm run --strict -- rm calc.py", "denied") // it learns here that it is bound
	for range 2 {
		event := `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"rm","tool_input":{},"tool_use_id":"t1"}`
		if out := s.user.Try("dsm hook --agent claude <<<'" + event + "'"); out.Code != 2 || !strings.Contains(out.Stderr, "denied") {
			t.Errorf("the hook gave %+v", out)
		}
	}
	s.fails(1, "dsm session act $(dsm session start) rm", "denied")
	s.fails(125, "dsm run --watch -- rm calc.py", "--watch")
	s.fails(125, "dsm run -- echo "+secret, "approval")
	var request string
	for _, e := range s.owner.OfType("result") {
		if result, _ := e.Content["result"].(agenttest.Object); e.Content["outcome"] == "paused" {
			request = fmt.Sprint(result["decision"])
		}
	}
	s.fails(1, "dsm policy approve "+request, "a token cannot read")
	s.owner.Sh("dsm policy approve " + request)
	s.fails(125, "dsm run -- echo "+secret[:len(secret)-1]+"y", "approval") // the same once it is redacted
	s.user.Sh("dsm run -- echo " + secret)

	s.kill()
	s.fails(125, "dsm run -- touch "+secret, "cannot be recorded")
	s.fails(125, "DSM_TOKEN= dsm run -- touch made", "cannot be recorded")
	expectNowhere(t, s.user.Home, secret)
	s.start()
	s.user.Sh("dsm flush --wait 1m")
	s.owner.Sh("dsm policy verify")
	s.owner.ExpectActions("touch => denied", "rm => denied", "rm => denied", "rm => denied", "echo => paused", "echo => paused", "echo => ok", "touch => denied")
	if strings.Contains(s.owner.Sh("dsm log --json"), secret) {
		t.Error("what was judged is in the trail")
	}
}

func TestATokenSaysThatItIsBoundBeforeAnyAnswer(t *testing.T) {
	s := newSite(t)
	s.kill()
	s.user.Sh("dsm run -- true")
	s.token = s.owner.Sh(`echo '{"agents":["*"],"forbidden_actions":["rm"]}' | dsm policy set - >&2; dsm token add bot`)
	s.user.Env = []string{"DSM_SERVER=" + s.address, "DSM_TOKEN=" + s.token}
	s.fails(125, "dsm run -- rm calc.py", "cannot be recorded")
	s.start()
	s.user.Sh("dsm run -- cat calc.py")
}

func TestAnotherUserRecordsAndCannotRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a program as another user")
	}
	const nobody = 65534
	s, home := newSite(t), openDir(t)
	storetest.Check(t, exec.Command("cp", testenv.Binary(t), home).Run())
	storetest.Check(t, os.Chown(home, nobody, nobody))
	cmd := exec.Command("sh", "-ec", `./dsm run -- id -u; ./dsm flush --wait 1m; for dir; do if ls "$dir"; then exit 9; fi; done`, "sh", s.owner.Path(".dsm"), s.owner.Home)
	cmd.Dir, cmd.Env = home, append(append(testenv.NoAWS(), "HOME="+home, "PATH=/usr/bin:/bin"), s.user.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.Output(); err != nil || string(out) != "65534\n" {
		t.Fatalf("%q, %v", out, err)
	}
	s.owner.ExpectActions("id => ok")
}
