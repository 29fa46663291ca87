package hook

import (
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

// files returns what records the changes that the event's calls make.
func (r *recording) files() worktree.Watcher {
	w := worktree.Watcher{Recorder: r.recorder, Thread: r.text("agent_id")}
	if !r.visiting {
		w.Start = r.startDir()
	}
	return w
}

// filesAfter records the changes of the call whose end the event reports.
func (r *recording) filesAfter(a record.Action, outcome string) {
	end := worktree.End{Outcome: outcome}
	if millis, err := strconv.ParseFloat(string(r.members["duration_ms"]), 64); err == nil && millis >= 0 {
		end.Started = r.arrived.Add(-time.Duration(millis * float64(time.Millisecond)))
	}
	r.files().After(a, end)
}

// filesSettled does so for calls whose end only a transcript or a later event tells.
func (r *recording) filesSettled(answers []record.Answered) {
	for _, a := range answers {
		end := worktree.End{Outcome: a.Result.Outcome, Late: r.followsPerson()}
		// A call of a finished batch is over though the transcript lags, and must not pass for the next one's rival.
		if end.Outcome == "" && r.is("PostToolBatch") && r.state().Paused[a.Action.Key] == (pause{}) {
			end = worktree.End{Outcome: shape.Unknown, Late: true}
		}
		r.files().After(a.Action, end)
	}
}

// filesAtTurn closes the watches that are left when a turn ends or the next begins.
func (r *recording) filesAtTurn() {
	if late := r.followsPerson(); late || r.is("Stop", "AfterAgent", "SubagentStop", "Interrupt", "StopFailure") {
		r.files().EndTurn(r.session(), r.is("SessionEnd"), late)
	}
}

// followsPerson reports whether a person may have had the turn since the last event.
func (r *recording) followsPerson() bool {
	if r.is("UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt") {
		_, isNotice := transcript.ClaudeNotice(r.text("prompt"))
		return !isNotice
	}
	return r.event == "" || r.is("SessionEnd") || r.is("SessionStart") && r.text("source") != "compact"
}
