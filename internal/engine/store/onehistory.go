package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// If a backup has also put an older journal back, no record tells rival packs apart.
// A new truncation then names the history that stays, and the others are cut.

// strand is packs that follow one another from entry 0, each linked to the one before.
type strand []heldPack

func (st strand) last() heldPack { return st[len(st)-1] }

// strands returns one for each pack that has an unbroken way back to entry 0.
func (s *Files) strands(all []heldPack) (found []strand, err error) {
	ending := map[journal.Mark]strand{{}: nil}
	for _, p := range all {
		first, err1 := s.entryIn(p, p.first)
		last, err2 := s.entryIn(p, p.reach-1)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		} else if first == nil {
			continue
		}
		before, linked := ending[journal.Mark{Size: p.first, Tip: first.Prev}]
		if !linked {
			continue
		}
		st := append(slices.Clip(before), p)
		if found = append(found, st); last != nil && ending[journal.Mark{Size: p.reach, Tip: last.ID}] == nil {
			ending[journal.Mark{Size: p.reach, Tip: last.ID}] = st
		}
	}
	return found, nil
}

// strandEntry returns a strand's entry at seq, or nil if it has none that can be read.
func (s *Files) strandEntry(st strand, seq uint64) (*objects.Record, error) {
	at := slices.IndexFunc(st, func(p heldPack) bool { return seq < p.reach })
	if at < 0 {
		return nil, nil
	}
	return s.entryIn(st[at], seq)
}

// candidate is the part of a strand that verifies and agrees with the journal.
type candidate struct {
	journal.Mark
	first   objects.ID
	written time.Time
	check   *check
}

func (s *Files) weigh(ctx context.Context, state *journal.State, shard string, st strand, unrecorded []verdict.Range) (candidate, error) {
	packs := make([]closedPack, len(st))
	for i, p := range st {
		packs[i] = p.closedPack
	}
	// Whether these are the very entries that were erased shows once one history is left.
	c := shardCheck(state, shard, 0, Hooks{Mending: true})
	c.unrecorded, c.pieces = unrecorded, s.walkPacks(packs, unbounded, nil)
	if err := c.follow(ctx, s); err != nil || c.standingPrefix() == 0 {
		return candidate{}, err
	}
	first, err1 := s.strandEntry(st, 0)
	last, err2 := s.strandEntry(st, c.standingPrefix()-1)
	if err := errors.Join(err1, err2); err != nil || first == nil || last == nil {
		return candidate{}, err
	}
	return candidate{journal.Mark{Size: last.Seq + 1, Tip: last.ID}, first.ID, last.Time, c}, nil
}

// bestHistory prefers what has the most of the entries that the journal names, and then what was written last.
func (s *Files) bestHistory(ctx context.Context, state *journal.State, shard string, all []heldPack, unrecorded []verdict.Range) (best candidate, err error) {
	strands, err := s.strands(all)
	if err != nil {
		return best, err
	}
	named := state.Shard(shard).Reached.Size
	for _, st := range strands {
		if slices.ContainsFunc(strands, func(longer strand) bool { return len(longer) > len(st) && longer[len(st)-1] == st.last() }) {
			continue
		}
		c, err := s.weigh(ctx, state, shard, st, unrecorded)
		if err != nil {
			return best, err
		}
		ours, theirs := min(c.Size, named), min(best.Size, named)
		if ours > theirs || ours == theirs && (c.written.After(best.written) || c.written.Equal(best.written) && c.Size > best.Size) {
			best = c
		}
	}
	return best, nil
}

