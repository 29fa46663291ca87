package index

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// history is the parts of a shard and of those that it succeeds, newest first. A
// stretch that has none on disk has some in memory.
type history []*loaded

type loaded struct {
	*part
	summary
	// homes has the session to which each of the history's joined ones belongs.
	homes map[string]string
}

// histories loads a shard, or with "" all. Unverified entries are noted in doubts.
func (x *Index) histories(ctx context.Context, shard string, doubts *view.Doubts) ([]history, error) {
	groups, err := trail.Histories(x.source, shard)
	if err != nil {
		return nil, err
	}
	histories := make([]history, len(groups))
	for i, group := range groups {
		for _, name := range group {
			stretches, err := x.stretches(name)
			if err != nil {
				return nil, trail.Reworded(shard, err)
			}
			slices.Reverse(stretches)
			type outcome struct {
				history
				err error
			}
			load := func(st *view.Stretch) (o outcome) { o.history, o.err = x.load(ctx, st); return o }
			for o := range parallel.Map(slices.Values(stretches), weigh, load) {
				if err := cmp.Or(o.err, ctx.Err()); err != nil {
					return nil, trail.Reworded(shard, err)
				}
				for _, l := range o.history {
					doubts.Join(l.doubts)
				}
				histories[i] = append(histories[i], o.history...)
			}
		}
		histories[i].join()
	}
	return histories, nil
}

func (x *Index) load(ctx context.Context, st *view.Stretch) (h history, err error) {
	if p := x.open(st); p != nil {
		if s, err := p.summary(); err == nil {
			return history{{part: p, summary: s}}, nil
		}
	}
	parts := make([]*part, 1)
	if draft := x.draft(st); draft != nil {
		parts[0], err = x.remake(ctx, st, draft, false)
	} else {
		parts, err = x.sketch(ctx, st)
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		h = append(h, &loaded{part: parts[i]})
		h[i].summary, err = parts[i].summary()
	}
	return h, err
}

// each shows visit the facts, newest first, of the parts that are wanted. A fact is valid during the call.
func (x *Index) each(ctx context.Context, h history, doubts *view.Doubts, wanted func(*loaded) bool, visit func(*trail.Fact)) error {
	later := map[digest]string{}
	type opened struct {
		*loaded
		rows *rowReader
		err  error
	}
	open := func(l *loaded) (o opened) {
		if o.loaded = l; wanted(l) {
			o.rows, o.err = l.rows()
		}
		return o
	}
	for o := range parallel.Map(slices.Values(h), func(l *loaded) int { return weigh(l.stretch) }, open) {
		l, rows, err := o.loaded, o.rows, o.err
		if rows != nil || err != nil {
			if err != nil { // damaged, or replaced since its header was read
				if l.part, err = x.remake(ctx, l.stretch, x.draft(l.stretch), false); err == nil {
					doubts.Join(l.doubts)
					rows, err = l.rows()
				}
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			for l.rehome(rows.table); rows.next(); {
				if len(later) > 0 && rows.Type == shape.TypeIntent {
					if outcome, answered := later[rows.id]; answered {
						rows.Traits = new(*rows.Traits) // other rows share them
						rows.Outcome = outcome
						delete(later, rows.id)
					}
				}
				visit(&rows.Fact)
			}
			if rows.bad {
				return fmt.Errorf("%s: %w", l.stretch.PartPath(l.sealer.name), errBadPart)
			}
		}
		for intent, outcome := range l.answers {
			later[intent] = cmp.Or(later[intent], outcome)
		}
	}
	return nil
}

// Facts shows visit the facts of a shard, or with "" of all, that pass a filter. Each is
// valid during the call. Unverified entries are noted in doubts, whether or not they pass.
func (x *Index) Facts(ctx context.Context, shard string, filter Filter, doubts *view.Doubts, visit func(*trail.Fact)) error {
	passes, err := x.picker(ctx, shard, &filter)
	if err != nil {
		return err
	}
	histories, err := x.histories(ctx, shard, doubts)
	for i := 0; i < len(histories) && err == nil; i++ {
		err = x.each(ctx, histories[i], doubts, filter.mayPickFrom, func(f *trail.Fact) {
			if passes(f) {
				visit(f)
			}
		})
	}
	return err
}

// Summarize sums up a shard. Unverified entries are counted as such, and noted in doubts.
func (x *Index) Summarize(ctx context.Context, shard string, doubts *view.Doubts) (trail.Summary, error) {
	tally := trail.NewTally()
	err := x.Facts(ctx, shard, Filter{}, doubts, tally.Add)
	return tally.Summary(), err
}
