package index

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Filter picks entries. The zero Filter picks all.
type Filter struct {
	// Query gives the labels, the period and the text that a body must hold. The period goes
	// by when an entry happened, and not by when it was written. Match sees no body or link.
	Query chain.Query
	// Actions and Outcomes pick intents, by their name and their latest result.
	Actions, Outcomes []string
	// Files picks the changes to those paths, as [Index.Changes] does.
	Files []string
}

func (f *Filter) picksAll() bool {
	return !f.Query.Filters() && len(f.Actions)+len(f.Outcomes)+len(f.Files) == 0
}

// mayPickFrom goes by a part's summary.
func (f *Filter) mayPickFrom(l *loaded) bool {
	q := &f.Query
	return (q.Since.IsZero() || l.last >= q.Since.UnixMicro()) && (q.Until.IsZero() || l.first <= q.Until.UnixMicro()) &&
		(q.Session == "" || l.holds(func(session string) bool { return q.InSession(&objects.Entry{SessionID: session}) }))
}

// labelFilter asks a query about facts.
type labelFilter struct {
	query   chain.Query
	scratch objects.Record
}

func (l *labelFilter) filters() bool { return l.query.Filters() }

func (l *labelFilter) passes(f *trail.Fact, at time.Time) bool {
	e := &l.scratch.Entry
	e.Shard, e.Seq, e.Type, e.SessionID, e.Source, e.Key, e.Time = f.Shard, f.Seq, f.Type, f.Session, f.Source, f.Key, at
	return l.query.Matches(&l.scratch)
}

// picker returns a filter as a test of facts. What depends on bodies is read beforehand.
// The filter's labels get their pseudonyms.
func (x *Index) picker(ctx context.Context, shard string, filter *Filter) (func(*trail.Fact) bool, error) {
	for _, outcome := range filter.Outcomes {
		if err := shape.CheckOutcome(outcome); err != nil {
			return nil, err
		}
	}
	if err := verify.Alias(x.source, &filter.Query); err != nil {
		return nil, err
	}
	var searches []view.Records
	if bodies := filter.Query; bodies.Grep != "" {
		bodies.Since, bodies.Until = time.Time{}, time.Time{}
		if err := verify.Gather(x.source, &bodies); err != nil {
			return nil, err
		}
		searches = append(searches, x.source.Log(shard, bodies))
	}
	if len(filter.Files) > 0 {
		searches = append(searches, x.Changes(ctx, shard, filter.Files...))
	}
	found := make([]map[string][]uint64, len(searches))
	for i, records := range searches {
		found[i] = map[string][]uint64{}
		for r, err := range new(view.Doubts).Marked(records) { // the facts bring the same doubts
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			found[i][strings.Clone(r.Shard)] = append(found[i][r.Shard], r.Seq)
		}
	}
	labels := &labelFilter{query: filter.Query}
	labels.query.Grep = ""
	byLabels, intents := labels.filters(), len(filter.Actions)+len(filter.Outcomes) > 0
	return func(f *trail.Fact) bool {
		for _, seqs := range found {
			if _, picked := slices.BinarySearch(seqs[f.Shard], f.Seq); !picked {
				return false
			}
		}
		return (!intents || f.Type == shape.TypeIntent && among(filter.Actions, f.Name) && among(filter.Outcomes, f.Outcome)) &&
			(!byLabels || labels.passes(f, f.Time))
	}, nil
}

func among(chosen []string, name string) bool {
	return len(chosen) == 0 || slices.Contains(chosen, name)
}
