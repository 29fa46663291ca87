package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

func callLine(id, tool string, params ...string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q%s}}`, id, tool, strings.Join(append([]string{""}, params...), ","))
}

// Lines about the task "t".
const (
	taskStarted = `<{"id":1,"result":{"resultType":"task","taskId":"t","status":"working"}}`
	poll        = `{"id":9,"method":"tasks/get","params":{"taskId":"t"}}`
	taskAsks    = `<{"id":9,"result":{"taskId":"t","status":"input_required","inputRequests":{"q":{"method":"elicitation/create"}}}}`
	taskDone    = `<{"id":9,"result":{"taskId":"t","status":"completed","result":{"content":[]}}}`
	update      = `{"id":8,"method":"tasks/update","params":{"taskId":"t","inputResponses":{"q":{"action":"accept"}}}}`
	fetch       = `{"id":7,"method":"tasks/result","params":{"taskId":"t"}}`
	fetched     = `<{"id":7,"result":{"content":[],"isError":true}}`

	hello = `{"id":0,"method":"initialize"}`
	named = `<{"id":0,"result":{"serverInfo":{"name":"db"}}}`
)

func status(state string) string { return `<{"id":9,"result":{"taskId":"t","status":"` + state + `"}}` }

// In a conversation, a line from the server starts with "<". A line that starts
// with "restart" ends the proxy and starts another, with the command that follows.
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
		[]string{"intent a", "paused<0", "intent b", "paused<2", "intent c", "paused<4", "tool_error<0", "protocol_error<2"},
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
	"only a plain success is ok": {
		[]string{
			callLine("1", "a"), `<{"id":1,"result":{"isError":"true"}}`,
			callLine("1", "b"), `<{"id":1,"result":{"isError":true,"isError":false}}`,
			callLine("1", "c"), `<{"id":1,"result":{"resultType":7}}`,
			callLine("1", "d"), `<{"id":1,"result":null}`,
			callLine("1", "e"), `<{"id":1,"Error":{"code":1},"result":{}}`,
			callLine("1", "f"), `<{"id":1,"result":{"taskId":"t","status":"working"}}`,
			callLine("1", "g"), `<{"id":1,"result":{"content":[],"isError":null,"taskId":"of the tool's own"}}`,
		},
		[]string{
			"intent a", "unknown<0", "intent b", "unknown<2", "intent c", "unknown<4", "intent d", "unknown<6",
			"intent e", "unknown<8", "unparsed", "intent f", "paused<11", "intent g", "ok<13",
		},
	},
	"a question pauses the one call that can have asked": {
		[]string{
			callLine("1", "a"), `{"id":2,"method":"ping"}`, `<{"id":1,"method":"elicitation/create","params":{"message":"Sure?"}}`,
			`{"id":1,"result":{"action":"decline"}}`, `{"id":1,"result":{"action":"decline"}}`, `<{"id":1,"result":{"isError":true}}`,
			callLine("3", "b"), `<{"id":2,"method":"sampling/createMessage"}`,
		},
		[]string{"intent a", "paused<0", "input<0", "tool_error<0", "intent b", "paused<4", "unknown<4"},
	},
	"a question that either of two may have asked": {
		[]string{
			callLine("1", "a"), callLine("2", "b"), `<{"id":1,"method":"elicitation/create"}`, `{"id":1,"result":{}}`, `<{"id":1,"result":{}}`,
			`{"id":3,"method":"resources/read"}`, `<{"id":2,"method":"elicitation/create"}`,
		},
		[]string{"intent a", "intent b", "question", "input", "ok<0", "question", "unknown<1"},
	},
	"a question names its task": {
		[]string{
			callLine("1", "a"), taskStarted, callLine("2", "b"), poll, status("input_required"),
			`<{"id":1,"method":"elicitation/create","params":{"_meta":{"io.modelcontextprotocol/related-task":{"taskId":"t"}}}}`, `{"id":1,"result":{}}`,
		},
		[]string{"intent a", "paused<0", "intent b", "paused<0", "input<0", "unknown<2"},
	},
	"a task's question and answer count once": {
		[]string{
			callLine("1", "a"), taskStarted, poll, taskAsks, poll, taskAsks, "restart", poll, taskAsks, update, `<{"id":8,"result":{}}`,
			"restart", update, `<{"id":8,"result":{}}`, poll, taskDone,
		},
		[]string{"intent a", "paused<0", "paused<0", "input<0", "ok<0"},
	},
	"a task ends after a restart, once": {
		[]string{callLine("1", "a"), taskStarted, "restart", poll, taskDone, poll, taskDone, "restart", poll, taskDone},
		[]string{"intent a", "paused<0", "ok<0"},
	},
	"a task completes, and nobody fetches its result until later": {
		[]string{callLine("1", "a"), taskStarted, poll, status("completed"), "restart", fetch, fetched, fetch, fetched, "restart", fetch, fetched},
		[]string{"intent a", "paused<0", "ok<0", "late_reply<0"},
	},
	"a completed task's result says that it failed": {
		[]string{callLine("1", "a"), taskStarted, "restart", poll, status("completed"), fetch, fetched, fetch, fetched},
		[]string{"intent a", "paused<0", "tool_error<0"},
	},
	"a failed task says why": {
		[]string{callLine("1", "a"), taskStarted, poll, status("failed"), fetch, fetched, fetch, fetched},
		[]string{"intent a", "paused<0", "tool_error<0", "late_reply<0"},
	},
	"a server forgets its task": {
		[]string{callLine("1", "a"), taskStarted, "restart", poll, `<{"id":9,"error":{"code":-32602}}`},
		[]string{"intent a", "paused<0", "unknown<0"},
	},
	"a poll fails and the next does not": {
		[]string{callLine("1", "a"), taskStarted, poll, `<{"id":9,"error":{"code":-32602}}`, poll, status("working")},
		[]string{"intent a", "paused<0"},
	},
	"another server has a task with that ID": {
		[]string{callLine("1", "a"), taskStarted, "restart other", callLine("1", "b"), taskStarted, "restart", poll, taskDone, "restart third", poll, taskDone, poll, taskDone},
		[]string{"intent a", "paused<0", "intent b", "paused<2", "ok<0", "late_reply"},
	},
	"a server keeps its name and not its command": {
		[]string{hello, named, callLine("1", "a"), taskStarted, "restart upgraded", hello, named, poll, taskDone},
		[]string{"handshake", "intent a", "paused<1", "handshake", "ok<1"},
	},
	"a status overtakes the reply that names its task": {
		[]string{
			callLine("1", "old"), taskStarted, "restart",
			callLine("1", "a"), `<{"method":"notifications/tasks/status","params":{"taskId":"t","status":"cancelled"}}`, taskStarted,
		},
		[]string{"intent old", "paused<0", "intent a", "paused<2", "cancelled<2"},
	},
	"a list tells how a task ended": {
		[]string{callLine("1", "a"), taskStarted, `{"id":2,"method":"tasks/list"}`, `<{"id":2,"result":{"tasks":[{"taskId":"t","status":"failed"}]}}`},
		[]string{"intent a", "paused<0", "tool_error<0"},
	},
	"input is given after a restart, and the call is then made anew": {
		[]string{
			callLine("1", "a"), `<{"id":1,"result":{"resultType":"input_required","requestState":"x"}}`, "restart",
			callLine("1", "a", `"requestState":"x"`), `<{"id":1,"result":{}}`, callLine("1", "a", `"requestState":"x"`),
		},
		[]string{"intent a", "paused<0", "input<0", "ok<0", "intent a", "unknown<4"},
	},
}

func TestConversations(t *testing.T) {
	for name, c := range conversations {
		t.Run(name, func(t *testing.T) {
			trail := recordtest.New(t)
			converse(t, trail, record.Options{}, c.lines...).close("the end")
			trail.Expect(c.trail...)
		})
	}
}

// converse returns the last run's tracker, still open.
func converse(t *testing.T, trail *recordtest.Trail, options record.Options, lines ...string) *tracker {
	calls := newTracker(trail.Recorder(options), record.Labels{SessionID: "first"}, identity{command: "server"})
	for i, line := range lines {
		if command, restart := strings.CutPrefix(line, "restart"); restart {
			calls.close("the end")
			calls = newTracker(trail.Recorder(options), record.Labels{SessionID: fmt.Sprint("run-", i)}, identity{command: "server" + command})
		} else if reply, fromServer := strings.CutPrefix(line, "<"); fromServer {
			calls.fromServer([]byte(reply + "\n"))
		} else if forward, _ := calls.fromClient([]byte(line + "\r\n")); !forward {
			t.Errorf("held back %s", line)
		}
	}
	return calls
}

func TestInputAfterARestartIsDecidedAnew(t *testing.T) {
	trail := recordtest.New(t)
	converse(t, trail, record.Options{Gate: recordtest.ByName},
		callLine("1", "a"), `<{"id":1,"result":{"resultType":"input_required","requestState":"x"}}`, "restart", callLine("1", "a", `"requestState":"x"`))
	trail.Expect("intent a", "paused<0", "intent a")
}

func TestATaskThatAPersonSettledGetsNoSecondResult(t *testing.T) {
	trail := recordtest.New(t)
	converse(t, trail, record.Options{}, callLine("1", "a"), taskStarted).close("the end")
	settled := objects.Body{Content: shape.Result{Outcome: shape.Unknown}.Content()}
	_, err := trail.Append(recordtest.Shard, store.Event{Type: shape.TypeResult, Links: []objects.ID{trail.Records()[0].ID}, Body: settled})
	storetest.Check(t, err)
	converse(t, trail, record.Options{}, poll, taskDone)
	trail.Expect("intent a", "paused<0", "unknown<0", "late_reply<0")
}

func TestPatienceWithAServerWhoseClientHasLeft(t *testing.T) {
	for name, c := range map[string]struct {
		lines []string
		want  time.Duration
	}{
		"all is answered":  {[]string{callLine("1", "a"), `<{"id":1,"result":{}}`}, idleWait},
		"a cancelled call": {[]string{callLine("1", "a"), `{"method":"notifications/cancelled","params":{"requestId":1}}`}, idleWait},
		"a subscription":   {[]string{`{"id":1,"method":"subscriptions/listen"}`}, idleWait},
		"a handshake":      {[]string{hello}, busyWait},
		"a task":           {[]string{callLine("1", "a"), taskStarted}, busyWait},
		"a question":       {[]string{callLine("1", "a"), `<{"id":1,"method":"elicitation/create"}`}, busyWait},
		"a running call":   {[]string{hello, callLine("1", "a")}, math.MaxInt64},
	} {
		if got := converse(t, recordtest.New(t), record.Options{}, c.lines...).patience(); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestNoCallGetsPastTheGate(t *testing.T) {
	trail := recordtest.New(t)
	calls := newTracker(trail.Recorder(record.Options{Gate: recordtest.ByName}), record.Labels{}, identity{})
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
	trail, lapsed := recordtest.New(t), false
	calls := newTracker(trail.Recorder(record.Options{Gate: func(record.Composer, string, record.Action, objects.ID) (record.Decision, error) {
		if lapsed {
			return record.Decision{Outcome: "denied"}, nil
		}
		return record.Decision{Stands: func() bool { return !lapsed }}, nil
	}}), record.Labels{}, identity{})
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
