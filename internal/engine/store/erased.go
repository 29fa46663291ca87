package store

import (
	"errors"
	"iter"
	"maps"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// This file owns one rule: no reader gives out a body or an attachment whose
// erasure is on record or in this user's mark. The bytes can outlast the record, in a
// copy that has not applied it, after a crash, or because a backup was put back.

// veiled marks the pieces with the entries that are erased. The journal's history
// is read only when a piece reaches back to one of them.
func (s *View) veiled(sc scope, pieces iter.Seq[piece]) iter.Seq[piece] {
	if s.showsErased {
		return pieces
	}
	below := max(sc.erasedBelow, s.erasersMark(sc.shard).ErasedBelow(sc.shard))
	if below <= sc.from {
		return pieces
	}
	return func(yield func(piece) bool) {
		var known *replayed
		var erased []verdict.Range
		for pc := range pieces {
			if pc.block != nil && max(pc.block.First, pc.want.from) < below {
				if known == nil {
					if known, pc.err = s.fullJournal(); pc.err == nil {
						erased, pc.err = s.withheld(known.State, sc.shard)
					}
				}
				pc.erased = erased
			}
			if !yield(pc) || pc.err != nil {
				return
			}
		}
	}
}

func veil(r *objects.Record) { r.Erased, r.Body, r.RawBody = true, objects.Body{}, nil }

// erasedBlobs remembers, for one state of the journal, which stored blobs only
// erased bodies attach.
type erasedBlobs struct {
	mu      sync.Mutex
	journal *replayed
	asked   int
	all     map[objects.ID]bool
}

// refuseErasedBlob fails if an erased body attached a blob and no other body does.
func (s *View) refuseErasedBlob(id objects.ID) error {
	// After so many questions to the indexes, one pass over the erased entries is cheaper.
	const maxAsked = 16
	if s.showsErased {
		return nil
	}
	known, err := s.quickJournal()
	if err != nil {
		return err
	}
	cache := &s.erasedBlobs
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.journal != known {
		cache.journal, cache.asked, cache.all = known, 0, nil
	}
	suspects := cache.all
	if cache.asked++; cache.asked <= maxAsked {
		suspects, err = s.attachedByErased(known.State, id)
	} else if suspects == nil {
		suspects, err = s.attachedByErased(known.State)
		cache.all = suspects
	}
	// Where damage made an erasure leave a blob, the bodies that named it are gone.
	owed, _ := s.owedBlobs() // fsck notes them all the same if the list is damaged
	if err != nil || !suspects[id] && !owed[id] {
		return err
	}
	scopes, err := s.allScopes(known.State, func(string) bool { return true })
	for i := 0; i < len(scopes) && err == nil; i++ {
		var live map[objects.ID]bool
		if live, err = s.attachedIn(scopes[i], nil, id); live[id] {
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
func (s *View) attachedByErased(state *journal.State, ids ...objects.ID) (map[objects.ID]bool, error) {
	attached := map[objects.ID]bool{}
	for _, shard := range state.Shards() {
		below := max(state.Shard(shard).ErasedBelow, s.erasersMark(shard).ErasedBelow(shard))
		if below == 0 {
			continue
		}
		known, err := s.fullJournal()
		if err != nil {
			return nil, err
		}
		erased, err := s.withheld(known.State, shard)
		if err != nil {
			return nil, err
		}
		sc, err := s.scopeOf(state, shard)
		if errors.Is(err, fault.ErrNotFound) || err == nil && len(erased) == 0 {
			continue
		} else if err != nil {
			return nil, err
		}
		sc.from, sc.to = erased[0].First, min(sc.to, below)
		found, err := s.unveiled().attachedIn(sc, erased, ids...)
		if err != nil {
			return nil, err
		}
		maps.Copy(attached, found)
	}
	return attached, nil
}

// attachedIn returns the blobs that the readable bodies of a scope attach, or with
// among only those entries' bodies. With ids, it may leave out other blobs.
func (s *View) attachedIn(sc scope, among []verdict.Range, ids ...objects.ID) (map[objects.ID]bool, error) {
	ranges := whole(sc.seqRange)
	if len(ids) > 0 {
		ranges = s.narrow(sc.shard, sc.seqRange, false, mentioningAny(ids))
	}
	attached := map[objects.ID]bool{}
	for r, err := range s.readRanges(sc, ranges, &Query{Match: func(r *objects.Record) bool {
		return len(r.Blobs) > 0 && (among == nil || has(among, r.Seq))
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
