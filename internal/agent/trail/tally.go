package trail

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Counts are those of a session or a shard. An action counts under the outcome of
// its latest result, or as an orphan if it has none.
type Counts struct {
	Entries uint64 `json:"entries"`
	Actions uint64 `json:"actions"`
	// Failures are the actions that ended in tool_error or protocol_error, and the
	// entries of type error.
	Failures  uint64 `json:"failures"`
	Denied    uint64 `json:"denied"`
	Orphans   uint64 `json:"orphans"`
	Snapshots uint64 `json:"snapshots"`
	Cancelled uint64 `json:"cancelled"`
	Paused    uint64 `json:"paused"`
	Unknown   uint64 `json:"unknown"`
	// Unverified counts the entries, among all these, whose signature or signer fails.
	Unverified uint64 `json:"unverified,omitempty"`
}

func (c *Counts) add(r *objects.Record, outcome string) {
	if r.Unverified != "" {
		c.Unverified++
	}
	switch c.Entries++; r.Type {
	case shape.TypeSnapshot:
		c.Snapshots++
	case shape.TypeError:
		c.Failures++
	case shape.TypeIntent:
		switch c.Actions++; StateOf(outcome) {
		case Orphaned:
			c.Orphans++
		case Denied:
			c.Denied++
		case Cancelled:
			c.Cancelled++
		case Paused:
			c.Paused++
		case Unknown:
			c.Unknown++
		case Failed:
			c.Failures++
		}
	}
}

// Session sums up the entries of one shard that share a session ID.
type Session struct {
	ID    string `json:"session_id"`
	Shard string `json:"shard"`
	// Source is that of the first entry.
	Source string    `json:"source"`
	First  time.Time `json:"first_timestamp"`
	Last   time.Time `json:"last_timestamp"`
	// Seconds run from First to Last.
	Seconds float64 `json:"duration_seconds"`
	Ended   bool    `json:"ended"`
	Counts

	phaseKnown bool
}

func (s *Session) add(r *objects.Record, outcome string) {
	s.Counts.add(r, outcome)
	if s.Source = r.Source; r.Time.Before(s.First) {
		s.First = r.Time
	} else if r.Time.After(s.Last) {
		s.Last = r.Time
	}
	s.Seconds = s.Last.Sub(s.First).Seconds()
	if !s.phaseKnown && shape.SetsPhase(r) {
		s.phaseKnown, s.Ended = true, r.Type == shape.TypeEnd
	}
}

// answers holds the outcomes of the results whose intents are still to come.
// Going newest first, that is only what was under way at one moment.
type answers map[objects.ID]string

// take returns the outcome of an intent, and "" for an orphan or any other record.
func (a answers) take(r *objects.Record) (outcome string) {
	if intent, ok := shape.IntentOf(r); ok && a[intent] == "" {
		a[intent] = shape.ParseResult(r.Content).Outcome
	} else if r.Type == shape.TypeIntent {
		outcome = a[r.ID]
		delete(a, r.ID)
	}
	return outcome
}

// sessionFold folds one shard's records, newest first, into its sessions.
type sessionFold struct {
	// Limit, if not zero, keeps only so many sessions: those with the newest entries.
	Limit int
	// List has the session with the newest entry first.
	List []*Session

	byID    map[string]*Session
	answers answers
}

// Add takes the record before the last one added.
func (t *sessionFold) Add(r *objects.Record) {
	if t.byID == nil {
		t.byID, t.answers = map[string]*Session{}, answers{}
	}
	outcome, s := t.answers.take(r), t.byID[r.SessionID]
	if s == nil {
		if r.SessionID == "" || t.Limit > 0 && len(t.List) == t.Limit {
			return
		}
		s = &Session{ID: r.SessionID, Shard: r.Shard, First: r.Time, Last: r.Time}
		t.byID[s.ID], t.List = s, append(t.List, s)
	}
	s.add(r, outcome)
}

// Summary sums up a shard.
type Summary struct {
	Counts
	Sessions int               `json:"sessions"`
	Erased   uint64            `json:"erased"`
	Types    map[string]uint64 `json:"types"`
	Outcomes map[string]uint64 `json:"outcomes"`
	// TopActions are the ten most frequent, the most frequent first.
	TopActions []ActionCount `json:"top_actions"`
}

// ActionCount is how often an action was meant to run, and how often it failed.
type ActionCount struct {
	Action   string `json:"action"`
	Count    uint64 `json:"count"`
	Failures uint64 `json:"failures"`
}

// Tally folds one shard's records, newest first, into a summary.
type Tally struct {
	summary  Summary
	sessions map[string]struct{}
	actions  map[string]ActionCount
	answers  answers
}

// NewTally returns the tally of no records.
func NewTally() *Tally {
	return &Tally{
		summary:  Summary{Types: map[string]uint64{}, Outcomes: map[string]uint64{}},
		sessions: map[string]struct{}{}, actions: map[string]ActionCount{}, answers: answers{},
	}
}

// Add takes the record before the last one added.
func (t *Tally) Add(r *objects.Record) {
	outcome := t.answers.take(r)
	t.summary.add(r, outcome)
	if t.summary.Types[r.Type]++; outcome != "" {
		t.summary.Outcomes[outcome]++
	}
	if r.SessionID != "" {
		t.sessions[r.SessionID] = struct{}{}
	}
	if r.Erased {
		t.summary.Erased++
	} else if r.Type == shape.TypeIntent {
		name := shape.ParseIntent(r.Content).Action
		a := t.actions[name]
		if a.Action, a.Count = name, a.Count+1; shape.Failed(outcome) {
			a.Failures++
		}
		t.actions[name] = a
	}
}

// Summary returns the sum so far.
func (t *Tally) Summary() Summary {
	const top = 10
	actions := slices.SortedFunc(maps.Values(t.actions), func(a, b ActionCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Action, b.Action))
	})
	s := t.summary
	s.Sessions, s.TopActions = len(t.sessions), append([]ActionCount{}, actions[:min(len(actions), top)]...)
	return s
}
