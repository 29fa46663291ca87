package store

import (
	"bytes"
	"fmt"
	"iter"
	"os"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
)

// commit makes drafts durable with one fsync, in the order pack, fsync, journal
// (for a new shard), pin, ref, mark. A caller with more waiting sets busy.
func (t *tail) commit(key *keys.Private, drafts []draft, busy bool) ([]objects.ID, error) {
	if err := t.makeRoom(busy); err != nil {
		return nil, err
	}
	c := t.encode(key, drafts)
	if err := t.write(c); err != nil {
		return nil, err
	}
	t.at = journal.Mark{Size: t.at.Size + uint64(len(c.ids)), Tip: c.ids[len(c.ids)-1]}
	var err error
	if !t.journaled {
		err = t.journalCreation(key, c.ids[0])
	}
	if err == nil {
		err = t.publish(pin.Append)
	}
	if err != nil {
		return nil, fmt.Errorf("%s of %s may yet be kept, but the commit was not completed: %w",
			describe(seqRange{t.at.Size - uint64(len(c.ids)), t.at.Size}), t.shard, err)
	}
	return c.ids, nil
}

// makeRoom leaves the tail with an open pack that is not full.
func (t *tail) makeRoom(busy bool) error {
	if t.pin == nil {
		if err := t.createPin(); err != nil {
			return err
		}
	}
	if t.full(busy) {
		if err := t.closePack(); err != nil {
			return err
		}
	}
	if t.packSize > 0 {
		return nil
	}
	if t.at.Size == 0 { // whoever made the pin may have died before syncing it
		if err := disk.SyncDir(t.s.fs, pinsDir); err != nil {
			return err
		}
	}
	if t.pack == nil {
		// The last pack's new name must be durable before its old one is taken.
		if err := disk.MakeDir(t.s.fs, packDir(t.shard)); err != nil {
			return err
		}
		if err := disk.SyncDir(t.s.fs, packDir(t.shard)); err != nil {
			return err
		}
		if err := t.openPack(os.O_RDWR | os.O_CREATE | os.O_EXCL); err != nil {
			return err
		}
	}
	t.packFirst, t.index = t.at.Size, new(pack.IndexBuilder)
	return disk.SyncDir(t.s.fs, packDir(t.shard))
}

// full keeps the open pack small, because it has no index and a lookup reads it
// all. In the midst of a bulk write it may grow, to give fewer and larger packs.
func (t *tail) full(busy bool) bool {
	maxBytes, maxEntries := int64(t.s.PackLimit), uint64(max(t.s.PackLimit>>10, 16))
	if busy {
		maxBytes, maxEntries = 2*maxBytes, 16*maxEntries
	}
	return t.packSize > 0 && (t.packSize >= maxBytes || t.at.Size-t.packFirst >= maxEntries)
}

func (t *tail) write(c *encoded) (err error) {
	end := t.packSize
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
		if t.pack.Truncate(t.packSize) == nil {
			_ = disk.Sync(t.pack)
		}
		return fmt.Errorf("writing %s: %w", openPackPath(t.shard), err)
	}
	if !t.packEndsAt(end) || !t.packHas(c.blocks[0], t.packSize) {
		return fmt.Errorf("the commit may yet be kept, but %w", t.displaced())
	}
	if t.packSize = end; c.notes == nil {
		t.index = nil
	}
	for i := 0; i < len(c.notes) && t.index != nil; i++ {
		t.index.Add(c.notes[i].span, int64(len(c.blocks[i])), c.notes[i].digests)
	}
	return nil
}

// packEndsAt goes by name, because a write to a file that has been replaced is lost.
func (t *tail) packEndsAt(size int64) bool {
	now, err := disk.StampOf(t.s.fs, openPackPath(t.shard))
	return err == nil && now.SameFile(t.packStamp) && now.Size() == size
}

