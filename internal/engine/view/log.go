package view

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
)

// Log yields a shard's records, or with shard "" those of all ordinary shards
// merged by time. It checks checksums, hashes, links, the pin, and each record's
// signature and signer. A record that fails only the last two comes with Unverified
// set, and with an error. After an error of class ErrDamaged it goes on with what
// can still be read. Records stay valid after the loop, but each keeps its whole
// block in memory.
func (v *View) Log(shard string, q chain.Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		scopes, err := v.scopes(shard, &q)
		if err != nil {
			yield(nil, err)
			return
		}
		v.logScopes(scopes, q)(yield)
	}
}

func (v *View) logScopes(scopes []Scope, q chain.Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range v.lastMatches(scopes, q) {
			if err == nil && r.Unverified != "" {
				r, err = verified(r)
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (v *View) lastMatches(scopes []Scope, q chain.Query) iter.Seq2[*objects.Record, error] {
	if q.Last <= 0 {
		return v.merge(scopes, &q)
	}
	if !q.Filters() { // so that no signature is checked for nothing
		scopes = slices.Clone(newest(scopes, q.Last))
		for i := range scopes {
			sc := &scopes[i]
			sc.From = max(sc.From, sc.To-min(sc.To, uint64(q.Last)))
		}
		if len(scopes) == 1 {
			return v.merge(scopes, &q)
		}
	}
	return func(yield func(*objects.Record, error) bool) {
		// To go forwards, first find where the last matches start.
		backwards, left, starts := q, q.Last, map[string]uint64{}
		backwards.NewestFirst = true
		for r, err := range v.merge(scopes, &backwards) {
			if (q.NewestFirst || err != nil) && !yield(r, err) {
				return
			}
			if err == nil {
				if starts[r.Shard], left = r.Seq, left-1; left == 0 {
					break
				}
			}
		}
		if q.NewestFirst {
			return
		}
		var narrowed []Scope
		for _, sc := range scopes {
			if start, found := starts[sc.Shard]; found {
				sc.From = start
				narrowed = append(narrowed, sc)
			}
		}
		for r, err := range v.merge(narrowed, &q) {
			// The first pass has reported any damage.
			if !errors.Is(err, fault.ErrDamaged) && !yield(r, err) {
				return
			}
		}
	}
}

// fewEntries are read sooner than a shard's packs are listed and their indexes asked.
const fewEntries = 64

// ReadScope yields the records of one shard that match the query.
func (v *View) ReadScope(sc Scope, q *chain.Query) iter.Seq2[*objects.Record, error] {
	ranges := chain.Whole(sc.Span)
	if pick := q.Picker(); pick != nil && sc.To > sc.From+fewEntries {
		ranges = v.Files.Narrow(sc.Shard, sc.Span, q.NewestFirst, pick)
	}
	if q.Guide != nil && sc.To > sc.From+fewEntries {
		ranges = guided(sc.Shard, ranges, q)
	}
	return v.ReadRanges(sc, ranges, q)
}

func guided(shard string, ranges iter.Seq2[seqs.Span, error], q *chain.Query) iter.Seq2[seqs.Span, error] {
	return func(yield func(seqs.Span, error) bool) {
		for within, err := range ranges {
			if err != nil {
				yield(within, err)
				return
			}
			for span := range q.Guide(shard, within, q.NewestFirst) {
				if !yield(span, nil) {
					return
				}
			}
		}
	}
}

// ReadRanges yields the records of a scope that lie in the ranges and match the query.
func (v *View) ReadRanges(sc Scope, ranges iter.Seq2[seqs.Span, error], q *chain.Query) iter.Seq2[*objects.Record, error] {
	return readPieces(v, sc, v.Files.Fetch(sc.Shard, ranges, q.NewestFirst), q)
}

func readPieces(v *View, sc Scope, pieces iter.Seq[chain.Piece], q *chain.Query) Records {
	return func(yield func(*objects.Record, error) bool) {
		d := v.decodingOf(sc, q)
		var neighbour *chain.Frame
		for f := range d.Frames(v.veiled(sc, q.Picked(pieces))) {
			if f.Err != nil {
				yield(nil, f.Err)
				return
			}
			if f.Block == nil && sc.grounds == nil && sc.Shard != journal.Shard && v.isPruned(sc.Shard) {
				yield(nil, PrunedError(sc.Shard))
				return
			}
			records, damage := v.sift(sc, f, neighbour)
			if neighbour = f; q.NewestFirst {
				slices.Reverse(records)
			}
			if damage != nil && (!yield(nil, damage) || errors.Is(damage, ErrOvertaken)) {
				return
			}
			for _, r := range records {
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

// sift returns the records of a frame that can be handed out, and the first
// reason why others cannot. neighbour is the frame that was read before.
func (v *View) sift(sc Scope, f, neighbour *chain.Frame) (records []*objects.Record, damage error) {
	if f.Records, damage = f.Intact(sc.Shard, sc.Pin, neighbour, v.isErased); sc.grounds == nil {
		return f.Records, damage
	}
	if err := sc.grounds.mark(f); err != nil {
		return nil, err
	}
	return f.Records, sc.grounds.explain(damage)
}

func (v *View) isErased(shard string, seq uint64) (bool, error) {
	if v.Earlier != nil && v.Earlier.History(shard).IsErased(seq) {
		return true, nil
	}
	v.journal.mu.Lock()
	known := v.journal.recent
	v.journal.mu.Unlock()
	if known != nil && known.History(shard).IsErased(seq) {
		return true, nil
	}
	known, err := v.RecentJournal()
	return err == nil && known.History(shard).IsErased(seq), err
}

const followInterval = 100 * time.Millisecond

// Follow is [store.Store.Log], oldest first, that then waits for new entries until ctx
// ends. It shows an entry once that is pinned, and waits for a shard that does
// not exist yet.
func (v *View) Follow(ctx context.Context, shard string, q chain.Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		q := q
		q.NewestFirst = false
		next := map[string]uint64{}
		for first := true; ; first, q.Last, q.Guide = false, 0, nil {
			scopes, err := v.scopes(shard, &q)
			if err != nil && !errors.Is(err, fault.ErrNotFound) {
				yield(nil, err)
				return
			}
			for i := range scopes {
				sc := &scopes[i]
				end := sc.To
				if !first {
					sc.To = min(sc.To, sc.Pin.Size)
				}
				// Only a truncation moves the end back.
				sc.From = max(sc.From, min(next[sc.Shard], end))
				next[sc.Shard] = max(sc.From, sc.To)
			}
			for r, err := range v.logScopes(scopes, q) {
				if ctx.Err() != nil || !yield(r, err) {
					return
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(followInterval):
			}
		}
	}
}

// What all the shards of a merge may hold between them.
const (
	mergeRecords = 24_000
	mergeBytes   = 12 << 20
)

// merge yields the records of several shards by time, keeping each shard's own
// order. A shard holds a few copied records and no open file, so a thousand
// shards cost about what two do.
func (v *View) merge(scopes []Scope, q *chain.Query) iter.Seq2[*objects.Record, error] {
	if len(scopes) == 1 {
		return v.ReadScope(scopes[0], q)
	}
	return func(yield func(*objects.Record, error) bool) {
		m := &merger{s: v, q: q, yield: yield, shares: len(scopes)}
		for _, sc := range scopes {
			if l := (&lane{left: sc, window: 8}); !m.refill(l) {
				return
			} else if len(l.records) > 0 {
				m.lanes = append(m.lanes, l)
			}
		}
		for heap.Init(m); len(m.lanes) > 0; {
			l := m.lanes[0]
			r := l.records[0]
			if l.records[0], l.records = nil, l.records[1:]; !yield(r, nil) || !m.refill(l) {
				return
			}
			if len(l.records) > 0 {
				heap.Fix(m, 0)
			} else {
				heap.Pop(m)
			}
		}
	}
}

type lane struct {
	left    Scope
	records []*objects.Record
	// window is how many entries to read next. It grows as the reader goes on.
	window uint64
}

type merger struct {
	s      *View
	q      *chain.Query
	yield  func(*objects.Record, error) bool
	shares int
	lanes  []*lane
}

// refill reads until the lane has a record or ends, and reports whether to go on.
func (m *merger) refill(l *lane) bool {
	for ; len(l.records) == 0 && l.left.From < l.left.To; l.window = min(4*l.window, 1<<40) {
		part := l.left
		if size := min(l.window, part.To-part.From); m.q.NewestFirst {
			part.From = part.To - size
			l.left.To = part.From
		} else {
			part.To = part.From + size
			l.left.From = part.To
		}
		held := 0
		for r, err := range m.s.ReadScope(part, m.q) {
			if err != nil {
				if !m.yield(nil, err) {
					return false
				}
				continue
			}
			l.records, held = append(l.records, chain.Detach(r)), held+len(r.RawBody)
			if len(l.records) > max(mergeRecords/m.shares, 16) || held > mergeBytes/m.shares {
				if l.window = uint64(len(l.records)+3) / 4; m.q.NewestFirst {
					l.left.To = r.Seq
				} else {
					l.left.From = r.Seq + 1
				}
				break
			}
		}
	}
	return true
}

func (m *merger) Len() int      { return len(m.lanes) }
func (m *merger) Swap(i, j int) { m.lanes[i], m.lanes[j] = m.lanes[j], m.lanes[i] }
func (m *merger) Push(l any)    { m.lanes = append(m.lanes, l.(*lane)) }

func (m *merger) Pop() any {
	last := m.lanes[len(m.lanes)-1]
	m.lanes = m.lanes[:len(m.lanes)-1]
	return last
}

func (m *merger) Less(i, j int) bool {
	a, b := m.lanes[i].records[0], m.lanes[j].records[0]
	return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Shard, b.Shard)) < 0 != m.q.NewestFirst
}
