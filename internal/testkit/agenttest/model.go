package agenttest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Each turn has its own namespace, so the port is always free.
const (
	modelPort = 18080
	modelURL  = "http://127.0.0.1:18080"
)

// Object is a JSON object.
type Object = map[string]any

// Call is a tool call that the model asks for.
type Call struct {
	Name string
	Args Object
	// Namespace, and Input in place of Args, are for Codex alone.
	Namespace, Input string

	// child is what the model does as the sub-agent that the call starts.
	child *script
}

// Reply is one answer of the model.
type Reply struct {
	Text  string
	Calls []Call
	// Refuse answers this request and all later ones with HTTP 400 and this message.
	Refuse string
	// While, if set, has the reply given for as long as it returns true.
	While func() bool
}

// Calls returns a reply for each call.
func Calls(calls ...Call) (replies []Reply) {
	for _, call := range calls {
		replies = append(replies, Reply{Calls: []Call{call}})
	}
	return replies
}

// Usage counts calls to the model and their tokens. Input has those of the cache, and Output those of reasoning.
type Usage struct{ Calls, Input, Output, CacheRead, CacheWrite int }

func (u *Usage) add(v Usage) {
	*u = Usage{u.Calls + v.Calls, u.Input + v.Input, u.Output + v.Output, u.CacheRead + v.CacheRead, u.CacheWrite + v.CacheWrite}
}

// reasoningTokens are part of every reply's output.
const reasoningTokens = 3

// script is the replies still to come in the conversation that began with a prompt.
type script struct {
	prompt  string
	replies []Reply
}

type model struct {
	agent *Agent
	ids   *atomic.Int64

	mu sync.Mutex
	// scripts has a parent before its children, since its requests quote their prompts.
	scripts []*script
	served  Usage
}

func newModel(agent *Agent, turn Turn, ids *atomic.Int64) *model {
	return &model{agent: agent, ids: ids, scripts: []*script{{turn.Prompt, turn.Replies}}}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var request struct{ Tools []json.RawMessage }
	if err != nil || json.Unmarshal(body, &request) != nil || !m.agent.answers(r.URL.Path) {
		http.NotFound(w, r)
		return
	}
	reply := Reply{Text: "Done."}
	if len(request.Tools) > 0 { // any other request is the agent's own, as for a title
		reply = m.next(body, reply)
	}
	if reply.Refuse != "" {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, marshal(Object{"type": "error", "error": Object{"type": "invalid_request_error", "code": 400, "message": reply.Refuse}}))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	n := int(m.ids.Add(1)) // no two calls count the same
	w.Header().Set("Request-Id", fmt.Sprintf("req_%04d", n))
	events, used := m.agent.events(reply, Usage{1, 1000 + 7*n, 10 + n, 600 + 3*n, 50 + n}, func(prefix string) string {
		return fmt.Sprintf("%s_%04d", prefix, m.ids.Add(1))
	})
	m.mu.Lock()
	m.served.add(used)
	m.mu.Unlock()
	for _, event := range events {
		if kind, named := event["type"]; named {
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", marshal(event))
	}
}

func (m *model) next(request []byte, done Reply) Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.scripts {
		if quoted := marshal(s.prompt); !bytes.Contains(request, []byte(quoted[1:len(quoted)-1])) {
			continue
		}
		for len(s.replies) > 0 && s.replies[0].While != nil && !s.replies[0].While() {
			s.replies = s.replies[1:]
		}
		if len(s.replies) == 0 {
			break
		}
		reply := s.replies[0]
		if reply.Refuse == "" && reply.While == nil { // else the agent's next try is refused too
			s.replies = s.replies[1:]
		}
		for _, call := range reply.Calls {
			if call.child != nil {
				m.scripts = append(m.scripts, &script{call.child.prompt, call.child.replies})
			}
		}
		return reply
	}
	return done
}

// finish adds what was served to a total, and returns how many replies were not.
func (m *model) finish(total *Usage) (replies int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	total.add(m.served)
	for _, s := range m.scripts {
		if len(s.replies) > 0 && s.replies[0].Refuse == "" {
			replies += len(s.replies)
		}
	}
	return replies
}

func marshal(value any) string {
	out, err := jsonx.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(out)
}
