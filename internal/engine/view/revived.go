package view

import (
	"errors"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// An erasure can be on record while its bytes are stored: a backup has brought them
// back, or a clone has them in quarantine. This file finds them.

// Revived is what a shard stores of its erased bodies outside the chain.
type Revived struct {
	// Files are the leftover and quarantined ones that hold some of bodies.
	Files  []string
	Bodies map[objects.ID]bool
	// Entries are those of the chain to which some of bodies belong.
	Entries []verdict.Range
	// Uncut are the entries that were erased and then cut, and are in the chain again with their bodies.
	Uncut []verdict.Range
}

// eachStoredAt shows visit the chain's readable records at some seqs, as they are stored.
func (v *View) eachStoredAt(sc Scope, wanted []verdict.Range, visit func(*objects.Record)) error {
	if len(wanted) == 0 || wanted[0].First >= sc.To {
		return nil
	}
	span := seqs.Span{From: wanted[0].First, To: min(wanted[len(wanted)-1].Last+1, sc.To)}

	for r, err := range v.Unveiled().ReadRanges(sc, chain.Whole(span), &chain.Query{Match: func(r *objects.Record) bool { return seqs.Has(wanted, r.Seq) }}) {
		if err == nil {
			visit(r)
		} else if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrNotFound) {
			return err
		}
	}
	return nil
}

// FindRevived goes by the bodies' IDs, since a truncation gives one seq to several entries.
func (v *View) FindRevived(state *journal.State, shard string) (found Revived, err error) {
	history, cut := state.History(shard), new(journal.History)
	for _, c := range history.Cuts {
		cut.Erased = seqs.Union(cut.Erased, c.Erased)
	}
	if len(history.Erased)+len(cut.Erased) == 0 {
		return found, nil
	}
	names, err := v.Files.SpareFiles(shard)
	if err != nil || len(names) == 0 {
		return found, err
	}
	sc, err := v.ScopeOf(state, shard)
	pruned := errors.Is(err, fault.ErrNotFound)
	if err != nil && !pruned {
		return found, err
	}
	// The chain shows which body a seq has. For one that was cut, the quarantine does.
	holders, erased, erasedAndCut := map[objects.ID][]string{}, map[objects.ID]uint64{}, map[objects.ID]bool{}
	for _, name := range names {
		err := v.Files.EachRecordIn(shard, name, func(r *objects.Record) {
			switch {
			case r.Erased && cut.IsErased(r.Seq):
				erasedAndCut[r.BodyID] = true
			case !r.Erased && (history.IsErased(r.Seq) || cut.IsErased(r.Seq)):
				holders[r.BodyID] = append(holders[r.BodyID], name)
				if pruned && history.IsErased(r.Seq) && !chain.WasCut(history.Cuts, r.Seq, r.Time) {
					erased[r.BodyID] = r.Seq
				}
			}
		})
		if err != nil {
			return found, err
		}
	}
	if len(holders)+len(erasedAndCut) == 0 {
		return found, nil
	}
	err = v.eachStoredAt(sc, seqs.Union(history.Erased, cut.Erased), func(r *objects.Record) {
		if history.IsErased(r.Seq) && holders[r.BodyID] != nil {
			erased[r.BodyID] = r.Seq
		} else if !history.IsErased(r.Seq) && !r.Erased && erasedAndCut[r.BodyID] {
			found.Uncut = seqs.Extend(found.Uncut, verdict.Range{First: r.Seq, Last: r.Seq})
		}
	})
	found.Bodies = map[objects.ID]bool{}
	for id, files := range holders {
		if _, inChain := erased[id]; inChain || erasedAndCut[id] {
			found.Bodies[id], found.Files = true, append(found.Files, files...)
		}
	}
	found.Files = slices.Compact(slices.Sorted(slices.Values(found.Files)))
	for _, seq := range slices.Compact(slices.Sorted(maps.Values(erased))) {
		found.Entries = seqs.Extend(found.Entries, verdict.Range{First: seq, Last: seq})
	}
	return found, err
}

// StoredErased returns the erased entries whose bodies the chain's packs hold.
func (v *View) StoredErased(state *journal.State, shard string) (stored []verdict.Range, err error) {
	erased := state.History(shard).Erased
	if len(erased) == 0 {
		return nil, nil
	}
	sc, err := v.ScopeOf(state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = v.eachStoredAt(sc, erased, func(r *objects.Record) {
		if !r.Erased {
			stored = seqs.Extend(stored, verdict.Range{First: r.Seq, Last: r.Seq})
		}
	})
	return stored, err
}
