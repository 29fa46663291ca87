package view

import (
	"errors"
	"iter"
	"maps"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// This file owns one rule: no reader gives out a body or an attachment whose
// erasure is on record or in this user's mark. The bytes can outlast the record, in a
// copy that has not applied it, after a crash, or because a backup was put back.

// veiled marks the pieces with the entries that are erased. The journal's history
// is read only when a piece reaches back to one of them.
func (v *View) veiled(sc Scope, pieces iter.Seq[chain.Piece]) iter.Seq[chain.Piece] {
	if v.showsErased {
		return pieces
	}
	below := max(sc.erasedBelow, v.ErasersMark(sc.Shard).ErasedBelow(sc.Shard))
	if below <= sc.From {
		return pieces
	}
	return func(yield func(chain.Piece) bool) {
		var known *Replayed
		var erased []verdict.Range
		for pc := range pieces {
			if pc.Block != nil && max(pc.Block.First, pc.Want.From) < below {
				if known == nil {
					if known, pc.Err = v.FullJournal(); pc.Err == nil {
						erased, pc.Err = v.Withheld(known.State, sc.Shard)
					}
				}
				pc.Erased = erased
			}
			if !yield(pc) || pc.Err != nil {
				return
			}
		}
	}
}

// erasedBlobs remembers, for one state of the journal, which stored blobs only
// erased bodies attach.
type erasedBlobs struct {
	mu      sync.Mutex
	journal *Replayed
	asked   int
	all     map[objects.ID]bool
}

// refuseErasedBlob fails if an erased body attached a blob and no other body does.
func (v *View) refuseErasedBlob(id objects.ID) error {
	// After so many questions to the indexes, one pass over the erased entries is cheaper.
	const maxAsked = 16
	if v.showsErased {
		return nil
	}
	known, err := v.QuickJournal()
	if err != nil {
		return err
	}
	cache := &v.erasedBlobs
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.journal != known {
		cache.journal, cache.asked, cache.all = known, 0, nil
	}
	suspects := cache.all
	if cache.asked++; cache.asked <= maxAsked {
		suspects, err = v.attachedByErased(known.State, id)
	} else if suspects == nil {
		suspects, err = v.attachedByErased(known.State)
		cache.all = suspects
	}
	// Where damage made an erasure leave a blob, the bodies that named it are gone.
	owed, _ := v.OwedBlobs() // fsck notes them all the same if the list is damaged
	if err != nil || !suspects[id] && !owed[id] {
		return err
	}
	scopes, err := v.AllScopes(known.State, func(string) bool { return true })
	for i := 0; i < len(scopes) && err == nil; i++ {
		var live map[objects.ID]bool
		if live, err = v.attachedIn(scopes[i], nil, id); live[id] {
			return nil
		}
	}
	if err != nil {
		return err
	}
	return fault.NotFound("the attachment %s was erased", id)
}

// attachedByErased returns the blobs that the erased bodies which are still stored
// attach. With ids, it may leave out other blobs.
func (v *View) attachedByErased(state *journal.State, ids ...objects.ID) (map[objects.ID]bool, error) {
	attached := map[objects.ID]bool{}
	for _, shard := range state.Shards() {
		below := max(state.Shard(shard).ErasedBelow, v.ErasersMark(shard).ErasedBelow(shard))
		if below == 0 {
			continue
		}
		known, err := v.FullJournal()
		if err != nil {
			return nil, err
		}
		erased, err := v.Withheld(known.State, shard)
		if err != nil {
			return nil, err
		}
		sc, err := v.ScopeOf(state, shard)
		if errors.Is(err, fault.ErrNotFound) || err == nil && len(erased) == 0 {
			continue
		} else if err != nil {
			return nil, err
		}
		sc.From, sc.To = erased[0].First, min(sc.To, below)
		found, err := v.Unveiled().attachedIn(sc, erased, ids...)
		if err != nil {
			return nil, err
		}
		maps.Copy(attached, found)
	}
	return attached, nil
}

// attachedIn returns the blobs that the readable bodies of a scope attach, or with
// among only those entries' bodies. With ids, it may leave out other blobs.
func (v *View) attachedIn(sc Scope, among []verdict.Range, ids ...objects.ID) (map[objects.ID]bool, error) {
	ranges := chain.Whole(sc.Span)
	if len(ids) > 0 {
		ranges = v.Files.Narrow(sc.Shard, sc.Span, false, chain.MentioningAny(ids))
	}
	attached := map[objects.ID]bool{}
	for r, err := range v.ReadRanges(sc, ranges, &chain.Query{Match: func(r *objects.Record) bool {
		return len(r.Blobs) > 0 && (among == nil || seqs.Has(among, r.Seq))
	}}) {
		if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, blob := range r.Blobs {
			attached[blob.ID] = true
		}
	}
	return attached, nil
}
