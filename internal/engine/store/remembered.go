package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const repeatedReason = "repeats an erasure that an older copy took off the record"

// A backup can take an erasure off the journal. The mark remembers those that this user
// made, so that readers go on withholding the bodies and reconcile repeats them.

// idWindow is how many seqs have their IDs read together.
const idWindow = 1024

// rememberErasure follows the journal's record. Failing to do so fails nothing.
func (s *Store) rememberErasure(state *journal.State, r *journal.Erasure, record objects.ID) {
	mark := s.memory.claim(state.Identity.ID)
	if mark == nil {
		return
	}
	var runs []local.Erased
	var seqs []uint64
	known := state.Shard(r.Shard)
	for _, e := range r.Entries {
		for seq := e.First; seq <= e.Last; seq++ {
			seqs = append(seqs, seq)
		}
		// A pruned shard has no ID to show but its tip's.
		if known.Phase.Reached(journal.Sealed) {
			runs = append(runs, local.Erased{First: e.First, Last: e.Last, At: r.Size - 1, ID: local.Short(r.Tip), Record: local.Short(record)})
		}
	}
	ids, err := s.shortIDs(state, r.Shard, seqs)
	for _, seq := range seqs {
		if id, found := ids[seq]; found {
			runs = append(runs, local.Erased{First: seq, Last: seq, At: seq, ID: id, Record: local.Short(record)})
		}
	}
	if err = errors.Join(err, mark.RememberErasure(r.Shard, runs)); err != nil {
		s.notify("shard %s: this machine cannot remember the erasure, so restoring a backup would undo it: %v", r.Shard, err)
	}
}

// shortIDs returns the IDs of those of the seqs, which are in order, that can be told.
func (s *View) shortIDs(state *journal.State, shard string, seqs []uint64) (map[uint64]uint64, error) {
	ids := map[uint64]uint64{}
	if reached := state.Shard(shard).Reached; reached.Size > 0 {
		ids[reached.Size-1] = local.Short(reached.Tip)
	}
	sc, err := s.scopeOf(state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return ids, nil
	} else if err != nil {
		return nil, err
	}
	for len(seqs) > 0 && seqs[0] < sc.to {
		n, _ := slices.BinarySearch(seqs, min(seqs[0]+idWindow, sc.to))
		for f := range decode(shard, nil, s.fetch(shard, whole(seqRange{seqs[0], seqs[n-1] + 1}), false)) {
			if f.err != nil {
				return nil, f.err
			}
			for _, seq := range seqs[:n] {
				if id, held := f.idBefore(seq + 1); held && f.damage == "" {
					ids[seq] = local.Short(id)
				}
			}
		}
		seqs = seqs[n:]
	}
	return ids, nil
}

// erasersMark returns the mark that may remember erasures from a shard, or nil.
func (s *View) erasersMark(shard string) *local.Mark {
	if objects.Reserved(shard) {
		return nil
	}
	return s.memory.held(s.mirror != nil)
}

