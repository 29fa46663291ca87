package hook_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// run is a turn being put together, with the action that each call should become.
type run struct {
	*kit.Project
	agent   *kit.Agent
	replies []kit.Reply
	want    []string
}

func recorded(t *testing.T, agent *kit.Agent, flags string) *run {
	p := kit.NewProject(t)
	p.Sh("dsm init; dsm hook install " + agent.Name + " " + flags)
	return &run{Project: p, agent: agent}
}

func forEachAgent(t *testing.T, test func(*testing.T, *run)) {
	for _, agent := range kit.All {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			test(t, recorded(t, agent, ""))
		})
	}
}

func (r *run) call(call kit.Call, as, outcomes string) {
	r.replies = append(r.replies, kit.Calls(call)...)
	r.expect(as, outcomes)
}

func (r *run) expect(as, outcomes string) { r.want = append(r.want, as+" => "+outcomes) }

func (r *run) tool(call kit.Call, outcomes string) { r.call(call, call.Name, outcomes) }

func (r *run) shell(command, outcomes string) { r.call(r.agent.Shell(command), command, outcomes) }

func (r *run) read(path string) {
	if call := r.agent.Read(path); r.agent == kit.Codex {
		r.call(call, call.Args["cmd"].(string), "ok")
	} else {
		r.tool(call, "ok")
	}
}

// take runs the calls added since the last turn, and checks all so far.
func (r *run) take(turn kit.Turn) {
	turn.Replies, r.replies = r.replies, nil
	r.Run(r.agent, turn)
	r.ExpectActions(r.want...)
	r.Sh("dsm orphans; dsm verify")
}

func (r *run) count(t *testing.T, kind string, want int) []kit.Entry {
	t.Helper()
	entries := r.OfType(kind)
	if len(entries) != want {
		t.Fatalf("%d entries of type %s, want %d: %v", len(entries), kind, want, entries)
	}
	return entries
}

func TestEveryCallHasItsTrueOutcome(t *testing.T) {
	server, err := filepath.Abs("testdata/server.js")
	storetest.Check(t, err)
	forEachAgent(t, func(t *testing.T, r *run) {
		a, calc := r.agent, r.Path("calc.py")
		r.shell("echo pass", "ok")
		r.shell("true", "ok")
		r.shell("echo boom; exit 3", "tool_error")
		r.shell("exit 4", "tool_error")
		r.shell("kill -9 $$", "tool_error")
		r.shell(`printf 'a\nExit Code: 3\n'`, "ok")
		r.shell(`printf 'Exit code: 0\nProcess exited with code 0\n'; exit 1`, "tool_error")
		r.shell("seq 40000; exit 5", "tool_error")
		r.read(calc)
		r.tool(a.Edit(calc, "    return a - b", "    return a + b"), "ok")
		r.tool(a.Edit(calc, "absent", "present"), "tool_error")
		r.tool(a.Write(r.Path("new.txt"), "new\n"), "ok")
		r.shell("rm calc.py", "denied")
		r.shell("rm calc.py", "denied")
		r.tool(kit.Call{Name: "nosuch", Args: kit.Object{"a": 1}}, "protocol_error")
		r.tool(kit.Call{Name: a.Shell("").Name, Args: kit.Object{"misspelt": 1}}, "protocol_error")
		for tool, outcome := range map[string]string{"good": "ok", "bad": "tool_error", "broken": "tool_error"} {
			call := a.MCP("s", tool, kit.Object{})
			r.call(call, strings.TrimPrefix(call.Namespace+"__"+call.Name, "__"), outcome)
		}
		r.replies = append(r.replies, kit.Reply{Calls: []kit.Call{a.Shell("echo twin"), a.Shell("echo twin"), a.Shell("exit 6")}})
		r.want = append(r.want, "echo twin => ok", "echo twin => ok", "exit 6 => tool_error")

		outside := a.Write(filepath.Join(r.Home, "outside.txt"), "x\n")
		switch a {
		case kit.Claude:
			r.tool(outside, "denied")
		case kit.Gemini:
			r.tool(outside, "tool_error")
		case kit.Codex:
			r.shell("apply_patch <<'E'\n*** Begin Patch\n*** Add File: n.txt\n+hi\n*** End Patch\nE", "ok")
			r.shell("apply_patch <<'E'\n*** Begin Patch\n*** Update File: n.txt\n@@\n-no\n+yes\n*** End Patch\nE", "tool_error")
			r.call(kit.Call{Name: "exec_command", Args: kit.Object{"cmd": "ls", "workdir": "absent"}}, "ls", "tool_error")
			r.call(kit.Call{Name: "exec_command", Args: kit.Object{"cmd": "id", "sandbox_permissions": "require_escalated", "justification": "x"}}, "id", "denied")
			r.tool(kit.Call{Name: "view_image", Args: kit.Object{"path": "absent.png"}}, "tool_error")
		}
		r.take(kit.Turn{Forbid: []string{"rm"}, Servers: map[string][]string{"s": {testenv.Tool(t, "node"), server}}})
		r.count(t, "prompt", 1)
		r.count(t, "unparsed", 0)
		for _, e := range r.OfType("intent") {
			if late, unseen := e.Metadata["late"] != nil, e.Content["action"] == "nosuch"; unseen && !late {
				t.Errorf("%v is not marked late", e.Content)
			} else if late && strings.Contains(fmt.Sprint(e.Content), "command:") {
				t.Errorf("%v was not recorded before it ran", e.Content)
			}
		}
	})
}