// cutRivals truncates a shard that has several histories to the best of them.
func (s *Store) cutRivals(ctx context.Context, state *journal.State, shard, reason string) ([]Repair, error) {
	all, tangled, err := s.tangledPacks(shard)
	if err != nil || !tangled {
		return nil, err
	}
	admin, err := s.admin(state, "truncation")
	if err != nil {
		return nil, err
	}
	best, err := s.bestHistory(ctx, state, shard, all, s.MaybeErased(state, shard))
	if err != nil {
		return nil, err
	}
	r := &journal.Truncation{Shard: shard, New: best.Mark, Reason: reason}
	if r.Old, err = s.furthestKnown(state, shard, all); err != nil {
		return nil, err
	}
	// What the record vouches for must be durable first.
	if best.Size > 0 && best.check.open.unpinned >= 0 {
		if err := s.syncOpenPack(best.check); err != nil {
			return nil, err
		}
	}
	if err := s.recordTruncation(state, admin, r, func() (objects.ID, error) { return best.first, nil }); err != nil {
		return nil, err
	}
	return []Repair{{shard, "truncated", fmt.Sprintf("kept %d entries of one history, on the record; the packs that differ from it are under %s/%s",
		r.New.Size, quarantineDir, shard)}}, nil
}

// furthestKnown returns the longest prefix that a pack, the pin, the journal or the mark speaks of.
func (s *Store) furthestKnown(state *journal.State, shard string, all []heldPack) (journal.Mark, error) {
	m, err := s.readPinned(shard, true)
	if err != nil {
		return journal.Mark{}, err
	}
	marks := []journal.Mark{state.Shard(shard).Reached, {Size: m.last.Size, Tip: m.last.Tip}}
	for _, tip := range s.recollect(shard).tips[shard] {
		if !excused(tip, state.History(shard).Cuts) {
			marks = append(marks, journal.Mark{Size: tip.Size, Tip: tip.ID})
		}
	}
	for _, p := range all {
		if last, err := s.entryIn(p, p.reach-1); err != nil {
			return journal.Mark{}, err
		} else if last != nil {
			marks = append(marks, journal.Mark{Size: p.reach, Tip: last.ID})
		}
	}
	return slices.MaxFunc(marks, func(a, b journal.Mark) int { return cmp.Compare(a.Size, b.Size) }), nil
}

// tangledPacks returns all of a shard's packs, and whether some are rivals.
func (s *Files) tangledPacks(shard string) (all []heldPack, tangled bool, err error) {
	if all, err = s.everyPack(shard, true); err != nil {
		return nil, false, err
	}
	if err = s.refuseRivals(all); errors.Is(err, fault.ErrDamaged) {
		return all, true, nil
	}
	return all, false, err
}

// keepOneHistory leaves, of packs that overlap, only the strand that leads to a truncation's tip.
func (s *Files) keepOneHistory(state *journal.State, shard string, tip journal.Mark, label string, unrecorded []verdict.Range) error {
	all, err := s.everyPack(shard, true)
	if err != nil || tip.Size == 0 || !overlapping(all) {
		return err
	}
	stay, err := s.strandTo(state, shard, all, tip, unrecorded)
	if err != nil || stay == nil { // more was lost since the intent, which verify will say
		return err
	}
	defer s.relist(packDir(shard))
	for _, p := range all {
		if slices.Contains(stay, p) {
			continue
		}
		if err := s.quarantinePack(p.closedPack, path.Join(quarantineDir, shard, label+"-"+path.Base(p.path()))); err != nil {
			return err
		}
	}
	return nil
}

func overlapping(all []heldPack) bool {
	for i := 1; i < len(all); i++ {
		if all[i].first < all[i-1].reach {
			return true
		}
	}
	return false
}

// strandTo returns a strand that verifies up to a tip, or nil. Two can have the same
// entries, and only one of them the bodies.
func (s *Files) strandTo(state *journal.State, shard string, all []heldPack, tip journal.Mark, unrecorded []verdict.Range) (strand, error) {
	strands, err := s.strands(all)
	if err != nil {
		return nil, err
	}
	for _, st := range strands {
		if st.last().first >= tip.Size || st.last().reach < tip.Size {
			continue
		}
		c, err := s.weigh(context.Background(), state, shard, st, unrecorded)
		if err != nil || c.Size >= tip.Size { // the truncation's record names the tip
			return st, err
		}
	}
	return nil, nil
}
