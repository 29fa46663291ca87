package store

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
)

// extend runs c over the copy's entries from one seq and on into the origin's, which it stages.
func (r *receiver) extend(c *check, from uint64, x extension) error {
	o, sink := r.offers[c.shard], r.staged.Sink(c.shard)
	defer sink.discard()
	ended, err := c.extend(r.ctx, r.staged.Files(), o, x.keep, x.to, r.pieces(c.shard, from, x), func(f *frame) error {
		for _, blob := range f.notes.blobs {
			r.attached[blob.ID] = blob.Size
		}
		if r.done += f.end() - f.first; r.Progress != nil {
			r.Progress(r.done, max(r.done, r.total))
		}
		return sink.add(f)
	})
	if err != nil {
		return errors.Join(err, sink.flush()) // which the next transfer can use
	}
	if ended {
		gone, err := r.originPruned(r.state.Shard(c.shard))
		if err == nil {
			err = c.judgeEnd(r.origin.Files, o, r.state, gone)
		}
		if err != nil {
			return err
		}
	}
	if err := asError(c.result); err != nil {
		return r.originDamaged(err)
	}
	if err := sink.flush(); err != nil {
		return err
	}
	return r.advance(c, x)
}

// advance stages the pin and the ref of a shard that has passed.
func (r *receiver) advance(c *check, x extension) error {
	const longPin = 64 << 10
	reached := journal.Mark{Size: c.next, Tip: c.tip}
	stamp, err := disk.StampOf(r.stage, pin.Path(c.shard))
	if err != nil || reached == x.have && stamp.Exists() {
		return err
	}
	r.result.Shards = append(r.result.Shards, Advance{c.shard, x.have.Size, reached.Size, reached.Tip})
	if !r.local { // a store of objects keeps no log of the pin
		err = r.stage.Remove(pin.Path(c.shard))
	} else if stamp.Size() > longPin {
		err = pin.Thin(r.stage, c.shard)
	}
	if err != nil {
		return err
	}
	// A pin that outlived its pruned packs may be of a state that was cut since.
	last, err := r.pinned(c.shard)
	if err == nil && last.Size > reached.Size {
		err = r.stage.Remove(pin.Path(c.shard))
	}
	if err != nil {
		return err
	}
	return errors.Join(r.staged.resetPin(c.shard, reached, pin.Append, ""), r.staged.mergeLast(c.shard))
}

// pieces yields the copy's blocks from one seq, and then the new ones.
func (r *receiver) pieces(shard string, from uint64, x extension) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		if from < x.keep.Size {
			for pc := range r.staged.walk(shard, seqRange{from, x.keep.Size}, x.keep.Size) {
				if !yield(pc) {
					return
				}
			}
		}
		next, end, erase := x.keep.Size, uint64(unbounded), blanker(nil)
		if shard != journal.Shard {
			if erase = blanker(r.state.History(shard).Erased); new(r.state.Shard(shard)).Cutting() {
				end = x.to
			}
		}
		pass := func(pc piece) bool {
			// The walk says which block may start early: its first, and one that gc has merged meanwhile.
			if pc = erase(trimmed(pc, seqRange{pc.want.from, end})); pc.block != nil {
				next = pc.block.End()
			}
			return yield(pc)
		}
		if !r.replaySpare(shard, &next, x.to, pass) || next >= x.to {
			return
		}
		r.origin.walk(shard, seqRange{next, x.to}, x.to)(pass)
	}
}

// trimmed returns a piece to be decoded whole, whose block holds only the wanted
// entries. The origin may have joined them with others into one block.
func trimmed(pc piece, wanted seqRange) piece {
	b := pc.block
	if pc.want = (seqRange{0, unbounded}); b == nil || pc.damage != "" {
		return pc
	}
	from, to := max(b.First, wanted.from), min(b.End(), wanted.to)
	if from >= to || to-from == uint64(b.Count) {
		return pc
	}
	lines, err := b.Lines(nil)
	if err != nil || bytes.Count(lines, newline) != 2*b.Count {
		return pc // the check will say so
	}
	skip := func(entries uint64) (rest []byte) {
		rest = lines
		for range 2 * entries {
			_, rest = cutLine(rest)
		}
		return rest
	}
	kept := skip(from - b.First)
	contents := pack.Contents{First: from, Count: int(to - from), Lines: kept[:len(kept)-len(skip(to-b.First))],
		Signatures: slices.DeleteFunc(slices.Clone(b.Signatures), func(s pack.Signature) bool { return s.Last < from || s.Last >= to })}
	stored := contents.Encode(nil, true)
	if pc.block, err = pack.NewReader(bytes.NewReader(stored), int64(len(stored))).Block(0); err != nil {
		pc.block, pc.damage = nil, err.Error()
	}
	return pc
}

// packSink writes checked frames into closed packs, with their indexes.
type packSink struct {
	s      *Files
	shard  string
	temp   *disk.Temp
	name   closedPack
	index  pack.IndexBuilder
	blocks int
	// loose counts the blocks that a rewrite would join or compress.
	loose int
}

