package mirror

import (
	"errors"
	"io"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// extend runs c over the copy's entries from one seq and on into the origin's, which it stages.
func (r *receiver) extend(c *chain.Check, from uint64, x extension) error {
	o, sink := r.offers[c.Shard], r.staged.Files().Sink(c.Shard)
	defer sink.Discard()
	ended, err := c.Extend(r.ctx, r.staged.Files(), o, x.keep, x.to, r.pieces(c.Shard, from, x), func(f *chain.Frame) error {
		for _, blob := range f.Notes.Blobs {
			r.attached[blob.ID] = blob.Size
		}
		if r.done += f.End() - f.First; r.Progress != nil {
			r.Progress(r.done, max(r.done, r.total))
		}
		return sink.Add(f)
	})
	if err != nil {
		return errors.Join(err, sink.Flush()) // which the next transfer can use
	}
	if ended {
		gone, err := r.originPruned(r.state.Shard(c.Shard))
		if err == nil {
			err = c.JudgeEnd(r.origin.Files, o, r.state, gone)
		}
		if err != nil {
			return err
		}
	}
	if err := chain.AsError(c.Result); err != nil {
		return r.originDamaged(err)
	}
	if err := sink.Flush(); err != nil {
		return err
	}
	return r.advance(c, x)
}

// advance stages the pin and the ref of a shard that has passed.
func (r *receiver) advance(c *chain.Check, x extension) error {
	const longPin = 64 << 10
	reached := journal.Mark{Size: c.Next, Tip: c.Tip}
	stamp, err := disk.StampOf(r.stage, pin.Path(c.Shard))
	if err != nil || reached == x.have && stamp.Exists() {
		return err
	}
	r.result.Shards = append(r.result.Shards, Advance{c.Shard, x.have.Size, reached.Size, reached.Tip})
	if !r.local { // a store of objects keeps no log of the pin
		err = r.stage.Remove(pin.Path(c.Shard))
	} else if stamp.Size() > longPin {
		err = pin.Thin(r.stage, c.Shard)
	}
	if err != nil {
		return err
	}
	// A pin that outlived its pruned packs may be of a state that was cut since.
	last, err := r.pinned(c.Shard)
	if err == nil && last.Size > reached.Size {
		err = r.stage.Remove(pin.Path(c.Shard))
	}
	if err != nil {
		return err
	}
	return errors.Join(r.staged.Files().ResetPin(c.Shard, reached, pin.Append, ""), r.staged.Files().MergeLast(c.Shard))
}

// pieces yields the copy's blocks from one seq, and then the new ones.
func (r *receiver) pieces(shard string, from uint64, x extension) iter.Seq[chain.Piece] {
	return func(yield func(chain.Piece) bool) {
		if from < x.keep.Size {
			for pc := range r.staged.Files().Walk(shard, seqs.Span{From: from, To: x.keep.Size}, x.keep.Size) {
				if !yield(pc) {
					return
				}
			}
		}
		next, end, erase := x.keep.Size, uint64(seqs.Unbounded), chain.Blanker(nil)
		if shard != journal.Shard {
			if erase = chain.Blanker(r.state.History(shard).Erased); new(r.state.Shard(shard)).Cutting() {
				end = x.to
			}
		}
		pass := func(pc chain.Piece) bool {
			// The walk says which block may start early: its first, and one that gc has merged meanwhile.
			if pc = erase(chain.Trimmed(pc, seqs.Span{From: pc.Want.From, To: end})); pc.Block != nil {
				next = pc.Block.End()
			}
			return yield(pc)
		}
		if !r.replaySpare(shard, &next, x.to, pass) || next >= x.to {
			return
		}
		r.origin.Files.Walk(shard, seqs.Span{From: next, To: x.to}, x.to)(pass)
	}
}

// sparePack is a pack that an interrupted transfer staged. It spares the network
// and nothing else: it is checked again like anything from the origin.
type sparePack struct {
	chain.PackName
	file string
}

// findSpare notes the packs of earlier stages, and under the shard name "" the stages themselves.
func (r *receiver) findSpare() error {
	r.spare = map[string][]sparePack{}
	stages, err := disk.List(r.top, r.dir)
	for i := 0; i < len(stages) && err == nil; i++ {
		dir := path.Join(r.dir, stages[i].Name())
		r.spare[""] = append(r.spare[""], sparePack{file: dir})
		err = disk.Walk(r.top, path.Join(dir, chain.PacksDir), func(name string, _ int64) error {
			shard, file, _ := strings.Cut(strings.TrimPrefix(name, path.Join(dir, chain.PacksDir)+"/"), "/")
			if p, ok := chain.ParsePackName(shard, file); ok {
				r.spare[shard] = append(r.spare[shard], sparePack{p, name})
			}
			return nil
		})
	}
	return err
}

// replaySpare yields the spare packs that go on from next, and removes each after it.
func (r *receiver) replaySpare(shard string, next *uint64, to uint64, yield func(chain.Piece) bool) (more bool) {
	spare := r.staged.Files().On(r.top)
	for {
		i := slices.IndexFunc(r.spare[shard], func(p sparePack) bool { return p.First == *next && p.End <= to })
		if i < 0 {
			return true
		}
		name := r.spare[shard][i]
		r.spare[shard] = slices.Delete(r.spare[shard], i, i+1)
		for pc := range spare.WalkFile(name.file, name.PackName, seqs.Unbounded) {
			if !yield(pc) || pc.Err != nil {
				return false
			}
		}
		if err := r.top.Remove(name.file); err != nil {
			yield(chain.Piece{Err: err})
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
	stored, err := disk.StampOf(r.origin.Files.FS, objects.BlobPath(id))
	if size := r.attached[id]; err == nil && stored.Size()-size > size/64+1024 {
		err = fault.Damaged("%s has %d bytes, and its entry says that it holds %d", objects.BlobPath(id), stored.Size(), size)
	}
	if err != nil {
		return nil, 0, err
	}
	return objects.OpenBlob(r.origin.Files.FS, id)
}