// unrecorded returns the remembered runs that the journal lacks, of whichever chain.
func (s *View) unrecorded(state *journal.State, shard string) []local.Erased {
	return slices.DeleteFunc(s.erasersMark(shard).Erasures(shard), func(run local.Erased) bool {
		erased := state.History(shard).Erased
		i, _ := slices.BinarySearchFunc(erased, run.First, func(r verdict.Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
		return i < len(erased) && erased[i].First <= run.First && run.Last <= erased[i].Last
	})
}

// MaybeErased returns the seqs at which this user erased a body, in whichever chain, and the journal does not say so.
func (s *Store) MaybeErased(state *journal.State, shard string) []verdict.Range {
	return entriesOf(s.unrecorded(state, shard))
}

func entriesOf(runs []local.Erased) []verdict.Range {
	entries := make([]verdict.Range, len(runs))
	for i, run := range runs {
		entries[i] = verdict.Range{First: run.First, Last: run.Last}
	}
	return union(entries)
}

// lostErasures returns the entries of the chain that this user erased, and the journal does not say so.
func (s *View) lostErasures(state *journal.State, shard string) ([]verdict.Range, error) {
	runs := s.unrecorded(state, shard)
	if len(runs) == 0 {
		return nil, nil
	}
	seqs := make([]uint64, len(runs))
	for i, run := range runs {
		seqs[i] = run.At
	}
	slices.Sort(seqs)
	ids, err := s.shortIDs(state, shard, slices.Compact(seqs))
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(run local.Erased) bool {
		id, found := ids[run.At]
		return !found || id != run.ID
	})
	return subtract(entriesOf(runs), state.History(shard).Erased), nil
}

// withheld returns the entries whose bodies no reader gives out.
func (s *View) withheld(state *journal.State, shard string) ([]verdict.Range, error) {
	lost, err := s.lostErasures(state, shard)
	if len(lost) == 0 {
		return state.History(shard).Erased, err
	}
	return union(state.History(shard).Erased, lost), nil
}

func describeLost(shard string, lost []verdict.Range) string {
	return fmt.Sprintf("this user erased %d of the bodies, from %s@%d on, and an older copy has taken that off the record", count(lost), shard, lost[0].First)
}

// refuseLostErasures keeps bodies that this user erased from being handed on.
func (s *View) refuseLostErasures(state *journal.State, shard string) error {
	lost, err := s.lostErasures(state, shard)
	if len(lost) == 0 {
		return err
	}
	return fault.Refused("%s", describeLost(shard, lost)).WithHint("repeat the erasure with: dsm reconcile")
}

// repeatErasures puts a shard's lost erasures on record again, and carries them out.
func (s *Store) repeatErasures(ctx context.Context, shard string) ([]Repair, error) {
	if s.erasersMark(shard).ErasedBelow(shard) == 0 {
		return nil, nil
	}
	state, err := s.writersJournal(s.fullJournal)
	if err != nil {
		return nil, err
	}
	lost, err := s.lostErasures(state, shard)
	if err != nil {
		return nil, err
	}
	cut, err := s.quarantinedErased(shard)
	if err != nil || len(lost)+len(cut) == 0 {
		return nil, err
	}
	e := &ShardErasure{Shard: shard, Entries: lost, truncations: state.Shard(shard).Truncations,
		copies: newCopies(&Query{Match: func(r *objects.Record) bool { return cut[r.ID] }}, map[objects.ID]bool{})}
	err = s.Erase(ctx, &ErasurePlan{Shards: []*ShardErasure{e}}, repeatedReason)
	if len(e.Records) == 0 {
		return nil, err
	}
	detail := "destroyed, on the record, the quarantined copies of bodies that this user had erased"
	if len(lost) > 0 {
		detail = describeLost(shard, lost) + "; the erasure is repeated, on the record"
	}
	return []Repair{{shard, "erased_again", detail}}, err
}

// quarantinedErased returns the entries in quarantine that have a body which this user erased.
func (s *View) quarantinedErased(shard string) (map[objects.ID]bool, error) {
	erased, found := map[uint64]bool{}, map[objects.ID]bool{}
	for _, run := range s.erasersMark(shard).Erasures(shard) {
		if run.At == run.Last {
			erased[run.ID] = true
		}
	}
	return found, disk.Walk(s.FS, path.Join(quarantineDir, shard), func(name string, _ int64) error {
		if isQuarantinedBlob(shard, name) {
			return nil
		}
		return s.eachRecordIn(shard, name, func(r *objects.Record) {
			if !r.Erased && erased[local.Short(r.ID)] {
				found[r.ID] = true
			}
		})
	})
}

// repeatAllErasures follows a truncation of the journal alone.
func (s *Store) repeatAllErasures(ctx context.Context, state *journal.State) (repairs []Repair, err error) {
	for _, shard := range journaledShards(state) {
		done, failure := s.repeatErasures(ctx, shard)
		repairs, err = append(repairs, done...), errors.Join(err, failure)
	}
	return repairs, err
}
