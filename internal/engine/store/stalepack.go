package store

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

const stalePackCause = "an older copy was put over the repository, and its open pack has been closed since"

// overtaken reports whether an open pack starts inside a closed one. It has then just
// been closed or, under the shard's lock, is stale: it has come back from a backup.
func (p *packFile) overtaken() (bool, error) {
	if p == nil || p.first == unbounded {
		return false, nil
	}
	names, err := disk.Names(p.s.FS, packDir(p.shard))
	return slices.ContainsFunc(names, func(name string) bool {
		closed, ok := parsePackName(p.shard, name)
		return ok && closed.end > p.first
	}), err
}

// stalePack is an open pack that starts inside the closed ones.
type stalePack struct {
	// closedPack names the entries that it holds.
	closedPack
	// shared is how many entries it and the closed packs both reach, and agrees
	// says that they are the same ones, sound in both.
	shared uint64
	agrees bool
	// current says that it is all sound, and that no truncation cut what it alone holds:
	// it has the pinned tip, or none is on record there.
	current bool
	// needed says that the closed packs lack one of those bodies, with no erasure on record.
	needed bool
}

// mendStalePack takes a stale open pack out of the way, if that loses no entry and
// brings back none that was cut. Otherwise it fails, as damage. The caller holds
// the shard's lock.
func (s *Store) mendStalePack(shard string) ([]Repair, error) {
	p, err := s.openOpenPack(shard)
	if errors.Is(err, fault.ErrDamaged) { // for the check to report
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if overtaken, err := p.overtaken(); err != nil || !overtaken {
		p.close()
		return nil, err
	}
	l, err := s.listPacks(shard)
	var stale stalePack
	if err == nil {
		stale, err = s.compareStale(p, l.from(p.first), s.History)
	}
	if p.close(); err != nil {
		return nil, err
	}
	repair := Repair{Shard: shard, Action: "stale_pack"}
	switch {
	case stale.agrees && stale.end == stale.shared && !stale.needed:
		repair.Detail = fmt.Sprintf("removed an older copy's open pack: a closed one holds its %s", describe(seqRange{stale.first, stale.end}))
		if err := s.dropErasedBlobsOf(stale.closedPack, p.path); err != nil {
			return nil, err
		}
		// The closed pack's name may not be durable yet.
		if err = disk.SyncDir(s.fs, packDir(shard)); err == nil {
			err = disk.Remove(s.fs, p.path)
		}
	case stale.agrees && stale.current && stale.first == l.from(stale.first)[0].first:
		repair.Detail = fmt.Sprintf("closed an older copy's open pack, which alone holds %s", describe(seqRange{stale.shared, stale.end}))
		err = s.closeStale(stale.closedPack)
	default:
		return nil, fault.Damaged("%s starts inside a closed pack, and differs from it: %s", p.path, stalePackCause).WithHint("%s", repairHint(shard))
	}
	if err != nil {
		return nil, err
	}
	s.notify("shard %s: %s", shard, repair.Detail)
	return []Repair{repair}, nil
}

// compareStale reads an open pack, and the closed packs from the one that it starts in.
func (s *Files) compareStale(p *packFile, closed []closedPack, historyOf func(shard string) (*journal.History, error)) (stale stalePack, err error) {
	if len(closed) == 0 || closed[0].first > p.first {
		return stale, nil
	}
	line, err := pin.Last(s.FS, p.shard)
	if err != nil && !disk.Missing(err) && !errors.Is(err, fault.ErrDamaged) {
		return stale, err
	}
	closedEnd := closed[len(closed)-1].end
	stale.closedPack = closedPack{shard: p.shard, first: p.first, end: p.first}
	var ours objects.ID
	sound := true
	for f := range decode(p.shard, nil, walkPack(p, unbounded)) {
		if f.err != nil {
			return stale, f.err
		}
		if f.damage != "" || f.first != stale.end || f.defects()&^bodyAbsent != 0 {
			// Only a torn end, as in the backup of a live repository, holds nothing.
			if sound = false; f.block != nil && (f.damage == "" || f.block.End() > closedEnd) {
				return stalePack{}, nil
			}
			continue
		}
		for i := range f.links {
			if stale.end++; stale.end <= closedEnd {
				stale.shared, ours = stale.end, f.links[i].id
			}
			stale.current = stale.current || stale.end > closedEnd && stale.end == line.Size && f.links[i].id == line.Tip
		}
	}
	// An older mirror that is put over its home brings closed packs, and a pin that ends with them.
	if !stale.current && stale.end > closedEnd && line.Size == closedEnd {
		history, err := historyOf(p.shard)
		if err != nil {
			return stale, err
		}
		stale.current = !slices.ContainsFunc(history.Cuts, func(cut journal.Cut) bool { return cut.OldSize > closedEnd })
	}
	stale.current = stale.current && sound
	closed = slices.DeleteFunc(slices.Clone(closed), func(c closedPack) bool { return c.first >= stale.shared })
	if len(closed) == 0 {
		return stale, nil
	}
	for f := range s.soundFrames(closed, unbounded, false, nil) {
		if errors.Is(f.err, fault.ErrDamaged) {
			break
		} else if f.err != nil {
			return stale, f.err
		}
		lacks, err := lacksBody(p.shard, f, seqRange{stale.first, stale.shared}, historyOf)
		if err != nil {
			return stale, err
		}
		if stale.needed = stale.needed || lacks; f.end() >= stale.shared {
			stale.agrees = f.links[stale.shared-1-f.first].id == ours
			break
		}
	}
	return stale, nil
}

// lacksBody reports whether one of some entries has no body in a frame, and no erasure on record.
func lacksBody(shard string, f *frame, among seqRange, historyOf func(string) (*journal.History, error)) (_ bool, err error) {
	if f.defects()&bodyAbsent == 0 {
		return false, nil
	}
	history := new(journal.History)
	if shard != journal.Shard {
		if history, err = historyOf(shard); err != nil {
			return false, err
		}
	}
	for seq := max(f.first, among.from); seq < min(f.end(), among.to); seq++ {
		if f.links[seq-f.first].defects&bodyAbsent != 0 && !history.IsErased(seq) {
			return true, nil
		}
	}
	return false, nil
}

// closeStale leaves the packs that the stale one covers as leftovers, for gc.
func (s *Files) closeStale(closed closedPack) error {
	file, err := disk.Open(s.FS, openPackPath(closed.shard), os.O_RDWR)
	if err != nil {
		return err
	}
	if err := errors.Join(disk.Sync(file), file.Close()); err != nil { // whoever copied it did not
		return err
	}
	s.announce(closed.path())
	return disk.Rename(s.FS, openPackPath(closed.shard), closed.path())
}

// mendBeforeCheck is mendStalePack for a caller whose own check will find what is left.
func (s *Store) mendBeforeCheck(shard string) (repairs []Repair, err error) {
	if shard == journal.Shard {
		lock := s.shardLock(shard)
		defer lock.Close()
		if err := lock.Acquire(true, s.patience()); err != nil {
			return nil, err
		}
	}
	if repairs, err = s.mendStalePack(shard); errors.Is(err, fault.ErrDamaged) {
		return nil, nil
	}
	return repairs, err
}