func TestBackgroundCallsAndSubagents(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		a := r.agent
		const job = "until test -e go; do sleep 0.1; done; exit 7"
		if a == kit.Gemini { // it never says how one ends
			r.call(a.Background(job), job, "paused unknown")
		} else {
			r.call(a.Background(job), job, "paused tool_error")
		}
		r.shell("true", "ok")
		child := kit.Calls(a.Shell("echo child; exit 2"), kit.Call{Name: "nosuch", Args: kit.Object{}}, a.Shell("touch go"))
		r.tool(a.Subagent("Help with it.", child...), "ok")
		r.want = append(r.want, "echo child; exit 2 => tool_error", "nosuch => protocol_error", "touch go => ok")
		if a == kit.Gemini {
			r.expect("complete_task", "ok")
		}
		switch a { // the turn must not end before the agent knows of the others' ends
		case kit.Claude:
			r.shell(a.Await("<status>failed"), "ok")
		case kit.Codex:
			r.shell(a.Await(`"exit_code":7`)+"; "+a.Await("task_complete"), "ok")
		}
		if a == kit.Claude {
			behind := a.Subagent("Help from behind.", kit.Calls(a.Shell("exit 8"))...)
			delete(behind.Args, "run_in_background")
			r.tool(behind, "paused ok")
			r.expect("exit 8", "tool_error")
			slow := a.Shell("echo slow; until test -e woken; do sleep 0.1; done; echo woke")
			slow.Args["timeout"] = 1000
			r.call(slow, slow.Args["command"].(string), "paused ok")
			r.shell("touch woken; "+a.Await("completed (exit code 0)"), "ok")
		}
		if a == kit.Codex {
			r.call(a.Background("sleep 170"), "sleep 170", "paused cancelled")
			r.shell("echo last", "ok")
		}
		r.take(kit.Turn{})
		r.count(t, "prompt", 1)
	})
}

func TestTurnsThatEndBadlyAndResume(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		r.shell("touch started; sleep 20", "cancelled")
		r.take(kit.Turn{InterruptAt: "started"})

		r.shell("echo one", "ok")
		r.replies = append(r.replies, kit.Reply{Refuse: "no such luck"})
		r.take(kit.Turn{})
		if r.agent != kit.Gemini { // it leaves no record of the error
			if failure := r.count(t, "error", 1)[0]; !strings.Contains(fmt.Sprint(failure.Content["message"]), "no such luck") {
				t.Errorf("the error is %v", failure.Content)
			}
		}

		session := r.count(t, "prompt", 2)[1].Session
		r.shell("echo one", "ok")
		r.tool(kit.Call{Name: "nosuch", Args: kit.Object{}}, "protocol_error")
		r.take(kit.Turn{Resume: session, Prompt: "Go on."})
		if r.agent != kit.Gemini {
			r.shell("echo forked", "ok")
			r.take(kit.Turn{Resume: session, Fork: true, Prompt: "Try another way."})
			r.count(t, "error", 1)
		}
	})
}

func TestTwoHooksAndAPolicy(t *testing.T) {
	for _, agent := range kit.All {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			p := kit.NewProject(t)
			r := &run{Project: p, agent: agent}
			edit := agent.Write(p.Path("new.txt"), "new\n")
			p.Sh(fmt.Sprintf(`dsm init; dsm identity register clerk; dsm policy set - <<<'{"agents":["*"],"forbidden_actions":[%q]}'
				dsm hook install %[2]s --policy --as clerk; dsm hook install %[2]s --global --policy --as clerk --redact-key ssn`, edit.Name, agent.Name))
			r.shell("echo one", "ok")
			r.shell("echo one", "ok")
			r.shell("exit 3", "tool_error")
			r.tool(edit, "denied")
			if agent == kit.Codex {
				r.shell("apply_patch <<'E'\n*** Begin Patch\n*** Add File: new.txt\n+hi\n*** End Patch\nE", "denied")
				r.tool(edit, "denied")
				r.replies = r.replies[:len(r.replies)-1] // the command's own patch is that action
			}
			p.Run(agent, kit.Turn{Replies: r.replies})
			p.Sh("dsm flush") // one hook may have waited for the other in vain
			p.ExpectActions(r.want...)
			p.Sh("dsm orphans; dsm verify; test ! -e new.txt; dsm policy verify")
			for _, kind := range []string{"session_start", "prompt", "session_end"} {
				r.count(t, kind, 1)
			}
		})
	}
}
