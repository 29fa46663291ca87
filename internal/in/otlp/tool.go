package otlp

import (
	"cmp"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// addTool makes an intent and its result. Arguments that were not captured are null.
func (r *run) addTool(s *span, past record.Past) {
	name := cmp.Or(validText(s.attributes.take(toolNameKeys...).text()), validText(s.name))
	args, returned := s.takeValue(argumentKeys, "input.mime_type"), s.takeValue(resultKeys, "output.mime_type")
	for i := range s.events {
		e := &s.events[i]
		if given, got := toolValues(e); args == nil && given != nil {
			args, e.taken = given, got == nil
		} else if returned == nil && got != nil {
			returned, e.taken = got, given == nil
		}
	}
	s.attributes.takeRepetitions(r.conversation)

	failure := s.failure()
	result := record.Result{Outcome: s.outcome(failure != nil, returned), Value: returned}
	if r.noteTool(); r.repeatsTool(past, toolCallOf(name, args, result)) {
		s.giveBack()
		r.addSpan(s, past)
		return
	}
	if returned == nil && failure != nil {
		result.Value = jsonx.Quote(nil, failure)
	}
	result.Metadata = object{}.withText("error", failure).withEvents(s)
	action := record.Action{Labels: r.labels(r.withRest(nil, s)), Name: name, Args: args}

	event, secrets := r.teller.Call(past, r.secrets, action, result)
	r.items = append(r.items, Item{Key: past.Node, Event: event})
	r.learn(secrets, len(args)+len(returned))
}

// takeValue returns a tool's arguments or its result as JSON, or nil.
func (s *span) takeValue(keys []string, typeKey string) []byte {
	a := s.attributes.find(keys...)
	if a == nil {
		return nil
	}
	a.taken = true
	// Elsewhere a string that reads as a number or a quotation may be just that string.
	isJSON := string(s.attributes.take(typeKey).text()) == jsonType || hasPrefix(a.key, "ai.") || hasPrefix(a.key, "traceloop.")
	value, err := []byte(nil), error(nil)
	if isJSON && a.number == stringValue {
		value, err = jsonx.Compact(nil, a.bytes)
	}
	if value == nil || err != nil {
		value = a.json()
	}
	// OpenLLMetry's wrapping would hide the arguments' names from an audit.
	if string(a.key) == "traceloop.entity.input" {
		if wrapped := jsonx.FieldsOf(value); len(wrapped) == 2 && string(wrapped["args"]) == "[]" && wrapped.Has("kwargs") {
			return wrapped["kwargs"]
		}
	}
	return value
}

// toolValues returns the arguments and the result that an event of a tool's span has, as from Strands.
func toolValues(e *event) (args, result []byte) {
	part := func(key, member string) []byte {
		if messages := jsonx.Elements(e.attributes.get(key).json()); len(messages) == 1 {
			if parts := jsonx.FieldsOf(messages[0]).Objects("parts"); len(parts) == 1 {
				return parts[0][member]
			}
		}
		return nil
	}
	switch string(e.name) {
	case toolEvent:
		return e.attributes.get("content").json(), nil
	case choiceEvent:
		return nil, e.attributes.get("message").json()
	case detailsEvent:
		return part("gen_ai.input.messages", "arguments"), part("gen_ai.output.messages", "response")
	}
	return nil, nil
}

// outcome takes an unset status for success, as the conventions say. But frameworks also
// leave it unset for a call that waits for a person, is called off, or returns an error.
func (s *span) outcome(failed bool, returned []byte) string {
	exception := s.exception().text("exception.type")
	status := s.attributes.text("gen_ai.tool.status")
	switch {
	case s.attributes.find("pydantic_ai.tool.deferral.name") != nil, strings.HasSuffix(exception, "GraphInterrupt"):
		return shape.Paused
	case s.attributes.find("strands.cancellation.type") != nil, strings.HasSuffix(exception, "CancelledError"), exception == "AbortError":
		return shape.Cancelled
	case failed, status == "error":
		return shape.ToolError
	case s.end.IsZero(), status == "" && s.attributes.text("gen_ai.system", "gen_ai.provider.name") == "strands-agents":
		return shape.Unknown
	}
	result := jsonx.FieldsOf(returned)
	if result.Text("type") == "tool" && cmp.Or(result.Object("data").Text("status"), result.Text("status")) == "error" { // LangChain's message
		return shape.ToolError
	}
	return cmp.Or(transcript.Admitted(result), shape.OK)
}
