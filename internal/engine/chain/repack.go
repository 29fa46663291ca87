package chain

import (
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/internal/format/seqs"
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

// Join is a run of whole blocks that a rewrite makes into one, and the size of their lines.
type Join struct {
	seqs.Span
	Size int
}

// WritePack makes or replaces a closed pack, atomically, and then its index. The joins are in order.
func (files *Files) WritePack(target PackName, frames iter.Seq[*Frame], joins ...Join) error {
	temp, err := disk.NewTemp(files.FS)
	if err != nil {
		return err
	}
	defer temp.Discard()
	index, err := rewriteBlocks(temp, regroup(frames, files.FrameLimit, joins))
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

func (b *rewritten) size() int { return len(b.Lines) + len(b.stored) }

// rewriteBlocks writes blocks and returns their index.
func rewriteBlocks(w io.Writer, blocks iter.Seq[*rewritten]) ([]byte, error) {
	var index pack.IndexBuilder
	for b := range parallel.Map(blocks, (*rewritten).size, (*rewritten).encode) {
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

// regroup joins small frames and those that it is told to. It passes other large ones through as they are stored.
func regroup(frames iter.Seq[*Frame], limit int, joins []Join) iter.Seq[*rewritten] {
	return func(yield func(*rewritten) bool) {
		var b *rewritten
		flush := func() bool {
			full := b
			b = nil
			return full == nil || yield(full)
		}
		for f := range frames {
			if f.Err != nil {
				yield(&rewritten{err: f.Err})
				return
			}
			plain := f.Block.PlainSize
			switch {
			case len(joins) > 0 && joins[0].From <= f.First:
				if f.First == joins[0].From && !flush() {
					return
				}
				// Its signatures all stay, so that none is further from an entry than it was.
				b = b.add(f, joins[0].Size)
				if b.Signatures = append(b.Signatures, f.signatures...); f.End() >= joins[0].To {
					if joins = joins[1:]; !flush() {
						return
					}
				}
			case len(f.lines) == plain && (plain >= limit || f.Block.Compressed() && plain >= limit/3):
				if !flush() || !yield(&rewritten{stored: f.Block.Stored, notes: f.Notes}) {
					return
				}
			case b != nil && len(b.Lines)+len(f.lines) > limit && !flush():
				return
			default:
				b = b.add(f, max(limit, len(f.lines)))
				b.supersede(f.signatures)
			}
		}
		flush()
	}
}

// add returns b with a frame's entries, or for nil a new block with room for size bytes of lines.
func (b *rewritten) add(f *Frame, size int) *rewritten {
	if b == nil {
		b = &rewritten{Contents: pack.Contents{First: f.First, Lines: room.Make(size)}}
	}
	b.Lines, b.Count = append(b.Lines, f.lines...), b.Count+len(f.links)
	b.notes.join(&f.Notes)
	return b
}

// supersede adds signatures, and drops each that a later one in the block covers.
func (b *rewritten) supersede(signatures []pack.Signature) {
	for _, signature := range signatures {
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
	block, err := blockOf(&b.Contents)
	var lines []byte
	if err == nil {
		b.stored = block.Stored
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
	plain int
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
	k.name.End, k.name.Bytes, k.plain = f.End(), k.name.Bytes+f.Block.Size, k.plain+f.Block.PlainSize
	if k.blocks++; f.Block.PlainSize < k.s.FrameLimit && (!f.Block.Compressed() || f.Block.PlainSize < k.s.FrameLimit/8) {
		k.loose++
	}
	if k.name.Bytes >= int64(k.s.PackLimit) || k.blocks == maxBlocks || k.plain >= k.s.PlainLimit() {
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
