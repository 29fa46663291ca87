package mcp

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const (
	methodCall       = "tools/call"
	methodTaskResult = "tasks/result"

	// typeLateReply is the type of entry for a reply whose call has ended, or is not in the trail.
	typeLateReply = "late_reply"
)

// tracker pairs the client's tool calls with what becomes of them.
type tracker struct {
	recorder *record.Recorder
	labels   record.Labels

	mu     sync.Mutex
	server identity
	// requests await a reply, by ID. A client that breaks the rules has several under one.
	requests map[string][]*request
	// questions are the server's own requests, whose IDs are apart from the client's,
	// each with the call that asks if that is known.
	questions map[string]*toolCall
	// waiting are the calls that asked for input, by what their repetition will say.
	waiting map[string][]*toolCall
	tasks   map[string]*task
	notices [][]byte
	begun   int
	closed  bool
}

type toolCall struct {
	*record.Call
	order int
	// name and arguments are as a repetition must give them.
	name, arguments []byte
	ended           bool
}

func (c *toolCall) end(outcome string, value []byte) {
	c.ended, c.name, c.arguments = true, nil, nil
	c.End(record.Result{Outcome: outcome, Value: value})
}

func newTracker(recorder *record.Recorder, labels record.Labels, server identity) *tracker {
	return &tracker{
		recorder: recorder, labels: labels, server: server,
		requests: map[string][]*request{}, questions: map[string]*toolCall{}, waiting: map[string][]*toolCall{}, tasks: map[string]*task{},
	}
}

func (t *tracker) labelled(metadata jsonx.Object) record.Labels {
	return record.Labels{SessionID: t.labels.SessionID, Source: t.labels.Source, Metadata: metadata}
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
	var decision record.Decision
	if f.doubtful {
		decision = t.recorder.Unparsed(t.labelled(jsonx.Object{}.WithText("from", "client")), line)
	}
	calls := make([]*toolCall, len(f.messages))
	if decision.Allows() {
		for i, m := range f.messages {
			if m.method != methodCall {
				continue
			}
			var own record.Decision
			if calls[i], own = t.begin(m); decision.Allows() {
				decision = own
			}
		}
	}
	if !decision.Allows() {
		for _, call := range calls {
			if call != nil {
				call.Refuse(record.Decision{Outcome: shape.Denied, Reason: "its batch was refused: " + decision.Reason})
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
func (t *tracker) begin(m message) (*toolCall, record.Decision) {
	call := &toolCall{name: m.name, arguments: m.arguments}
	if paused := t.repeated(call, m.extra); paused != nil {
		if decision := t.recorder.Require(paused.Note(typeInput, m.extra)); !decision.Allows() {
			return nil, decision
		}
		return t.number(paused), record.Decision{}
	}
	name, _ := jsonx.String(m.name)
	metadata := jsonx.Object{}.With("mcp", t.server.json()).With("request_id", m.id).With("params", m.extra)
	if m.name != nil && string(jsonx.Verbatim(name)) != string(m.name) {
		metadata = metadata.With("name", m.name) // as it was spelled
	}
	var decision record.Decision
	if call.Call, decision = t.recorder.Begin(record.Action{Labels: t.labelled(metadata), Name: name, Args: m.arguments, Dir: "."}); call.Call == nil {
		return nil, decision
	}
	return t.number(call), decision
}

// number gives a call its place among those that close ends.
func (t *tracker) number(call *toolCall) *toolCall {
	t.begun++
	call.order = t.begun
	return call
}

// sent takes note of a message that is about to reach the server.
func (t *tracker) sent(m message, call *toolCall) {
	switch {
	case m.method == "notifications/cancelled":
		for _, r := range t.requests[idKey(jsonx.Member(m.params, "requestId"))] {
			if r.cancelled = true; r.call != nil && !r.call.ended {
				r.call.end(shape.Cancelled, mayHaveRun(m.params))
			}
		}
	case m.id == nil && call != nil:
		call.end(shape.Unknown, reason("the call has no ID, so no reply will come"))
	case m.id == nil:
	case m.method == "":
		t.replied(m)
	default:
		t.await(m, call)
	}
}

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
			t.notices = append(t.notices, m.params)
		case m.method != "":
			t.asked(m)
		case len(t.requests[key]) > 0:
			t.answered(shift(t.requests, key), m)
		default: // a reply to nothing
			f.doubtful = true
		}
		t.takeNotices()
	}
	if f.doubtful {
		t.recorder.Unparsed(t.labelled(jsonx.Object{}.WithText("from", "server")), line)
	}
}

func (t *tracker) answered(r *request, reply message) {
	handshake := r.method == "initialize" || r.method == "server/discover"
	switch t.server.learn(reply.result, handshake); {
	case handshake:
		content := jsonx.Object{}.WithText("method", r.method).With("params", r.params).With("result", reply.result).With("error", reply.error)
		_ = t.recorder.Event("handshake", t.labels, content) // it has warned
	case r.method == "tasks/list":
		t.takeList(reply.result)
	case r.task != nil:
		t.taskReply(r, reply)
	case r.call == nil:
	case r.call.ended:
		t.note(r.call, typeLateReply, reply.raw)
	case r.shared:
		r.call.end(shape.Unknown, sharedID(reply))
	case reply.doubtful:
		r.call.end(shape.Unknown, twoReadings(reply))
	case reply.error != nil:
		r.call.end(shape.ProtocolError, reply.error)
	default:
		t.finished(r.call, reply.result)
	}
}

func sharedID(reply message) []byte {
	return reason("another open request had the same ID").With("reply", reply.raw)
}

func twoReadings(reply message) []byte {
	return reason("its reply can be read in two ways").With("reply", reply.raw)
}

// finished records a tool's result, which may only say that more is to come.
func (t *tracker) finished(call *toolCall, result []byte) {
	switch read := readResult(result); {
	case read.task != "":
		t.startTask(call, result, read)
	case read.outcome == shape.Paused:
		t.awaitRepetition(call, result)
	default:
		call.end(read.outcome, result)
	}
}

// close ends the calls whose replies are still due. One that waits to be repeated,
// or whose task has not ended, stays paused: a later run may see it end.
func (t *tracker) close(why string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.takeNotices()
	for _, k := range slices.SortedFunc(maps.Values(t.tasks), func(a, b *task) int { return inOrder(a.call, b.call) }) {
		k.conclude()
	}
	for _, r := range slices.SortedFunc(t.unanswered, func(a, b *request) int { return inOrder(a.call, b.call) }) {
		if r.call != nil && !r.call.ended {
			r.call.end(shape.Unknown, reason(why))
		}
	}
	clear(t.requests)
	clear(t.tasks)
}

func inOrder(a, b *toolCall) int {
	var none toolCall
	return cmp.Compare(cmp.Or(a, &none).order, cmp.Or(b, &none).order)
}
