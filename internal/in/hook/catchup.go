package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// reach says which of a session's transcripts are read.
type reach int

const (
	// ownThread is the event's transcript, and that of the sub-agent which it comes from.
	ownThread reach = iota
	// everyThread adds those of all sub-agents.
	everyThread
	// wholeSession also takes them to be finished.
	wholeSession
)

func (r *recording) transcripts(how reach) []string {
	main := r.text("transcript_path")
	if main == "" {
		return nil
	}
	paths := []string{r.text("agent_transcript_path")}
	if id := r.text("agent_id"); id != "" {
		paths = append(paths, r.format.Child(main, r.session(), id))
	}
	if how >= everyThread {
		paths = slices.AppendSeq(paths, maps.Keys(r.state().Cursors))
	}
	if how >= everyThread || r.agent == gemini { // nothing marks the events of Gemini's sub-agents
		paths = append(paths, r.format.Children(main, r.session())...)
	}
	slices.Sort(paths)
	return append(slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" || path == main }), main)
}

// catchUp records what the transcripts have gained, and reports whether there is one.
func (r *recording) catchUp(how reach) bool { return r.catchUpWith(how, func(*transcript.Call) {}) }

// catchUpWith shows each call to inspect first, which may take its end away.
func (r *recording) catchUpWith(how reach, inspect func(*transcript.Call)) (found bool) {
	if r.format == nil {
		return false
	}
	for _, path := range r.transcripts(how) {
		at := r.state().cursor(path)
		for more := true; more; {
			news, err := r.format.Read(path, at)
			if errors.Is(err, fs.ErrNotExist) { // not written yet, or the user keeps none
				break
			}
			var answers []record.Answered
			for _, call := range news.Calls {
				inspect(&call)
				answers = append(answers, r.told(call, path)...)
			}
			r.settle(answers)
			for _, failure := range news.Failures {
				if !failure.Time.Before(r.state().NotBefore) {
					_ = r.recorder.Tell([]record.Told{r.thread(path).Failure(failure)})
				}
			}
			r.reportTrouble(path, news, err, how == wholeSession && !news.More)
			found, more = true, news.More && err == nil
		}
	}
	return found
}

// told returns what is to be recorded of a call in a transcript. One that is still
// open is left to its hook, which may be on its way.
func (r *recording) told(call transcript.Call, path string) []record.Answered {
	if call.Name != "" && call.Asked.Before(r.state().NotBefore) {
		return nil
	}
	if r.agent == gemini {
		seen := r.state().recognize(call)
		if call.ID, seen.Parent = seen.Key, r.parentOf(path); seen.After != 0 { // its hook has answered it
			return nil
		}
	}
	if call.Outcome == "" {
		return nil
	}
	return r.ended(call, transcript.From(path), r.parentOf(path))
}

// ended returns the answer for a call that has paused or ended, if that is news.
func (r *recording) ended(call transcript.Call, metadata jsonx.Object, parent string) []record.Answered {
	s := r.state()
	paused, isPaused := s.Paused[call.ID]
	if isPaused && (paused.Held || !call.Conclusive) {
		return nil
	}
	if call.Asked.IsZero() {
		call.Asked = paused.Since
	} else if now := time.Now(); call.Asked.After(now) {
		call.Asked = now
	}
	if delete(s.Paused, call.ID); call.Outcome == shape.Paused {
		s.pause(call.ID, pause{Since: call.Asked})
	}
	answers := []record.Answered{{
		Action: record.Action{Labels: r.with(transcript.Nested(metadata, call.ID, parent)), Name: call.Name, Args: call.Args, Key: call.ID, Dir: r.text("cwd")},
		Result: record.Result{Outcome: call.Outcome, Value: call.Result, Metadata: call.Details(metadata)},
		// What a visitor did elsewhere is not this project's business.
		OnlyIfBegun: call.Name == "" || r.visiting,
		Since:       call.Asked,
		Ended:       call.Ended,
	}}
	if inner := s.Inner[call.ID]; inner != "" {
		answers = append(answers, answers[0])
		answers[1].Action.Key, answers[1].OnlyIfBegun = inner, true
	}
	return answers
}

func (r *recording) settle(answers []record.Answered) {
	_ = r.recorder.Settle(answers)
	r.filesSettled(answers)
}

// completeFromTranscript records a result of Codex, whose hook gives no exit code.
func (r *recording) completeFromTranscript(a record.Action, result record.Result) {
	r.catchUpWith(ownThread, func(call *transcript.Call) {
		if call.ID == a.Key && call.Outcome != "" && call.Outcome != shape.Paused {
			if call.Outcome != shape.Unknown {
				result.Outcome, result.Metadata = call.Outcome, call.Details(result.Metadata)
			}
			call.End = transcript.End{}
		}
	})
	if path := r.text("transcript_path"); result.Outcome == shape.Unknown && r.state().awaits(path, a.Key) {
		return // the transcript has yet to say
	}
	_ = r.recorder.Answer(a, result)
	delete(r.state().Paused, a.Key)
}

// endUnfinished closes what the session leaves open or running.
func (r *recording) endUnfinished() {
	if r.format == nil {
		return
	}
	s := r.state()
	var answers []record.Answered
	for _, path := range slices.Sorted(maps.Keys(s.Cursors)) {
		for _, call := range r.format.OpenCalls(path, s.Cursors[path]) {
			call.End = transcript.End{Outcome: shape.Unknown, Result: because(sessionOver)}
			if r.agent == gemini { // it ends its calls as it exits, and writes nothing of that
				call.End = transcript.End{Outcome: shape.Cancelled, Result: because(sessionCut)}
			}
			answers = append(answers, r.told(call, path)...)
		}
		s.Cursors[path].Open = nil
	}
	for _, id := range slices.Sorted(maps.Keys(s.Paused)) {
		end := transcript.End{Outcome: shape.Unknown, Result: because(sessionOver), Conclusive: true}
		answers = append(answers, r.ended(transcript.Call{ID: id, End: end}, nil, "")...)
	}
	s.Paused, s.Inner = nil, nil
	r.settle(answers)
}

// reportTrouble records what could not be read, since calls may be missing for it.
// It keeps none of the content, most of which was never to be recorded.
func (r *recording) reportTrouble(path string, news transcript.News, err error, finished bool) {
	at := r.state().cursor(path)
	report := func(offset int64, format string, args ...any) {
		reason := fmt.Sprintf(format, args...)
		content := transcript.From(path).With("offset", fmt.Append(nil, offset)).WithText("reason", reason)
		_ = r.recorder.Once(shape.TypeUnparsed, r.labels, fmt.Sprint(path, offset, reason), content)
	}
	if news.Unreadable > 0 {
		report(news.UnreadableAt, "lines that are not JSON objects, or are longer than %d MiB: %d", transcript.MaxLine>>20, news.Unreadable)
	}
	switch {
	case err != nil:
		report(at.Offset, "%v", err)
	case finished && news.Unfinished:
		report(at.Offset, "the last line is cut short")
	case r.is("Stop", "AfterAgent") && !at.Known && at.Offset > 0 && news.Unreadable == 0:
		report(0, "no record is of a kind that this version of dsm knows")
	}
}
