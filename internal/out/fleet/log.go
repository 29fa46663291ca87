package fleet

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// Listing chooses entries, and says how each is shown. Its functions are called from several goroutines.
type Listing struct {
	// Shard is "" for all.
	Shard string
	// Query gives the order and the number, and Narrow adds the filters for one repository.
	Query  chain.Query
	Narrow func(verify.Source, *chain.Query) error
	Render func(dst []byte, repository string, r *objects.Record) []byte
}

// Log emits the entries of all the repositories, merged by time with each one's own order kept.
// So that few are open at once, it reads each to the end, or as far as it can be among the
// newest so many, before it emits any.
func (f *Fleet) Log(ctx context.Context, l Listing, emit func(row []byte) error) (_ *Outcome, err error) {
	repositories, err := f.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	q, rows := l.Query, new(spool)
	defer func() { err = errors.Join(err, rows.close()) }()
	q.NewestFirst = q.NewestFirst || q.Last > 0
	runs, bar := make([]*run, len(repositories)), newBar(q.Last)
	outcome, err := f.read(ctx, []string{l.Shard}, func(i int, r *Repository, src verify.Source) error {
		q := q
		if err := l.Narrow(src, &q); err != nil {
			return err
		}
		runs[i] = &run{spool: rows}
		var line []byte
		return bar.pass(ctx, src.Log(l.Shard, q), q.NewestFirst, func(rank int64, record *objects.Record) {
			line = l.Render(line[:0], r.Name, record)
			runs[i].add(rank, line)
		})
	})
	if err = cmp.Or(err, rows.err); err != nil {
		return nil, err
	}
	var lanes []func() (row, bool)
	for _, r := range runs {
		if r != nil {
			lanes = append(lanes, r.next)
		}
	}
	merged := merge(lanes, func(a, b row) bool { return a.rank < b.rank })
	if q.Last > 0 {
		merged = newest(merged, q.Last, !l.Query.NewestFirst)
	}
	for row := range merged {
		if err := cmp.Or(ctx.Err(), emit(row.text)); err != nil {
			return nil, err
		}
	}
	return outcome, rows.err
}

// bar is the rank that a row must reach to be among the first so many, as far as the
// repositories that are done show.
type bar struct {
	count int
	mu    sync.Mutex
	best  queue[int64]
}

func newBar(count int) *bar {
	return &bar{count: count, best: queue[int64]{less: func(a, b int64) bool { return a > b }}}
}

func (b *bar) height() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.count == 0 || b.best.Len() < b.count {
		return math.MaxInt64
	}
	return b.best.items[0]
}

// pass ranks a repository's records, lowest first, and stops at one that misses the bar.
// It reads on past damage, and returns the first.
func (b *bar) pass(ctx context.Context, records view.Records, newestFirst bool, take func(rank int64, r *objects.Record)) error {
	var doubts view.Doubts
	var damage error
	var ranks []int64
	rank, height := int64(math.MinInt64), b.height()
	for r, err := range doubts.Marked(records) {
		if errors.Is(err, fault.ErrDamaged) {
			damage = cmp.Or(damage, err)
			continue
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		at := r.Time.UnixMicro()
		if newestFirst {
			at = -at
		}
		if rank = max(rank, at); rank > height { // a clock may have stepped back
			break
		}
		if take(rank, r); b.count > 0 {
			ranks = append(ranks, rank)
		}
	}
	if err := cmp.Or(damage, doubts.Err()); err != nil { // it may be read again, and must not count twice
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, rank := range ranks {
		if heap.Push(&b.best, rank); b.best.Len() > b.count {
			heap.Pop(&b.best)
		}
	}
	return nil
}
