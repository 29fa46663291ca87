package install

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// forEachAgent gives a test a project with a trail, and one of the real agents.
func forEachAgent(t *testing.T, test func(*testing.T, *agenttest.Project, *agenttest.Agent)) {
	for _, agent := range agenttest.All {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			p := agenttest.NewProject(t)
			p.Sh("dsm init; mkdir sub")
			test(t, p, agent)
		})
	}
}

// recorded has the agent start in a folder and run commands, and reports whether
// the project's trail has the last of them.
func recorded(p *agenttest.Project, agent *agenttest.Agent, turn agenttest.Turn, commands ...string) bool {
	word := "probe" + p.Sh("date +%s%N")
	for _, command := range append(commands, "echo "+word) {
		turn.Replies = append(turn.Replies, agenttest.Calls(agent.Shell(command))...)
	}
	p.Run(agent, turn)
	return strings.Contains(p.Try("dsm log --type intent --json").Stdout, word)
}

func wantDoctor(t *testing.T, p *agenttest.Project, failing string) (hint string) {
	t.Helper()
	out := p.Try("dsm doctor")
	_, rest, failed := strings.Cut(out.Stdout, "FAIL "+failing)
	if failed != (failing != "") || (out.Code == 0) != (failing == "") {
		t.Fatalf("doctor should fail %q, and exits with %d:\n%s%s", failing, out.Code, out.Stdout, out.Stderr)
	}
	_, rest, _ = strings.Cut(rest, "hint: ")
	hint, _, _ = strings.Cut(rest, "\n")
	return hint
}

func TestHookOutlastsGitAndAMove(t *testing.T) {
	forEachAgent(t, func(t *testing.T, p *agenttest.Project, agent *agenttest.Agent) {
		p.Sh("dsm hook install " + agent.Name)
		wantDoctor(t, p, "")
		if !recorded(p, agent, agenttest.Turn{}, "touch a; git add -A; git commit -qm wip", "touch b; git stash -u", "git reset --hard; git clean -fd") {
			t.Error("git has stopped the recording")
		}
		if files := p.Sh("git ls-files"); files != "a\ncalc.py" {
			t.Errorf("git tracks %q", files)
		}
		wantDoctor(t, p, "")

		p.Sh("cp -a .dsm ../older; mv ../project ../moved")
		p.Dir = filepath.Join(filepath.Dir(p.Dir), "moved")
		if !recorded(p, agent, agenttest.Turn{}) {
			t.Error("the moved project is not recorded")
		}
		wantDoctor(t, p, "")
		p.Sh("rm -r .dsm; cp -a ../older .dsm")
		wantDoctor(t, p, "mark")
	})
}

// What install says that it does not cover must be just what the agent does not load.
func TestInstallKnowsWhereAHookIsLoaded(t *testing.T) {
	forEachAgent(t, func(t *testing.T, p *agenttest.Project, agent *agenttest.Agent) {
		said := p.Sh("git worktree add -q ../tree; dsm hook install " + agent.Name + " 2>&1")
		allCovered := true
		for dir, place := range map[string]string{"sub": "sub-folder", "../tree": "worktree"} {
			covered := recorded(p, agent, agenttest.Turn{Dir: dir})
			if allCovered = allCovered && covered; covered == strings.Contains(said, place) {
				t.Errorf("recorded in a %s: %v, though install said: %s", place, covered, said)
			}
		}
		if allCovered {
			wantDoctor(t, p, "")
			return
		}
		p.Sh(wantDoctor(t, p, agent.Name+".events"))
		if !recorded(p, agent, agenttest.Turn{Dir: "../tree"}) {
			t.Error("the command in doctor's hint does not cover a worktree")
		}
		wantDoctor(t, p, "")
	})
}

func TestCodexIsRecordedInAWorktreeAfterAnInstallThere(t *testing.T) {
	t.Parallel()
	p := agenttest.NewProject(t)
	p.Sh("dsm init; git worktree add -q ../tree; cd ../tree; dsm hook install codex; git clean -fd")
	if !recorded(p, agenttest.Codex, agenttest.Turn{Dir: "../tree"}) {
		t.Error("not recorded")
	}
}

