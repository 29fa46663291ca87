package hook

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestOutcomes(t *testing.T) {
	const codexTurn, cursorVersion = `"turn_id":"1",`, `"cursor_version":"3",`
	shell := func(content, display string) string {
		content = "<untrusted_context>\n" + content + "\nProcess Group PGID: 7\n</untrusted_context>"
		return fmt.Sprintf(`"tool_name":"run_shell_command","tool_response":{"llmContent":%q,"returnDisplay":%s}`, content, display)
	}
	cases := []struct{ event, members, outcome string }{
		{"PostToolUse", codexTurn + `"tool_name":"apply_patch","tool_response":"Exit code: 0\nOutput:\nSuccess."`, "ok"},
		{"PostToolUse", `"tool_response":{"stdout":"","interrupted":false,"error":"only data"}`, "ok"},
		{"PostToolUse", `"tool_response":"{\"success\":false}"`, "ok"},
		{"PostToolUse", `"tool_response":{"interrupted":true}`, "cancelled"},
		{"PostToolUse", `"tool_response":{"content":[],"isError":true}`, "tool_error"},
		{"PostToolUseFailure", `"error":"no such file"`, "tool_error"},
		{"PostToolUseFailure", `"error":"stopped","is_interrupt":true`, "cancelled"},
		{"PermissionDenied", `"reason":"too risky"`, "denied"},
		{"PostToolUse", codexTurn + `"tool_response":"make: no rule"`, "unknown"},
		{"PostToolUse", codexTurn + `"tool_response":"Exit code: 0\nsays the command itself"`, "unknown"},
		{"AfterTool", `"tool_response":{"llmContent":"a","error":null}`, "ok"},
		{"AfterTool", `"tool_response":{"llmContent":"a","error":{"message":"no"}}`, "tool_error"},
		{"AfterTool", shell("Output: a\nExit Code: 3", `"a"`), "tool_error"},
		{"AfterTool", shell("Output: a\nExit Code: 3", `"a\nExit Code: 3"`), "ok"},
		{"AfterTool", shell("Output: Exit Code: 3", `"Exit Code: 3"`), "ok"},
		{"AfterTool", shell("Output: Exit Code: 3\nExit Code: 3", `"Exit Code: 3"`), "tool_error"},
		{"AfterTool", shell("Output: a\nSignal: 9\nBackground PIDs: 4", `[[{"text":"a"}],[{"text":"  "}]]`), "tool_error"},
		{"AfterTool", shell("Output: a\nSignal: 9", `[[{"text":"a"}],[{"text":"Signal"},{"text":": 9  "}],[]]`), "ok"},
		{"AfterTool", shell("Output: a\nExit Code: 3", `"Output: a\nExit Code: 3\nProcess Group PGID: 7"`), "tool_error"},
		{"AfterTool", shell("Output: Command moved to background", `"Command moved to background"`), "ok"},
		{"AfterTool", shell("The build went well.", `"a"`), "unknown"},
		{"AfterTool", shell("Command injection detected: it was blocked.", `"Blocked"`), "denied"},
		{"AfterTool", `"tool_response":{"returnDisplay":{"terminateReason":"MAX_TURNS"}}`, "tool_error"},
		{"postToolUse", cursorVersion + `"tool_output":"{\"exitCode\":0}"`, "ok"},
		{"postToolUse", cursorVersion + `"tool_output":"{\"exitCode\":1}"`, "tool_error"},
		{"postToolUseFailure", cursorVersion + `"error_message":"slow","failure_type":"timeout"`, "tool_error"},
		{"postToolUseFailure", cursorVersion + `"error_message":"no","failure_type":"permission_denied"`, "denied"},
	}
	for _, c := range cases {
		p := Parse(fmt.Appendf(nil, `{"hook_event_name":%q,%s}`, c.event, c.members), "")
		value := p.members[p.resultMember()]
		if outcome, _ := p.outcome(value); outcome != c.outcome || value == nil {
			t.Errorf("%s %s: %s with %s, want %s", c.event, c.members, outcome, value, c.outcome)
		}
	}
}

