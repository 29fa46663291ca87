// Package hook records the events that coding agents send to a hook command, and
// installs that command in their settings.
package hook

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/jsonx"
)

// The agents, by the names that are their entries' source.
const (
	claude = "claude"
	codex  = "codex"
	gemini = "gemini"
	cursor = "cursor"
)

// Payload is what an agent sends for one event.
type Payload struct {
	data []byte
	// members is nil if data is not a JSON object.
	members      map[string][]byte
	agent, event string
}

// Parse reads a payload. One agent may run another's hooks, so the sender is taken
// from the payload, and is assumed only where that does not show it.
func Parse(data []byte, assumed string) *Payload {
	p := &Payload{data: bytes.TrimPrefix(data, []byte("\ufeff")), members: map[string][]byte{}}
	if jsonx.Members(p.data, func(name, value []byte) { p.members[string(name)] = value }) != nil {
		p.data, p.members = data, nil
	}
	p.event = p.text("hook_event_name")
	switch {
	case p.members["cursor_version"] != nil || p.event != "" && p.event[0] >= 'a':
		p.agent = cursor
	case strings.HasPrefix(p.event, "Before") || strings.HasPrefix(p.event, "After"):
		p.agent = gemini
	case assumed != "":
		p.agent = assumed
	case p.members["turn_id"] != nil:
		p.agent = codex
	case p.members["timestamp"] != nil:
		p.agent = gemini
	default:
		p.agent = claude
	}
	return p
}

func (p *Payload) text(name string) string {
	text, _ := jsonx.String(p.members[name])
	return text
}

// is compares the event's name, which Cursor spells with a small first letter.
func (p *Payload) is(events ...string) bool {
	return slices.ContainsFunc(events, func(event string) bool { return strings.EqualFold(event, p.event) })
}

// MayAct reports whether an action waits for the reply. An unreadable payload may be one.
func (p *Payload) MayAct() bool {
	return p.members == nil || p.is("PreToolUse", "BeforeTool", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile", "beforeTabFileRead")
}

// Record writes the event, and returns the decision on the action that waits, if
// one does. source is the agent's name if empty.
func (p *Payload) Record(recorder *capture.Recorder, source string) (decision capture.Decision) {
	labels := capture.Labels{SessionID: cmp.Or(p.text("conversation_id"), p.text("session_id")), Source: cmp.Or(source, p.agent)}
	kind := "hook"
	switch {
	case p.members == nil:
		return recorder.Unparsed(labels, p.data)
	case p.is("PreToolUse", "BeforeTool"):
		_, decision = recorder.Begin(p.action(recorder, labels))
		return decision
	case p.is("PostToolUse", "PostToolUseFailure", "PermissionDenied", "AfterTool"):
		_ = recorder.Answer(p.action(recorder, labels), p.result()) // it has warned
		return decision
	case p.is("SessionStart"):
		kind = activity.TypeStart
	case p.is("SessionEnd"):
		kind = activity.TypeEnd
	case p.is("UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt"):
		kind = "prompt"
	}
	if err := recorder.Event(kind, labels, p.data); p.MayAct() {
		return recorder.Unchecked("it is not a preToolUse event", err)
	}
	return decision
}

func (p *Payload) action(recorder *capture.Recorder, labels capture.Labels) capture.Action {
	labels.Metadata = p.rest("tool_input", "tool_response", "tool_output")
	a := capture.Action{Labels: labels, Name: p.text("tool_name"), Args: p.members["tool_input"], Key: p.text("tool_use_id")}
	if a.Key == "" { // Gemini gives a call no ID
		input, err := jsonx.Compact(nil, a.Args)
		if err != nil {
			input = a.Args
		}
		a.Key, a.KeyRepeats = a.Name+string(recorder.Redact(input)), true
	}
	return a
}

// rest returns the metadata that keeps the members which have no place of their own.
func (p *Payload) rest(placed ...string) []byte {
	var rest capture.Object
	_ = jsonx.Members(p.data, func(name, value []byte) { // it has parsed before
		if !slices.Contains(placed, string(name)) {
			rest = rest.Add(string(name), value)
		}
	})
	return capture.Object{}.With("hook", rest)
}
