package mcp

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/jsonx"
	"github.com/dsmlog/dsm/objects"
)

const methodCall = "tools/call"

// tracker pairs the client's tool calls with what becomes of them. The server's
// own requests have IDs of their own, and play no part.
type tracker struct {
	recorder *capture.Recorder
	labels   capture.Labels

	mu sync.Mutex
	// requests await a reply, by ID. A client that breaks the rules has several under one.
	requests map[string][]*request
	// waiting are the calls that asked for input, by what their repetition will say.
	waiting map[objects.ID][]*toolCall
	tasks   map[string]*toolCall
	begun   int
	closed  bool
}

// request is one of the client's. Its call is the one it makes or asks about, if any.
type request struct {
	method string
	call   *toolCall
	params []byte // of a handshake
	// shared means that another request had its ID, so a reply may be either's.
	shared bool
}

type toolCall struct {
	*capture.Call
	order int
	// digest is of the tool's name and arguments.
	digest objects.ID
	task   string
	ended  bool
}

func newTracker(recorder *capture.Recorder, labels capture.Labels) *tracker {
	return &tracker{
		recorder: recorder, labels: labels,
		requests: map[string][]*request{}, waiting: map[objects.ID][]*toolCall{}, tasks: map[string]*toolCall{},
	}
}

func (t *tracker) labelled(metadata capture.Object) capture.Labels {
	return capture.Labels{SessionID: t.labels.SessionID, Source: t.labels.Source, Metadata: metadata}
}

// fromClient records a line before it is forwarded. If it must not be, refusal
// is what to answer instead. A batch goes whole or not at all.
func (t *tracker) fromClient(line []byte) (forward bool, refusal []byte) {
	f := parseFrame(line)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false, nil
	}
	var decision capture.Decision
	if f.doubtful {
		decision = t.recorder.Unparsed(t.labelled(capture.Object{}.WithText("from", "client")), line)
	}
	calls := make([]*toolCall, len(f.messages))
	if decision.Allows() {
		for i, m := range f.messages {
			if m.method != methodCall {
				continue
			}
			var own capture.Decision
			if calls[i], own = t.begin(m); decision.Allows() {
				decision = own
			}
		}
	}
	if !decision.Allows() {
		for _, call := range calls {
			if call != nil {
				call.Refuse(capture.Decision{Outcome: activity.Denied, Reason: "its batch was refused: " + decision.Reason})
			}
		}
		return false, f.refusal(decision.Message())
	}
	for i, m := range f.messages {
		t.sent(m, calls[i])
	}
	return true, nil
}

// begin records a tools/call: a new action, or the input that a paused one asked for.
func (t *tracker) begin(m message) (*toolCall, capture.Decision) {
	arguments, err := jsonx.Compact(nil, m.arguments)
	if err != nil {
		arguments = m.arguments
	}
	digest := objects.Sum(slices.Concat(m.name, arguments))
	if len(t.waiting) > 0 && (jsonx.Member(m.extra, "inputResponses") != nil || jsonx.Member(m.extra, "requestState") != nil) {
		if key := repetition(digest, m.extra); len(t.waiting[key]) > 0 && t.waiting[key][0].MayResume() {
			if decision := t.recorder.Require(t.waiting[key][0].Note("input", m.extra)); !decision.Allows() {
				return nil, decision
			}
			return shift(t.waiting, key), capture.Decision{}
		}
	}
	name, _ := jsonx.String(m.name)
	metadata := capture.Object{}.With("request_id", m.id).With("params", m.extra)
	if m.name != nil && string(capture.Quote(name)) != string(m.name) {
		metadata = metadata.With("name", m.name) // as it was spelled
	}
	call, decision := t.recorder.Begin(capture.Action{Labels: t.labelled(metadata), Name: name, Args: m.arguments})
	if call == nil {
		return nil, decision
	}
	t.begun++
	return &toolCall{Call: call, order: t.begun, digest: digest}, decision
}

func repetition(digest objects.ID, holder []byte) objects.ID {
	return objects.Sum(append(digest[:], text(holder, "requestState")...))
}

// shift takes the first item of a queue that has one.
func shift[Key comparable, Item any](queues map[Key][]Item, key Key) Item {
	first := queues[key][0]
	if queues[key] = queues[key][1:]; len(queues[key]) == 0 {
		delete(queues, key)
	}
	return first
}

