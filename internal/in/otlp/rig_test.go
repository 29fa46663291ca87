package otlp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a receiver with the least server that keeps to [Sink].
type rig struct {
	*Receiver
	*recordtest.Trail
	t        *testing.T
	recorder *record.Recorder

	mu      sync.Mutex
	written map[string]bool
	// failure, if set, fails the next write.
	failure  error
	reserved int
}

func newRig(t *testing.T, options Options) *rig {
	trail := recordtest.New(t)
	return &rig{Receiver: NewReceiver(options), Trail: trail, t: t, recorder: trail.Recorder(record.Options{}), written: map[string]bool{}}
}

// restart forgets all but what was written.
func (r *rig) restart() { r.Receiver = NewReceiver(r.options) }

func (r *rig) Reserve(_ context.Context, bytes int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved += bytes
	return nil
}

func (r *rig) Write(_ context.Context, items []Item) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err, r.failure = r.failure, nil; err != nil {
		return err
	}
	var events []record.Prepared
	added := map[string]bool{}
	for _, item := range items {
		if !r.written[item.Key] && !r.written[item.Unless] && !added[item.Key] {
			events, added[item.Key] = append(events, item.Event), true
		}
	}
	r.recorder.WriteAll(events)
	maps.Copy(r.written, added)
	return nil
}

func (r *rig) Recent() iter.Seq[*objects.Record] {
	records := r.Records()
	slices.Reverse(records)
	return slices.Values(records)
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	_ = r.Serve(w, request, "agent", r)
}

// post takes headers as pairs of a name and a value.
func (r *rig) post(path, kind string, body []byte, headers ...string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequestWithContext(r.t.Context(), http.MethodPost, path, bytes.NewReader(body)), httptest.NewRecorder()
	for pair := range slices.Chunk(append(headers, "Content-Type", kind), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	r.ServeHTTP(reply, request)
	return reply
}

// send posts spans or log records in one request, which must succeed whole.
func (r *rig) send(records ...obj) {
	r.t.Helper()
	path, body := "/v1/traces", tracesOf(records...)
	if records[0]["timeUnixNano"] != nil {
		path, body = "/v1/logs", logsOf(records...)
	}
	if reply := r.post(path, jsonType, body); reply.Code != http.StatusOK || reply.Body.String() != "{}" {
		r.t.Fatalf("%d %s", reply.Code, reply.Body)
	}
}

// expect requires the story of the trail, less the types named with a minus before them.
func (r *rig) expect(want ...string) []*objects.Record {
	r.t.Helper()
	records := r.Records()
	got := story(slices.DeleteFunc(slices.Clone(records), func(e *objects.Record) bool { return slices.Contains(want, "-"+e.Type) }))
	if want = slices.DeleteFunc(want, func(line string) bool { return line[0] == '-' }); !slices.Equal(got, want) {
		r.t.Fatalf("the trail is\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
	return records
}

// story has a line for each entry, but that a result shares its intent's.
func story(records []*objects.Record) (lines []string) {
	for i, r := range records {
		content := jsonx.FieldsOf(r.Content)
		switch r.Type {
		case shape.TypePrompt:
			lines = append(lines, "prompt "+content.Text("prompt"))
		case shape.TypeIntent:
			lines = append(lines, fmt.Sprintf("%s %s", content.Text("action"), content["args"]))
		case shape.TypeResult:
			if intent, _ := shape.IntentOf(r); intent == records[i-1].ID {
				lines[len(lines)-1] += fmt.Sprintf(" => %s %s", content.Text("outcome"), content["result"])
			}
		case shape.TypeModelCall:
			usage := content.Object("usage")
			lines = append(lines, fmt.Sprintf("model %s %q %s/%s/%s/%s", content.Text("model"), content.Text("text"),
				usage["input_tokens"], usage["output_tokens"], usage["cache_read_tokens"], usage["cache_write_tokens"]))
		default:
			lines = append(lines, r.Type+" "+content.Text("name")+content.Text("message"))
		}
	}
	return lines
}

type obj = map[string]any

func marshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func anyOf(value any) obj {
	switch v := value.(type) {
	case string:
		return obj{"stringValue": v}
	case int:
		return obj{"intValue": strconv.Itoa(v)}
	case float64:
		return obj{"doubleValue": v}
	case bool:
		return obj{"boolValue": v}
	case []any:
		var values []obj
		for _, element := range v {
			values = append(values, anyOf(element))
		}
		return obj{"arrayValue": obj{"values": values}}
	case obj:
		return obj{"kvlistValue": obj{"values": pairs(v)}}
	}
	panic(value)
}

func pairs(attributes obj) (list []obj) {
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		list = append(list, obj{"key": key, "value": anyOf(attributes[key])})
	}
	return list
}

var resource = obj{"attributes": pairs(obj{"service.name": "shop", "host.name": "web-1"})}

func tracesOf(spans ...obj) []byte {
	return marshal(obj{"resourceSpans": []obj{{"resource": resource, "scopeSpans": []obj{{"spans": spans}}}}})
}

func logsOf(records ...obj) []byte {
	return marshal(obj{"resourceLogs": []obj{{"resource": resource, "scopeLogs": []obj{{"logRecords": records}}}}})
}

// second returns a time so many seconds into 2025, in nanoseconds.
func second(n int) string { return strconv.Itoa(1735689600+n) + "000000000" }

// spanOf returns span n of a trace, which runs from second n for half a second. Parent 0 is none.
func spanOf(trace, n, parent int, attributes ...obj) obj {
	all := obj{}
	for _, some := range attributes {
		maps.Copy(all, some)
	}
	return obj{
		"traceId": fmt.Sprintf("%032x", trace), "spanId": fmt.Sprintf("%016x", n), "parentSpanId": fmt.Sprintf("%016x", parent),
		"name": fmt.Sprint("s", n), "startTimeUnixNano": second(n), "endTimeUnixNano": second(n)[:10] + "500000000", "attributes": pairs(all),
	}
}

func with(record obj, name string, value any) obj {
	changed := maps.Clone(record)
	changed[name] = value
	return changed
}

func eventOf(name string, attributes obj) obj {
	return obj{"name": name, "attributes": pairs(attributes)}
}

// logOf returns a record of a span, at a second.
func logOf(trace, span, at int, name string, body any) obj {
	return obj{
		"traceId": fmt.Sprintf("%032x", trace), "spanId": fmt.Sprintf("%016x", span),
		"timeUnixNano": second(at), "eventName": name, "body": anyOf(body),
	}
}

// chat returns the attributes of a GenAI call. Each message is a role, a colon and its text.
func chat(reply string, messages ...string) obj {
	encode := func(messages ...string) string {
		var list []obj
		for _, message := range messages {
			role, text, _ := strings.Cut(message, ":")
			list = append(list, obj{"role": role, "parts": []obj{{"type": "text", "content": text}}})
		}
		return string(marshal(list))
	}
	return obj{
		"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2,
		"gen_ai.input.messages": encode(messages...), "gen_ai.output.messages": encode("assistant:" + reply),
	}
}

func tool(name, args, result string) obj {
	return obj{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": args, "gen_ai.tool.call.result": result}
}
