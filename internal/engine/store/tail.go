package store

import (
	"errors"
	"os"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
)

// Tail is the end of a shard, open for writing. It is used under the shard's
// lock, and is dropped after any error.
type Tail struct {
	s         *Store
	Shard     string
	identity  objects.ID
	At        journal.Mark
	run       keyRun
	journaled bool

	// pack is nil while there is no open pack.
	pack      billy.File
	PackFirst uint64
	PackSize  int64
	// index is kept while every block of the open pack came from this tail, compressed.
	index *pack.IndexBuilder
	// Pin is nil until the shard's first commit.
	Pin                 *pin.Writer
	ref                 *refs.Writer
	packStamp, pinStamp disk.Stamp

	Repairs []Repair
	marking
}

// Close releases the files. It may be repeated.
func (t *Tail) Close() {
	t.flushMark()
	if t.pack != nil {
		disk.Close(t.pack)
	}
	if t.Pin != nil {
		disk.Close(t.Pin)
	}
	if t.ref != nil {
		disk.Close(t.ref)
	}
	t.pack, t.Pin, t.ref = nil, nil, nil
}

// current reports whether the files are still as this tail left them. It goes by
// name, because a write to a file that has been replaced would be lost.
func (t *Tail) current() bool {
	if t.Pin == nil {
		return false
	}
	pinNow, err := disk.StampOf(t.s.fs, pin.Path(t.Shard))
	return err == nil && pinNow.SameFile(t.pinStamp) && pinNow.Size() == t.Pin.Size() && t.packEndsAt(t.PackSize)
}

// LoadTail finishes what a crash left undone and checks the tip, so that nothing
// is ever signed on top of a forgery. The caller holds the shard's lock.
func (s *Store) LoadTail(state *journal.State, shard string) (t *Tail, err error) {
	if state.Shard(shard).Pending.Type != "" {
		if state, err = s.FinishIntent(shard); err != nil {
			return nil, err
		}
	}
	s.shieldFromGit()
	known := state.Shard(shard)
	t = &Tail{s: s, Shard: shard, identity: state.Identity.ID, journaled: shard == journal.Shard || !known.First.IsZero()}
	t.cuts = known.Truncations
	if gone, err := s.reader.PrunedAway(known); err != nil || gone {
		t.At = known.Reached
		return t, err
	}
	if err := s.files.MustHaveOneHistory(shard, known); err != nil {
		return nil, err
	}
	if t.Repairs, err = s.mendStalePack(shard); err != nil {
		return nil, err
	}
	c, err := s.files.CheckTail(state, shard, s.reader.HoldsID)
	if err != nil {
		return nil, err
	} else if c == nil {
		return t, nil // a new shard
	}
	if t.At = (journal.Mark{Size: c.Next, Tip: c.Tip}); c.LastSignature.Last+1 == c.Next {
		t.run = keyRun{c.LastKey, c.LastSignature.First}
	}
	t.loaded = t.At
	if err = t.open(c); err == nil {
		err = t.recover(state, c)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tail) open(c *chain.Check) (err error) {
	if err := t.openPin(); err != nil {
		return err
	}
	t.PackFirst, t.PackSize = c.Open.First, c.Open.End
	err = t.openPack(os.O_RDWR)
	if disk.Missing(err) {
		return nil
	}
	if err == nil && c.Torn == nil && t.packStamp.Size() != t.PackSize || t.PackSize > 0 && !c.Here.Open {
		return fault.Damaged("%s does not end with the shard's tip", chain.OpenPackPath(t.Shard)).WithHint("find out why with: dsm fsck")
	}
	return err
}

func (t *Tail) openPack(flag int) error {
	file, err := disk.Open(t.s.fs, chain.OpenPackPath(t.Shard), flag)
	if err != nil {
		return err
	}
	t.pack = file
	t.packStamp, err = disk.StampOf(t.s.fs, chain.OpenPackPath(t.Shard))
	return err
}

func (t *Tail) openPin() (err error) {
	if t.Pin, err = pin.OpenWriter(t.s.fs, t.Shard); err != nil {
		return err
	}
	t.pinStamp, err = disk.StampOf(t.s.fs, pin.Path(t.Shard))
	return err
}

// createPin comes before the first pack, so that packs without a pin are never
// the work of a crash.
func (t *Tail) createPin() error {
	for _, dir := range []string{chain.PackDir(t.Shard), chain.PinsDir, chain.RefsDir} {
		if err := disk.MakeDir(t.s.fs, dir); err != nil {
			return err
		}
	}
	line := pin.Line{Time: t.s.files.Now(), Action: pin.Create}
	if err := disk.WriteFile(t.s.fs, pin.Path(t.Shard), line.Encode(nil)); err != nil {
		return err
	}
	return t.openPin()
}

// publish moves the pin, then the ref, then the mark, to a tip that is already durable.
func (t *Tail) publish(action string) (err error) {
	if t.At.Size > t.Pin.Last().Size {
		if err := t.Pin.Append(pin.Line{Size: t.At.Size, Tip: t.At.Tip, Time: t.s.files.Now(), Action: action}); err != nil {
			return err
		}
	}
	if t.ref == nil {
		if t.ref, err = refs.OpenWriter(t.s.fs, t.Shard); err != nil {
			return err
		}
	}
	if err := t.ref.Set(t.At.Tip); err != nil {
		return err
	}
	t.remember()
	return nil
}

// ClosePack gives the open pack its closed name, and only then rewrites it. So
// the file that takes appends is never replaced, and no state between the steps
// lacks or repeats an entry.
func (t *Tail) ClosePack() error {
	closed := chain.PackName{Shard: t.Shard, First: t.PackFirst, End: t.At.Size, Bytes: t.PackSize}
	index := t.index
	// Recovery rewrites only the open pack, so a closed one must be pinned for good.
	if err := t.Pin.Sync(); err != nil {
		return err
	}
	disk.Close(t.pack)
	t.pack, t.PackSize, t.packStamp, t.index = nil, 0, disk.Stamp{}, nil
	t.s.files.Announce(closed.Path())
	if err := disk.Rename(t.s.fs, chain.OpenPackPath(t.Shard), closed.Path()); err != nil {
		return err
	}
	if index != nil {
		return disk.WriteFile(t.s.fs, closed.IndexPath(), index.Encode())
	}
	err := t.s.files.Repack([]chain.PackName{closed}, closed.End)
	if errors.Is(err, fault.ErrDamaged) {
		// Old damage is for verify to report. It stays as it is, and recording goes on.
		t.s.Notify("shard %s: %v", t.Shard, err)
		return nil
	}
	return err
}
