package store

import (
	"bytes"
	"cmp"
	"fmt"
	"os"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
)

// commit makes drafts durable with one fsync, in the order pack, fsync, journal
// (for a new shard), pin, ref, mark.
func (t *Tail) commit(key *keys.Private, drafts []draft) ([]objects.ID, error) {
	return t.store(t.s.encode(t.footing(key), drafts), drafts, false)
}

// store is commit for drafts that are encoded already, on the tail's footing. A caller
// with more waiting sets busy.
func (t *Tail) store(c *encoded, drafts []draft, busy bool) ([]objects.ID, error) {
	if err := t.makeRoom(busy); err != nil {
		return nil, err
	}
	undo, err := t.announce(drafts, c.ids)
	if err == nil {
		err = t.write(c, undo)
	}
	if err != nil {
		return nil, err
	}
	t.At, t.run = c.to.at, c.to.run
	if !t.journaled {
		err = t.journalCreation(cmp.Or(drafts[0].key, c.from.key), c.ids[0])
	}
	if err == nil {
		err = t.publish(pin.Append)
	}
	if err != nil {
		return nil, fmt.Errorf("%s of %s may yet be kept, but the commit was not completed: %w",
			seqs.Describe(seqs.Span{From: c.from.at.Size, To: t.At.Size}), t.Shard, err)
	}
	return c.ids, nil
}

// makeRoom leaves the tail with an open pack that is not full.
func (t *Tail) makeRoom(busy bool) error {
	if t.Pin == nil {
		if err := t.createPin(); err != nil {
			return err
		}
	}
	if t.full(busy) {
		if err := t.ClosePack(); err != nil {
			return err
		}
	}
	if t.PackSize > 0 {
		return nil
	}
	if t.At.Size == 0 { // whoever made the pin may have died before syncing it
		if err := disk.SyncDir(t.s.fs, chain.PinsDir); err != nil {
			return err
		}
	}
	if t.pack == nil {
		// The last pack's new name must be durable before its old one is taken.
		if err := disk.MakeDir(t.s.fs, chain.PackDir(t.Shard)); err != nil {
			return err
		}
		if err := disk.SyncDir(t.s.fs, chain.PackDir(t.Shard)); err != nil {
			return err
		}
		if err := t.openPack(os.O_RDWR | os.O_CREATE | os.O_EXCL); err != nil {
			return err
		}
	}
	t.PackFirst, t.index = t.At.Size, new(pack.IndexBuilder)
	return disk.SyncDir(t.s.fs, chain.PackDir(t.Shard))
}

// full keeps the open pack small, because it has no index and a lookup reads it
// all. In the midst of a bulk write it may grow, to give fewer and larger packs.
func (t *Tail) full(busy bool) bool {
	maxBytes, maxEntries := int64(t.s.files.PackLimit), uint64(max(t.s.files.PackLimit>>10, 16))
	if busy {
		maxBytes, maxEntries = 2*maxBytes, 16*maxEntries
	}
	return t.PackSize > 0 && (t.PackSize >= maxBytes || t.At.Size-t.PackFirst >= maxEntries)
}

func (t *Tail) write(c *encoded, undo func()) (err error) {
	end := t.PackSize
	if !t.packEndsAt(end) {
		return t.displaced()
	}
	for i := 0; i < len(c.blocks) && err == nil; i++ {
		err = disk.WriteAt(t.pack, c.blocks[i], end)
		end += int64(len(c.blocks[i]))
	}
	if err == nil {
		err = disk.Sync(t.pack)
	}
	if err != nil {
		// Take the commit back. If that fails too, the next writer recovers it.
		if t.pack.Truncate(t.PackSize) == nil && disk.Sync(t.pack) == nil {
			undo()
		}
		return fmt.Errorf("writing %s: %w", chain.OpenPackPath(t.Shard), err)
	}
	if !t.packEndsAt(end) || !t.packHas(c.blocks[0], t.PackSize) {
		return fmt.Errorf("the commit may yet be kept, but %w", t.displaced())
	}
	if t.PackSize = end; c.notes == nil {
		t.index = nil
	}
	for i := 0; i < len(c.notes) && t.index != nil; i++ {
		t.index.Add(c.notes[i].Span, int64(len(c.blocks[i])), c.notes[i].Digests)
	}
	return nil
}

// packEndsAt goes by name, because a write to a file that has been replaced is lost.
func (t *Tail) packEndsAt(size int64) bool {
	now, err := disk.StampOf(t.s.fs, chain.OpenPackPath(t.Shard))
	return err == nil && now.SameFile(t.packStamp) && now.Size() == size
}

// packHas reads back the start of a block. A writer that no lock keeps out, such as
// the first release with a lock file that was removed, would have written over that.
func (t *Tail) packHas(block []byte, offset int64) bool {
	start := make([]byte, min(len(block), 1<<10))
	n, _ := t.pack.ReadAt(start, offset)
	return n == len(start) && bytes.HasPrefix(block, start)
}

func (t *Tail) displaced() error {
	return fmt.Errorf("%s was moved, replaced or written to by another program during the commit", chain.OpenPackPath(t.Shard))
}
