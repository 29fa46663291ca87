package trail

import (
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Narrow adds to the Match of a query that is otherwise complete. With actions, it
// picks the intents that name one, and their results. With outcomes, it picks
// only results that have one.
//
// If guide is not nil, it has a query pass over entries that are neither intents of the actions nor their results.
func Narrow(r verify.Source, shard string, q *chain.Query, actions, outcomes []string, guide func(q *chain.Query, actions []string)) error {
	for _, outcome := range outcomes {
		if err := shape.CheckOutcome(outcome); err != nil {
			return err
		}
	}
	if len(outcomes) > 0 {
		also(q, func(r *objects.Record) bool {
			return r.Type == shape.TypeResult && slices.Contains(outcomes, shape.ParseResult(r.Content).Outcome)
		})
	}
	if len(actions) == 0 {
		return nil
	}
	f := &actionFilter{reader: r, shard: shard, guide: guide, actions: actions, rest: *q, chosen: map[objects.ID]bool{}, pending: map[objects.ID]int{}, read: map[string]uint64{}}
	if q.Match = f.match; len(outcomes) == 0 { // for which it may have a better guide
		*q = f.guided(*q)
	}
	return f.survey()
}

// actionFilter knows which results answer the chosen actions. A result does not
// say, so a survey pairs them first.
type actionFilter struct {
	reader  verify.Source
	shard   string
	actions []string
	guide   func(*chain.Query, []string)
	// rest holds the other filters.
	rest chain.Query
	// chosen are intents of the actions. pending counts, for each intent not yet
	// met, its results that pass the other filters.
	chosen  map[objects.ID]bool
	pending map[objects.ID]int
	// read is, by shard, the seq after the newest record that the survey saw.
	read    map[string]uint64
	matches int
}

func (f *actionFilter) isChosen(r *objects.Record) bool {
	return r.Type == shape.TypeIntent && slices.Contains(f.actions, shape.ParseIntent(r.Content).Action)
}

func (f *actionFilter) guided(q chain.Query) chain.Query {
	if f.guide != nil {
		f.guide(&q, f.actions)
	}
	return q
}

// hasEnough reports whether the survey has gone as far as the query will. A guide passes over
// the intents of other actions, so some results stay pending, and are looked up if they are met.
func (f *actionFilter) hasEnough() bool {
	const fewLookups = 256
	last := f.rest.Last
	return last > 0 && (f.matches >= last && len(f.pending) == 0 || f.matches/2 >= last && len(f.pending) <= fewLookups)
}

// survey reads, newest first, no further than the query will. Damage is left for
// the query to report.
func (f *actionFilter) survey() error {
	within := chain.Query{
		NewestFirst: true, To: f.rest.To, Session: f.rest.Session, Since: f.rest.Since, Until: f.rest.Until,
		Types: []string{shape.TypeIntent, shape.TypeResult},
	}
	for r, err := range new(view.Doubts).Marked(f.reader.Log(f.shard, f.guided(within))) {
		if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		if f.take(r); f.hasEnough() {
			return nil
		}
	}
	if len(f.pending) == 0 {
		return nil
	}
	for r, err := range new(view.Doubts).Marked(f.reader.Log(f.shard, f.guided(chain.Query{NewestFirst: true, To: f.rest.To, Types: []string{shape.TypeIntent}}))) {
		if errors.Is(err, fault.ErrDamaged) {
			continue
		} else if err != nil {
			return err
		}
		if f.settle(r); len(f.pending) == 0 {
			break
		}
	}
	clear(f.pending) // none of these is chosen
	return nil
}

func (f *actionFilter) take(r *objects.Record) {
	f.read[r.Shard] = max(f.read[r.Shard], r.Seq+1)
	f.settle(r)
	if !f.rest.Matches(r) {
		return
	}
	if intent, ok := shape.IntentOf(r); ok {
		f.pending[intent]++
	} else if f.rest.Last > 0 && f.isChosen(r) {
		f.matches++
	}
}

func (f *actionFilter) settle(r *objects.Record) {
	if results := f.pending[r.ID]; results > 0 && f.isChosen(r) {
		f.chosen[r.ID], f.matches = true, f.matches+results
	}
	delete(f.pending, r.ID)
}

func (f *actionFilter) match(r *objects.Record) bool {
	if f.rest.Match != nil && !f.rest.Match(r) {
		return false
	}
	intent, ok := shape.IntentOf(r)
	switch {
	case !ok:
		return f.isChosen(r)
	case r.Seq < f.read[r.Shard] && f.pending[intent] == 0:
		return f.chosen[intent]
	}
	found, err := f.reader.Resolve(intent.String()) // pending, or written since the survey
	return err == nil && (f.shard == "" || found.Shard == f.shard) && f.isChosen(found)
}
