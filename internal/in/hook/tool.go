package hook

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

func (r *recording) action() record.Action {
	a := record.Action{
		Labels: r.with(r.rest("tool_input", "tool_response", "tool_output")),
		Name:   r.text("tool_name"), Args: r.members["tool_input"], Key: r.text("tool_use_id"), Dir: r.text("cwd"),
	}
	if a.Key != "" || r.agent != gemini {
		a.Metadata = transcript.Nested(a.Metadata, a.Key, r.parent())
	} else if seen, first := r.identify(a); seen != nil {
		a.Key, a.KeyRepeats, a.Metadata = seen.Key, first, transcript.Nested(a.Metadata, seen.node(), seen.Parent)
	}
	if a.Key == "" {
		a.Key, a.KeyRepeats = a.Name+string(r.recorder.Redact(jsonx.Sorted(a.Args))), true
	}
	return a
}

func (r *recording) beforeTool() record.Decision {
	a := r.action()
	if parent := r.shellAround(); parent != "" && !r.recorder.Gated() {
		_ = r.note(typeHook)
		a.Key = parent
		r.files().Before(a)
		return record.Decision{}
	} else if parent != "" { // a rule on patches must see it
		r.state().Inner = withEntry(r.state().Inner, parent, a.Key)
	}
	_, decision := r.recorder.Begin(r.files().Marked(a))
	if decision.Allows() {
		r.files().Before(a)
	} else if decision.Outcome == shape.Paused && r.format != nil {
		r.state().pause(a.Key, pause{Held: true})
	}
	return decision
}

// shellAround returns the ID of the shell command that this patch is the whole of,
// if it is. Codex reports such a command, and then its patch under another ID.
func (r *recording) shellAround() string {
	parent := r.text("parent_tool_use_id")
	if r.agent != codex || parent == "" || r.text("tool_name") != "apply_patch" {
		return ""
	}
	path := r.text("transcript_path")
	r.catchUp(ownThread)
	isParent := func(c transcript.Call) bool { return c.ID == parent && c.Name == transcript.CodexShell }
	if !slices.ContainsFunc(r.format.OpenCalls(path, r.state().cursor(path)), isParent) {
		return ""
	}
	r.state().Inner = withEntry(r.state().Inner, parent, "")
	return parent
}

// afterTool keeps the tool's input too, since another hook may have rewritten it.
func (r *recording) afterTool() {
	a, member := r.action(), r.resultMember()
	result := record.Result{Value: r.members[member], Metadata: r.rest(member)}
	var task string
	if result.Outcome, task = r.outcome(result.Value); r.agent == codex {
		parent := r.text("parent_tool_use_id")
		if inner, isShell := r.state().Inner[parent]; isShell && inner == "" {
			a.Key = parent
		}
		r.completeFromTranscript(a, result)
		r.filesAfter(a, result.Outcome)
		return
	}
	_ = r.recorder.Answer(a, result)
	r.filesAfter(a, result.Outcome)
	if result.Outcome == shape.Paused && !a.KeyRepeats {
		r.state().pause(a.Key, pause{Task: task, Since: time.Now()})
	} else if a.Name == "TaskStop" && result.Outcome == shape.OK {
		r.taskStopped(result.Value)
	}
}

func (p *Payload) resultMember() string {
	for _, name := range []string{"tool_output", "error_message", "error", "reason"} {
		if p.members["tool_response"] == nil && p.members[name] != nil {
			return name
		}
	}
	return "tool_response"
}

// outcome returns what the event alone shows, and the task that the call goes on as.
func (p *Payload) outcome(response []byte) (outcome, task string) {
	switch tool := p.text("tool_name"); {
	case p.is("PermissionDenied") || p.text("failure_type") == "permission_denied":
		return shape.Denied, ""
	case p.members.True("is_interrupt"):
		return shape.Cancelled, ""
	case p.is("PostToolUseFailure"):
		return shape.ToolError, ""
	case p.agent == codex:
		return transcript.CodexResponse(tool, response), ""
	case p.agent == gemini:
		return transcript.GeminiResponse(tool, response), ""
	case p.agent == claude:
		return transcript.ClaudeResponse(response)
	}
	if text, isText := jsonx.String(response); isText { // Cursor puts JSON in a string
		response = []byte(text)
	}
	return cmp.Or(transcript.Admitted(jsonx.FieldsOf(response)), shape.OK), ""
}

// taskStopped ends the background call that the model has stopped.
func (r *recording) taskStopped(response []byte) {
	task := jsonx.FieldsOf(response).Text("task_id")
	for id, paused := range r.state().Paused {
		if paused.Task == task && task != "" {
			end := transcript.End{Outcome: shape.Cancelled, Result: response, Conclusive: true}
			r.settle(r.ended(transcript.Call{ID: id, End: end}, r.rest("tool_response"), ""))
		}
	}
}

// afterBatch records the calls of one reply for which Claude Code fired no hook.
// The event has no sign of how they ended, so that waits for the transcript if
// there is one, which lags.
func (r *recording) afterBatch() {
	hasTranscript := r.catchUp(ownThread)
	var answers []record.Answered
	for _, call := range r.members.Objects("tool_calls") {
		a := record.Action{
			Labels: r.with(r.rest("tool_calls")),
			Name:   call.Text("tool_name"), Args: call["tool_input"], Key: call.Text("tool_use_id"), Dir: r.text("cwd"),
		}
		result := record.Result{Outcome: transcript.ClaudeRefusal(call["tool_response"]), Value: call["tool_response"], Metadata: a.Metadata}
		a.Metadata = transcript.Nested(a.Metadata, a.Key, r.parent())
		if _, paused := r.state().Paused[a.Key]; paused || hasTranscript && result.Outcome == shape.ToolError {
			result.Outcome = ""
		}
		if a.Key != "" {
			answers = append(answers, record.Answered{Action: a, Result: result})
		}
	}
	r.settle(answers)
}
