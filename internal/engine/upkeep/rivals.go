package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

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
