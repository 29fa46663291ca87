package hook

import (
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// recordReplies records the model calls that the transcripts have gained. They have
// cursors of their own, so that no tool call waits for a commit of them.
func (r *recording) recordReplies(how reach) {
	paths := r.transcripts(how)
	if r.format == nil || r.visiting || len(paths) == 0 {
		return
	}
	if how >= everyThread || r.text("agent_id") == "" {
		paths = append(paths, r.format.SideCalls(r.text("transcript_path"))...)
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		r.readReplies(path, r.restOf(path, how))
	}
}

// restOf says what the event shows of a transcript's last reply.
func (r *recording) restOf(path string, how reach) transcript.Rest {
	switch {
	case how == wholeSession:
		return transcript.Idle
	case r.is("SubagentStop") && path == r.text("agent_transcript_path"),
		r.is("Stop", "AfterAgent", "Interrupt", "StopFailure") && r.text("agent_id") == "" && path == r.text("transcript_path"):
		return transcript.TurnOver
	}
	return transcript.Busy
}

// readReplies leaves it to the reading of calls to report what is wrong with the file.
func (r *recording) readReplies(path string, rest transcript.Rest) {
	s := r.state()
	at := s.Replies[path]
	if at == nil {
		at = new(transcript.Cursor)
	}
	reader, err := r.format.Open(path, at, transcript.Talk)
	if err != nil {
		return
	}
	defer reader.Close()
	s.Replies = withEntry(s.Replies, path, at)
	for more := true; more; {
		news, err := reader.Next()
		if more = news.More && err == nil; !more {
			last, _ := reader.Finish(rest)
			news.Replies = append(news.Replies, last.Replies...)
		}
		var events []record.Told
		for _, reply := range news.Replies {
			if reply.Session = ""; !reply.Copied && !reply.At.Before(s.NotBefore) {
				events = append(events, r.thread(path).Reply(reply))
			}
		}
		_ = r.recorder.Tell(events)
	}
}

func (r *recording) thread(path string) transcript.Thread {
	return transcript.Thread{Labels: r.labels, Path: path, Dir: r.text("cwd"), Parent: r.parentOf(path)}
}

// parentOf returns the ID of the call that started the sub-agent of a transcript, or "".
func (r *recording) parentOf(path string) string {
	s := r.state()
	if path == "" || path == s.Main || s.Parents[path] != "" || r.format == nil {
		return s.Parents[path]
	}
	parent, sought := r.sought[path]
	if !sought {
		parent = r.format.Starter(path)
		r.sought = withEntry(r.sought, path, parent)
	}
	if parent != "" {
		s.Parents = withEntry(s.Parents, path, parent)
	}
	return parent
}

// parent is parentOf for the sub-agent that the event names, if it names one.
func (r *recording) parent() string {
	id, path := r.text("agent_id"), r.text("transcript_path")
	if id == "" || path == "" || r.format == nil {
		return ""
	}
	if own := r.text("agent_transcript_path"); own != "" {
		path = own
	} else if child := r.format.Child(path, r.session(), id); child != "" {
		path = child
	}
	return r.parentOf(path)
}
