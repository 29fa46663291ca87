package otlp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// weatherKey is the secret that the model gives to a tool, whose result quotes it.
const weatherKey = "q8Zr41mWx0Tb"

// scriptedModel speaks OpenAI's chat completions, and counts what it has charged for.
type scriptedModel struct {
	mu                           sync.Mutex
	calls, input, output, cached int
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Stream   bool
		Messages []json.RawMessage
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Messages) == 0 {
		http.NotFound(w, r)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls++
	input, output, cached := 100*m.calls+len(request.Messages), 10+m.calls, 40*m.calls
	m.input, m.output, m.cached = m.input+input, m.output+output, m.cached+cached
	usage := obj{"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output, "prompt_tokens_details": obj{"cached_tokens": cached}}

	message, finish := obj{"role": "assistant", "content": fmt.Sprint("Reply ", m.calls)}, "tool_calls"
	call := func(index int, name string, args obj) obj {
		return obj{"index": index, "id": "call_" + name, "type": "function", "function": obj{"name": name, "arguments": string(marshal(args))}}
	}
	switch last := string(request.Messages[len(request.Messages)-1]); {
	case strings.Contains(last, "weather in Oslo?"):
		message["tool_calls"] = []obj{call(0, "weather", obj{"city": "Oslo", "api_key": weatherKey}), call(1, "book", obj{"hotel": "Grand", "nights": 2})}
	case strings.Contains(last, "Pay the bill."):
		message["tool_calls"] = []obj{call(0, "pay", obj{"amount": 90})}
	default:
		finish = "stop"
	}
	reply := func(kind string, rest obj) []byte {
		maps.Copy(rest, obj{"id": fmt.Sprint("reply_", m.calls), "object": kind, "model": "scripted-1", "created": 1})
		return marshal(rest)
	}
	if !request.Stream {
		w.Header().Set("Content-Type", jsonType)
		_, _ = w.Write(reply("chat.completion", obj{"choices": []obj{{"index": 0, "message": message, "finish_reason": finish}}, "usage": usage}))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, chunk := range []obj{
		{"choices": []obj{{"index": 0, "delta": message}}},
		{"choices": []obj{{"index": 0, "delta": obj{}, "finish_reason": finish}}},
		{"choices": []obj{}, "usage": usage},
	} {
		fmt.Fprintf(w, "data: %s\n\n", reply("chat.completion.chunk", chunk))
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func (m *scriptedModel) totals(withCache bool) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	usage := shape.Usage{InputTokens: new(int64(m.input)), OutputTokens: new(int64(m.output))}
	if withCache {
		usage.CacheReadTokens = new(int64(m.cached))
	}
	return fmt.Sprintf("%d calls %s", m.calls, usage.JSON())
}

// command returns the shell text that runs a program of testdata/agents.
func command(t *testing.T, program string) string {
	program = filepath.Join(testenv.Root(t), "internal/in/otlp/testdata/agents", program)
	if !strings.Contains(program, ".cjs") {
		return testenv.Tool(t, "otel-python/bin/python") + " " + program
	}
	modules := filepath.Join(testenv.ToolsDir(t), "otel-node", "node_modules")
	if _, err := os.Stat(modules); err != nil {
		testenv.Missing(t, "OpenTelemetry's JavaScript SDK")
	}
	return "NODE_PATH=" + modules + " " + testenv.Tool(t, "node") + " " + program
}

// underCollector runs what follows it with no more than the address of dsm serve and a token.
const underCollector = `dsm init
token=$(dsm token add traveller)
exec 3< <(exec dsm serve)
server=$!
trap 'kill $server; wait $server' EXIT
read -ru 3 _ _ url
OPENAI_BASE_URL=$SERVER_URL/v1 OTEL_EXPORTER_OTLP_ENDPOINT=$url OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20$token `

func TestRealAgents(t *testing.T) {
	for _, c := range []struct {
		program, protocol, compression string
		// held is the outcome of a call that waits for a person, if the agent has one.
		held string
		// dropsCache says that its spans have no count of cached tokens.
		dropsCache bool
	}{
		{program: "with_pydantic.py", protocol: "grpc", compression: "gzip", held: shape.Paused},
		{program: "with_pydantic.py twice", held: shape.Paused},
		{program: "with_langgraph.py", compression: "gzip", held: shape.Paused},
		{program: "with_openllmetry.py", protocol: "grpc"},
		{program: "with_strands.py", held: shape.Unknown},
		{program: "with_logs.py", protocol: "grpc", dropsCache: true},
		{program: "with_vercel.cjs"},
		{program: "with_vercel.cjs", protocol: "http/json", compression: "gzip"},
	} {
		t.Run(c.program+" "+c.protocol, func(t *testing.T) {
			run, p, model := command(t, c.program), agenttest.NewProject(t), &scriptedModel{}
			p.Env = []string{"OPENAI_API_KEY=none", "OTEL_EXPORTER_OTLP_PROTOCOL=" + cmp.Or(c.protocol, "http/protobuf")}
			if c.compression != "" {
				p.Env = append(p.Env, "OTEL_EXPORTER_OTLP_COMPRESSION="+c.compression)
			}
			if out := p.Isolated(underCollector+run, model); out.Code != 0 {
				t.Fatalf("%+v", out)
			}
			p.Sh("dsm verify")
			if log := p.Sh("dsm log --json"); strings.Contains(log, weatherKey) {
				t.Errorf("the secret is in the trail:\n%s", log)
			}

			weather := []string{`weather.*Oslo.*\[REDACTED\]`, `ok`, `4 degrees in Oslo, says \[REDACTED\]`}
			book := []string{`book \{"hotel":"Grand","nights":2\}`, `tool_error`, `no rooms left`}
			turns, actions := []string{"What is the weather in Oslo\\?", "Reply 1", "call", "call", "Reply 2", "And tomorrow\\?", "Reply 3"}, 2
			if c.held != "" {
				turns, actions = append(turns, "Pay the bill", "Reply 4", `pay \{"amount":90\}`, c.held), 3
			}
			replay := p.Sh("dsm replay --session chat-1")
			for _, parts := range [][]string{turns, weather, book} {
				if !regexp.MustCompile("(?s)" + strings.Join(parts, ".*")).MatchString(replay) {
					t.Errorf("the replay lacks %q:\n%s", parts, replay)
				}
			}
			if whole := p.Sh("dsm replay"); whole != replay || len(p.OfType(shape.TypePrompt)) != actions {
				t.Errorf("there is more than the conversation:\n%s", whole)
			}

			stats := jsonx.FieldsOf([]byte(p.Sh("dsm stats --json"))).Object("total")
			got := fmt.Sprintf("%s session, %s actions, %s failure, %s calls %s", stats["sessions"], stats["actions"], stats["failures"], stats["model_calls"], stats["usage"])
			if want := fmt.Sprintf("1 session, %d actions, 1 failure, %s", actions, model.totals(!c.dropsCache)); got != want {
				t.Errorf("the totals are %s, and not %s", got, want)
			}

			p.WriteFile("rules.json", `{"forbidden_actions": ["book"]}`)
			if audit := p.Try("dsm audit --policy rules.json"); audit.Code != 1 || !strings.Contains(audit.Stdout, "book") {
				t.Errorf("the audit: %+v", audit)
			}
			if left := p.Sh("dsm erase --shard sessions --session chat-1 --reason asked >&2; dsm verify >&2; dsm log --json"); strings.Contains(left, "Oslo") {
				t.Errorf("the erasure left:\n%s", left)
			}
		})
	}
}

// What a client retries, and what it takes for success, only the real one can show.
func TestRealExportersTakeEachAnswerAsMeant(t *testing.T) {
	for protocol, complaints := range map[string][]string{"grpc": {"UNAUTHENTICATED", "RESOURCE_EXHAUSTED"}, "http/protobuf": {"401", "413"}} {
		t.Run(protocol, func(t *testing.T) {
			run, p := command(t, "export.py wrong busy large good"), agenttest.NewProject(t)
			r := newRig(t, Options{MaxBytes: 1 << 15})
			var mu sync.Mutex
			var tokens []string
			p.Env = []string{"OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip", "OTEL_EXPORTER_OTLP_TIMEOUT=120"}
			// Against the specification, Python's would otherwise try a request that is too large again.
			p.Env = append(p.Env, "OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES=UNAVAILABLE")
			out := p.Isolated("OTEL_EXPORTER_OTLP_ENDPOINT=$SERVER_URL "+run, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				token := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
				switch {
				case token == "wrong":
					Refuse(w, request, &Refusal{Status: http.StatusUnauthorized, Message: "the token is not known"})
				case token == "busy" && !slices.Contains(tokens, token):
					Refuse(w, request, &Refusal{Status: http.StatusTooManyRequests, Message: "100% busy"})
				default:
					r.ServeHTTP(w, request)
				}
				tokens = append(tokens, token)
			}))
			if out.Stdout != "wrong FAILURE\nbusy SUCCESS\nlarge FAILURE\ngood SUCCESS\n" || strings.Join(tokens, " ") != "wrong busy busy large good" ||
				!strings.Contains(out.Stderr, complaints[0]) || !strings.Contains(out.Stderr, complaints[1]) {
				t.Errorf("after %q: %+v", tokens, out)
			}
			r.expect("span busy", "span good")
		})
	}
}
