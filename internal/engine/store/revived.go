package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const unappliedErasureHint = "in a copy, fetch or push with --apply-erasures; in the home, run dsm reconcile"

const revivedReason = "erased before a truncation, and brought back by an older copy"

// eachRecordIn shows visit the readable records of one file.
func (s *Files) eachRecordIn(shard, name string, visit func(*objects.Record)) error {
	for f := range decode(shard, new(Query), s.walkFile(name, closedPack{shard: shard, end: unbounded}, unbounded)) {
		if disk.Missing(f.err) || errors.Is(f.err, fault.ErrDamaged) {
			return nil
		} else if f.err != nil {
			return f.err
		}
		for _, r := range f.records {
			visit(r)
		}
	}
	return nil
}

// eachStoredAt shows visit the chain's readable records at some seqs, as they are stored.
func (s *View) eachStoredAt(sc scope, seqs []verdict.Range, visit func(*objects.Record)) error {
	if len(seqs) == 0 || seqs[0].First >= sc.to {
		return nil
	}
	span := seqRange{seqs[0].First, min(seqs[len(seqs)-1].Last+1, sc.to)}

	for r, err := range s.unveiled().readRanges(sc, whole(span), &Query{Match: func(r *objects.Record) bool { return has(seqs, r.Seq) }}) {
		if err == nil {
			visit(r)
		} else if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrNotFound) {
			return err
		}
	}
	return nil
}

