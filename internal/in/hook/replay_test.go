package hook_test

import (
	"regexp"
	"strings"
	"testing"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
)

func TestASessionReadsAsAConversation(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		a, calc := r.agent, r.Path("calc.py")
		replies := append([]kit.Reply{{Text: "Let me look.", Calls: []kit.Call{a.Shell("echo boom; exit 3")}}},
			kit.Calls(a.Shell("seq 40000"), a.Read(calc), a.Edit(calc, "    return a - b", "    return a + b"), a.Subagent("Help with it.", kit.Calls(a.Shell("echo child"))...))...)
		if a == kit.Codex {
			replies = append(replies, kit.Calls(a.Shell(a.Await("task_complete")))...)
		}
		r.Run(a, kit.Turn{Prompt: "Mend calc.py.", Replies: append(replies, kit.Reply{Text: "It adds now."})})

		replay, log := r.Sh("dsm replay --session last"), r.Sh("dsm log --oneline")
		inOrder := []string{
			`^    > Mend calc.py.$`, `^    │ Let me look.$`, `^    \$ echo boom; exit 3\n  → tool_error .* exit 3\n    │ boom$`,
			`^    … \d+ more lines`, `^  ± changed calc.py `, `^    -    return a - b\n    \+    return a \+ b$`,
			`^    │ Help with it.$`, `^        \$ echo child\n      → ok .*\n        │ child$`, `^    │ It adds now.$`,
		}
		if !regexp.MustCompile(`(?m)`+strings.Join(inOrder, `(?s:.*)`)).MatchString(replay) || strings.Count(replay, "It adds now.") != 1 || len(replay) > 8000 {
			t.Errorf("replay is\n%s", replay)
		}
		if regexp.MustCompile(`(?m)^\w+ \S+ (Subagent|UserPromptSubmit)|updated code|Updated the following`).MatchString(replay) {
			t.Errorf("a sub-agent's event is not under its call, or an edit is told twice, in\n%s", replay)
		}
		if !strings.Contains(log, " prompt Mend calc.py.\n") || !strings.Contains(log, " $ seq 40000\n") {
			t.Errorf("the log is\n%s", log)
		}
		for _, envelope := range []string{"transcript_path", "session_id", "untrusted_context", "stdout", `"command"`, "Wall time"} {
			if strings.Contains(replay+log, envelope) {
				t.Errorf("%s shows in\n%s%s", envelope, replay, log)
			}
		}
	})
}
