package trail

import (
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Fact is all that counting needs of an entry. Every count is made from facts, so it
// is the same whether they come from records or from the index.
type Fact struct {
	*Traits
	Shard string
	Seq   uint64
	// Time is when it happened, which for a late entry is before it was written.
	Time time.Time
	// Usage is that of a model call.
	Usage shape.Usage
}

// Traits are the part of a fact that many entries share.
type Traits struct {
	Type, Session, Source, Key string
	// Name is an intent's action, a model call's model, or the path of a file that the session changed.
	Name string
	// Outcome is that of an intent's latest result, and "" for an orphan.
	Outcome            string
	Erased, Unverified bool
	// Withheld is as in a record.
	Withheld bool
	// Repeats marks a model call that only adds counts to another, or repeats its reply from a cache.
	Repeats bool
	// Alone marks an intent that is its session's only action.
	Alone bool
}

// Fails reports whether an entry counts as a failure: an action that ended in one, or an error.
func (t *Traits) Fails() bool {
	return t.Type == shape.TypeError || t.Type == shape.TypeIntent && StateOf(t.Outcome) == Failed
}

// IsCall reports whether an entry counts as a call of a model.
func (t *Traits) IsCall() bool { return t.Type == shape.TypeModelCall && !t.Repeats }

// Answers holds the outcomes of the results whose intents are still to come.
// Going newest first, that is only what was under way at one moment.
type Answers map[objects.ID]string

// FactOf takes the record before the last one taken. The fact shares its memory.
func (a Answers) FactOf(r *objects.Record) Fact {
	f := Fact{
		Traits: &Traits{Type: r.Type, Session: r.SessionID, Source: r.Source, Key: r.Key, Erased: r.Erased, Withheld: r.Withheld, Unverified: r.Unverified != ""},
		Shard:  r.Shard, Seq: r.Seq, Time: shape.TimeOf(r).UTC(),
	}
	switch r.Type {
	case shape.TypeResult:
		if intent, ok := shape.IntentOf(r); ok && a[intent] == "" {
			a[intent] = shape.ParseResult(r.Content).Outcome
		}
	case shape.TypeIntent:
		f.Name, f.Outcome, f.Alone = shape.ParseIntent(r.Content).Action, a[r.ID], shape.IsAlone(r)
		delete(a, r.ID)
	case shape.TypeModelCall:
		call := shape.ParseModelCall(r.Content)
		f.Name, f.Usage, f.Repeats = call.Model, call.Usage, shape.Repeats(r) || shape.FromCache(r)
	case shape.TypeFileChange:
		if change, ok := shape.ParseFileChange(r); ok && change.IsCalls() {
			f.Name = change.Path
		}
	}
	return f
}
