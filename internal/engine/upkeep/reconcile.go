// Package upkeep is an operator's work on a repository: it mends what a crash or an
// older backup has left, puts losses on record, and repacks.
package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Reconcile verifies a shard, or all if shard is "", and finishes what a crash
// left, and the erasures that a backup undid. A shard that does not verify is refused,
// unless leave allows cutting it back to the entries that stand. It goes on to the
// other shards after a refusal.
func Reconcile(ctx context.Context, s *store.Store, shard string, leave Truncation) ([]store.Repair, error) {
	if err := leave.check(); err != nil {
		return nil, err
	}
	// The journal is cut only when it is named, or when everything is.
	named := shard == "" || shard == journal.Shard
	repairs, err := reconcileJournal(s, Truncation{leave.Allow && named, leave.Reason}, named)
	if err != nil {
		return repairs, err
	}
	state, err := s.Reader().SoundJournal()
	if err != nil {
		return repairs, err
	}
	if shard == journal.Shard {
		done, err := repeatAllErasures(ctx, s, state)
		return append(repairs, done...), err
	}
	names := []string{shard}
	if shard == "" {
		if names, err = view.Names(s.Files(), state); err != nil {
			return repairs, err
		}
		names = s.Reader().Recollect().WithShards(names)
	}
	var refusals []error
	for _, name := range names {
		// Cutting an archived shard rules out its restore, so it must be named.
		allow := leave.Allow && (shard != "" || state.Shard(name).Phase != journal.Archived)
		done, err := moveTip(ctx, s, name, "", Truncation{allow, leave.Reason})
		if err == nil {
			repairs = append(repairs, done...)
			done, err = eraseAgain(ctx, s, name)
		}
		if err == nil {
			repairs = append(repairs, done...)
			done, err = repeatErasures(ctx, s, name)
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
func UpdateRef(ctx context.Context, s *store.Store, shard, rev string, leave Truncation) ([]store.Repair, error) {
	if err := leave.check(); err != nil {
		return nil, err
	}
	if objects.Reserved(shard) {
		return nil, fault.Refused("the reserved shard %q cannot be moved back, which could undo a revocation", shard)
	}
	return moveTip(ctx, s, shard, rev, leave)
}

// moveTip brings a shard to rev, or if rev is "" to the last entry that stands.
func moveTip(ctx context.Context, s *store.Store, shard, rev string, leave Truncation) (repairs []store.Repair, err error) {
	if err := objects.CheckShardName(shard); err != nil {
		return nil, err
	}
	err = s.Locked(store.Shared, shard, func() error {
		state, err := s.WritersJournal(s.Reader().FullJournal)
		if err != nil {
			return err
		}
		if pending := state.Shard(shard).Pending; pending.Type != "" {
			if _, err := s.FinishIntent(shard); err != nil {
				return err
			}
			repairs = append(repairs, store.Repair{Shard: shard, Action: "finished", Detail: fmt.Sprintf("finished the %s of journal entry %d", pending.Type, pending.Seq)})
			if state, err = s.WritersJournal(s.Reader().FullJournal); err != nil {
				return err
			}
		}
		if leave.Allow {
			moved, err := redoTruncations(s, state, shard)
			if repairs = append(repairs, moved...); err != nil {
				return err
			}
			cut, err := cutRivals(ctx, s, state, shard, leave.Reason)
			if repairs = append(repairs, cut...); err != nil {
				return err
			}
			if state, err = s.WritersJournal(s.Reader().FullJournal); err != nil {
				return err
			}
		}
		mended, err := s.MendBeforeCheck(shard)
		if err != nil {
			return err
		}
		done, err := moveSettledTip(ctx, s, state, shard, rev, leave)
		repairs = slices.Concat(repairs, mended, done)
		return err
	})
	return repairs, err
}

func moveSettledTip(ctx context.Context, s *store.Store, state *journal.State, shard, rev string, leave Truncation) ([]store.Repair, error) {
	if state.Shard(shard).Phase.Reached(journal.Sealed) && rev != "" {
		return nil, fault.Refused("shard %q is sealed, so its tip cannot move", shard)
	}
	c, exists, err := s.Reader().CheckMarkedShard(ctx, state, shard, chain.Hooks{Mending: true}, s.Reader().Recollect(shard).Tips[shard])
	if err != nil || !exists {
		return nil, cmp.Or(err, view.NoSuchShard(shard))
	}
	size := c.StandingPrefix()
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
	var repairs []store.Repair
	if c.Result.Status == verdict.OK {
		if size < c.Next && !leave.Allow {
			return nil, fault.Refused("moving %q back to %s would cut off %s", shard, rev, seqs.Describe(seqs.Span{From: size, To: c.Next})).
				WithHint("to do so on the record: dsm update-ref %s %s --allow-truncation --reason TEXT", shard, rev)
		}
		t, err := s.LoadTail(state, shard)
		if err != nil {
			return nil, err
		}
		if t.Close(); size == c.Next {
			return t.Repairs, nil
		}
		repairs = t.Repairs
	} else if !leave.Allow {
		return nil, refuseLoss(c, size)
	}
	repair, err := s.Truncate(state, c, size, leave.Reason)
	if err != nil {
		return repairs, err
	}
	return append(repairs, repair), nil
}

func refuseLoss(c *chain.Check, size uint64) error {
	damage := chain.AsError(c.Result)
	return fault.Refused("%s; a truncation would keep %d of its %d entries%s", damage.Error(), size, max(c.Next, c.Floor(), c.Lost.Size), store.Undoes(c.Shard)).
		WithHint("%s", cmp.Or(fault.Hint(damage), chain.RepairHint(c.Shard)))
}

// reconcileJournal holds the journal to the mark only if it was named, since being
// behind that does not keep another shard from being mended.
func reconcileJournal(s *store.Store, leave Truncation, named bool) (repairs []store.Repair, err error) {
	err = s.Locked(store.Exclusive, "", func() error {
		if repairs, err = s.MendBeforeCheck(journal.Shard); err != nil {
			return err
		}
		r, err := s.Reader().ReplaySteadily()
		if err != nil {
			return err
		}
		c := r.Check
		if named {
			if err := s.Reader().HoldToMark(c, r.State, s.Reader().Recollect(journal.Shard).Tips[journal.Shard]); err != nil {
				return err
			}
		}
		switch {
		case c.Result.Status == verdict.OK:
			t, err := s.LoadTail(r.State, journal.Shard)
			if err != nil {
				return err
			}
			t.Close()
			repairs = append(repairs, t.Repairs...)
		case c.Result.Status == verdict.Unsupported || c.Clean == 0:
			return r.Err()
		case !leave.Allow:
			return refuseLoss(c, c.Clean)
		default:
			repair, err := s.TruncateJournal(c, leave.Reason)
			if err != nil {
				return err
			}
			repairs = append(repairs, repair)
		}
		return s.Reader().RebuildSnapshot()
	})
	return repairs, err
}

// Truncation is an operator's leave to lower a pin.
type Truncation struct {
	Allow bool
	// Reason stays in the journal for ever.
	Reason string
}

func (t Truncation) check() error {
	if t.Allow && strings.TrimSpace(t.Reason) == "" {
		return fault.Invalid("a truncation needs a reason, which stays on record").WithHint("add --reason TEXT")
	}
	return store.CheckReason(t.Reason)
}

// redoTruncations carries recorded truncations out again on what a backup has brought back.
func redoTruncations(s *store.Store, state *journal.State, shard string) ([]store.Repair, error) {
	repairs, err := setRivalsAside(s, state, shard)
	if err != nil {
		return repairs, err
	}
	if stale, err := pinsACutEntry(s, state, shard); err != nil || !stale {
		return repairs, err
	}
	if _, err := s.Admin(state, "truncation"); err != nil {
		return repairs, err
	}
	cuts := state.History(shard).Cuts
	last := cuts[len(cuts)-1]
	return append(repairs, store.Repair{Shard: shard, Action: "stale_pin", Detail: "moved an older copy's pin back to the last truncation"}),
		s.Files().ResetPin(shard, last.Left, pin.Truncate, last.Reason)
}

// pinsACutEntry reports whether the pin is older than a truncation that cut its tip.
func pinsACutEntry(s *store.Store, state *journal.State, shard string) (bool, error) {
	line, err := pin.Last(s.Files().FS, shard)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) || state.Shard(shard).Pruned {
		return false, nil
	} else if err != nil || line.Size == 0 || !chain.WasCut(state.History(shard).Cuts, line.Size-1, line.Time) {
		return false, err
	}
	id, err := s.Files().IDAt(shard, line.Size-1)
	if errors.Is(err, fault.ErrDamaged) {
		err = nil
	}
	return id != line.Tip, err
}

// setRivalsAside moves to quarantine the packs that end with an entry which a recorded
// truncation has cut. Only their times can tell that, so it takes an admin's leave,
// and does nothing unless the packs that stay are one history with no hole.
func setRivalsAside(s *store.Store, state *journal.State, shard string) (repairs []store.Repair, err error) {
	if err := s.Files().MustHaveOneHistory(shard, state.Shard(shard)); !errors.Is(err, fault.ErrDamaged) {
		return nil, err
	}
	if _, err := s.Admin(state, "truncation"); err != nil {
		return nil, err
	}
	all, err := s.Files().EveryPack(shard, false)
	if err != nil {
		return nil, err
	}
	var stay, cut []chain.HeldPack
	var reach uint64
	for _, p := range all {
		last, err := s.Files().EntryIn(p, p.Reach-1)
		switch {
		case err != nil:
			return nil, err
		case last != nil && chain.WasCut(state.History(shard).Cuts, last.Seq, last.Time):
			cut = append(cut, p)
		case p.First > reach:
			return nil, nil
		default:
			stay, reach = append(stay, p), max(reach, p.Reach)
		}
	}
	if err := s.Files().RefuseRivals(stay); errors.Is(err, fault.ErrDamaged) || len(stay) == 0 { // for cutRivals
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer s.Files().Relist(chain.PackDir(shard))
	for _, held := range cut {
		name := path.Join(chain.QuarantineDir, shard, s.Files().CutLabel()+"-"+path.Base(held.Path()))
		if err := s.Files().QuarantinePack(held.PackName, name); err != nil {
			return repairs, err
		}
		repairs = append(repairs, store.Repair{Shard: shard, Action: "stale_pack", Detail: "moved an older copy's pack, with entries that were cut since, to " + name})
	}
	return repairs, nil
}

// cutRivals truncates a shard that has several histories to the best of them.
func cutRivals(ctx context.Context, s *store.Store, state *journal.State, shard, reason string) ([]store.Repair, error) {
	all, tangled, err := s.Files().TangledPacks(shard)
	if err != nil || !tangled {
		return nil, err
	}
	admin, err := s.Admin(state, "truncation")
	if err != nil {
		return nil, err
	}
	best, err := s.Files().BestHistory(ctx, state, shard, all, s.Reader().MaybeErased(state, shard))
	if err != nil {
		return nil, err
	}
	r := &journal.Truncation{Shard: shard, New: best.Mark, Reason: reason}
	if r.Old, err = furthestKnown(s, state, shard, all); err != nil {
		return nil, err
	}
	// What the record vouches for must be durable first.
	if best.Size > 0 && best.Check.Open.Unpinned >= 0 {
		if err := s.SyncOpenPack(best.Check); err != nil {
			return nil, err
		}
	}
	if err := s.RecordTruncation(state, admin, r, func() (objects.ID, error) { return best.First, nil }); err != nil {
		return nil, err
	}
	return []store.Repair{{Shard: shard, Action: "truncated", Detail: fmt.Sprintf("kept %d entries of one history, on the record; the packs that differ from it are under %s/%s",
		r.New.Size, chain.QuarantineDir, shard)}}, nil
}

// furthestKnown returns the longest prefix that a pack, the pin, the journal or the mark speaks of.
func furthestKnown(s *store.Store, state *journal.State, shard string, all []chain.HeldPack) (journal.Mark, error) {
	m, err := s.Files().ReadPinned(shard, true)
	if err != nil {
		return journal.Mark{}, err
	}
	marks := []journal.Mark{state.Shard(shard).Reached, {Size: m.Last.Size, Tip: m.Last.Tip}}
	for _, tip := range s.Reader().Recollect(shard).Tips[shard] {
		if !view.Excused(tip, state.History(shard).Cuts) {
			marks = append(marks, journal.Mark{Size: tip.Size, Tip: tip.ID})
		}
	}
	for _, p := range all {
		if last, err := s.Files().EntryIn(p, p.Reach-1); err != nil {
			return journal.Mark{}, err
		} else if last != nil {
			marks = append(marks, journal.Mark{Size: p.Reach, Tip: last.ID})
		}
	}
	return slices.MaxFunc(marks, func(a, b journal.Mark) int { return cmp.Compare(a.Size, b.Size) }), nil
}
