package view

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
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
					if known, pc.Err = v.RecentJournal(); pc.Err == nil {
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
	owed, _ := OwedBlobs(v.Files) // fsck notes them all the same if the list is damaged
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
		known, err := v.RecentJournal()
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

// A backup can take an erasure off the journal. The mark remembers those that this user
// made, so that readers go on withholding the bodies and reconcile repeats them.

// idWindow is how many seqs have their IDs read together.
const idWindow = 1024

// ShortIDs returns the IDs of those of the seqs, which are in order, that can be told.
func (v *View) ShortIDs(state *journal.State, shard string, wanted []uint64) (map[uint64]uint64, error) {
	ids := map[uint64]uint64{}
	if reached := state.Shard(shard).Reached; reached.Size > 0 {
		ids[reached.Size-1] = local.Short(reached.Tip)
	}
	sc, err := v.ScopeOf(state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return ids, nil
	} else if err != nil {
		return nil, err
	}
	for len(wanted) > 0 && wanted[0] < sc.To {
		n, _ := slices.BinarySearch(wanted, min(wanted[0]+idWindow, sc.To))
		for f := range chain.Decode(shard, nil, v.Files.Fetch(shard, chain.Whole(seqs.Span{From: wanted[0], To: wanted[n-1] + 1}), false)) {
			if f.Err != nil {
				return nil, f.Err
			}
			for _, seq := range wanted[:n] {
				if id, held := f.IDBefore(seq + 1); held && f.Damage == "" {
					ids[seq] = local.Short(id)
				}
			}
		}
		wanted = wanted[n:]
	}
	return ids, nil
}

// ErasersMark returns the mark that may remember erasures from a shard, or nil.
func (v *View) ErasersMark(shard string) *local.Mark {
	if objects.Reserved(shard) {
		return nil
	}
	return v.Memory.held(v.MirrorFS != nil)
}

// unrecorded returns the remembered runs that the journal lacks, of whichever chain.
func (v *View) unrecorded(state *journal.State, shard string) []local.Erased {
	return slices.DeleteFunc(v.ErasersMark(shard).Erasures(shard), func(run local.Erased) bool {
		erased := state.History(shard).Erased
		i, _ := slices.BinarySearchFunc(erased, run.First, func(r verdict.Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
		return i < len(erased) && erased[i].First <= run.First && run.Last <= erased[i].Last
	})
}

// MaybeErased returns the seqs at which this user erased a body, in whichever chain, and the journal does not say so.
func (v *View) MaybeErased(state *journal.State, shard string) []verdict.Range {
	return entriesOf(v.unrecorded(state, shard))
}

func entriesOf(runs []local.Erased) []verdict.Range {
	entries := make([]verdict.Range, len(runs))
	for i, run := range runs {
		entries[i] = verdict.Range{First: run.First, Last: run.Last}
	}
	return seqs.Union(entries)
}

// LostErasures returns the entries of the chain that this user erased, and the journal does not say so.
func (v *View) LostErasures(state *journal.State, shard string) ([]verdict.Range, error) {
	runs := v.unrecorded(state, shard)
	if len(runs) == 0 {
		return nil, nil
	}
	wanted := make([]uint64, len(runs))
	for i, run := range runs {
		wanted[i] = run.At
	}
	slices.Sort(wanted)
	ids, err := v.ShortIDs(state, shard, slices.Compact(wanted))
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(run local.Erased) bool {
		id, found := ids[run.At]
		return !found || id != run.ID
	})
	return seqs.Subtract(entriesOf(runs), state.History(shard).Erased), nil
}

// Withheld returns the entries whose bodies no reader gives out.
func (v *View) Withheld(state *journal.State, shard string) ([]verdict.Range, error) {
	lost, err := v.LostErasures(state, shard)
	if len(lost) == 0 {
		return state.History(shard).Erased, err
	}
	return seqs.Union(state.History(shard).Erased, lost), nil
}

// RefuseLostErasures keeps bodies that this user erased from being handed on.
func (v *View) RefuseLostErasures(state *journal.State, shard string) error {
	lost, err := v.LostErasures(state, shard)
	if len(lost) == 0 {
		return err
	}
	return fault.Refused("%s", chain.DescribeLost(shard, lost)).WithHint("repeat the erasure with: dsm reconcile")
}

// QuarantinedErased returns the entries in quarantine that have a body which this user erased.
func (v *View) QuarantinedErased(shard string) (map[objects.ID]bool, error) {
	erased, found := map[uint64]bool{}, map[objects.ID]bool{}
	for _, run := range v.ErasersMark(shard).Erasures(shard) {
		if run.At == run.Last {
			erased[run.ID] = true
		}
	}
	return found, disk.Walk(v.Files.FS, path.Join(chain.QuarantineDir, shard), func(name string, _ int64) error {
		if chain.IsQuarantinedBlob(shard, name) {
			return nil
		}
		return v.Files.EachRecordIn(shard, name, func(r *objects.Record) {
			if !r.Erased && erased[local.Short(r.ID)] {
				found[r.ID] = true
			}
		})
	})
}
