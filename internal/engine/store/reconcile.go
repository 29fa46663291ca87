package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Reconcile verifies a shard, or all if shard is "", and finishes what a crash
// left, and the erasures that a backup undid. A shard that does not verify is refused,
// unless leave allows cutting it back to the entries that stand. It goes on to the
// other shards after a refusal.
func (s *Store) Reconcile(ctx context.Context, shard string, leave Truncation) ([]Repair, error) {
	if err := leave.check(); err != nil {
		return nil, err
	}
	// The journal is cut only when it is named, or when everything is.
	named := shard == "" || shard == journal.Shard
	repairs, err := s.reconcileJournal(Truncation{leave.Allow && named, leave.Reason}, named)
	if err != nil {
		return repairs, err
	}
	state, err := s.soundJournal()
	if err != nil {
		return repairs, err
	}
	if shard == journal.Shard {
		done, err := s.repeatAllErasures(ctx, state)
		return append(repairs, done...), err
	}
	names := []string{shard}
	if shard == "" {
		if names, err = s.names(state); err != nil {
			return repairs, err
		}
		names = s.recollect().withShards(names)
	}
	var refusals []error
	for _, name := range names {
		// Cutting an archived shard rules out its restore, so it must be named.
		allow := leave.Allow && (shard != "" || state.Shard(name).Phase != journal.Archived)
		done, err := s.moveTip(ctx, name, "", Truncation{allow, leave.Reason})
		if err == nil {
			repairs = append(repairs, done...)
			done, err = s.eraseAgain(ctx, name)
		}
		if err == nil {
			repairs = append(repairs, done...)
			done, err = s.repeatErasures(ctx, name)
		}
		switch repairs = append(repairs, done...); {
		case errors.Is(err, fault.ErrRefused):
			refusals = append(refusals, err)
		case err != nil && (shard != "" || !errors.Is(err, fault.ErrNotFound)):
			return repairs, err
		}
	}
	return repairs, errors.Join(refusals...)
}

// UpdateRef moves a shard's tip to one of its own entries. Moving it back is a truncation.
func (s *Store) UpdateRef(ctx context.Context, shard, rev string, leave Truncation) ([]Repair, error) {
	if err := leave.check(); err != nil {
		return nil, err
	}
	if objects.Reserved(shard) {
		return nil, fault.Refused("the reserved shard %q cannot be moved back, which could undo a revocation", shard)
	}
	return s.moveTip(ctx, shard, rev, leave)
}

// moveTip brings a shard to rev, or if rev is "" to the last entry that stands.
func (s *Store) moveTip(ctx context.Context, shard, rev string, leave Truncation) (repairs []Repair, err error) {
	if err := objects.CheckShardName(shard); err != nil {
		return nil, err
	}
	err = s.locked(shared, shard, func() error {
		state, err := s.writersJournal(s.fullJournal)
		if err != nil {
			return err
		}
		if pending := state.Shard(shard).Pending; pending.Type != "" {
			if _, err := s.finishIntent(shard); err != nil {
				return err
			}
			repairs = append(repairs, Repair{shard, "finished", fmt.Sprintf("finished the %s of journal entry %d", pending.Type, pending.Seq)})
			if state, err = s.writersJournal(s.fullJournal); err != nil {
				return err
			}
		}
		if leave.Allow {
			moved, err := s.redoTruncations(state, shard)
			if repairs = append(repairs, moved...); err != nil {
				return err
			}
			cut, err := s.cutRivals(ctx, state, shard, leave.Reason)
			if repairs = append(repairs, cut...); err != nil {
				return err
			}
			if state, err = s.writersJournal(s.fullJournal); err != nil {
				return err
			}
		}
		mended, err := s.mendBeforeCheck(shard)
		if err != nil {
			return err
		}
		done, err := s.moveSettledTip(ctx, state, shard, rev, leave)
		repairs = slices.Concat(repairs, mended, done)
		return err
	})
	return repairs, err
}

func (s *Store) moveSettledTip(ctx context.Context, state *journal.State, shard, rev string, leave Truncation) ([]Repair, error) {
	if state.Shard(shard).Phase.Reached(journal.Sealed) && rev != "" {
		return nil, fault.Refused("shard %q is sealed, so its tip cannot move", shard)
	}
	c, exists, err := s.checkMarkedShard(ctx, state, shard, Hooks{Mending: true}, s.recollect(shard).tips[shard])
	if err != nil || !exists {
		return nil, cmp.Or(err, noSuchShard(shard))
	}
	size := c.standingPrefix()
	if rev != "" {
		target, err := s.Resolve(rev)
		switch {
		case err != nil:
			return nil, err
		case target.Shard != shard:
			return nil, fault.Refused("%s is an entry of shard %q, not of %q", rev, target.Shard, shard)
		case target.Seq >= size:
			return nil, fault.Refused("%s cannot become the tip: only the first %d entries of %q verify", rev, size, shard).
				WithHint("see why with: dsm verify --shard %s", shard)
		}
		size = target.Seq + 1
	}
	var repairs []Repair
	if c.result.Status == verdict.OK {
		if size < c.next && !leave.Allow {
			return nil, fault.Refused("moving %q back to %s would cut off %s", shard, rev, describe(seqRange{size, c.next})).
				WithHint("to do so on the record: dsm update-ref %s %s --allow-truncation --reason TEXT", shard, rev)
		}
		t, err := s.loadTail(state, shard)
		if err != nil {
			return nil, err
		}
		if t.close(); size == c.next {
			return t.repairs, nil
		}
		repairs = t.repairs
	} else if !leave.Allow {
		return nil, refuseLoss(c, size)
	}
	repair, err := s.truncate(state, c, size, leave.Reason)
	if err != nil {
		return repairs, err
	}
	return append(repairs, repair), nil
}

