package chain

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

// Repack replaces consecutive closed packs by one that holds their entries below
// end, in large blocks, with an index. It refuses to copy damage.
func (files *Files) Repack(sources []PackName, end uint64) error {
	target := PackName{Shard: sources[0].Shard, First: sources[0].First, End: end}
	if target.Path() != sources[0].Path() {
		files.Announce(target.Path())
		defer files.Relist(PackDir(target.Shard))
	}
	if err := files.WritePack(target, files.SoundFrames(sources, end, true, nil)); err != nil {
		return err
	}
	for _, source := range sources {
		if source.Path() != target.Path() {
			if err := files.RemovePack(source); err != nil {
				return err
			}
		}
	}
	return nil
}

// WritePack makes or replaces a closed pack, atomically, and then its index.
func (files *Files) WritePack(target PackName, frames iter.Seq[*Frame]) error {
	temp, err := disk.NewTemp(files.FS)
	if err != nil {
		return err
	}
	defer temp.Discard()
	index, err := files.rewriteBlocks(temp, frames)
	if err != nil {
		return err
	}
	if err := disk.Remove(files.FS, target.IndexPath()); err != nil {
		return err
	}
	if err := temp.Keep(target.Path()); err != nil {
		return err
	}
	if err := files.dropParts(target); err != nil {
		return err
	}
	return disk.WriteFile(files.FS, target.IndexPath(), index)
}

// RemovePack removes a pack, after its index.
func (files *Files) RemovePack(p PackName) error {
	if err := disk.Remove(files.FS, p.IndexPath()); err != nil {
		return err
	}
	if err := disk.Remove(files.FS, p.Path()); err != nil {
		return err
	}
	return files.dropParts(p)
}

// SoundFrames yields the frames of closed packs, with their index notes, as long
// as they are whole and chained. A frame with err set ends them. An edit, if
// given, comes before the checks.
func (files *Files) SoundFrames(packs []PackName, end uint64, keepLines bool, edit func(Piece) Piece) iter.Seq[*Frame] {
	return func(yield func(*Frame) bool) {
		d := &Decoding{shard: packs[0].Shard, keepLines: keepLines, index: true}
		next, tip := packs[0].First, objects.ID{}
		for f := range d.Frames(files.walkPacks(packs, end, edit)) {
			if f.Err == nil && (f.Damage != "" || f.First != next || !tip.IsZero() && f.prev != tip || f.defects()&^bodyAbsent != 0) {
				f.Err = fault.Damaged("%s is damaged at or after entry %d", f.File, next).WithHint("find out how with: dsm fsck")
			}
			if !yield(f) || f.Err != nil {
				return
			}
			next, tip = f.End(), f.links[len(f.links)-1].id
		}
	}
}

// rewritten is a block of the new pack: stored bytes, or contents still to encode.
type rewritten struct {
	pack.Contents
	stored []byte
	notes  IndexNotes
	err    error
}

// rewriteBlocks writes frames as large blocks and returns their index.
func (files *Files) rewriteBlocks(w io.Writer, frames iter.Seq[*Frame]) ([]byte, error) {
	var index pack.IndexBuilder
	size := func(b *rewritten) int { return len(b.Lines) + len(b.stored) }
	for b := range parallel.Map(regroup(frames, files.FrameLimit), size, (*rewritten).encode) {
		if b.err == nil {
			_, b.err = w.Write(b.stored)
		}
		if b.err != nil {
			return nil, b.err
		}
		index.Add(b.notes.Span, int64(len(b.stored)), b.notes.Digests)
	}
	return index.Encode(), nil
}

// regroup joins small frames and passes large ones through as they are stored.
func regroup(frames iter.Seq[*Frame], limit int) iter.Seq[*rewritten] {
	return func(yield func(*rewritten) bool) {
		var b *rewritten
		for f := range frames {
			if f.Err != nil {
				yield(&rewritten{err: f.Err})
				return
			}
			large := len(f.lines) == f.Block.PlainSize && f.Block.Compressed() && f.Block.PlainSize >= limit/3
			if b != nil && (large || len(b.Lines)+len(f.lines) > limit) {
				if !yield(b) {
					return
				}
				b = nil
			}
			if large {
				if !yield(&rewritten{stored: f.Block.Stored, notes: f.Notes}) {
					return
				}
				continue
			}
			if b == nil {
				b = &rewritten{Contents: pack.Contents{First: f.First, Lines: make([]byte, 0, max(limit, len(f.lines)))}}
			}
			b.add(f)
		}
		if b != nil {
			yield(b)
		}
	}
}

// add drops each signature that a later one in the block covers.
func (b *rewritten) add(f *Frame) {
	b.Lines, b.Count = append(b.Lines, f.lines...), b.Count+len(f.links)
	b.notes.join(&f.Notes)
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

// MergeLast joins the newest packs while each is at most twice the size of those
// after it. So frequent small transfers leave few packs, and an entry is
// rewritten only a logarithmic number of times.
func (files *Files) MergeLast(shard string) error {
	l, err := files.ListPacks(shard)
	if err != nil || len(l.Closed) < 2 {
		return err
	}
	last := len(l.Closed) - 1
	first, size := last, l.Closed[last].Bytes
	for ; first > 0 && l.Closed[first-1].Bytes <= 2*size && size+l.Closed[first-1].Bytes <= int64(files.PackLimit); first-- {
		size += l.Closed[first-1].Bytes
	}
	if first == last {
		return nil
	}
	return files.Repack(l.Closed[first:], l.Closed[last].End)
}

// packSink writes checked frames into closed packs, with their indexes.
type packSink struct {
	s      *Files
	shard  string
	temp   *disk.Temp
	name   PackName
	index  pack.IndexBuilder
	blocks int
	// loose counts the blocks that a rewrite would join or compress.
	loose int
}

// Sink returns a writer of new packs for a shard.
func (files *Files) Sink(shard string) *packSink { return &packSink{s: files, shard: shard} }

func (k *packSink) Add(f *Frame) (err error) {
	const maxBlocks = 4096
	if k.temp == nil {
		*k = packSink{s: k.s, shard: k.shard, name: PackName{Shard: k.shard, First: f.First}}
		if k.temp, err = disk.NewTemp(k.s.FS); err != nil {
			return err
		}
	}
	if _, err := k.temp.Write(f.Block.Stored); err != nil {
		k.Discard()
		return err
	}
	k.index.Add(f.Notes.Span, f.Block.Size, f.Notes.Digests)
	k.name.End, k.name.Bytes = f.End(), k.name.Bytes+f.Block.Size
	if k.blocks++; !f.Block.Compressed() || f.Block.PlainSize < k.s.FrameLimit/8 {
		k.loose++
	}
	if k.name.Bytes >= int64(k.s.PackLimit) || k.blocks == maxBlocks {
		return k.Flush()
	}
	return nil
}

func (k *packSink) Flush() error {
	if k.temp == nil {
		return nil
	}
	defer k.Discard()
	if err := k.temp.Keep(k.name.Path()); err != nil {
		return err
	}
	if 2*k.loose > k.blocks {
		return k.s.Repack([]PackName{k.name}, k.name.End)
	}
	return disk.WriteFile(k.s.FS, k.name.IndexPath(), k.index.Encode())
}

func (k *packSink) Discard() {
	if k.temp != nil {
		k.temp.Discard()
		k.temp = nil
	}
}
