package view

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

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
