package upkeep

import (
	"context"
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const repeatedReason = "repeats an erasure that an older copy took off the record"

const revivedReason = "erased before a truncation, and brought back by an older copy"

// repeatErasures puts a shard's lost erasures on record again, and carries them out.
func repeatErasures(ctx context.Context, s *store.Store, shard string) ([]store.Repair, error) {
	if s.Reader().ErasersMark(shard).ErasedBelow(shard) == 0 {
		return nil, nil
	}
	state, err := s.WritersJournal(s.Reader().FullJournal)
	if err != nil {
		return nil, err
	}
	lost, err := s.Reader().LostErasures(state, shard)
	if err != nil {
		return nil, err
	}
	cut, err := s.Reader().QuarantinedErased(shard)
	if err != nil || len(lost)+len(cut) == 0 {
		return nil, err
	}
	e := store.NewErasure(state, shard, chain.NewCopies(&chain.Query{Match: func(r *objects.Record) bool { return cut[r.ID] }}, map[objects.ID]bool{}), lost...)
	e.Override = true // it was allowed once
	err = errors.Join(s.Erase(ctx, repeatedReason, e))
	if len(e.Records) == 0 {
		return nil, err
	}
	detail := "destroyed, on the record, the quarantined copies of bodies that this user had erased"
	if len(lost) > 0 {
		detail = chain.DescribeLost(shard, lost) + "; the erasure is repeated, on the record"
	}
	return []store.Repair{{Shard: shard, Action: "erased_again", Detail: detail}}, err
}

// repeatAllErasures follows a truncation of the journal alone.
func repeatAllErasures(ctx context.Context, s *store.Store, state *journal.State) (repairs []store.Repair, err error) {
	for _, shard := range view.JournaledShards(state) {
		done, failure := repeatErasures(ctx, s, shard)
		repairs, err = append(repairs, done...), errors.Join(err, failure)
	}
	return repairs, err
}

// eraseAgain destroys what a shard stores of bodies whose erasure is on record.
func eraseAgain(ctx context.Context, s *store.Store, shard string) (repairs []store.Repair, err error) {
	var state *journal.State
	var found view.Revived
	var stored []verdict.Range
	look := func() (err error) {
		if state, err = s.WritersJournal(s.Reader().FullJournal); err != nil {
			return err
		}
		if found, err = s.Reader().FindRevived(state, shard); err == nil {
			stored, err = s.Reader().StoredErased(state, shard)
		}
		return err
	}
	// Writers wait only if there is something to do.
	if err := look(); err != nil {
		return nil, err
	}
	if len(found.Bodies)+len(stored) > 0 {
		err = s.Locked(store.Exclusive, shard, func() error {
			if err := look(); err != nil {
				return err
			}
			return destroyRevived(s, state, shard, stored, found.Bodies)
		})
		if err != nil {
			return nil, err
		}
		repairs = append(repairs, store.Repair{Shard: shard, Action: "erased_again", Detail: "destroyed stored bytes whose erasure is on record"})
	}
	if len(found.Uncut) == 0 {
		return repairs, nil
	}
	// The truncation took the first record's seqs off the list, so these need a new one.
	e := store.NewErasure(state, shard, chain.NewCopies(nil, map[objects.ID]bool{}), found.Uncut...)
	e.Override = true // it was allowed once
	if err := errors.Join(s.Erase(ctx, revivedReason, e)); err != nil {
		return repairs, err
	}
	return append(repairs, store.Repair{Shard: shard, Action: "erased_again", Detail: fmt.Sprintf("erased %d bodies, on the record: %s", seqs.Count(found.Uncut), revivedReason)}), nil
}

func destroyRevived(s *store.Store, state *journal.State, shard string, stored []verdict.Range, bodies map[objects.ID]bool) error {
	t, err := s.LoadTail(state, shard)
	if err != nil {
		return err
	}
	if n := len(stored); n > 0 && t.PackSize > 0 && stored[n-1].Last >= t.PackFirst {
		err = t.ClosePack()
	}
	if t.Close(); err != nil {
		return err
	}
	if err := s.SweepTemp(); err != nil {
		return err
	}
	byID := chain.NewCopies(&chain.Query{Match: func(r *objects.Record) bool { return bodies[r.BodyID] }}, nil)
	left, err := s.Destroy(state, &journal.Erasure{Shard: shard, Entries: stored}, byID)
	return errors.Join(left, err)
}
