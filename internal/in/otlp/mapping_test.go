package otlp

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

var failed = obj{"code": 2, "message": "boom"}

func exception(kind, message string) []obj {
	return []obj{eventOf("exception", obj{"exception.type": kind, "exception.message": message})}
}

// dialects are spans that the frameworks of agents_test.go do not send, each with its story.
var dialects = map[string]struct {
	span obj
	want []string
}{
	"structured messages": {spanOf(1, 1, 0, obj{
		"gen_ai.operation.name": "generate_content", "gen_ai.request.model": "asked", "gen_ai.response.model": "given",
		"gen_ai.input.messages":     []any{obj{"role": "user", "parts": []any{obj{"type": "text", "content": "Hi"}, obj{"type": "blob", "content": "AAAA"}}}},
		"gen_ai.output.messages":    []any{obj{"role": "assistant", "parts": []any{obj{"type": "reasoning", "content": "Hm"}, obj{"type": "text", "content": "Hello"}}}},
		"gen_ai.usage.input_tokens": 90.0, "gen_ai.usage.output_tokens": "7", "gen_ai.usage.cache_creation.input_tokens": 50,
	}), []string{"prompt Hi", `model given "Hello" 90/7//50`}},
	"former OpenLLMetry": {spanOf(1, 1, 0, obj{
		"llm.request.type": "chat", "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 9, "gen_ai.usage.completion_tokens": 0,
		"gen_ai.prompt.2.role": "user", "gen_ai.prompt.2.content": "Old", "gen_ai.prompt.9.role": "assistant",
		"gen_ai.prompt.10.role": "user", "gen_ai.prompt.10.content": `[{"type":"text","text":"New"}]`,
		"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": `[1, 2]`,
	}), []string{"prompt New", `model m "[1, 2]" 9/0//`}},
	"OpenInference's parts": {spanOf(1, 1, 0, obj{
		"openinference.span.kind": "LLM", "llm.model_name": "m", "llm.input_messages.0.message.role": "user",
		"llm.input_messages.0.message.contents.0.message_content.type": "text", "llm.input_messages.0.message.contents.0.message_content.text": "Look",
		"llm.output_messages.0.message.contents.0.message_content.type": "reasoning", "llm.output_messages.0.message.contents.0.message_content.text": "Hm",
		"llm.output_messages.0.message.contents.1.message_content.text": "A cat",
	}), []string{"prompt Look", `model m "A cat" ///`}},
	"two dialects":          {spanOf(1, 1, 0, chat("Yes", "user:Hi"), obj{"openinference.span.kind": "LLM", "llm.token_count.prompt": 10}), []string{"prompt Hi", `model m "Yes" 10/2//`}},
	"cache beside input":    {spanOf(1, 1, 0, chat("Yes"), obj{"gen_ai.usage.cache_read_input_tokens": 500}), []string{`model m "Yes" 510/2/500/`}},
	"counts that are none":  {spanOf(1, 1, 0, chat("Yes"), obj{"gen_ai.usage.input_tokens": -1, "gen_ai.usage.output_tokens": 0.5}), []string{`model m "Yes" ///`}},
	"a parent's totals":     {spanOf(1, 1, 0, chat("Yes", "user:Hi"), obj{"gen_ai.operation.name": "invoke_agent"}), []string{"span s1"}},
	"a name and no marker":  {with(spanOf(1, 1, 0, obj{"gen_ai.tool.name": "rm"}), "name", "execute_tool rm"), []string{"span execute_tool rm"}},
	"JSON that is cut":      {spanOf(1, 1, 0, chat("Yes"), obj{"gen_ai.input.messages": `[{"role":"user","content":"Old"},{"role":"us`}), []string{`model m "Yes" 10/2//`}},
	"a model that fails":    {with(spanOf(1, 1, 0, obj{"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}), "status", failed), []string{`model m "" ///`, "error boom"}},
	"details in an event":   {with(spanOf(1, 1, 0, obj{"gen_ai.operation.name": "chat"}), "events", []obj{eventOf(detailsEvent, chat("Yes", "user:Hi"))}), []string{"prompt Hi", `model  "Yes" ///`}},
	"history that is cut":   {with(spanOf(1, 1, 0, obj{"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Old"}), "droppedAttributesCount", 9), []string{`model  "" ///`}},
	"nothing captured":      {spanOf(1, 1, 0, obj{"gen_ai.operation.name": "execute_tool"}), []string{"s1 null => ok null"}},
	"a lone argument":       {spanOf(1, 1, 0, obj{"openinference.span.kind": "TOOL", "tool.name": "t", "input.value": "42", "output.value": "42", "output.mime_type": jsonType}), []string{`t "42" => ok 42`}},
	"arguments by position": {spanOf(1, 1, 0, obj{"traceloop.span.kind": "tool", "traceloop.entity.input": `{"args": [1], "kwargs": {}}`}), []string{`s1 {"args":[1],"kwargs":{}} => ok null`}},
	"every digit":           {spanOf(1, 1, 0, tool("pay", `{"n": 12345678901234567890.10}`, `{"cut": "sho`)), []string{`pay {"n":12345678901234567890.10} => ok "{\"cut\": \"sho"`}},
	"an error's type alone": {spanOf(1, 1, 0, obj{"gen_ai.operation.name": "execute_tool", "error.type": "Timeout"}), []string{`s1 null => tool_error "Timeout"`}},
	"a handled exception":   {with(spanOf(1, 1, 0, tool("t", "{}", "done")), "events", exception("OSError", "again")), []string{`t {} => ok "done"`}},
	"MCP's error":           {spanOf(1, 1, 0, tool("t", "{}", `{"isError":true}`)), []string{`t {} => tool_error {"isError":true}`}},
	"called off":            {with(with(spanOf(1, 1, 0, tool("t", "{}", "")), "status", failed), "events", exception("asyncio.exceptions.CancelledError", "")), []string{`t {} => cancelled ""`}},
	"no end":                {with(spanOf(1, 1, 0, tool("t", "{}", "")), "endTimeUnixNano", nil), []string{`t {} => unknown ""`}},
	"a status by name":      {with(spanOf(1, 1, 0, tool("t", "{}", "")), "status", obj{"code": "STATUS_CODE_ERROR"}), []string{`t {} => tool_error ""`}},
}

func TestDialects(t *testing.T) {
	for name, c := range dialects {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			r.send(c.span)
			r.expect(c.want...)
		})
	}
}

func TestEntriesHaveTheirSpansTimesAndPlace(t *testing.T) {
	r := newRig(t, Options{})
	ahead := with(spanOf(1, 3, 1), "startTimeUnixNano", "9000000000000000000")
	r.send(spanOf(1, 2, 1, tool("t", "{}", "")), ahead, with(spanOf(1, 1, 0), "droppedAttributesCount", 4))
	records := r.expect("span s1", `t {} => ok ""`, "span s3")
	root, intent, result := records[0], records[1], records[2]
	start := time.Date(2025, 1, 1, 0, 0, 2, 0, time.UTC)
	if !intent.Time.Equal(start) || result.Time.Sub(start) != time.Second/2 || records[3].Time.After(time.Now()) {
		t.Errorf("times: %v, %v, %v", intent.Time, result.Time, records[3].Time)
	}
	for _, e := range records {
		if metadata := jsonx.FieldsOf(e.Metadata); !metadata.True("late") || e.Source != "shop" || e.SessionID != metadata.Text("trace") {
			t.Errorf("%s", e.AppendJSON(nil))
		}
	}
	if node := jsonx.FieldsOf(root.Metadata).Text("node"); node == "" || jsonx.FieldsOf(intent.Metadata).Text("parent") != node {
		t.Errorf("%s is not under %s", intent.Metadata, root.Metadata)
	}
	if want := `{"name":"s1","dropped_attributes_count":4,"resource":{"host.name":"web-1","service.name":"shop"}}`; string(root.Content) != want {
		t.Errorf("the root is %s", root.Content)
	}
}

func sessions(records []*objects.Record) (ids []string) {
	for _, r := range records {
		ids = append(ids, strings.TrimLeft(r.SessionID, "0"))
	}
	return ids
}

func TestSessions(t *testing.T) {
	r := newRig(t, Options{SessionKeys: []string{"app.thread"}})
	r.send(spanOf(1, 1, 9))
	r.send(spanOf(1, 2, 9), spanOf(1, 9, 0, obj{"session.id": "a"}))
	r.restart()
	r.send(spanOf(1, 3, 9), spanOf(2, 4, 0, obj{"session.id": "b", "app.thread": 77}))
	r.send(spanOf(3, 1, 0, obj{"session.id": "ann@example.com"}), spanOf(4, 2, 0, obj{"session.id": strings.Repeat("x", 1<<20)}))
	got := sessions(r.Records())
	if !slices.Equal(got[:5], []string{"1", "a", "a", "a", "77"}) || strings.Contains(got[5], "ann") || len(got[6]) > 100 {
		t.Errorf("sessions: %q", got)
	}
	if records := r.Records(); shape.Joins(records[2]) != records[0].SessionID || shape.Joins(records[1]) != "" {
		t.Errorf("%s does not join the first span's session", records[2].Metadata)
	}
}

func TestSendersShareNoMemory(t *testing.T) {
	rc := NewReceiver(Options{})
	rc.itemsOf(decoded(t, spanOf(1, 1, 0, obj{"session.id": "a"})), "one")
	if m := (&mapping{Receiver: rc, sender: "another"}); (run{mapping: m, process: &process{}, trace: fmt.Sprintf("%032x", 1)}).recalled().conversation != "" {
		t.Error("one sender has named another's session")
	}
}

func decoded(t *testing.T, spans ...obj) *request {
	r, err := decode(protobufOf(t, tracesOf(spans...), tracesRequest), tracesRequest, func(int) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestPrompts(t *testing.T) {
	inChat := obj{"session.id": "a"}
	search := tool("search", "{}", "")
	for name, c := range map[string]struct {
		spans []obj
		want  []string
	}{
		"a turn of several calls": {[]obj{
			spanOf(1, 1, 9, chat("", "system:S", "user:A")), spanOf(1, 2, 9, search), spanOf(1, 3, 9, chat("", "user:A", "assistant:", "tool:T")),
		}, []string{"A"}},
		"the same words again": {[]obj{spanOf(1, 1, 0, inChat, chat("", "user:yes")), spanOf(2, 2, 0, inChat, chat("", "user:yes"))}, []string{"yes", "yes"}},
		"a trace for each call": {[]obj{
			spanOf(1, 1, 0, inChat, chat("", "user:A")), spanOf(2, 2, 0, inChat, chat("", "user:A", "assistant:", "tool:T")),
			spanOf(3, 3, 0, inChat, chat("", "user:A", "assistant:", "user:B")),
		}, []string{"A", "B"}},
		"the same, out of order": {[]obj{
			spanOf(2, 2, 0, inChat, chat("", "user:A", "assistant:", "tool:T")), spanOf(1, 1, 0, inChat, chat("", "user:A")),
		}, []string{"A"}},
		"a trace for the whole chat": {[]obj{
			spanOf(1, 1, 9, chat("", "user:yes")), spanOf(1, 2, 9, chat("", "user:yes", "assistant:", "user:yes")),
		}, []string{"yes", "yes"}},
		"a sub-agent's task": {[]obj{
			spanOf(1, 1, 9, chat("", "user:A")), spanOf(1, 3, 2, chat("", "user:Task")), spanOf(1, 2, 9, search),
		}, []string{"A"}},
		"a tool's output as the user's": {[]obj{
			spanOf(1, 1, 9, chat("", "user:A")), spanOf(1, 2, 9, search), spanOf(1, 3, 9, chat("", "user:A", "assistant:", "user:Observation")),
		}, []string{"A"}},
		"a call that is tried again": {[]obj{with(spanOf(1, 1, 9, chat("", "user:A")), "status", failed), spanOf(1, 2, 9, chat("", "user:A"))}, []string{"A"}},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", restarts), func(t *testing.T) {
				r := newRig(t, Options{})
				for _, s := range c.spans {
					r.failure = errors.New("the disk is full")
					if reply := r.post("/v1/traces", jsonType, tracesOf(s)); reply.Code != http.StatusServiceUnavailable {
						t.Fatal(reply.Code)
					}
					if r.send(s); restarts {
						r.restart()
					}
				}
				for _, s := range c.spans {
					r.restart()
					r.send(s)
				}
				want := []string{"-model_call", "-intent", "-result", "-error"}
				for _, text := range c.want {
					want = append(want, "prompt "+text)
				}
				r.expect(want...)
			})
		}
	}
}

func TestAMessageThatIsNoPromptStaysWithItsCall(t *testing.T) {
	r := newRig(t, Options{})
	r.send(spanOf(1, 1, 9, chat("", "user:A")), spanOf(1, 2, 9, chat("", "user:Grade this")))
	if records := r.Records(); jsonx.FieldsOf(records[2].Metadata).Text("input") != "Grade this" || bytes.Contains(records[1].RawBody, []byte(`"A"`)) {
		t.Errorf("%s\n%s", records[1].RawBody, records[2].RawBody)
	}
}

func TestAnyOrderAndBatchingTellsOneStory(t *testing.T) {
	spans := []obj{
		spanOf(1, 1, 0, chat("Done", "user:A"), obj{"gen_ai.operation.name": "invoke_agent"}),
		spanOf(1, 2, 1, chat("Looking", "user:A")), spanOf(1, 3, 1, tool("search", "{}", "T")),
		spanOf(1, 4, 1, chat("Done", "user:A", "assistant:Looking", "tool:T")),
		spanOf(2, 5, 0, chat("Bye", "user:A", "assistant:Done", "user:B")),
	}
	want := []string{`model m "Bye" 10/2//`, `model m "Done" 10/2//`, `model m "Looking" 10/2//`, "prompt A", "prompt B", `search {} => ok "T"`, "span s1"}
	for seed := range uint64(20) {
		r, random := newRig(t, Options{}), rand.New(rand.NewPCG(seed, 0))
		sent := slices.Concat(spans, spans[random.IntN(len(spans)):])
		random.Shuffle(len(sent), func(i, j int) { sent[i], sent[j] = sent[j], sent[i] })
		for batch := range slices.Chunk(sent, 1+random.IntN(4)) {
			if r.send(batch...); random.IntN(4) == 0 {
				r.restart()
			}
		}
		if got := slices.Sorted(slices.Values(story(r.Records()))); !slices.Equal(got, want) {
			t.Fatalf("seed %d: %q", seed, got)
		}
	}
}

// totals sums up as any reader may.
func totals(records []*objects.Record) string {
	var usage shape.Usage
	var calls, actions, failures int
	var texts []string
	for _, r := range records {
		switch r.Type {
		case shape.TypeModelCall:
			call := shape.ParseModelCall(r.Content)
			if usage, texts = plus(usage, call.Usage), append(texts, call.Text); !shape.Repeats(r) {
				calls++
			}
		case shape.TypeIntent:
			actions++
		case shape.TypeError:
			failures++
		}
	}
	slices.Sort(texts)
	return fmt.Sprintf("%d calls %q %s, %d actions, %d errors", calls, strings.Join(texts, ""), usage.JSON(), actions, failures)
}

func TestACallInTwoSpansCountsOnce(t *testing.T) {
	around := func(s obj) obj { return with(s, "endTimeUnixNano", second(9)) }
	bare := obj{"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}
	cached := obj{"gen_ai.usage.cache_read.input_tokens": 4}
	const once = `1 calls "A" {"input_tokens":10,"output_tokens":2,"cache_read_tokens":4}, 0 actions, 0 errors`
	const twice = `2 calls "AB" {"input_tokens":20,"output_tokens":4}, `
	for name, c := range map[string]struct {
		outer, inner obj
		want         string
	}{
		"the outer sees more": {around(spanOf(1, 1, 0, chat("A", "user:Q"), cached)), spanOf(1, 2, 1, bare), once},
		"the inner sees more": {around(spanOf(1, 1, 0, bare)), spanOf(1, 2, 1, chat("A", "user:Q"), cached), once},
		"each sees a part":    {around(spanOf(1, 1, 0, chat("A"))), spanOf(1, 2, 1, bare, cached), once},
		"a later call":        {spanOf(1, 1, 0, chat("A")), spanOf(1, 2, 1, chat("B")), twice + "0 actions, 0 errors"},
		"another trace":       {around(spanOf(1, 1, 0, chat("A"))), spanOf(2, 2, 1, chat("B")), twice + "0 actions, 0 errors"},
		"client and server":   {around(spanOf(1, 1, 0, tool("t", `{"a":1,"b":2}`, ""))), spanOf(1, 2, 1, tool("t", `{"b":2,"a":1}`, "")), `0 calls "" {}, 1 actions, 0 errors`},
		"a tool calls itself": {around(spanOf(1, 1, 0, tool("t", `{"a":1}`, ""))), spanOf(1, 2, 1, tool("t", `{"a":2}`, "")), `0 calls "" {}, 2 actions, 0 errors`},
		"both fail": {
			with(around(spanOf(1, 1, 0, obj{"gen_ai.operation.name": "chat"})), "status", failed),
			with(spanOf(1, 2, 1, obj{"gen_ai.operation.name": "chat"}), "status", failed), `1 calls "" {}, 0 actions, 1 errors`,
		},
	} {
		for i, batches := range [][][]obj{{{c.inner, c.outer}}, {{c.inner}, {c.outer}}, {{c.outer}, {c.inner}}} {
			for _, restarts := range []bool{false, true} {
				r := newRig(t, Options{})
				for _, batch := range slices.Concat(batches, batches) {
					r.failure = errors.New("the disk is full")
					r.post("/v1/traces", jsonType, tracesOf(batch...))
					if r.send(batch...); restarts {
						r.restart()
					}
				}
				if got := totals(r.Records()); got != c.want {
					t.Errorf("%s, order %d, restarts %t: %s", name, i, restarts, got)
				}
			}
		}
	}
}

func TestACallInSpansSideBySideCountsOnce(t *testing.T) {
	type scoped struct {
		scope string
		span  obj
	}
	bare := obj{"gen_ai.operation.name": "chat", "gen_ai.request.model": "m-2025", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}
	framework := func(n int) scoped {
		return scoped{"framework", with(spanOf(1, n, 1, chat("A")), "endTimeUnixNano", second(9))}
	}
	client := func(n int, more ...obj) scoped {
		return scoped{"client", spanOf(1, n, 1, append([]obj{bare}, more...)...)}
	}
	const one, two = `1 calls "A" {"input_tokens":10,"output_tokens":2}`, `2 calls "A" {"input_tokens":20,"output_tokens":4}`
	for name, c := range map[string]struct {
		spans []scoped
		want  string
	}{
		"one call":            {[]scoped{framework(2), client(4)}, one},
		"two calls at once":   {[]scoped{framework(2), client(4), framework(3), client(5)}, `2 calls "AA" {"input_tokens":20,"output_tokens":4}`},
		"one instrumentation": {[]scoped{framework(2), {"framework", client(4).span}}, two},
		"a later call":        {[]scoped{framework(2), client(9)}, two},
		"another model":       {[]scoped{framework(2), client(4, obj{"gen_ai.request.model": "x"})}, two},
		"another parent":      {[]scoped{framework(2), {"client", spanOf(1, 4, 7, bare)}}, two},
		"other counts":        {[]scoped{framework(2), client(4, obj{"gen_ai.usage.output_tokens": 3})}, `2 calls "A" {"input_tokens":20,"output_tokens":5}`},
	} {
		for run := range 4 {
			r, restarts := newRig(t, Options{}), run >= 2
			slices.Reverse(c.spans)
			for _, s := range slices.Concat(c.spans, c.spans) {
				r.post("/v1/traces", jsonType, marshal(obj{"resourceSpans": []obj{{"resource": resource, "scopeSpans": []obj{{"scope": obj{"name": s.scope}, "spans": []obj{s.span}}}}}}))
				if restarts {
					r.restart()
				}
			}
			if got := totals(r.Records()); got != c.want+", 0 actions, 0 errors" {
				t.Errorf("%s, run %d: %s", name, run, got)
			}
		}
	}
}

func TestSpansOfOneCallInRequestsThatRace(t *testing.T) {
	const traces = 20
	r := newRig(t, Options{})
	var senders sync.WaitGroup
	for trace := 1; trace <= traces; trace++ {
		attributes := []obj{chat("", "user:Q"), {"session.id": "a", "password": fmt.Sprint("k3Jd92nQx7Lm", trace)}}
		outer, inner := with(spanOf(trace, 1, 0, attributes...), "endTimeUnixNano", second(9)), spanOf(trace, 2, 1, attributes...)
		for _, s := range []obj{outer, inner, outer, inner} {
			senders.Go(func() { r.post("/v1/traces", jsonType, tracesOf(s)) })
		}
	}
	senders.Wait()
	records := r.Records()
	if got := totals(records); got != `20 calls "" {"input_tokens":200,"output_tokens":40}, 0 actions, 0 errors` || len(records) != 3*traces {
		t.Errorf("%s in %d entries", got, len(records))
	}
}

func TestOnlyAToolBetweenTwoModelsSpansMakesThemTwoCalls(t *testing.T) {
	for calls, between := range map[string]obj{"1 calls": {}, "2 calls": tool("ask", "{}", "")} {
		r := newRig(t, Options{})
		r.send(spanOf(1, 3, 2, chat("A")))
		r.send(with(spanOf(1, 2, 1, between), "endTimeUnixNano", second(8)), with(spanOf(1, 1, 0, chat("A")), "endTimeUnixNano", second(9)))
		if got := totals(r.Records()); !strings.HasPrefix(got, calls) {
			t.Errorf("want %s, got %s", calls, got)
		}
	}
}

func TestContentInLogRecords(t *testing.T) {
	call := spanOf(1, 5, 9, obj{"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"})
	logs := []obj{
		logOf(1, 5, 1, "gen_ai.user.message", obj{"content": "Old"}), logOf(1, 5, 2, "gen_ai.assistant.message", obj{"content": "So"}),
		logOf(1, 5, 3, "gen_ai.user.message", obj{"content": "New"}), logOf(1, 5, 4, choiceEvent, obj{"message": obj{"content": "Yes"}}),
	}
	for before := range len(logs) + 1 {
		r := newRig(t, Options{})
		for _, sent := range slices.Concat(logs[:before], logs[:before], []obj{call}, logs) {
			r.send(sent)
		}
		if before == len(logs) {
			r.expect("-log", "prompt New", `model m "Yes" ///`)
		} else {
			r.expect("-log", `model m "" ///`, "prompt New")
		}
	}
}

func TestLogRecordsThatAreTheSameAreAllKeptOnce(t *testing.T) {
	r := newRig(t, Options{})
	line := obj{"timeUnixNano": second(1), "severityNumber": 17, "body": anyOf("retrying")}
	r.send(line, line)
	r.send(line, line, with(line, "timeUnixNano", second(2)))
	if records := r.expect("log ", "log ", "log "); !bytes.HasPrefix(records[0].Content, []byte(`{"severity":"error","body":"retrying"`)) {
		t.Errorf("%s", records[0].Content)
	}
}

func (r *rig) expectHidden(secrets ...string) {
	r.t.Helper()
	for _, e := range r.Records() {
		for _, secret := range secrets {
			if bytes.Contains(e.AppendJSON(nil), []byte(secret)) {
				r.t.Errorf("%s is in %s", secret, e.AppendJSON(nil))
			}
		}
	}
}

func TestSecretsGoFromAllThatQuotesThem(t *testing.T) {
	const secret = "k3Jd92nQx7Lm"
	r, inChat := newRig(t, Options{}), obj{"session.id": "a"}
	r.send(spanOf(1, 2, 1, inChat, tool("login", `{"password": "`+secret+`"}`, "welcome, "+secret)))
	r.send(logOf(1, 3, 3, toolEvent, obj{"content": "welcome, " + secret}))
	r.send(spanOf(1, 1, 0, obj{"output.value": "used " + secret, "http.request.header.authorization": []any{"Bearer abc123def456"}}))
	r.send(spanOf(2, 4, 0, inChat, chat("It was "+secret, "user:Which?")), spanOf(3, 5, 0, obj{"input.value": `{"db": {"password": "sunshine"}}`}))
	r.expect(`login {"password":"[REDACTED]"} => ok "welcome, [REDACTED]"`, "log gen_ai.tool.message", "span s1", "prompt Which?", `model m "It was [REDACTED]" 10/2//`, "span s5")
	r.expectHidden(secret, "abc123def456", "sunshine")
}

func TestLearningSecretsIsBounded(t *testing.T) {
	var spans []obj
	for i := range 2 * maxLessons {
		spans = append(spans, spanOf(1, i+1, 0, obj{"password": fmt.Sprintf("k3Jd92n%04dQx7Lm", i)}))
	}
	rc := NewReceiver(Options{})
	rc.itemsOf(decoded(t, spans...), "")
	secrets := rc.memory.peek(noteKey{"", "trace", fmt.Sprintf("%032x", 1)}).secrets
	for i, want := range map[int]int{0: 1, maxLessons - 1: 1, maxLessons: 0} {
		if _, found := secrets.Apply(fmt.Appendf(nil, "k3Jd92n%04dQx7Lm", i)); found != want {
			t.Errorf("secret %d is found %d times", i, found)
		}
	}
}

func TestAUsersRulesApplyAndLeaveIDsAlone(t *testing.T) {
	redactor, err := redact.New(redact.Rules{Files: []string{"*.csv"}, Patterns: []string{`\d{16}`}})
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, Options{Redactor: redactor})
	r.send(spanOf(10, 2, 1, obj{"session.id": "a"}, tool("Read", `{"file_path": "staff.csv"}`, "Ann Example,90000")),
		spanOf(10, 3, 1, chat("I saw Ann Example,90000 and card 4111111111111111")))
	records := r.expect(`Read {"file_path":"staff.csv"} => ok "[REDACTED]"`, `model m "I saw [REDACTED] and card [REDACTED]" 10/2//`)
	if node := jsonx.FieldsOf(records[0].Metadata).Text("node"); !strings.HasSuffix(node, "a-0000000000000002") {
		t.Errorf("the node is %s", node)
	}
}

// A sender could otherwise tell what a file holds by what is redacted.
func TestNoFileOfTheServerIsRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte("API_KEY=k3Jd92nQx7Lm\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	r, args := newRig(t, Options{}), string(marshal(obj{"file_path": path}))
	r.send(spanOf(1, 1, 0, tool("Read", args, "k3Jd92nQx7Lm")))
	r.expect("Read " + args + ` => ok "k3Jd92nQx7Lm"`)
}

func TestMemoryIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	var m memory
	busy := noteKey{id: "busy"}
	m.use(busy, func(n *note) int { n.session = "a"; return 0 })
	for i := range 5 * generationBytes / noteCost {
		if m.use(noteKey{id: fmt.Sprint(i)}, func(*note) int { return 0 }); i%1000 == 0 {
			m.use(busy, func(*note) int { return 0 })
		}
	}
	if notes := len(m.young) + len(m.old); notes > 2*generationBytes/noteCost || m.peek(busy).session != "a" {
		t.Errorf("%d notes, and the busy one is %+v", notes, m.peek(busy))
	}
}

func plus(u, v shape.Usage) shape.Usage {
	return shape.Usage{
		InputTokens: shape.Sum(u.InputTokens, v.InputTokens), OutputTokens: shape.Sum(u.OutputTokens, v.OutputTokens),
		CacheReadTokens: shape.Sum(u.CacheReadTokens, v.CacheReadTokens), CacheWriteTokens: shape.Sum(u.CacheWriteTokens, v.CacheWriteTokens),
	}
}