// sent takes note of a message that is about to reach the server.
func (t *tracker) sent(m message, call *toolCall) {
	switch {
	case m.method == "notifications/cancelled":
		for _, r := range t.requests[idKey(jsonx.Member(m.params, "requestId"))] {
			if r.method == methodCall && !r.call.ended {
				t.end(r.call, activity.Cancelled, m.params)
			}
		}
	case m.id == nil && call != nil:
		t.end(call, activity.Unknown, reason("the call has no ID, so no reply will come"))
	case m.id != nil && m.method != "":
		r := &request{method: m.method, call: call}
		switch m.method {
		case "initialize", "server/discover":
			r.params = m.params
		case "tasks/get", "tasks/result", "tasks/cancel":
			r.call = t.tasks[text(m.params, "taskId")]
		}
		key := idKey(m.id)
		// A cancelled request may never be answered, and its ID be used again.
		queue := slices.DeleteFunc(t.requests[key], func(r *request) bool { return r.method == methodCall && r.call.ended })
		if len(queue) > 0 {
			queue[0].shared, r.shared = true, true
		}
		t.requests[key] = append(queue, r)
	}
}

func reason(why string) []byte { return capture.Object{}.WithText("reason", why) }

// fromServer records a line before the client sees it.
func (t *tracker) fromServer(line []byte) {
	f := parseFrame(line)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	for _, m := range f.messages {
		switch key := idKey(m.id); {
		case m.method == "notifications/tasks" || m.method == "notifications/tasks/status":
			t.taskStatus(t.tasks[text(m.params, "taskId")], m.params)
		case m.method != "":
		case len(t.requests[key]) > 0:
			t.answered(shift(t.requests, key), m)
		default: // a reply to nothing
			f.doubtful = true
		}
	}
	if f.doubtful {
		t.recorder.Unparsed(t.labelled(capture.Object{}.WithText("from", "server")), line)
	}
}

func (t *tracker) answered(r *request, reply message) {
	switch {
	case r.method == "initialize" || r.method == "server/discover":
		content := capture.Object{}.WithText("method", r.method).With("params", r.params).With("result", reply.result).With("error", reply.error)
		_ = t.recorder.Event("handshake", t.labels, content) // it has warned
	case r.call == nil:
	case r.method == "tasks/get" || r.method == "tasks/cancel":
		t.taskStatus(r.call, reply.result)
	case r.call.ended:
		_ = r.call.Note("late_reply", reply.raw)
	case r.shared:
		t.end(r.call, activity.Unknown, capture.Object(reason("another open request had the same ID")).With("reply", reply.raw))
	case reply.error != nil:
		t.end(r.call, activity.ProtocolError, reply.error)
	default:
		t.finished(r.call, reply.result)
	}
}

// finished records a tool's result, which may only say that more is to come.
func (t *tracker) finished(call *toolCall, result []byte) {
	var kind, task string
	failed := false
	err := jsonx.Members(result, func(name, value []byte) {
		switch string(name) {
		case "resultType":
			kind, _ = jsonx.String(value)
		case "isError":
			failed = string(value) == "true"
		case "taskId":
			task, _ = jsonx.String(value)
		case "task": // as in 2025-11-25
			if id := text(value, "taskId"); id != "" {
				kind, task = "task", id
			}
		}
	})
	switch {
	case kind == "input_required":
		call.End(capture.Result{Outcome: activity.Paused, Value: result})
		key := repetition(call.digest, result)
		t.waiting[key] = append(t.waiting[key], call)
	case kind == "task" && task != "":
		call.End(capture.Result{Outcome: activity.Paused, Value: result})
		call.task, t.tasks[task] = task, call
		t.taskStatus(call, result)
	case err != nil || kind != "" && kind != "complete":
		t.end(call, activity.Unknown, result)
	case failed:
		t.end(call, activity.ToolError, result)
	default:
		t.end(call, activity.OK, result)
	}
}

// taskStatus ends a call whose task has ended. In 2025-11-25 a completed task
// gives its result only to tasks/result.
func (t *tracker) taskStatus(call *toolCall, task []byte) {
	if call == nil || call.ended {
		return
	}
	switch status, result := text(task, "status"), unlessNull(jsonx.Member(task, "result")); {
	case status == "completed" && result != nil && text(result, "resultType") != "task":
		t.finished(call, result)
	case status == "failed" && unlessNull(jsonx.Member(task, "error")) != nil:
		t.end(call, activity.ProtocolError, task)
	case status == "failed":
		t.end(call, activity.ToolError, task)
		t.tasks[call.task] = call // tasks/result may yet say why
	case status == "cancelled":
		t.end(call, activity.Cancelled, task)
	}
}

func (t *tracker) end(call *toolCall, outcome string, value []byte) {
	call.ended = true
	delete(t.tasks, call.task)
	call.End(capture.Result{Outcome: outcome, Value: value})
}

// close ends the calls that are still open. One that waits for input stays paused.
func (t *tracker) close(why string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	open := slices.Collect(maps.Values(t.tasks))
	for _, queue := range t.requests {
		for _, r := range queue {
			if r.call != nil {
				open = append(open, r.call)
			}
		}
	}
	slices.SortFunc(open, func(a, b *toolCall) int { return cmp.Compare(a.order, b.order) })
	for _, call := range open {
		if !call.ended {
			t.end(call, activity.Unknown, reason(why))
		}
	}
}
