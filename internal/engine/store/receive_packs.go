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
	"github.com/dsmlog/dsm/verdict"
)

var errRejected = errors.New("the check has failed")

// extend runs c over the copy's entries from c.want.from and on into the
// origin's. Each new block is staged once it has passed, so a dishonest origin
// is stopped at its first false block.
func (r *receiver) extend(c *check, x extension) error {
	o, sink := r.offers[c.shard], &packSink{s: r.view, shard: c.shard}
	defer sink.discard()
	c.result, c.trusted, c.want.to = verdict.NewShard(c.shard, verdict.TrustRepository), x.keep.Size, unbounded
	if c.pin = o.pin; o.pin.Size < x.keep.Size || o.pin.Size > x.to {
		c.pin = pin.Line{Size: x.keep.Size, Tip: x.keep.Tip}
	}
	c.ref, c.pieces = o.ref, r.pieces(c.shard, c.want.from, x)
	c.taken = func(f *frame) error { return r.stageFrame(c, f, x.keep.Size, sink) }
	err := c.follow(r.ctx, r.view)
	if err != nil && !errors.Is(err, errRejected) {
		return errors.Join(err, sink.flush()) // which the next transfer can use
	}
	if err == nil {
		if err := r.judgeEnd(c, o); err != nil {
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

func (r *receiver) stageFrame(c *check, f *frame, keep uint64, sink *packSink) error {
	if c.next > keep {
		c.reportUnsigned(c.next) // an honest block ends on a signature
	}
	if c.result.Status != verdict.OK {
		return errRejected
	}
	if c.next <= keep {
		return nil
	}
	for _, blob := range f.notes.blobs {
		r.attached[blob.ID] = blob.Size
	}
	if r.done += uint64(len(f.links)); r.Progress != nil {
		r.Progress(r.done, max(r.done, r.total))
	}
	return sink.add(f)
}

// judgeEnd applies the rules that a verifier of the origin would, so that a copy
// does not pass where its origin fails.
func (r *receiver) judgeEnd(c *check, o *offer) error {
	known := r.state.Shard(c.shard)
	judgeCreation(c, known)
	judgeSeal(c, known)
	if gone, err := r.originPruned(known); err != nil || gone || known.Cutting() {
		return err
	}
	if !o.whole || c.want.from > 0 {
		c.ref = objects.ID{}
	}
	if !c.ref.IsZero() && !c.refSeen { // a power cut may have kept the ref and not the pin
		for f := range (&decoding{shard: c.shard}).frames(r.origin.walk(c.shard, seqRange{c.next, unbounded}, 0)) {
			if f.err != nil {
				return f.err
			}
			if c.refSeen = slices.ContainsFunc(f.links, func(l link) bool { return l.id == c.ref }); c.refSeen || !f.open {
				break
			}
		}
	}
	o.judge(c, r.state.History(c.shard).Cuts)
	return nil
}

// judgeOffer is judgeEnd for a shard of which nothing is read.
func (r *receiver) judgeOffer(shard string, o *offer) error {
	c := &check{shard: shard, result: verdict.NewShard(shard, verdict.TrustRepository)}
	if o.judge(c, nil); c.result.Status != verdict.OK {
		return r.originDamaged(asError(c.result))
	}
	return nil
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
	return errors.Join(r.view.resetPin(c.shard, reached, pin.Append, ""), r.view.mergeLast(c.shard))
}

// pieces yields the copy's blocks from one seq, and then the new ones.
func (r *receiver) pieces(shard string, from uint64, x extension) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		if from < x.keep.Size {
			for pc := range r.view.walk(shard, seqRange{from, x.keep.Size}, x.keep.Size) {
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
	s      *Store
	shard  string
	temp   *disk.Temp
	name   closedPack
	index  pack.IndexBuilder
	blocks int
	// loose counts the blocks that a rewrite would join or compress.
	loose int
}

func (k *packSink) add(f *frame) (err error) {
	const maxBlocks = 4096
	if k.temp == nil {
		*k = packSink{s: k.s, shard: k.shard, name: closedPack{shard: k.shard, first: f.first}}
		if k.temp, err = disk.NewTemp(k.s.fs); err != nil {
			return err
		}
	}
	if _, err := k.temp.Write(f.block.Stored); err != nil {
		k.discard()
		return err
	}
	k.index.Add(f.notes.span, f.block.Size, f.notes.digests)
	k.name.end, k.name.size = f.end(), k.name.size+f.block.Size
	if k.blocks++; !f.block.Compressed() || f.block.PlainSize < k.s.options.FrameLimit/8 {
		k.loose++
	}
	if k.name.size >= int64(k.s.options.PackLimit) || k.blocks == maxBlocks {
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
	return disk.WriteFile(k.s.fs, k.name.indexPath(), k.index.Encode())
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
func (s *Store) mergeLast(shard string) error {
	l, err := s.listPacks(shard)
	if err != nil || len(l.closed) < 2 {
		return err
	}
	last := len(l.closed) - 1
	first, size := last, l.closed[last].size
	for ; first > 0 && l.closed[first-1].size <= 2*size && size+l.closed[first-1].size <= int64(s.options.PackLimit); first-- {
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
	spare := newStore(r.top, r.view.options)
	for more = true; more; {
		i := slices.IndexFunc(r.spare[shard], func(p sparePack) bool { return p.first == *next && p.end <= to })
		if i < 0 {
			break
		}
		name := r.spare[shard][i]
		r.spare[shard] = slices.Delete(r.spare[shard], i, i+1)
		p, err := spare.openPackFile(name.file, name.closedPack)
		if err == nil {
			spare.walkPack(p, unbounded)(func(pc piece) bool { more = yield(pc); return more })
			if p.close(); more {
				err = r.top.Remove(name.file)
			}
		}
		if err != nil {
			yield(piece{err: err})
			return false
		}
	}
	return more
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
	stored, err := disk.StampOf(r.origin.fs, objects.BlobPath(id))
	if size := r.attached[id]; err == nil && stored.Size()-size > size/64+1024 {
		err = fault.Damaged("%s has %d bytes, and its entry says that it holds %d", objects.BlobPath(id), stored.Size(), size)
	}
	if err != nil {
		return nil, 0, err
	}
	return objects.OpenBlob(r.origin.fs, id)
}
