package trail

import (
	"cmp"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/format/shape"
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
	// Succeeded are the rest of the actions.
	Succeeded uint64 `json:"-"`
	// Unverified counts the entries, among all these, whose signature or signer fails.
	Unverified uint64 `json:"unverified,omitempty"`
}

func (c *Counts) add(f *Fact) {
	if f.Unverified {
		c.Unverified++
	}
	if f.Fails() {
		c.Failures++
	}
	switch c.Entries++; f.Type {
	case shape.TypeSnapshot:
		c.Snapshots++
	case shape.TypeIntent:
		switch c.Actions++; StateOf(f.Outcome) {
		case Succeeded:
			c.Succeeded++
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
		}
	}
}

// Summary sums up a shard.
type Summary struct {
	Counts
	Sessions int               `json:"sessions"`
	Erased   uint64            `json:"erased"`
	Withheld uint64            `json:"withheld,omitempty"`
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

// Tally folds one shard's facts into a summary.
type Tally struct {
	summary  Summary
	sessions Labels
	actions  map[string]ActionCount
}

// NewTally returns the tally of no facts.
func NewTally() *Tally {
	return &Tally{summary: Summary{Types: map[string]uint64{}, Outcomes: map[string]uint64{}}, actions: map[string]ActionCount{}}
}

// Add counts a fact.
func (t *Tally) Add(f *Fact) {
	t.summary.add(f)
	if t.summary.Types[f.Type]++; f.Outcome != "" {
		t.summary.Outcomes[f.Outcome]++
	}
	if t.sessions.Add(f.Session); f.Withheld {
		t.summary.Withheld++
	} else if f.Erased {
		t.summary.Erased++
	} else if f.Type == shape.TypeIntent {
		a := t.actions[f.Name]
		if a.Action, a.Count = f.Name, a.Count+1; shape.Failed(f.Outcome) {
			a.Failures++
		}
		t.actions[f.Name] = a
	}
}

// Summary returns the sum so far.
func (t *Tally) Summary() Summary {
	const top = 10
	actions := slices.SortedFunc(maps.Values(t.actions), func(a, b ActionCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Action, b.Action))
	})
	s := t.summary
	s.Sessions, s.TopActions = t.sessions.Len(), append([]ActionCount{}, actions[:min(len(actions), top)]...)
	return s
}
