package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// newCheck returns a check of hashes, links and signatures from one seq on.
func newCheck(shard string, identity journal.Identity, from uint64) *check {
	return &check{shard: shard, identity: identity, want: seqRange{from, unbounded}, result: verdict.NewShard(shard, verdict.TrustRepository)}
}

// shardCheck returns a check that also holds the entries to a state that has their history.
func shardCheck(state *journal.State, shard string, from uint64, hooks Hooks) *check {
	c, history := newCheck(shard, state.Identity, from), state.History(shard)
	c.Hooks, c.state, c.erased = hooks, state, history.IsErased
	c.claims = slices.DeleteFunc(slices.Clone(history.Claims), func(claim journal.Claim) bool { return claim.Size <= from })
	if hooks.Gather {
		c.contents = new(contents)
	}
	return c
}

func (c *check) readPinned(files *Files, whole bool) (pinned, error) {
	m, err := files.readPinned(c.shard, whole)
	c.pin, c.ref = m.last, m.ref
	return m, err
}

// Holding is what a reader knows of a shard beyond what the journal says.
type Holding struct {
	// Unrecorded are the entries whose erasure only this user's mark knows of.
	Unrecorded []verdict.Range
	// Gone says that only the tombstone is here, and Part how much a mirror has kept of a pruned shard.
	Gone bool
	Part uint64
	// ShowsErased lets the hooks see the erased bodies that are still stored.
	ShowsErased bool
}

// checkWhole checks all of a shard. It reports whether anything speaks of such a shard at all.
func (s *Files) checkWhole(ctx context.Context, state *journal.State, shard string, held Holding, hooks Hooks) (c *check, exists bool, err error) {
	known, history := state.Shard(shard), state.History(shard)
	c = shardCheck(state, shard, 0, hooks)
	if c.unrecorded, c.showsErased = held.Unrecorded, held.ShowsErased; len(c.unrecorded) > 0 {
		c.result.Note(verdict.Finding{Code: "erasure_lost", Seq: new(c.unrecorded[0].First),
			Message: describeLost(shard, c.unrecorded) + "; dsm reconcile repeats it"})
	}
	if held.Gone {
		tombstoneVerdict(c.result, known)
		addHistory(c.result, known, history)
		return c, true, nil
	} else if held.Part > 0 {
		c.claims = claimsWithin(c.claims, held.Part)
		partVerdict(c.result, known, held.Part)
	}
	var m pinned
	if known.Cutting() {
		c.want.to, c.pin = known.Vouched.Size, pin.Line{Size: known.Vouched.Size, Tip: known.Vouched.Tip}
	} else if m, err = c.readPinned(s, true); err != nil {
		return nil, false, err
	}
	if err := c.follow(ctx, s); err != nil {
		return nil, false, err
	}
	if c.next == 0 && c.result.Status == verdict.OK && len(m.damage) == 0 && c.ref.IsZero() && known.Truncations == 0 {
		return c, false, nil // at most a first append that never finished
	}
	m.judge(c, history.Cuts)
	judgeBounds(c, known)
	preferRestore(c.result, known)
	addHistory(c.result, known, history)
	return c, true, s.noteLeftovers(c.result)
}

// checkRest verifies a shard from one seq on, for a caller that a head vouches to for the earlier entries.
func (s *Files) checkRest(ctx context.Context, state *journal.State, shard string, from uint64, hooks Hooks) error {
	c := shardCheck(state, shard, from, hooks)
	m, err := c.readPinned(s, false)
	if err != nil {
		return err
	}
	if c.pin.Size <= from { // it lags the head after a power cut, and the head says more
		c.pin.Size = 0
	}
	if err := c.follow(ctx, s); err != nil {
		return err
	}
	m.judge(c, nil)
	return asError(c.result)
}

// checkJournal applies to state the journal's records from state.At up to a size. If
// that starts at the first, it also returns the hashes of the entries.
func (s *Files) checkJournal(state *journal.State, to uint64) (c *check, ids []objects.ID, err error) {
	known := state.At
	c = newCheck(journal.Shard, state.Identity, 0)
	c.want.to, c.trusted, c.admit = to, known.Size, func(r *objects.Record) error {
		if r.Seq < known.Size {
			return nil
		}
		return state.Apply(r)
	}
	var m pinned
	if to == unbounded {
		if m, err = c.readPinned(s, known.Size == 0); err != nil {
			return nil, nil, err
		}
	}
	if known.Size > 0 {
		c.claims, c.want.from = []journal.Claim{{Mark: known}}, max(min(known.Size, c.pin.Size), 1)-1
	} else {
		c.Took = func(id objects.ID) { ids = append(ids, id) }
		if c.identity, err = s.firstEntry(); err != nil {
			return nil, nil, err
		}
	}
	if err := c.follow(context.Background(), s); err != nil {
		return nil, nil, err
	}
	var cuts []journal.Cut
	if known.Size == 0 {
		cuts = state.History(journal.Shard).Cuts
	}
	if m.judge(c, cuts); state.Identity.ID.IsZero() && c.result.Status == verdict.OK {
		c.result.Fail(verdict.Tampered, verdict.Finding{Code: "journal_missing", File: packDir(c.shard),
			Message: "the journal is empty", Hint: "restore it from a copy, or if init was interrupted run it again: dsm init"})
	}
	return c, ids, nil
}

// checkPack checks one pack on its own, with the claims that stand in for a signature,
// and counts its blocks.
func (s *Files) checkPack(ctx context.Context, p *packFile, identity journal.Identity, from uint64, claims []journal.Claim) (c *check, blocks int, err error) {
	c = newCheck(p.shard, identity, from)
	c.claims, c.pieces = claims, func(yield func(piece) bool) {
		walkPack(p, unbounded)(func(pc piece) bool {
			if pc.block != nil {
				blocks++
			}
			return yield(pc)
		})
	}
	err = c.follow(ctx, s)
	return c, blocks, err
}

// checkTail checks a shard's tip for a writer, and fails unless that verifies. It returns nil
// for a new shard. holds looks for an ID among the entries before a seq.
func (s *Files) checkTail(state *journal.State, shard string, holds func(shard string, before uint64, id objects.ID) (bool, error)) (*check, error) {
	c, m, err := s.checkTip(state, shard)
	known := state.Shard(shard)
	if err != nil || m.missing && c.next == 0 && c.torn == nil && c.result.Status == verdict.OK && c.ref.IsZero() && known.Truncations == 0 {
		return nil, err
	}
	m.judge(c, nil)
	if judgeBounds(c, known); c.result.Status != verdict.OK {
		return nil, asError(c.result)
	}
	// Two things may lie before the pinned entry: the last journaled head, and a stale ref.
	// The first entry is implied by any later one that the same signers accepted.
	if head := known.Reached; head.Size > 1 && head.Size <= c.want.from {
		id, err := s.idAt(shard, head.Size-1)
		if err != nil && !errors.Is(err, fault.ErrDamaged) {
			return nil, err
		}
		if id != head.Tip {
			c.result.Fail(verdict.Tampered, verdict.Finding{Hint: repairHint(shard),
				Message: fmt.Sprintf("entry %d is not %s, which the journal recorded", head.Size-1, head.Tip)})
		}
	}
	if c.want.from > 0 && !c.ref.IsZero() && !c.refSeen {
		if held, err := holds(shard, c.want.from, c.ref); err != nil {
			return nil, err
		} else if !held {
			c.result.Fail(verdict.Tampered, refOutsideChain(c))
		}
	}
	return c, asError(c.result)
}