// spareFiles returns the files that hold a shard's entries and are no part of its chain.
func (s *Files) spareFiles(shard string) (names []string, err error) {
	l, err := s.listPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range l.leftover {
		names = append(names, p.path())
	}
	open, err := s.openOpenPack(shard)
	if err != nil && !errors.Is(err, fault.ErrDamaged) {
		return nil, err
	}
	if open.close(); open != nil && open.first != unbounded && len(l.from(open.first)) > 0 {
		names = append(names, open.path)
	}
	err = disk.Walk(s.FS, path.Join(quarantineDir, shard), func(name string, _ int64) error {
		if !isQuarantinedBlob(shard, name) {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// findRevived goes by the bodies' IDs, since a truncation gives one seq to several entries.
func (s *View) findRevived(state *journal.State, shard string) (found revived, err error) {
	history, cut := state.History(shard), new(journal.History)
	for _, c := range history.Cuts {
		cut.Erased = union(cut.Erased, c.Erased)
	}
	if len(history.Erased)+len(cut.Erased) == 0 {
		return found, nil
	}
	names, err := s.spareFiles(shard)
	if err != nil || len(names) == 0 {
		return found, err
	}
	sc, err := s.scopeOf(state, shard)
	pruned := errors.Is(err, fault.ErrNotFound)
	if err != nil && !pruned {
		return found, err
	}
	// The chain shows which body a seq has. For one that was cut, the quarantine does.
	holders, erased, erasedAndCut := map[objects.ID][]string{}, map[objects.ID]uint64{}, map[objects.ID]bool{}
	for _, name := range names {
		err := s.eachRecordIn(shard, name, func(r *objects.Record) {
			switch {
			case r.Erased && cut.IsErased(r.Seq):
				erasedAndCut[r.BodyID] = true
			case !r.Erased && (history.IsErased(r.Seq) || cut.IsErased(r.Seq)):
				holders[r.BodyID] = append(holders[r.BodyID], name)
				if pruned && history.IsErased(r.Seq) && !wasCut(history.Cuts, r.Seq, r.Time) {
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
	err = s.eachStoredAt(sc, union(history.Erased, cut.Erased), func(r *objects.Record) {
		if history.IsErased(r.Seq) && holders[r.BodyID] != nil {
			erased[r.BodyID] = r.Seq
		} else if !history.IsErased(r.Seq) && !r.Erased && erasedAndCut[r.BodyID] {
			found.uncut = append(found.uncut, fmt.Sprint(shard, "@", r.Seq))
		}
	})
	found.bodies = map[objects.ID]bool{}
	for id, files := range holders {
		if _, inChain := erased[id]; inChain || erasedAndCut[id] {
			found.bodies[id], found.files = true, append(found.files, files...)
		}
	}
	found.files = slices.Compact(slices.Sorted(slices.Values(found.files)))
	for _, seq := range slices.Compact(slices.Sorted(maps.Values(erased))) {
		found.entries = extend(found.entries, verdict.Range{First: seq, Last: seq})
	}
	return found, err
}

// noteRevived adds to a verdict the erased bodies that its check could not see.
func (s *Verifier) noteRevived(state *journal.State, r *verdict.Shard) error {
	if state.Shard(r.ID).Pending.Type != "" { // which has its own note
		return nil
	}
	found, err := s.findRevived(state, r.ID)
	for _, name := range found.files {
		r.Note(verdict.Finding{Code: "erasure_not_applied", File: name, Hint: unappliedErasureHint,
			Message: "this file holds bodies whose erasure is on record; no reader gives them out"})
	}
	if len(found.uncut) > 0 {
		r.Note(verdict.Finding{Code: "erasure_not_applied", Hint: "dsm reconcile",
			Message: fmt.Sprintf("an older copy has brought back %d bodies that were erased and then cut, from %s on", len(found.uncut), found.uncut[0])})
	}
	return err
}

// storedErased returns the erased entries whose bodies the chain's packs hold.
func (s *View) storedErased(state *journal.State, shard string) (stored []verdict.Range, err error) {
	erased := state.History(shard).Erased
	if len(erased) == 0 {
		return nil, nil
	}
	sc, err := s.scopeOf(state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = s.eachStoredAt(sc, erased, func(r *objects.Record) {
		if !r.Erased {
			stored = extend(stored, verdict.Range{First: r.Seq, Last: r.Seq})
		}
	})
	return stored, err
}

// eraseAgain destroys what a shard stores of bodies whose erasure is on record.
func (s *Store) eraseAgain(ctx context.Context, shard string) (repairs []Repair, err error) {
	var state *journal.State
	var found revived
	var stored []verdict.Range
	look := func() (err error) {
		if state, err = s.writersJournal(s.fullJournal); err != nil {
			return err
		}
		if found, err = s.findRevived(state, shard); err == nil {
			stored, err = s.storedErased(state, shard)
		}
		return err
	}
	// Writers wait only if there is something to do.
	if err := look(); err != nil {
		return nil, err
	}
	if len(found.bodies)+len(stored) > 0 {
		err = s.locked(exclusive, shard, func() error {
			if err := look(); err != nil {
				return err
			}
			return s.destroyRevived(state, shard, stored, found.bodies)
		})
		if err != nil {
			return nil, err
		}
		repairs = append(repairs, Repair{shard, "erased_again", "destroyed stored bytes whose erasure is on record"})
	}
	if len(found.uncut) == 0 {
		return repairs, nil
	}
	// The truncation took the first record's seqs off the list, so these need a new one.
	plan, err := s.PlanErasure(ctx, Selection{Revs: found.uncut})
	if err == nil {
		err = s.Erase(ctx, plan, revivedReason)
	}
	if err != nil {
		return repairs, err
	}
	return append(repairs, Repair{shard, "erased_again", fmt.Sprintf("erased %d bodies, on the record: %s", len(found.uncut), revivedReason)}), nil
}

func (s *Store) destroyRevived(state *journal.State, shard string, stored []verdict.Range, bodies map[objects.ID]bool) error {
	t, err := s.loadTail(state, shard)
	if err != nil {
		return err
	}
	if n := len(stored); n > 0 && t.packSize > 0 && stored[n-1].Last >= t.packFirst {
		err = t.closePack()
	}
	if t.close(); err != nil {
		return err
	}
	if err := s.sweepTemp(); err != nil {
		return err
	}
	byID := newCopies(&Query{Match: func(r *objects.Record) bool { return bodies[r.BodyID] }}, nil)
	left, err := s.destroy(state, &journal.Erasure{Shard: shard, Entries: stored}, byID)
	return errors.Join(left, err)
}

// dropErasedBlobsOf comes before a spare pack is removed. Its bodies may be the last
// that lead to the erased attachments which came back with it.
func (s *Store) dropErasedBlobsOf(p closedPack, name string) error {
	if p.shard == journal.Shard {
		return nil
	}
	known, err := s.quickJournal()
	if err != nil || max(known.Shard(p.shard).ErasedBelow, s.erasersMark(p.shard).ErasedBelow(p.shard)) <= p.first {
		return err
	}
	if known, err = s.fullJournal(); err != nil {
		return err
	}
	erased, err := s.withheld(known.State, p.shard)
	if err != nil {
		return err
	}
	c := newCopies(nil, map[objects.ID]bool{})
	err = s.eachRecordIn(p.shard, name, func(r *objects.Record) {
		if has(erased, r.Seq) {
			c.note(r)
		}
	})
	if err == nil {
		_, err = s.removeUnusedBlobs(known.State, sortedIDs(c.blobs), "")
	}
	return err
}

// An erasure can be on record while its bytes are stored: a backup has brought them
// back, or a clone has them in quarantine. This file finds them.

// revived is what a shard stores of its erased bodies outside the chain.
type revived struct {
	// files are the leftover and quarantined ones that hold some of bodies.
	files  []string
	bodies map[objects.ID]bool
	// entries are those of the chain to which some of bodies belong.
	entries []verdict.Range
	// uncut names the entries that were erased and then cut, and are in the chain again with their bodies.
	uncut []string
}
