package view

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
)

// This file serves readers of very many shards. They look at the end of each, however
// many there are, since nothing else can show that a shard has not moved.

// eachShard does work for so many shards, on all cores if they are on this machine. It
// returns the error of the first that fails.
func eachShard(v *View, count int, work func(i int) error) error {
	const perWorker = 16
	if count >= 256 {
		// Each shard leaves a block as garbage. Memory that is never touched makes the collector wait longer.
		defer runtime.KeepAlive(make([]byte, 6<<20))
	}
	errs := make([]error, count)
	var next atomic.Int64
	run := func() {
		for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
			if errs[i] = work(i); errs[i] != nil {
				next.Store(int64(count))
			}
		}
	}
	var helpers sync.WaitGroup
	for n := 1; v.Memory.Dir != "" && n < min(runtime.GOMAXPROCS(0), count/perWorker); n++ {
		helpers.Go(run)
	}
	run()
	helpers.Wait()
	return cmp.Or(errs...)
}

// lastTime returns the time of a scope's last entry, from the piece that holds it, or
// zero if anything is amiss there. No signature is checked, so it only orders shards.
func lastTime(files *chain.Files, sc Scope, pc chain.Piece) time.Time {
	if pc.Block == nil || pc.Block.End() != sc.To {
		return time.Time{}
	}
	pc.Want = seqs.Span{From: sc.To - 1, To: sc.To}
	d := files.Reading(sc.Shard, &chain.Query{NeedsBody: func([]byte) bool { return false }}, false, objects.ID{})
	mayBeErased := func(_ string, seq uint64) (bool, error) { return seq < sc.erasedBelow, nil }
	if records, damage := d.DecodeAll([]chain.Piece{pc})[0].Intact(sc.Shard, sc.Pin, nil, mayBeErased); damage == nil && len(records) == 1 {
		return records[0].Time
	}
	return time.Time{}
}

// newest leaves out the shards that cannot have any of the last n entries of a merge,
// because n others end later. One whose end is in doubt stays, so that reading it says why.
func newest(scopes []Scope, n int) []Scope {
	known := slices.DeleteFunc(slices.Clone(scopes), func(sc Scope) bool { return sc.last.IsZero() })
	if len(known) <= n {
		return scopes
	}
	laterFirst := func(a, b Scope) int { return cmp.Or(b.last.Compare(a.last), strings.Compare(b.Shard, a.Shard)) }
	slices.SortFunc(known, laterFirst)
	return slices.DeleteFunc(slices.Clone(scopes), func(sc Scope) bool { return !sc.last.IsZero() && laterFirst(sc, known[n-1]) > 0 })
}

// Glance is what a look at every shard shows.
type Glance struct {
	Shards []ShardInfo
	// Found holds, by shard, the entries that were looked for and verify.
	Found map[string][]*objects.Record
}

// Sought names the entries of a type among the last so many of each shard.
type Sought struct {
	Type   string
	Within uint64
}

// readEnds reads a shard's first and last entries and those sought in one pass, so that a
// block is decoded and a signature checked once. It leaves out what does not verify.
// end is the block that is at hand, which may be all there is.
func readEnds(v *View, sc Scope, end chain.Piece, sought Sought) (first, last *objects.Record, found []*objects.Record, doubt error) {
	from := sc.To - min(sc.To, max(sought.Within, 1))
	q := &chain.Query{Wants: func(e *objects.Entry) bool {
		return e.Seq == 0 || e.Seq == sc.To-1 || sought.Within > 0 && e.Seq >= from && e.Type == sought.Type
	}}
	ranges := func(yield func(seqs.Span, error) bool) {
		if from <= 2 {
			yield(sc.Span, nil)
		} else if yield(seqs.Span{From: 0, To: 2}, nil) { // the second's link vouches for the first
			yield(seqs.Span{From: from, To: sc.To}, nil)
		}
	}
	pieces := v.Files.Fetch(sc.Shard, ranges, false)
	if end.Want = sc.Span; end.Block != nil && end.Block.First == 0 && end.Block.End() == sc.To && from <= 2 {
		pieces = slices.Values([]chain.Piece{end})
	}
	for r, err := range readPieces(v, sc, pieces, q) {
		if err == nil {
			r, err = verified(r)
		}
		if doubt = cmp.Or(doubt, err); errors.Is(err, fault.ErrDamaged) {
			continue
		} else if err != nil {
			return nil, nil, nil, err
		}
		if r.Seq == 0 {
			first = r
		}
		if r.Seq == sc.To-1 {
			last = r
		}
		if sought.Within > 0 && r.Seq >= from && r.Type == sought.Type {
			found = append(found, chain.Detach(r))
		}
	}
	return first, last, found, doubt
}
