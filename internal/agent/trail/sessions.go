package trail

import (
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Session sums up the entries of one shard, and of its successors, that share a session ID.
type Session struct {
	// Repository is set in a listing of several.
	Repository string `json:"repository,omitempty"`
	ID         string `json:"session_id"`
	Shard      string `json:"shard"`
	// Source is that of the first entry.
	Source string `json:"source"`
	// Title is the start of the first prompt that can be read, or of the command that is all of the session.
	Title string    `json:"title"`
	First time.Time `json:"first_timestamp"`
	Last  time.Time `json:"last_timestamp"`
	// Seconds run from First to Last.
	Seconds float64 `json:"duration_seconds"`
	Ended   bool    `json:"ended"`
	Counts
	Work

	// Prompt is where the title is to be read. Its Shard is "" if there is none.
	Prompt     Place `json:"-"`
	promptTime time.Time
	phaseKnown bool
}

// Place is where an entry is.
type Place struct {
	Shard string
	Seq   uint64
}

func (s *Session) add(f *Fact) {
	s.Counts.add(f)
	s.Work.add(f)
	if s.Source = f.Source; f.Time.Before(s.First) {
		s.First = f.Time
	} else if f.Time.After(s.Last) {
		s.Last = f.Time
	}
	if !s.phaseKnown && shape.SetsPhase(&objects.Record{Entry: objects.Entry{Type: f.Type}}) {
		s.phaseKnown, s.Ended = true, f.Type == shape.TypeEnd || f.Alone && f.Outcome != ""
	}
	if (f.Type == shape.TypePrompt || f.Alone) && !f.Erased && (s.Prompt.Shard == "" || !f.Time.After(s.promptTime)) {
		s.Prompt, s.promptTime = Place{f.Shard, f.Seq}, f.Time
	}
}

// SessionFold folds one shard's facts, newest first, into its sessions. The zero value is ready.
type SessionFold struct {
	list []*Session
	byID map[string]*Session
}

// Add takes the fact before the last one added.
func (t *SessionFold) Add(f *Fact) {
	if f.Session == "" {
		return
	}
	s := t.byID[f.Session]
	if s == nil {
		if t.byID == nil {
			t.byID = map[string]*Session{}
		}
		s = &Session{ID: f.Session, Shard: f.Shard, First: f.Time, Last: f.Time}
		t.byID[s.ID], t.list = s, append(t.list, s)
	}
	s.add(f)
}

// Sessions ends the fold. The session with the newest entry comes first.
func (t *SessionFold) Sessions() []*Session {
	for _, s := range t.list {
		s.Seconds = s.Last.Sub(s.First).Seconds()
		s.finish()
	}
	return t.list
}
