package store

import (
	"context"
	"os"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
)

// tail is the end of a shard, open for writing. It is used under the shard's
// lock, and is dropped after any error.
type tail struct {
	s        *Store
	shard    string
	identity objects.ID
	at       journal.Mark
	// runKey signed the tip, in a range that starts at runFirst.
	runKey    string
	runFirst  uint64
	journaled bool

	// pack is nil while there is no open pack.
	pack      billy.File
	packFirst uint64
	packSize  int64
	// index is kept while every block of the open pack came from this tail, compressed.
	index *pack.IndexBuilder
	// pin is nil until the shard's first commit.
	pin                 *pin.Writer
	ref                 *refs.Writer
	packStamp, pinStamp disk.Stamp

	repairs []Repair
	marking
}

func (t *tail) close() {
	t.flushMark()
	if t.pack != nil {
		disk.Close(t.pack)
	}
	if t.pin != nil {
		disk.Close(t.pin)
	}
	if t.ref != nil {
		disk.Close(t.ref)
	}
	t.pack, t.pin, t.ref = nil, nil, nil
}

// current reports whether the files are still as this tail left them. It goes by
// name, because a write to a file that has been replaced would be lost.
func (t *tail) current() bool {
	if t.pin == nil {
		return false
	}
	pinNow, err := disk.StampOf(t.s.fs, pin.Path(t.shard))
	return err == nil && pinNow.SameFile(t.pinStamp) && pinNow.Size() == t.pin.Size() && t.packEndsAt(t.packSize)
}

// loadTail finishes what a crash left undone and checks the tip, so that nothing
// is ever signed on top of a forgery. The caller holds the shard's lock.
func (s *Store) loadTail(state *journal.State, shard string) (t *tail, err error) {
	if state.Shard(shard).Pending.Type != "" {
		if state, err = s.finishIntent(shard); err != nil {
			return nil, err
		}
	}
	s.shieldFromGit()
	known := state.Shard(shard)
	t = &tail{s: s, shard: shard, identity: state.Identity.ID, journaled: shard == journal.Shard || !known.First.IsZero()}
	t.cuts = known.Truncations
	if gone, err := s.prunedAway(known); err != nil || gone {
		t.at = known.Reached
		return t, err
	}
	if err := s.mustHaveOneHistory(shard, known); err != nil {
		return nil, err
	}
	if t.repairs, err = s.mendStalePack(shard); err != nil {
		return nil, err
	}
	c, err := s.checkTail(state, shard, s.holdsID)
	if err != nil {
		return nil, err
	} else if c == nil {
		return t, nil // a new shard
	}
	if t.at = (journal.Mark{Size: c.next, Tip: c.tip}); c.lastSignature.Last+1 == c.next {
		t.runKey, t.runFirst = c.lastKey, c.lastSignature.First
	}
	t.loaded = t.at
	if err = t.open(c); err == nil {
		err = t.recover(state, c)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// checkTip checks a shard from its pinned entry on.
func (s *Files) checkTip(state *journal.State, shard string) (*check, pinned, error) {
	c := newCheck(shard, state.Identity, 0)
	m, err := c.readPinned(s, false)
	if err != nil {
		return nil, m, err
	}
	c.want = seqRange{max(c.pin.Size, 1) - 1, unbounded}
	if shard != journal.Shard {
		c.state = state
	}
	known := state.Shard(shard)
	for _, claim := range []journal.Claim{{Mark: known.Vouched, Vouches: true}, {Mark: known.Reached}} {
		if claim.Size > c.want.from {
			c.claims = append(c.claims, claim)
		}
	}
	return c, m, c.follow(context.Background(), s)
}

func (t *tail) open(c *check) (err error) {
	if err := t.openPin(); err != nil {
		return err
	}
	t.packFirst, t.packSize = c.open.first, c.open.end
	err = t.openPack(os.O_RDWR)
	if disk.Missing(err) {
		return nil
	}
	if err == nil && c.torn == nil && t.packStamp.Size() != t.packSize || t.packSize > 0 && !c.here.open {
		return fault.Damaged("%s does not end with the shard's tip", openPackPath(t.shard)).WithHint("find out why with: dsm fsck")
	}
	return err
}

func (t *tail) openPack(flag int) error {
	file, err := disk.Open(t.s.fs, openPackPath(t.shard), flag)
	if err != nil {
		return err
	}
	t.pack = file
	t.packStamp, err = disk.StampOf(t.s.fs, openPackPath(t.shard))
	return err
}

func (t *tail) openPin() (err error) {
	if t.pin, err = pin.OpenWriter(t.s.fs, t.shard); err != nil {
		return err
	}
	t.pinStamp, err = disk.StampOf(t.s.fs, pin.Path(t.shard))
	return err
}

// createPin comes before the first pack, so that packs without a pin are never
// the work of a crash.
func (t *tail) createPin() error {
	for _, dir := range []string{packDir(t.shard), pinsDir, refsDir} {
		if err := disk.MakeDir(t.s.fs, dir); err != nil {
			return err
		}
	}
	line := pin.Line{Time: t.s.Now(), Action: pin.Create}
	if err := disk.WriteFile(t.s.fs, pin.Path(t.shard), line.Encode(nil)); err != nil {
		return err
	}
	return t.openPin()
}

// publish moves the pin, then the ref, then the mark, to a tip that is already durable.
func (t *tail) publish(action string) (err error) {
	if t.at.Size > t.pin.Last().Size {
		if err := t.pin.Append(pin.Line{Size: t.at.Size, Tip: t.at.Tip, Time: t.s.Now(), Action: action}); err != nil {
			return err
		}
	}
	if t.ref == nil {
		if t.ref, err = refs.OpenWriter(t.s.fs, t.shard); err != nil {
			return err
		}
	}
	if err := t.ref.Set(t.at.Tip); err != nil {
		return err
	}
	t.remember()
	return nil
}
