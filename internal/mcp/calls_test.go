package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/capturetest"
	"github.com/dsmlog/dsm/objects"
)

func callLine(id, tool string, params ...string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q%s}}`, id, tool, strings.Join(append([]string{""}, params...), ","))
}

// In a conversation, a line from the server starts with "<".
var conversations = map[string]struct{ lines, trail []string }{
	"outcomes in any order": {
		[]string{
			callLine("1", "a"), callLine(`"1"`, "b"), callLine("3", "c"),
			`<{"id":3,"error":{"code":-32602,"message":"no such tool"}}`,
			`<{"jsonrpc":"2.0","id":"1","result":{"content":[],"isError":true}}`,
			`<{"id":1,"result":{"content":[],"isError":false},"error":null}`,
		},
		[]string{"intent a", "intent b", "intent c", "protocol_error<2", "tool_error<1", "ok<0"},
	},
	"the server's own request has the call's ID": {
		[]string{callLine("1", "a"), `<{"id":1,"method":"roots/list"}`, `{"id":1,"result":{"roots":[]}}`, `<{"method":"notifications/progress"}`},
		[]string{"intent a", "unknown<0"},
	},
	"an ID is spelled anew, and used again": {
		[]string{callLine("1.0", "a"), `<{"id":1,"result":{}}`, callLine(`"\u00e9"`, "b"), `<{"id":"é","result":{}}`, callLine("1", "c"), `<{"id":1,"result":{}}`},
		[]string{"intent a", "ok<0", "intent b", "ok<2", "intent c", "ok<4"},
	},
	"large IDs differ": {
		[]string{callLine("1234567890123456789", "a"), callLine("1234567890123456790", "b"), `<{"id":1234567890123456790,"result":{}}`},
		[]string{"intent a", "intent b", "ok<1", "unknown<0"},
	},
	"two open requests share an ID": {
		[]string{callLine("1", "a"), `{"id":1,"method":"ping"}`, `<{"id":1,"result":{}}`, `<{"id":1,"result":{"isError":true}}`},
		[]string{"intent a", "unknown<0"},
	},
	"a reply races a cancellation": {
		[]string{callLine("1", "a"), `{"method":"notifications/cancelled","params":{"requestId":1}}`, `<{"id":1,"result":{}}`},
		[]string{"intent a", "cancelled<0", "late_reply<0"},
	},
	"a batch": {
		[]string{"[" + callLine("1", "rm") + `,{"id":2,"method":"ping"},` + callLine("3", "b") + "]", `<[{"id":3,"result":{}},{"id":2,"result":{}},{"id":1,"error":{}}]`},
		[]string{"intent rm", "intent b", "ok<1", "protocol_error<0"},
	},
	"a call with no ID, and one with no name": {
		[]string{`{"method":"tools/call","params":{"name":"a"}}`, `{"id":1,"method":"tools/call"}`, `<{"id":1,"result":{"resultType":"later"}}`},
		[]string{"intent a", "unknown<0", "intent ", "unknown<2"},
	},
	"noise": {
		[]string{"<ready!", "", "<\r", `<{"level":"info"}`, `<{"id":null,"error":{"code":-32700}}`, "\xff", callLine("1", "a") + callLine("2", "b")},
		[]string{"unparsed", "unparsed", "unparsed", "unparsed", "unparsed"},
	},
	"input is asked for and given": {
		[]string{
			callLine("1", "a"), `<{"id":1,"result":{"resultType":"input_required","requestState":"x"}}`,
			callLine("2", "a", `"requestState":"y"`), `<{"id":2,"result":{"resultType":"input_required"}}`,
			callLine("3", "a", `"requestState":"x"`), `<{"id":3,"result":{"resultType":"complete"}}`,
		},
		[]string{"intent a", "paused<0", "intent a", "paused<2", "input<0", "ok<0"},
	},
	"tasks of 2026-07-28": {
		[]string{
			callLine("1", "a"), `<{"id":1,"result":{"resultType":"task","taskId":"t","status":"working"}}`,
			callLine("2", "b"), `<{"id":2,"result":{"resultType":"task","taskId":"u"}}`,
			callLine("3", "c"), `<{"id":3,"result":{"resultType":"task","taskId":"v"}}`,
			`{"id":4,"method":"tasks/get","params":{"taskId":"t"}}`, `<{"id":4,"result":{"status":"working"}}`,
			`{"id":5,"method":"tasks/get","params":{"taskId":"t"}}`, `<{"id":5,"result":{"status":"completed","result":{"isError":true}}}`,
			`<{"method":"notifications/tasks","params":{"taskId":"u","status":"failed","error":{"code":-32603}}}`,
		},
		[]string{"intent a", "paused<0", "intent b", "paused<2", "intent c", "paused<4", "tool_error<0", "protocol_error<2", "unknown<4"},
	},
	"tasks of 2025-11-25": {
		[]string{
			callLine("1", "a"), `<{"id":1,"result":{"task":{"taskId":"t","status":"working"}}}`,
			`{"id":2,"method":"tasks/get","params":{"taskId":"t"}}`, `<{"id":2,"result":{"status":"completed"}}`,
			`{"id":3,"method":"tasks/result","params":{"taskId":"t"}}`, `<{"id":3,"result":{"content":[]}}`,
			callLine("4", "b"), `<{"id":4,"result":{"task":{"taskId":"u"}}}`,
			`{"id":5,"method":"tasks/cancel","params":{"taskId":"u"}}`, `<{"id":5,"result":{"status":"cancelled"}}`,
		},
		[]string{"intent a", "paused<0", "ok<0", "intent b", "paused<3", "cancelled<3"},
	},
}

func TestConversations(t *testing.T) {
	for name, c := range conversations {
		t.Run(name, func(t *testing.T) {
			trail := capturetest.New(t)
			calls := newTracker(trail.Recorder(capture.Options{}), capture.Labels{})
			for _, line := range c.lines {
				if reply, fromServer := strings.CutPrefix(line, "<"); fromServer {
					calls.fromServer([]byte(reply + "\n"))
				} else if forward, _ := calls.fromClient([]byte(line + "\r\n")); !forward {
					t.Errorf("held back %s", line)
				}
			}
			calls.close("the end")
			trail.Expect(c.trail...)
		})
	}
}

func TestNoCallGetsPastTheGate(t *testing.T) {
	trail := capturetest.New(t)
	calls := newTracker(trail.Recorder(capture.Options{Gate: capturetest.ByName}), capture.Labels{})
	for _, c := range []struct{ line, refusal string }{
		{callLine("1", "rm"), `"id":1,"result":{"resultType":"complete","content":[{"type":"text","text":"dsm denied this action: no removing"}],"isError":true}`},
		{callLine("2", "pay"), "for approval: ask first"},
		{"[" + callLine("3", "ls") + "," + callLine("4", "rm") + `,{"id":5,"method":"ping"}]`, `{"jsonrpc":"2.0","id":5,"error":{"code":-32600`},
		{`{"id":6,"method":"tools\/call","params":{"n\u0061me":"r\u006d"}}`, "no removing"},
		{`{"id":7,"method":"ping","Method":"tools/call","params":{"name":"rm"}}`, "cannot be read"},
		{`{"id":8,"method":"tools/call","method":"ping","params":{"name":"rm"}}`, "cannot be read"},
		{callLine("9", "rm", `"name":"ls"`), "cannot be read"},
		{`{"id":10,"method":"ping","params":` + "\r" + callLine("11", "rm") + "\r}", "cannot be read"},
		{callLine("12", "rm", `"arguments":{"n":NaN}`), `"id":null`},
	} {
		if forward, refusal := calls.fromClient([]byte(c.line)); forward || !json.Valid(refusal) || !bytes.Contains(refusal, []byte(c.refusal)) {
			t.Errorf("%s: forwarded %v, answered %s", c.line, forward, refusal)
		}
	}
	calls.close("the end")
	trail.Expect("intent rm", "denied<0", "intent pay", "paused<2", "intent ls", "intent rm", "denied<5", "denied<4", "intent rm", "denied<8",
		"unparsed", "unparsed", "unparsed", "unparsed", "unparsed")
}

func TestAResumedCallIsAskedAgainOnceItsDecisionLapses(t *testing.T) {
	trail, lapsed := capturetest.New(t), false
	calls := newTracker(trail.Recorder(capture.Options{Gate: func(capture.Composer, string, capture.Action, objects.ID) (capture.Decision, error) {
		if lapsed {
			return capture.Decision{Outcome: "denied"}, nil
		}
		return capture.Decision{Stands: func() bool { return !lapsed }}, nil
	}}), capture.Labels{})
	for i := range 3 {
		lapsed = i == 2
		if forward, _ := calls.fromClient([]byte(callLine("1", "a", `"requestState":"x"`))); forward == lapsed {
			t.Fatalf("call %d: forwarded %v", i, forward)
		} else if forward {
			calls.fromServer([]byte(`{"id":1,"result":{"resultType":"input_required","requestState":"x"}}`))
		}
	}
	trail.Expect("intent a", "paused<0", "input<0", "paused<0", "intent a", "denied<4")
}

// FuzzParseFrame holds the parser to a lenient one: a call that encoding/json
// would see is never passed over in silence.
func FuzzParseFrame(f *testing.F) {
	for _, c := range conversations {
		f.Add([]byte(c.lines[0]))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		var lenient struct{ Method string }
		got := parseFrame(line)
		if json.Unmarshal(line, &lenient) == nil && lenient.Method == methodCall && !got.doubtful && got.messages[0].method != methodCall {
			t.Fatalf("missed the call in %q", line)
		}
		if refusal := got.refusal("no"); refusal != nil && !json.Valid(refusal) {
			t.Fatalf("answered %q", refusal)
		}
	})
}