// standingPrefix returns how many entries from the start come before any fault.
func (c *check) standingPrefix() uint64 {
	if standing := c.result.Standing; len(standing) > 0 && standing[0].First == 0 {
		return min(standing[0].Last+1, c.firstFault)
	}
	return 0
}

func refuseLoss(c *check, size uint64) error {
	damage := asError(c.result)
	return fault.Refused("%s; a truncation would keep %d of its %d entries%s", damage.Error(), size, max(c.next, c.floor(), c.lost.Size), undoes(c.shard)).
		WithHint("%s", cmp.Or(fault.Hint(damage), repairHint(c.shard)))
}

// undoes warns of what goes with the entries that are cut from a shard.
func undoes(shard string) string {
	if shard != journal.Shard {
		return ""
	}
	return "; cutting a revocation, rotation, seal or another user's erasure undoes it, so check dsm key list and repeat what is missing"
}

// truncationOf returns the record for cutting a checked shard to a size.
func (s *Store) truncationOf(c *check, reached journal.Mark, size uint64, reason string) (r *journal.Truncation, err error) {
	r = &journal.Truncation{Shard: c.shard, Old: journal.Mark{Size: c.pin.Size, Tip: c.pin.Tip}, New: journal.Mark{Size: size}, Reason: reason}
	for _, mark := range []journal.Mark{reached, {Size: c.next, Tip: c.result.Tip}} {
		if mark.Size > r.Old.Size {
			r.Old = mark
		}
	}
	// After a fork nothing need be cut, and the record is of the tip that was lost.
	if c.lost.Size > r.Old.Size || c.lost.Size > 0 && r.Old.Size == size {
		r.Old = journal.Mark{Size: c.lost.Size, Tip: c.lost.ID}
	}
	if size > 0 {
		r.New.Tip, err = s.idAt(c.shard, size-1)
	}
	return r, err
}

func repairOf(r *journal.Truncation, c *check) Repair {
	if c.lost.Size > 0 && r.New.Size == c.next {
		return Repair{r.Shard, "truncated", fmt.Sprintf("put on record that what ended with entry %d is lost; the %d entries that are here stay%s",
			c.lost.Size-1, r.New.Size, undoes(r.Shard))}
	}
	return Repair{r.Shard, "truncated", fmt.Sprintf("cut from %d entries to %d, on the record; what was cut is under %s/%s%s",
		r.Old.Size, r.New.Size, quarantineDir, r.Shard, undoes(r.Shard))}
}

// truncate journals the intent and then carries it out.
func (s *Store) truncate(state *journal.State, c *check, size uint64, reason string) (Repair, error) {
	admin, err := s.admin(state, "truncation")
	if err != nil {
		return Repair{}, err
	}
	known := state.Shard(c.shard)
	r, err := s.truncationOf(c, known.Reached, size, reason)
	if err != nil {
		return Repair{}, err
	}
	// What the record vouches for must be durable first.
	if size > c.pin.Size && c.open.unpinned >= 0 {
		if err := s.syncOpenPack(c); err != nil {
			return Repair{}, err
		}
	}
	return repairOf(r, c), s.recordTruncation(state, admin, r, func() (objects.ID, error) { return s.idAt(c.shard, 0) })
}

func (s *Store) recordTruncation(state *journal.State, admin *keys.Private, r *journal.Truncation, firstID func() (objects.ID, error)) error {
	records := []journal.Record{r}
	_, err := s.record(admin, func(state *journal.State) ([]journal.Record, error) {
		if r.New.Size == 0 || !state.Shard(r.Shard).First.IsZero() {
			return records, nil
		}
		// The creation comes second, so that a crash cannot adopt a shard silently.
		first, err := firstID()
		return append(records, &journal.Creation{Shard: r.Shard, First: first}), err
	})
	if err == nil {
		s.lowerMark(state, r)
		_, err = s.finishIntent(r.Shard)
	}
	return err
}

func (s *Store) syncOpenPack(c *check) error {
	t := &tail{s: s, shard: c.shard, packSize: c.open.end}
	defer t.close()
	if err := t.openPack(os.O_RDWR); err != nil {
		return err
	}
	return t.syncAgain(c.open.unpinned)
}
