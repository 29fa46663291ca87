package mcp

import (
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// task is work that goes on after its tools/call is answered. It may outlive the
// proxy, and a client may ask after it any number of times.
type task struct {
	// call is nil if the trail does not hold it.
	call *toolCall
	// seen holds the questions and answers that are recorded.
	seen map[string]bool
	// delivered means that the tool's own result or error is recorded.
	delivered bool
	// status is the last that was recorded of a task with no call.
	status string
	// likely ends the call with the proxy, unless the server says more by then.
	likely *record.Result
}

func (k *task) openCall() *toolCall {
	if k.call == nil || k.call.ended {
		return nil
	}
	return k.call
}

func taskHandle(id string) string { return shortHash([]byte("task " + id)) }

// startTask notes that a call goes on as a task.
func (t *tracker) startTask(call *toolCall, result []byte, read toolResult) {
	if other := t.tasks[read.task]; other != nil && other.openCall() != nil && other.call != call {
		other.suppose(shape.Unknown, reason("the server gave its task's ID to another call"))
		other.conclude()
	}
	call.Pause(result, taskHandle(read.task))
	call.name, call.arguments = nil, nil
	k := &task{call: call, seen: map[string]bool{}}
	t.tasks[read.task] = k
	k.isNews(read.status, "inputRequests")
	t.taskStatus(k, read.status)
}

// task returns the task with an ID, which an earlier run may have begun.
func (t *tracker) task(id string) *task {
	if k := t.tasks[id]; k != nil {
		return k
	}
	k := &task{seen: map[string]bool{}}
	t.tasks[id] = k
	earlier := t.recall(taskHandle(id))
	if earlier == nil {
		return k
	}
	k.call = t.number(&toolCall{Call: earlier.Call})
	for _, r := range earlier.Later {
		switch r.Type {
		case typeInput:
			k.isNews(r.Content, "inputResponses")
		case typeLateReply:
			k.delivered = true
		case shape.TypeResult:
			result := shape.ParseResult(r.Content)
			k.isNews(result.Value, "inputRequests")
			k.call.ended = result.Outcome != shape.Paused
			k.delivered = k.call.ended && !shape.MayHaveRun(result.Outcome) && !isBareStatus(result.Value)
		}
	}
	return k
}

// isNews reports whether a message has a question or an answer, under that member,
// that the task has not had. Each has a key that is unique within its task.
func (k *task) isNews(message []byte, member string) (news bool) {
	_ = jsonx.Members(jsonx.Member(message, member), func(key, _ []byte) { // what is no object has none
		name := member + " " + string(key)
		news, k.seen[name] = news || !k.seen[name], true
	})
	return news
}

// isBareStatus reports whether a value tells of a task without the tool's result or error.
func isBareStatus(value []byte) bool {
	return jsonx.Text(value, "status") != "" && jsonx.Member(value, "content") == nil &&
		jsonx.UnlessNull(jsonx.Member(value, "result")) == nil && jsonx.UnlessNull(jsonx.Member(value, "error")) == nil
}

// taskStatus takes what the server says of a task.
func (t *tracker) taskStatus(k *task, status []byte) {
	state, result := jsonx.Text(status, "status"), jsonx.UnlessNull(jsonx.Member(status, "result"))
	switch state {
	case "working":
		k.likely = nil
	case "input_required":
		if k.likely = nil; !k.isNews(status, "inputRequests") {
			return
		}
		if call := k.openCall(); call != nil {
			call.End(record.Result{Outcome: shape.Paused, Value: status})
		} else {
			t.note(k.call, typeQuestion, status)
		}
	case "completed":
		if result != nil {
			t.deliver(k, finalOutcome(result), result, status)
		} else if k.call == nil {
			t.endTask(k, shape.OK, status)
		} else { // in 2025-11-25 the result comes only if the client asks for it
			k.likely = &record.Result{Outcome: shape.OK, Value: status}
		}
	case "failed":
		switch {
		case isBareStatus(status):
			t.endTask(k, shape.ToolError, status)
		case result != nil:
			t.deliver(k, shape.ToolError, status, status)
		default:
			t.deliver(k, shape.ProtocolError, status, status)
		}
	case "cancelled":
		t.endTask(k, shape.Cancelled, mayHaveRun(status))
	}
}

// endTask records a last status that comes without the tool's result.
func (t *tracker) endTask(k *task, outcome string, status []byte) {
	if call := k.openCall(); call != nil {
		call.end(outcome, status)
	} else if k.call == nil && !k.delivered && k.status != outcome {
		k.status = outcome
		t.note(nil, typeLateReply, status)
	}
}

// deliver records the tool's result or error, once. whole is what it came in.
func (t *tracker) deliver(k *task, outcome string, value, whole []byte) {
	if call := k.openCall(); call != nil {
		call.end(outcome, value)
	} else if !k.delivered {
		t.note(k.call, typeLateReply, whole)
	}
	k.delivered = true
}

// taskReply takes the reply to a request about a task.
func (t *tracker) taskReply(r *request, reply message) {
	// invalidParams is what a server answers for a task that it has forgotten.
	const invalidParams = "-32602"
	switch k := r.task; {
	case r.shared:
		k.suppose(shape.Unknown, sharedID(reply))
	case reply.doubtful:
		k.suppose(shape.Unknown, twoReadings(reply))
	case string(jsonx.Member(reply.error, "code")) == invalidParams:
		if r.method == "tasks/get" || r.method == methodTaskResult {
			k.suppose(shape.Unknown, reason("the server did not know its task").With("error", reply.error))
		}
	case r.method != methodTaskResult:
		t.taskStatus(k, reply.result)
	case reply.error != nil:
		t.deliver(k, shape.ProtocolError, reply.error, reply.raw)
	default:
		t.deliver(k, finalOutcome(reply.result), reply.result, reply.raw)
	}
}

// suppose gives the task a likely end if it has none.
func (k *task) suppose(outcome string, value []byte) {
	if k.likely == nil {
		k.likely = &record.Result{Outcome: outcome, Value: value}
	}
}

// conclude gives the call its likely end. With none it stays paused, for a later run to end.
func (k *task) conclude() {
	if call := k.openCall(); call != nil && k.likely != nil {
		call.end(k.likely.Outcome, k.likely.Value)
	}
}

// takeNotices handles the statuses that the server sent unasked. One may overtake
// the reply that names its task, so it waits while a call could still turn out to be that task.
func (t *tracker) takeNotices() {
	if len(t.notices) == 0 {
		return
	}
	callOpen := !t.closed && t.awaitsCall()
	t.notices = slices.DeleteFunc(t.notices, func(status []byte) bool {
		id := jsonx.Text(status, "taskId")
		if callOpen && t.tasks[id] == nil {
			return false
		}
		t.taskStatus(t.task(id), status)
		return true
	})
}

// takeList handles the reply to tasks/list, for the tasks that are known.
func (t *tracker) takeList(result []byte) {
	for _, status := range jsonx.Elements(jsonx.Member(result, "tasks")) {
		if k := t.tasks[jsonx.Text(status, "taskId")]; k != nil {
			t.taskStatus(k, status)
		}
	}
}
