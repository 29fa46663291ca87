package mcp

import (
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// request is one of the client's.
type request struct {
	method string
	call   *toolCall // that it makes
	task   *task     // that it asks about
	params []byte    // of a handshake
	// shared means that another request had its ID, so a reply may be either's.
	shared bool
	// cancelled means that no reply need come.
	cancelled bool
}

// await keeps a request until its reply comes.
func (t *tracker) await(m message, call *toolCall) {
	r := &request{method: m.method, call: call}
	switch m.method {
	case "initialize", "server/discover":
		r.params = m.params
	case "tasks/get", methodTaskResult, "tasks/cancel":
		r.task = t.task(jsonx.Text(m.params, "taskId"))
	case "tasks/update":
		if k := t.task(jsonx.Text(m.params, "taskId")); k.isNews(m.params, "inputResponses") {
			t.note(k.call, typeInput, m.params)
		}
	}
	key := idKey(m.id)
	// A cancelled request may never be answered, and its ID be used again.
	queue := slices.DeleteFunc(t.requests[key], func(r *request) bool { return r.cancelled })
	if len(queue) > 0 {
		queue[0].shared, r.shared = true, true
	}
	t.requests[key] = append(queue, r)
}

// unanswered yields the requests whose replies are due.
func (t *tracker) unanswered(yield func(*request) bool) {
	for _, queue := range t.requests {
		for _, r := range queue {
			if !r.cancelled && !yield(r) {
				return
			}
		}
	}
}

func (t *tracker) awaitsCall() bool {
	for r := range t.unanswered {
		if r.call != nil {
			return true
		}
	}
	return false
}

// shift takes the first item of a queue that has one.
func shift[Key comparable, Item any](queues map[Key][]Item, key Key) Item {
	first := queues[key][0]
	if queues[key] = queues[key][1:]; len(queues[key]) == 0 {
		delete(queues, key)
	}
	return first
}
