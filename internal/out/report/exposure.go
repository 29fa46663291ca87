package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const notShown = "Not given: it may concern entries that are not shown"

// exposure decides what a page of some entries may say of the others. It counts
// every loss, but a reason or a shard's name may tell of someone else.
type exposure struct {
	// erased has a member for each shard with a shown entry: those that have no body, in order.
	erased map[string][]uint64

	partial, session bool
	since, until     time.Time
	named            map[string]bool
}

func (e *exposure) show(r *objects.Record) {
	if e.erased == nil {
		e.erased = map[string][]uint64{}
	}
	if seqs, seen := e.erased[r.Shard]; r.Erased {
		e.erased[r.Shard] = append(seqs, r.Seq)
	} else if !seen {
		e.erased[r.Shard] = nil
	}
}

// settle takes the verdict, after all entries have been shown.
func (e *exposure) settle(o Options, v *verdict.Report) {
	if b := v.Bundle; b != nil {
		o.Session, o.Since, o.Until = cmp.Or(o.Session, b.Session), cmp.Or(o.Since, b.Since), cmp.Or(o.Until, b.Until)
	}
	e.partial, e.session, e.since, e.until = o.filtered(), o.Session != "", o.Since, o.Until
	e.named = map[string]bool{journal.Shard: true}
	for _, shard := range v.Shards {
		_, shown := e.erased[shard.ID]
		e.named[shard.ID] = shown || shard.Status != verdict.OK || slices.Contains(o.Shards, shard.ID)
	}
}

func (e *exposure) names(shard string) bool { return !e.session || e.named[shard] }

// explainsErasure holds if one of the erased entries is shown.
func (e *exposure) explainsErasure(shard string, entries []verdict.Range) bool {
	return !e.partial || slices.ContainsFunc(entries, func(r verdict.Range) bool {
		i, _ := slices.BinarySearch(e.erased[shard], r.First)
		return i < len(e.erased[shard]) && e.erased[shard][i] <= r.Last
	})
}

// explainsCut never holds for a session, since nothing tells whose entries were cut.
func (e *exposure) explainsCut(at time.Time) bool {
	return !e.session && !at.Before(e.since) && (e.until.IsZero() || !at.After(e.until))
}

// censor takes out of the losses what the page may not say.
func (e *exposure) censor(losses []draw.Loss) []draw.Loss {
	for i := range losses {
		switch l := &losses[i]; {
		case !e.names(l.Shard):
			l.Shard, l.Reason = "Another", notShown
		case l.Kind == draw.Erasure && !e.explainsErasure(l.Shard, l.Entries), l.Kind == draw.Truncation && !e.explainsCut(l.Time):
			l.Reason = notShown
		}
	}
	return losses
}
