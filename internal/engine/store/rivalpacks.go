package store

import (
	"cmp"
	"errors"
	"io"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// A backup from before a truncation brings back packs with the entries that were cut.
// They are rivals of the packs that were written since, and may hide them.

// heldPack is a pack of any kind, with the entry after its last.
type heldPack struct {
	closedPack
	reach uint64
}

// everyPack returns the closed, leftover and open packs, by first entry. Without
// always, it leaves out an open pack that overlaps none, and so need not scan it.
func (s *Files) everyPack(shard string, always bool) (all []heldPack, err error) {
	l, err := s.listPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range slices.Concat(l.closed, l.leftover) {
		all = append(all, heldPack{p, p.end})
	}
	open, err := s.openOpenPack(shard)
	defer open.close()
	if open != nil && open.first != unbounded && (always || len(l.from(open.first)) > 0) {
		if err = open.loadSpans(true); len(open.spans) > 0 {
			all = append(all, heldPack{open.closedPack, open.spans[len(open.spans)-1].End})
		}
	}
	if errors.Is(err, fault.ErrDamaged) { // for the check to report
		err = nil
	}
	slices.SortStableFunc(all, func(a, b heldPack) int { return cmp.Compare(a.first, b.first) })
	return all, err
}

// entryIn returns what one pack has at seq, or nil if that is damaged.
func (s *Files) entryIn(held heldPack, seq uint64) (*objects.Record, error) {
	p, err := s.openPackFile(held.path(), held.closedPack)
	if errors.Is(err, fault.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer p.close()
	head, lost, err := p.locate(seq)
	if err != nil || lost != nil {
		return nil, err
	}
	for f := range decode(held.shard, new(Query), slices.Values([]piece{p.pieceAt(head.Offset, seqRange{seq, seq + 1})})) {
		if f.err != nil || f.damage != "" || len(f.records) == 0 {
			return nil, f.err
		}
		return Detach(f.records[0]), nil
	}
	return nil, nil
}

// refuseRivals fails, as damage, if two packs have different entries in one place.
func (s *Files) refuseRivals(all []heldPack) error {
	for i, a := range all {
		for _, b := range all[i+1:] {
			if b.first >= a.reach {
				break
			}
			seq := min(a.reach, b.reach) - 1
			ours, err1 := s.entryIn(a, seq)
			theirs, err2 := s.entryIn(b, seq)
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			if ours != nil && theirs != nil && ours.ID != theirs.ID {
				return fault.Damaged("%s and %s differ at entry %d: a copy from before a truncation was put over the shard", a.path(), b.path(), seq).
					WithHint("move the copy's packs out, or run: %s", truncationCommand(a.shard))
			}
		}
	}
	return nil
}

// mustHaveOneHistory lists the packs only of a shard that was ever truncated.
func (s *Files) mustHaveOneHistory(shard string, known journal.ShardState) error {
	if known.Truncations == 0 {
		return nil
	}
	all, err := s.everyPack(shard, false)
	if err != nil {
		return err
	}
	return s.refuseRivals(all)
}

// redoTruncations carries recorded truncations out again on what a backup has brought back.
func (s *Store) redoTruncations(state *journal.State, shard string) ([]Repair, error) {
	repairs, err := s.setRivalsAside(state, shard)
	if err != nil {
		return repairs, err
	}
	if stale, err := s.pinsACutEntry(state, shard); err != nil || !stale {
		return repairs, err
	}
	if _, err := s.admin(state, "truncation"); err != nil {
		return repairs, err
	}
	cuts := state.History(shard).Cuts
	last := cuts[len(cuts)-1]
	return append(repairs, Repair{shard, "stale_pin", "moved an older copy's pin back to the last truncation"}),
		s.resetPin(shard, last.Left, pin.Truncate, last.Reason)
}

// pinsACutEntry reports whether the pin is older than a truncation that cut its tip.
func (s *Store) pinsACutEntry(state *journal.State, shard string) (bool, error) {
	line, err := pin.Last(s.fs, shard)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) || state.Shard(shard).Pruned {
		return false, nil
	} else if err != nil || line.Size == 0 || !wasCut(state.History(shard).Cuts, line.Size-1, line.Time) {
		return false, err
	}
	id, err := s.idAt(shard, line.Size-1)
	if errors.Is(err, fault.ErrDamaged) {
		err = nil
	}
	return id != line.Tip, err
}

func wasCut(cuts []journal.Cut, seq uint64, written time.Time) bool {
	return slices.ContainsFunc(cuts, func(c journal.Cut) bool { return c.NewSize <= seq && seq < c.OldSize && written.Before(c.Time) })
}

// setRivalsAside moves to quarantine the packs that end with an entry which a recorded
// truncation has cut. Only their times can tell that, so it takes an admin's leave,
// and does nothing unless the packs that stay are one history with no hole.
func (s *Store) setRivalsAside(state *journal.State, shard string) (repairs []Repair, err error) {
	if err := s.mustHaveOneHistory(shard, state.Shard(shard)); !errors.Is(err, fault.ErrDamaged) {
		return nil, err
	}
	if _, err := s.admin(state, "truncation"); err != nil {
		return nil, err
	}
	all, err := s.everyPack(shard, false)
	if err != nil {
		return nil, err
	}
	var stay, cut []heldPack
	var reach uint64
	for _, p := range all {
		last, err := s.entryIn(p, p.reach-1)
		switch {
		case err != nil:
			return nil, err
		case last != nil && wasCut(state.History(shard).Cuts, last.Seq, last.Time):
			cut = append(cut, p)
		case p.first > reach:
			return nil, nil
		default:
			stay, reach = append(stay, p), max(reach, p.reach)
		}
	}
	if err := s.refuseRivals(stay); errors.Is(err, fault.ErrDamaged) || len(stay) == 0 { // for cutRivals
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer s.relist(packDir(shard))
	for _, held := range cut {
		name := path.Join(quarantineDir, shard, s.cutLabel()+"-"+path.Base(held.path()))
		if err := s.quarantinePack(held.closedPack, name); err != nil {
			return repairs, err
		}
		repairs = append(repairs, Repair{shard, "stale_pack", "moved an older copy's pack, with entries that were cut since, to " + name})
	}
	return repairs, nil
}

func (s *Files) quarantinePack(held closedPack, name string) error {
	p, err := s.openPackFile(held.path(), held)
	if err != nil {
		return err
	}
	err = s.quarantine(name, io.NewSectionReader(p.file, 0, p.Size()))
	if p.close(); err != nil {
		return err
	}
	return s.removePack(held)
}
