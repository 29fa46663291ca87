package hook

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// typeHook is the type of an event that has no other.
const typeHook = "hook"

// Why a call has a result that its agent did not give.
const (
	turnOver    = "the turn ended, and the agent never reported this call's end"
	sessionOver = "the session ended, and the agent never reported this call's end"
	sessionCut  = "the session was stopped before this call ended"
)

// recording is the work on one event.
type recording struct {
	*Payload
	recorder *record.Recorder
	labels   record.Labels
	// format is nil for an agent whose transcript is not read.
	format *transcript.Format
	// kept is nil until state is called.
	kept *state
	// sought has the answers of this event's searches for a sub-agent's parent.
	sought map[string]string
}

// Record writes the event, and returns the decision on the action that waits, if
// one does. source is the agent's name if empty. The recorder warns of what it
// cannot write, so its errors matter only where an action waits.
func (p *Payload) Record(recorder *record.Recorder, source string) (decision record.Decision) {
	r := p.recording(recorder, source)
	defer func() { r.kept.save() }()
	switch {
	case p.members == nil:
		return recorder.Unparsed(r.labels, p.data)
	case p.is("PreToolUse", "BeforeTool"):
		return r.beforeTool()
	case p.is("PostToolUse", "PostToolUseFailure", "PermissionDenied", "AfterTool"):
		r.afterTool()
	case p.is("PostToolBatch"):
		r.afterBatch()
	case p.is("SessionStart"):
		CatchUp(recorder, p.agent, source)
		r.sessionStart()
	case p.is("SessionEnd"):
		r.sessionEnd()
	case p.is("UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt"):
		r.prompt()
	case p.is("Stop", "AfterAgent", "SubagentStop", "Interrupt", "StopFailure"):
		r.turnEnd()
	default:
		if err := r.note(typeHook); p.MayAct() {
			return recorder.Unchecked("it is not a preToolUse event", err)
		}
	}
	r.filesAtTurn()
	return decision
}

func (p *Payload) recording(recorder *record.Recorder, source string) *recording {
	labels := record.Labels{SessionID: p.session(), Source: cmp.Or(source, p.agent)}
	return &recording{Payload: p, recorder: recorder, labels: labels, format: transcript.FormatOf(p.agent)}
}

func (r *recording) state() *state {
	if r.kept == nil {
		s := loadState(r.recorder.Options(), r.agent, r.session())
		s.Session, s.Dir, s.Visiting, s.Ended = r.session(), r.text("cwd"), r.visiting, r.is("SessionEnd") || s.Ended && r.is("AfterTool")
		if r.text("agent_id") == "" {
			s.Main = r.text("transcript_path")
		}
		r.kept = s
	}
	return r.kept
}

// note records the whole payload.
func (r *recording) note(kind string) error {
	about := record.Action{Labels: r.labels, Args: r.members["tool_input"], Dir: cmp.Or(r.text("cwd"), r.startDir())}
	if parent := r.parent(); parent != "" {
		about.Labels = r.with(transcript.Nested(nil, "", parent))
	}
	if r.members.Has("file_path") { // Cursor's events on files
		about.Args = r.data
	}
	return r.recorder.About(about, kind, r.data)
}

func (r *recording) sessionStart() {
	if source := r.text("source"); r.format != nil && (source == "resume" || source == "fork") {
		if r.state().isNew { // its history is another session's, or from before the recording began
			r.state().NotBefore = time.Now()
		}
		for _, seen := range r.state().Sightings { // their process is gone
			seen.Ended = true
		}
	}
	_ = r.note(shape.TypeStart)
}

func (r *recording) sessionEnd() {
	r.catchUp(wholeSession)
	r.recordReplies(wholeSession)
	r.endUnfinished()
	_ = r.recorder.CloseOpen(r.labels, unreported(sessionOver))
	_ = r.note(shape.TypeEnd)
}

// prompt records as a prompt only what a person sent.
func (r *recording) prompt() {
	r.catchUp(ownThread)
	r.recordReplies(ownThread)
	switch call, isNotice := transcript.ClaudeNotice(r.text("prompt")); {
	case isNotice && r.agent == claude:
		if call.Outcome != "" && call.ID != "" {
			r.settle(r.ended(call, r.rest("prompt"), ""))
		}
		_ = r.note(typeHook)
	case r.text("agent_id") != "": // from the agent that started this one
		_ = r.note(typeHook)
	default:
		_ = r.note(shape.TypePrompt)
	}
}

func (r *recording) turnEnd() {
	r.catchUp(ownThread)
	r.recordReplies(ownThread)
	switch {
	case r.is("StopFailure"): // Claude Code kills this hook as it exits, so the transcript's error counts too
		message := cmp.Or(r.text("last_assistant_message"), r.text("error_details"), r.text("error"))
		r.failed(transcript.Failure{Turn: r.text("prompt_id"), Message: message}, r.rest())
		return
	case r.agent == cursor && r.is("Stop"): // it never closes some calls, and no transcript of it is read
		_ = r.recorder.CloseOpen(r.labels, unreported(turnOver))
		if r.text("status") == "error" {
			r.failed(transcript.Failure{Turn: r.text("generation_id"), Message: "the turn ended in an error"}, r.rest())
			return
		}
	}
	_ = r.note(typeHook)
}

func (r *recording) failed(failure transcript.Failure, metadata []byte) {
	_ = r.recorder.Once(shape.TypeError, r.with(metadata), failure.Turn, jsonx.Object{}.With("message", jsonx.Quote(nil, failure.Message)))
}

func (r *recording) with(metadata []byte) record.Labels {
	labels := r.labels
	labels.Metadata = metadata
	return labels
}

func unreported(why string) record.Result {
	return record.Result{Outcome: shape.Unknown, Value: because(why)}
}

func because(why string) []byte { return jsonx.Object{}.WithText("reason", why) }
