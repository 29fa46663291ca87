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
func Narrow(r verify.Source, shard string, q *chain.Query, actions, outcomes []string) error {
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
	f := &actionFilter{reader: r, actions: actions, rest: *q, chosen: map[objects.ID]bool{}, pending: map[objects.ID]int{}, read: map[string]uint64{}}
	q.Match = f.match
	return f.survey(shard)
}

// actionFilter knows which results answer the chosen actions. A result does not
// say, so a survey pairs them first.
type actionFilter struct {
	reader  verify.Source
	actions []string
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

// survey reads, newest first, no further than the query will. Damage is left for
// the query to report.
func (f *actionFilter) survey(shard string) error {
	within := chain.Query{
		NewestFirst: true, To: f.rest.To, Session: f.rest.Session, Since: f.rest.Since, Until: f.rest.Until,
		Types: []string{shape.TypeIntent, shape.TypeResult},
	}
	for r, err := range new(view.Doubts).Marked(f.reader.Log(shard, within)) {
		if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		if f.take(r); f.rest.Last > 0 && f.matches >= f.rest.Last && len(f.pending) == 0 {
			break
		}
	}
	if len(f.pending) == 0 {
		return nil
	}
	for r, err := range new(view.Doubts).Marked(f.reader.Log(shard, chain.Query{NewestFirst: true, To: f.rest.To, Types: []string{shape.TypeIntent}})) {
		if errors.Is(err, fault.ErrDamaged) {
			continue
		} else if err != nil {
			return err
		}
		if f.settle(r); len(f.pending) == 0 {
			break
		}
	}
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
	case r.Seq < f.read[r.Shard]:
		return f.chosen[intent]
	}
	found, err := f.reader.Resolve(intent.String()) // written since the survey
	return err == nil && f.isChosen(found)
}