func TestResultsFindTheirIntents(t *testing.T) {
	trail := recordtest.New(t)
	send := func(session, event, members string) {
		payload := fmt.Appendf(nil, "\ufeff"+`{"session_id":%q,"hook_event_name":%q,%s}`+"\r\n", session, event, members)
		Parse(payload, "").Record(trail.Recorder(record.Options{}), "")
	}
	send("s", "PostToolUse", `"tool_name":"unseen","tool_use_id":"0"`)
	send("s", "PreToolUse", `"tool_name":"a","tool_use_id":"1"`)
	send("s", "PreToolUse", `"tool_name":"b","tool_use_id":"2"`)
	send("other", "PreToolUse", `"tool_name":"c","tool_use_id":"1"`)
	send("s", "PostToolUse", `"tool_name":"a","tool_use_id":"1"`)
	send("g", "BeforeTool", `"tool_name":"read","tool_input":{"path": "x"}`)
	send("g", "BeforeTool", `"tool_name":"read","tool_input":{"path":"y"}`)
	send("g", "AfterTool", `"tool_name":"read","tool_input":{"path":"x"},"tool_response":{}`)
	for _, event := range []string{"SessionStart", "UserPromptSubmit", "NotInventedYet", "sessionEnd"} {
		send("s", event, `"new":1`)
	}
	trail.Expect("intent unseen", "ok<0", "intent a", "intent b", "intent c", "ok<2", "intent read", "intent read", "ok<6",
		"session_start", "prompt", "hook", "unknown<3", "session_end")
}

func TestGateBlocksInEachAgentsWay(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{Gate: recordtest.ByName})
	for _, c := range []struct{ event, tool, stdout string }{
		{"PreToolUse", "rm", ""},
		{"BeforeTool", "pay", `{"decision":"deny","reason":"dsm is holding this action for approval: ask first"}`},
		{"preToolUse", "rm", `{"permission":"deny","user_message":"dsm denied this action: no removing","agent_message":"dsm denied this action: no removing"}`},
	} {
		p := Parse(fmt.Appendf(nil, `{"hook_event_name":%q,"tool_name":%q}`, c.event, c.tool), claude)
		if stdout, code := p.Reply(p.Record(recorder, ""), false); strings.TrimSpace(stdout) != c.stdout || code != exitBlock {
			t.Errorf("%s: exit %d and %s", c.event, code, stdout)
		}
	}
	trail.Expect("intent rm", "denied<0", "intent pay", "paused<2", "intent rm", "denied<4")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"hook_event_name":"postToolUse","tool_output":"{\"exitCode\":1}","x":[]}`))
	f.Add([]byte(`{"hook_event_name":"BeforeTool"`))
	f.Fuzz(func(t *testing.T, data []byte) {
		p := Parse(data, "")
		if stdout, code := p.Reply(record.Decision{}, true); code == exitBlock || !json.Valid([]byte(cmp.Or(stdout, "{}"))) {
			t.Fatalf("exit %d and %s", code, stdout)
		}
		if metadata := p.rest(p.resultMember()); p.members != nil && json.Valid(p.data) && len(metadata) > 0 && !json.Valid(metadata) {
			t.Fatalf("metadata %s", metadata)
		}
	})
}

func TestProcessesShareOneChain(t *testing.T) {
	const agents, calls = 8, 3
	dsm := testenv.Binary(t)
	trail := recordtest.New(t)
	var all sync.WaitGroup
	for agent := range agents {
		all.Go(func() {
			for i := range 2 * calls {
				cmd := exec.Command(dsm, "hook", "--strict")
				cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"session_id":"s","hook_event_name":%q,"tool_use_id":"%d-%d"}`,
					[]string{"PreToolUse", "PostToolUse"}[i%2], agent, i/2))
				if output, err := cmd.CombinedOutput(); err != nil || len(output) > 0 {
					t.Errorf("%v: %s", err, output)
				}
			}
		})
	}
	all.Wait()
	if records := trail.Records(); len(records) != 2*agents*calls {
		t.Errorf("%d entries", len(records))
	}
}