// Sink returns a writer of new packs for a shard.
func (s *Files) Sink(shard string) *packSink { return &packSink{s: s, shard: shard} }

func (k *packSink) add(f *frame) (err error) {
	const maxBlocks = 4096
	if k.temp == nil {
		*k = packSink{s: k.s, shard: k.shard, name: closedPack{shard: k.shard, first: f.first}}
		if k.temp, err = disk.NewTemp(k.s.FS); err != nil {
			return err
		}
	}
	if _, err := k.temp.Write(f.block.Stored); err != nil {
		k.discard()
		return err
	}
	k.index.Add(f.notes.span, f.block.Size, f.notes.digests)
	k.name.end, k.name.size = f.end(), k.name.size+f.block.Size
	if k.blocks++; !f.block.Compressed() || f.block.PlainSize < k.s.FrameLimit/8 {
		k.loose++
	}
	if k.name.size >= int64(k.s.PackLimit) || k.blocks == maxBlocks {
		return k.flush()
	}
	return nil
}

func (k *packSink) flush() error {
	if k.temp == nil {
		return nil
	}
	defer k.discard()
	if err := k.temp.Keep(k.name.path()); err != nil {
		return err
	}
	if 2*k.loose > k.blocks {
		return k.s.repack([]closedPack{k.name}, k.name.end)
	}
	return disk.WriteFile(k.s.FS, k.name.indexPath(), k.index.Encode())
}

func (k *packSink) discard() {
	if k.temp != nil {
		k.temp.Discard()
		k.temp = nil
	}
}

// mergeLast joins the newest packs while each is at most twice the size of those
// after it. So frequent small transfers leave few packs, and an entry is
// rewritten only a logarithmic number of times.
func (s *Files) mergeLast(shard string) error {
	l, err := s.listPacks(shard)
	if err != nil || len(l.closed) < 2 {
		return err
	}
	last := len(l.closed) - 1
	first, size := last, l.closed[last].size
	for ; first > 0 && l.closed[first-1].size <= 2*size && size+l.closed[first-1].size <= int64(s.PackLimit); first-- {
		size += l.closed[first-1].size
	}
	if first == last {
		return nil
	}
	return s.repack(l.closed[first:], l.closed[last].end)
}

// sparePack is a pack that an interrupted transfer staged. It spares the network
// and nothing else: it is checked again like anything from the origin.
type sparePack struct {
	closedPack
	file string
}

// findSpare notes the packs of earlier stages, and under the shard name "" the stages themselves.
func (r *receiver) findSpare() error {
	r.spare = map[string][]sparePack{}
	stages, err := disk.List(r.top, r.dir)
	for i := 0; i < len(stages) && err == nil; i++ {
		dir := path.Join(r.dir, stages[i].Name())
		r.spare[""] = append(r.spare[""], sparePack{file: dir})
		err = disk.Walk(r.top, path.Join(dir, packsDir), func(name string, _ int64) error {
			shard, file, _ := strings.Cut(strings.TrimPrefix(name, path.Join(dir, packsDir)+"/"), "/")
			if p, ok := parsePackName(shard, file); ok {
				r.spare[shard] = append(r.spare[shard], sparePack{p, name})
			}
			return nil
		})
	}
	return err
}

// replaySpare yields the spare packs that go on from next, and removes each after it.
func (r *receiver) replaySpare(shard string, next *uint64, to uint64, yield func(piece) bool) (more bool) {
	spare := r.staged.On(r.top)
	for {
		i := slices.IndexFunc(r.spare[shard], func(p sparePack) bool { return p.first == *next && p.end <= to })
		if i < 0 {
			return true
		}
		name := r.spare[shard][i]
		r.spare[shard] = slices.Delete(r.spare[shard], i, i+1)
		for pc := range spare.walkFile(name.file, name.closedPack, unbounded) {
			if !yield(pc) || pc.err != nil {
				return false
			}
		}
		if err := r.top.Remove(name.file); err != nil {
			yield(piece{err: err})
			return false
		}
	}
}

// openBlob opens a blob in an earlier stage, or else at the origin.
func (r *receiver) openBlob(id objects.ID) (io.ReadCloser, int64, error) {
	for _, stage := range r.spare[""] {
		files, err := r.top.Chroot(stage.file)
		if err != nil {
			return nil, 0, err
		}
		if plain, size, err := objects.OpenBlob(files, id); !errors.Is(err, fault.ErrNotFound) {
			return plain, size, err
		}
	}
	// A server that cannot seek sends the whole file before its trailer can be read.
	stored, err := disk.StampOf(r.origin.FS, objects.BlobPath(id))
	if size := r.attached[id]; err == nil && stored.Size()-size > size/64+1024 {
		err = fault.Damaged("%s has %d bytes, and its entry says that it holds %d", objects.BlobPath(id), stored.Size(), size)
	}
	if err != nil {
		return nil, 0, err
	}
	return objects.OpenBlob(r.origin.FS, id)
}