func TestGlobalHookKeepsProjectsApart(t *testing.T) {
	t.Parallel()
	p := agenttest.NewProject(t)
	p.Sh("dsm init; dsm hook install claude --global; mkdir ../other ../none; cd ../other; dsm init")
	for _, dir := range []string{"../other", "../none"} {
		if recorded(p, agenttest.Claude, agenttest.Turn{Dir: dir}) {
			t.Errorf("a session in %s is in this project's trail", dir)
		}
	}
	if sessions := p.Sh("cd ../other; dsm log --type session_start --oneline | wc -l"); sessions != "1" {
		t.Errorf("the other trail has %s sessions", sessions)
	}
	wantDoctor(t, p, "")
}

func TestCodexTrustsTheHashThatDoctorExpects(t *testing.T) {
	t.Parallel()
	p := agenttest.NewProject(t)
	p.Sh("dsm init; dsm hook install codex --redact '<é&>'")
	file, config := filepath.Join(p.Home, ".codex", "config.toml"), fmt.Sprintf("[projects.%q]\ntrust_level = \"trusted\"\n", p.Dir)
	p.WriteFile(file, config)
	wantDoctor(t, p, "codex.trust")
	if recorded(p, agenttest.Codex, agenttest.Turn{Untrusted: true}) {
		t.Fatal("Codex has run a hook that it does not trust")
	}

	hooks, err := readHooks(p.Path(".codex/hooks.json"))
	storetest.Check(t, err)
	for _, h := range hooks[0].handlers {
		config += fmt.Sprintf("[hooks.state.%q]\ntrusted_hash = %q\n", hooks[0].Path+h.codexPlace(), h.codexHash())
	}
	p.WriteFile(file, config)
	_, putOnRecord, _ := strings.Cut(wantDoctor(t, p, "codex.events"), "with: ")
	p.Sh(putOnRecord)
	wantDoctor(t, p, "")
	if !recorded(p, agenttest.Codex, agenttest.Turn{Untrusted: true}) || p.Sh("dsm log --type session_end --oneline") == "" {
		t.Error("Codex does not trust the hashes")
	}
	p.Sh("dsm hook install codex")
	wantDoctor(t, p, "codex.trust")
}

func TestDoctorSeesAnAgentThatHasNoHook(t *testing.T) {
	t.Parallel()
	p := agenttest.NewProject(t)
	p.Sh("dsm init; dsm run -- true; mkdir ../elsewhere")
	p.Run(agenttest.Claude, agenttest.Turn{Dir: "../elsewhere"})
	p.Sh("dsm hook install cursor")
	wantDoctor(t, p, "")
	p.Run(agenttest.Claude, agenttest.Turn{})
	install := wantDoctor(t, p, "claude.hook")
	p.Sh("dsm hook uninstall cursor") // what is left records a program, and no coding agent
	wantDoctor(t, p, "")
	p.Sh(install)
	wantDoctor(t, p, "")
}

func TestDoctorTakesNoSubagentOrForkForAMissedSession(t *testing.T) {
	forEachAgent(t, func(t *testing.T, p *agenttest.Project, agent *agenttest.Agent) {
		p.Sh("dsm hook install " + agent.Name)
		calls := []agenttest.Call{agent.Subagent("Look around.", agenttest.Reply{Text: "Nothing."})}
		if agent == agenttest.Codex {
			calls = append(calls, agent.Shell(agent.Await("task_complete")))
		}
		p.Run(agent, agenttest.Turn{Replies: agenttest.Calls(calls...)})
		id := p.Sh(`dsm log --type session_start --json | grep -o '"session_id":"[^"]*' | head -1 | cut -d'"' -f4`)
		p.Run(agent, agenttest.Turn{Resume: id, Fork: agent != agenttest.Gemini})
		wantDoctor(t, p, "")
	})
}