// packHas reads back the start of a block. A writer that no lock keeps out, such as
// the first release with a lock file that was removed, would have written over that.
func (t *tail) packHas(block []byte, offset int64) bool {
	start := make([]byte, min(len(block), 1<<10))
	n, _ := t.pack.ReadAt(start, offset)
	return n == len(start) && bytes.HasPrefix(block, start)
}

func (t *tail) displaced() error {
	return fmt.Errorf("%s was moved, replaced or written to by another program during the commit", openPackPath(t.shard))
}

// encoded is a commit as it will be stored.
type encoded struct {
	ids    []objects.ID
	blocks [][]byte
	// notes is set for a commit that is large enough to stay as it is in a closed pack.
	notes []indexNotes
}

// encode chains drafts to the tail. Only the chaining is serial: blocks are
// signed and compressed on all cores meanwhile.
func (t *tail) encode(key *keys.Private, drafts []draft) *encoded {
	c := &encoded{ids: make([]objects.ID, len(drafts))}
	if key != nil {
		if public := key.Public().String(); t.runKey != public {
			t.runKey, t.runFirst = public, t.at.Size
		}
	}
	total := 0
	for i := range drafts {
		total += drafts[i].size()
	}
	limit := t.s.FrameLimit
	large := total >= limit/2
	seal := func(b chained) []byte {
		if key != nil {
			last := b.First + uint64(b.Count) - 1
			signature := key.Sign(journal.CommitMessage(b.identity, t.shard, t.runFirst, last, b.tip))
			b.Signatures = []pack.Signature{{First: t.runFirst, Last: last, Bytes: [keys.SignatureSize]byte(signature)}}
		}
		if large {
			return b.Encode(make([]byte, 0, len(b.Lines)/3), true)
		}
		return b.Encode(make([]byte, 0, len(b.Lines)+160), false)
	}
	// Equal blocks leave no small remainder.
	blocks := t.chain(c, drafts, total/((total+limit-1)/limit), large)
	for block := range parallel.Map(blocks, func(b chained) int { return len(b.Lines) }, seal) {
		c.blocks = append(c.blocks, block)
	}
	return c
}

type chained struct {
	pack.Contents
	identity, tip objects.ID
}

func (t *tail) chain(c *encoded, drafts []draft, blockSize int, indexed bool) iter.Seq[chained] {
	return func(yield func(chained) bool) {
		now, at, identity := t.s.Now(), t.at, t.identity
		for i := 0; i < len(drafts); {
			end, size := i, 0
			for ; end < len(drafts) && size < blockSize; end++ {
				size += drafts[end].size()
			}
			b := chained{Contents: pack.Contents{First: at.Size, Count: end - i, Lines: make([]byte, 0, size+64)}}
			var notes indexNotes
			if indexed {
				notes.digests = make([]objects.ID, 0, 2*b.Count+1)
			}
			for ; i < end; i++ {
				e := &drafts[i].entry
				if e.Shard, e.Seq, e.Prev, e.Key = t.shard, at.Size, at.Tip, t.runKey; e.Time.IsZero() {
					e.Time = now
				}
				for link, n := range drafts[i].back {
					if n > 0 {
						e.Links[link] = c.ids[i-n]
					}
				}
				start := len(b.Lines)
				b.Lines = e.AppendJSON(b.Lines)
				at = journal.Mark{Size: at.Size + 1, Tip: objects.Sum(b.Lines[start:])}
				b.Lines = append(append(append(b.Lines, '\n'), drafts[i].body...), '\n')
				if c.ids[i] = at.Tip; indexed {
					notes.add(at.Tip, e, drafts[i].body)
				}
			}
			if indexed {
				c.notes = append(c.notes, notes)
			}
			if identity.IsZero() { // the journal's first entry is the identity
				identity = c.ids[0]
			}
			if b.identity, b.tip = identity, at.Tip; !yield(b) {
				return
			}
		}
	}
}
