package store

import (
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// closePack gives the open pack its closed name, and only then rewrites it. So
// the file that takes appends is never replaced, and no state between the steps
// lacks or repeats an entry.
func (t *tail) closePack() error {
	closed := closedPack{shard: t.shard, first: t.packFirst, end: t.at.Size, size: t.packSize}
	index := t.index
	// Recovery rewrites only the open pack, so a closed one must be pinned for good.
	if err := t.pin.Sync(); err != nil {
		return err
	}
	disk.Close(t.pack)
	t.pack, t.packSize, t.packStamp, t.index = nil, 0, disk.Stamp{}, nil
	t.s.announce(closed.path())
	if err := disk.Rename(t.s.fs, openPackPath(t.shard), closed.path()); err != nil {
		return err
	}
	if index != nil {
		return disk.WriteFile(t.s.fs, closed.indexPath(), index.Encode())
	}
	err := t.s.repack([]closedPack{closed}, closed.end)
	if errors.Is(err, fault.ErrDamaged) {
		// Old damage is for verify to report. It stays as it is, and recording goes on.
		t.s.notify("shard %s: %v", t.shard, err)
		return nil
	}
	return err
}

// repack replaces consecutive closed packs by one that holds their entries below
// end, in large blocks, with an index. It refuses to copy damage.
func (s *Files) repack(sources []closedPack, end uint64) error {
	target := closedPack{shard: sources[0].shard, first: sources[0].first, end: end}
	if target.path() != sources[0].path() {
		s.announce(target.path())
		defer s.relist(packDir(target.shard))
	}
	if err := s.writePack(target, s.soundFrames(sources, end, true, nil)); err != nil {
		return err
	}
	for _, source := range sources {
		if source.path() != target.path() {
			if err := s.removePack(source); err != nil {
				return err
			}
		}
	}
	return nil
}

// writePack makes or replaces a closed pack, atomically, and then its index.
func (s *Files) writePack(target closedPack, frames iter.Seq[*frame]) error {
	temp, err := disk.NewTemp(s.FS)
	if err != nil {
		return err
	}
	defer temp.Discard()
	index, err := s.rewriteBlocks(temp, frames)
	if err != nil {
		return err
	}
	if err := disk.Remove(s.FS, target.indexPath()); err != nil {
		return err
	}
	if err := temp.Keep(target.path()); err != nil {
		return err
	}
	return disk.WriteFile(s.FS, target.indexPath(), index)
}

func (s *Files) removePack(p closedPack) error {
	if err := disk.Remove(s.FS, p.indexPath()); err != nil {
		return err
	}
	return disk.Remove(s.FS, p.path())
}

// soundFrames yields the frames of closed packs, with their index notes, as long
// as they are whole and chained. A frame with err set ends them. An edit, if
// given, comes before the checks.
func (s *Files) soundFrames(packs []closedPack, end uint64, keepLines bool, edit func(piece) piece) iter.Seq[*frame] {
	return func(yield func(*frame) bool) {
		d := &decoding{shard: packs[0].shard, keepLines: keepLines, index: true}
		next, tip := packs[0].first, objects.ID{}
		for f := range d.frames(s.walkPacks(packs, end, edit)) {
			if f.err == nil && (f.damage != "" || f.first != next || !tip.IsZero() && f.prev != tip || f.defects()&^bodyAbsent != 0) {
				f.err = fault.Damaged("%s is damaged at or after entry %d", f.file, next).WithHint("find out how with: dsm fsck")
			}
			if !yield(f) || f.err != nil {
				return
			}
			next, tip = f.end(), f.links[len(f.links)-1].id
		}
	}
}

func (f *frame) defects() (all defect) {
	for i := range f.links {
		all |= f.links[i].defects
	}
	return all
}

// rewritten is a block of the new pack: stored bytes, or contents still to encode.
type rewritten struct {
	pack.Contents
	stored []byte
	notes  indexNotes
	err    error
}

// rewriteBlocks writes frames as large blocks and returns their index.
func (s *Files) rewriteBlocks(w io.Writer, frames iter.Seq[*frame]) ([]byte, error) {
	var index pack.IndexBuilder
	size := func(b *rewritten) int { return len(b.Lines) + len(b.stored) }
	for b := range parallel.Map(regroup(frames, s.FrameLimit), size, (*rewritten).encode) {
		if b.err == nil {
			_, b.err = w.Write(b.stored)
		}
		if b.err != nil {
			return nil, b.err
		}
		index.Add(b.notes.span, int64(len(b.stored)), b.notes.digests)
	}
	return index.Encode(), nil
}

// regroup joins small frames and passes large ones through as they are stored.
func regroup(frames iter.Seq[*frame], limit int) iter.Seq[*rewritten] {
	return func(yield func(*rewritten) bool) {
		var b *rewritten
		for f := range frames {
			if f.err != nil {
				yield(&rewritten{err: f.err})
				return
			}
			large := len(f.lines) == f.block.PlainSize && f.block.Compressed() && f.block.PlainSize >= limit/3
			if b != nil && (large || len(b.Lines)+len(f.lines) > limit) {
				if !yield(b) {
					return
				}
				b = nil
			}
			if large {
				if !yield(&rewritten{stored: f.block.Stored, notes: f.notes}) {
					return
				}
				continue
			}
			if b == nil {
				b = &rewritten{Contents: pack.Contents{First: f.first, Lines: make([]byte, 0, max(limit, len(f.lines)))}}
			}
			b.add(f)
		}
		if b != nil {
			yield(b)
		}
	}
}

// add drops each signature that a later one in the block covers.
func (b *rewritten) add(f *frame) {
	b.Lines, b.Count = append(b.Lines, f.lines...), b.Count+len(f.links)
	b.notes.join(&f.notes)
	for _, signature := range f.signatures {
		if last := len(b.Signatures) - 1; last >= 0 && b.Signatures[last].First == signature.First {
			b.Signatures = b.Signatures[:last]
		}
		b.Signatures = append(b.Signatures, signature)
	}
}

// encode reads its work back, since the original is about to be destroyed.
func (b *rewritten) encode() *rewritten {
	if b.stored != nil || b.err != nil {
		return b
	}
	b.stored = b.Encode(make([]byte, 0, len(b.Lines)/3), true)
	block, err := pack.NewReader(bytes.NewReader(b.stored), int64(len(b.stored))).Block(0)
	var lines []byte
	if err == nil {
		lines, err = block.Lines(nil)
	}
	if err != nil || !bytes.Equal(lines, b.Lines) {
		b.err = errors.New("a new block does not read back as it was written: check this machine's memory")
	}
	return b
}

// buildIndex returns the index that a closed pack should have.
func (s *Files) buildIndex(p closedPack) ([]byte, error) {
	var index pack.IndexBuilder
	for f := range s.soundFrames([]closedPack{p}, unbounded, false, nil) {
		if f.err != nil {
			return nil, f.err
		}
		index.Add(f.notes.span, f.size, f.notes.digests)
	}
	return index.Encode(), nil
}
