package capture

import (
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// How far a search goes back. It runs under the shard's lock, for each tool call.
const (
	// nearEntries of the shard are searched for a duplicate, which comes within moments.
	nearEntries = 48
	// For anything else it is so many of the session's entries, among so many of the shard's.
	farSessionEntries = 4096
	farEntries        = 65536
	// clockSlack allows for a transcript's clock and this one to differ.
	clockSlack = time.Minute
)

// searches reports whether an operation depends on what its session holds.
func (op *operation) searches() bool {
	switch op.Rule {
	case always:
		return false
	case begin:
		return op.Key != "" && !op.KeyRepeats
	case answer, settle:
		return op.Key != ""
	}
	return true
}

func (op *operation) looksFar() bool {
	return op.Rule != begin && (op.Rule != once || op.Key != "") && op.Since.IsZero()
}

// horizon is the time before which an operation's call cannot have begun, or zero.
func (op *operation) horizon() time.Time {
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
	// count is the number of records read.
	count int
}

// fill reads back from the end of a shard of the given size, for as long as any
// operation needs.
func (l *ledger) fill(s *store.Store, shard string, size uint64) error {
	l.ops = slices.DeleteFunc(l.ops, func(op *operation) bool { return !op.searches() })
	f := &search{ledger: l, store: s, shard: shard, unread: size}
	near := store.Query{From: size - min(size, nearEntries)}
	if size == 0 || len(l.ops) == 0 {
		return nil
	}
	if !slices.ContainsFunc(l.ops, func(op *operation) bool { return op.Rule != begin }) && !f.anyBegun(near) {
		return nil
	}
	if err := f.scan(near, nearEntries, func(*operation) bool { return true }); err != nil {
		return err
	}
	if err := f.scan(store.Query{From: size - min(size, farEntries)}, farSessionEntries, (*operation).looksFar); err != nil {
		return err
	}
	var earliest time.Time
	dated := func(op *operation) bool { return !op.Since.IsZero() }
	for _, op := range l.ops {
		if dated(op) && l.lacks(op) && (earliest.IsZero() || op.horizon().Before(earliest)) {
			earliest = op.horizon()
		}
	}
	return f.scan(store.Query{Since: earliest}, 0, dated)
}

// anyBegun spares the usual call, which is no duplicate, the reading of results.
func (f *search) anyBegun(q store.Query) bool {
	q.Session, q.Types = f.session, []string{activity.TypeIntent}
	q.Match = func(r *objects.Record) bool {
		key := textMember(r.Metadata, callMember)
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
func (f *search) scan(q store.Query, limit int, chosen func(*operation) bool) error {
	lacking := func() bool {
		return slices.ContainsFunc(f.ops, func(op *operation) bool { return chosen(op) && f.lacks(op) })
	}
	if q.NewestFirst, q.Session, q.To = true, f.session, f.unread; q.From >= q.To || !lacking() {
		return nil
	}
	for r, err := range f.store.Log(f.shard, q) {
		if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) {
			continue // old damage must not cost the event
		} else if err != nil {
			return err
		}
		f.unread, f.count = r.Seq, f.count+1
		if r.SessionID == f.session && f.read(r) && !lacking() || f.count == limit {
			return nil
		}
	}
	f.unread = q.From
	return nil
}
