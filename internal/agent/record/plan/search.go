package plan

import (
	"math"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// How far a search goes back. It runs under the shard's lock, for each tool call.
const (
	// nearEntries of the shard are searched for a duplicate, which comes within moments.
	nearEntries = 32
	// For anything else it is so many of the session's entries, among so many of the shard's.
	farSessionEntries = 4096
	farEntries        = 65536
	// clockSlack allows for a transcript's clock and this one to differ.
	clockSlack = time.Minute
	// HookLead is how long before the transcript's time of a call its hook may have run.
	HookLead = 2 * time.Second
)

// searches reports whether an operation depends on what its session holds.
func (op *Operation) searches() bool {
	switch op.Rule {
	case Always:
		return false
	case Begin:
		return op.Key != "" && !op.KeyRepeats
	case Answer, Settle:
		return op.Key != ""
	}
	return true
}

// looksFar holds for a late beginning too, since its duplicate is no longer near.
func (op *Operation) looksFar() bool {
	return (op.Rule != Begin || op.Late) && (op.Rule != Once || op.Key != "") && !op.isDated()
}

func (op *Operation) isDated() bool { return !op.Since.IsZero() }

// horizon is the time before which an operation's call cannot have begun, or zero.
func (op *Operation) horizon() time.Time {
	if op.Since.IsZero() {
		return op.Since
	}
	return op.Since.Add(-clockSlack)
}

// search fills a ledger from one shard.
type search struct {
	*ledger
	store *store.Store
	shard string
	// unread is the seq below which nothing has been read.
	unread uint64
	// floor is the seq below which nothing can concern the operations.
	floor uint64
	// count is the number of records read.
	count int
	// isOwn, if set, says which entries count.
	isOwn func(*objects.Record) bool
}

// fill reads back from the end of the last stage, which has the given size, for as
// long as any operation needs.
func (l *ledger) fill(s *store.Store, stages []view.Stage, size uint64) (err error) {
	if l.ops = slices.DeleteFunc(l.ops, func(op *Operation) bool { return !op.searches() }); len(l.ops) == 0 {
		return nil
	}
	f := &search{ledger: l, store: s, shard: stages[len(stages)-1].Shard, unread: size}
	if known := l.ops[0].Reach; known != nil && known.shard == f.shard {
		f.floor = known.floor(l.session, slices.MinFunc(l.ops, func(a, b *Operation) int { return a.Since.Compare(b.Since) }).horizon())
	}
	if l.agent != "" {
		if f.isOwn, err = SignedBy(s, l.agent); err != nil {
			return err
		}
	}
	near := chain.Query{From: size - min(size, nearEntries)}
	if !slices.ContainsFunc(l.ops, func(op *Operation) bool { return op.Rule != Begin || op.Late }) && (size == 0 || !f.anyBegun(near)) {
		return nil
	}
	if err = f.scan(near, nearEntries, func(*Operation) bool { return true }); err == nil {
		err = f.scanFar(size, farEntries)
	}
	for i, reach := len(stages)-2, uint64(farEntries); i >= 0 && err == nil; i-- {
		if reach, size = reach-min(reach, size), stages[i].Size; stages[i].Pruned {
			err = f.notePruned(stages[i].Shard)
		} else {
			f.shard, f.unread, f.floor = stages[i].Shard, math.MaxInt64, 0
			err = f.scanFar(size, reach)
		}
	}
	return err
}

// scanFar reads on through so many entries of a shard, and then by time.
func (f *search) scanFar(size, reach uint64) error {
	if reach > 0 && f.count < farSessionEntries {
		if err := f.scan(chain.Query{From: size - min(size, reach)}, farSessionEntries, (*Operation).looksFar); err != nil {
			return err
		}
	}
	var earliest time.Time
	for _, op := range f.ops {
		if op.isDated() && f.lacks(op) && (earliest.IsZero() || op.horizon().Before(earliest)) {
			earliest = op.horizon()
		}
	}
	return f.scan(chain.Query{Since: earliest}, 0, (*Operation).isDated)
}

func (f *search) notePruned(shard string) error {
	if !f.lastPruned.IsZero() || !f.lacking((*Operation).isDated) {
		return nil
	}
	sealed, err := archive.Sealed(f.store)
	for _, one := range sealed {
		if one.Shard == shard {
			f.lastPruned = one.Time
		}
	}
	return err
}

func (f *search) lacking(chosen func(*Operation) bool) bool {
	return slices.ContainsFunc(f.ops, func(op *Operation) bool { return chosen(op) && f.lacks(op) && !f.passed(op) })
}

// anyBegun spares the usual call, which is no duplicate, the reading of results.
func (f *search) anyBegun(q chain.Query) bool {
	q.NewestFirst, q.Session, q.Types = true, f.session, []string{shape.TypeIntent}
	q.Match = func(r *objects.Record) bool {
		key := jsonx.Text(r.Metadata, CallMember)
		_, sought := f.calls[key]
		return sought
	}
	for range f.store.Log(f.shard, q) {
		return true
	}
	return false
}

// scan reads on, until the chosen operations lack nothing or, with a limit, so
// many records have been read in all.
func (f *search) scan(q chain.Query, limit int, chosen func(*Operation) bool) error {
	q.From = max(q.From, f.floor)
	if q.NewestFirst, q.Session, q.To = true, f.session, f.unread; q.From >= q.To || !f.lacking(chosen) {
		return nil
	}
	q.NewestSignature, q.Match = true, f.isOwn
	for r, err := range f.store.Log(f.shard, q) {
		if Unreadable(err) {
			continue
		} else if err != nil {
			return err
		}
		f.unread, f.count = r.Seq, f.count+1
		if r.SessionID == f.session && f.read(r) && !f.lacking(chosen) || f.count == limit {
			return nil
		}
	}
	f.unread = q.From
	return nil
}
