package mcp

import (
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// The types of entry for what a server asks of a person or a model, and the answer.
const (
	typeQuestion = "question"
	typeInput    = "input"
)

// awaitRepetition notes a call that goes on only if the client repeats it with
// the input that it asks for, as from 2026-07-28.
func (t *tracker) awaitRepetition(call *toolCall, result []byte) {
	key, handle := t.repetition(call, result)
	call.Pause(result, handle)
	t.waiting[key] = append(t.waiting[key], call)
}

// repetition names a call together with the state that holder has for it. handle
// is stored, so it leaves out the secrets of the arguments.
func (t *tracker) repetition(call *toolCall, holder []byte) (key, handle string) {
	arguments, err := jsonx.Compact(nil, call.arguments)
	if err != nil {
		arguments = call.arguments
	}
	state := jsonx.Verbatim(jsonx.Text(holder, "requestState"))
	return shortHash(slices.Concat(state, call.name, arguments)), shortHash(slices.Concat(state, call.name, t.recorder.Redact(arguments)))
}

// repeated returns the paused call that a tools/call goes on with, or nil.
func (t *tracker) repeated(again *toolCall, params []byte) *toolCall {
	if jsonx.Member(params, "inputResponses") == nil && jsonx.Member(params, "requestState") == nil {
		return nil
	}
	key, handle := t.repetition(again, params)
	if len(t.waiting[key]) > 0 {
		if call := shift(t.waiting, key); call.MayResume() {
			return call
		}
		return nil
	}
	// Only the last word counts: a call that has had this input is no longer asking for it.
	if earlier := t.recall(handle); earlier != nil && earlier.RestsUnder(handle) && earlier.MayResume() {
		again.Call = earlier.Call
		return again
	}
	return nil
}

// asked records a request of the server's own that puts a question to a person or
// a model, as up to 2025-11-25. It pauses the call that asks, if only one can be.
func (t *tracker) asked(m message) {
	if m.id == nil || m.method != "elicitation/create" && m.method != "sampling/createMessage" {
		return
	}
	call := t.asker(m)
	t.questions[idKey(m.id)] = call
	question := jsonx.Object{}.With("id", m.id).WithText("method", m.method).With("params", m.params)
	if call != nil {
		call.End(record.Result{Outcome: shape.Paused, Value: question})
	} else {
		_ = t.recorder.Event(typeQuestion, t.labels, question) // it has warned
	}
}

// mayAsk are the client's requests that a server may answer with a question.
var mayAsk = [...]string{methodCall, "prompts/get", "resources/read"}

func (t *tracker) asker(question message) *toolCall {
	related := jsonx.Text(jsonx.Member(jsonx.Member(question.params, "_meta"), "io.modelcontextprotocol/related-task"), "taskId")
	if task := t.tasks[related]; task != nil {
		return task.openCall()
	}
	var only *request
	for r := range t.unanswered {
		if slices.Contains(mayAsk[:], r.method) {
			if only != nil {
				return nil
			}
			only = r
		}
	}
	if only == nil {
		return nil
	}
	return only.call
}

// replied records the client's answer to such a request.
func (t *tracker) replied(m message) {
	call, found := t.questions[idKey(m.id)]
	if !found {
		return
	}
	delete(t.questions, idKey(m.id))
	t.note(call, typeInput, jsonx.Object{}.With("id", m.id).With("result", m.result).With("error", m.error))
}

// note records something that belongs to a call, or to the session if call is nil.
func (t *tracker) note(call *toolCall, kind string, content []byte) {
	if call != nil {
		_ = call.Note(kind, content) // it has warned
	} else {
		_ = t.recorder.Event(kind, t.labels, content)
	}
}
