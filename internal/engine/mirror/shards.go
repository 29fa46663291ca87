package mirror

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// extension is how one shard of the copy will change.
type extension struct {
	// have is what the copy holds, and keep what a truncation leaves of that.
	have, keep journal.Mark
	// to is the size to reach. The block that reaches it may go further.
	to     uint64
	reason string
	// erased are the entries past keep whose bodies the copy holds and the origin destroyed.
	erased []verdict.Range
	// absent means that the shard will stand on its tombstone alone.
	absent bool
	// part means that the shard is pruned, and the copy keeps less than was sealed.
	part bool
}

// plan holds the origin to what the copy has of a shard.
func (r *receiver) plan(shard string) (x extension, err error) {
	known, o := r.state.Shard(shard), r.offers[shard]
	if x.have, err = r.held(shard); err != nil {
		return x, err
	}
	if err := r.planCut(shard, &x); err != nil {
		return x, err
	}
	gone, err := r.originPruned(known)
	if err != nil {
		return x, err
	}
	if x.to = x.keep.Size; gone {
		err = r.compareToClaims(shard, x.keep)
	} else {
		x.to, err = max(x.to, o.Last.Size, known.Reached.Size), r.compare(shard, x.keep)
	}
	if err != nil {
		return x, err
	}
	if known.Cutting() {
		x.to = min(x.to, known.Vouched.Size)
	}
	if !known.Pruned {
		return x, nil
	}
	prunes, err := r.mayPrune(shard, x)
	if err != nil {
		return x, err
	}
	x.absent = prunes || x.keep.Size == 0 && (x.to < known.Final || r.old.Shard(shard).Pruned)
	if !x.absent {
		x.part = x.to < known.Final
		r.settings.KeptShards = append(r.settings.KeptShards, shard)
	}
	if x.keep.Size > 0 {
		r.list(Removal{Kind: RemovalPrune, Shard: shard, Entries: []verdict.Range{{Last: x.keep.Size - 1}}, Applied: x.absent})
	} else if x.absent && slices.Contains(r.remembered.KeptShards, shard) { // and lost since
		r.list(Removal{Kind: RemovalPrune, Shard: shard, Entries: []verdict.Range{{Last: max(known.Final, 1) - 1}}, Applied: true})
	}
	return x, nil
}

// mayPrune keeps what the copy still has of a pruned shard, if that has been held since.
func (r *receiver) mayPrune(shard string, x extension) (bool, error) {
	if !r.Apply.Prunes || x.keep.Size == 0 {
		return r.Apply.Prunes, nil
	}
	_, err := store.Clear(r.staged.Reader().View, r.state, shard, 0)
	if errors.Is(err, fault.ErrRefused) {
		r.result.Notes = append(r.result.Notes, "a prune was not applied: "+err.Error())
		return false, nil
	}
	return err == nil, err
}

// held returns the entries of a shard that the copy holds, having checked the last.
func (r *receiver) held(shard string) (journal.Mark, error) {
	have, err := r.pinned(shard)
	if err != nil {
		return have, err
	}
	l, err := r.staged.Files().ListPacks(shard)
	if err == nil && len(l.Closed) == 0 && slices.Contains(r.remembered.KeptShards, shard) && !r.Apply.Prunes {
		return have, fault.Damaged("the copy in %s has lost shard %q, which it kept when an admin pruned it", r.base.Root(), shard).
			WithHint("put its packs back from another copy, or accept the prune with --apply-prunes")
	}
	if err != nil || len(l.Closed) == 0 && (have.Size == 0 || r.old.Shard(shard).Pruned) {
		return journal.Mark{}, err
	}
	if len(l.Closed) == 0 || l.Closed[len(l.Closed)-1].End != have.Size {
		return have, r.copyDamaged(fmt.Errorf("the packs of shard %q do not end at its pin", shard))
	}
	if !r.local { // it is read only if the shard moves on, and checked then
		return have, nil
	}
	found, err := r.ownMark(shard, have.Size)
	if err == nil && found != have {
		err = r.copyDamaged(fmt.Errorf("the last entry of shard %q is not the pinned one", shard))
	}
	return have, err
}

func (r *receiver) ownMark(shard string, size uint64) (journal.Mark, error) {
	if size == 0 {
		return journal.Mark{}, nil
	}
	tip, err := r.staged.Files().IDAt(shard, size-1)
	if errors.Is(err, fault.ErrDamaged) {
		err = r.copyDamaged(err)
	}
	return journal.Mark{Size: size, Tip: tip}, err
}

func (r *receiver) takeShard(shard string, x extension) error {
	known := r.state.Shard(shard)
	if err := r.giveUp(shard, x); err != nil || x.absent {
		return err
	}
	from, tree := r.recheckFrom(shard, x)
	end := uint64(seqs.Unbounded)
	if x.part {
		end = x.to
		if err := r.declarePart(known, x.keep); err != nil {
			return err
		}
	}
	if x.to == 0 && known.Truncations == 0 || !r.local && x.to == x.have.Size && x.keep == x.have && x.to > 0 {
		return nil
	}
	c := chain.ShardExtension(r.state, shard, from, end, tree)
	err := r.extend(c, from, x)
	if c.Peaks != nil {
		r.caches[peaksFile(shard)] = c.Peaks
	}
	if err == nil && x.part { // after a truncation, the pin has moved on
		err = r.declarePart(known, x.keep)
	}
	return err
}

// recheckFrom returns the first entry of the copy that the new journal records
// bear on. With none, it is the last, from which the chain goes on. If that is
// not entry 0 and there are roots to check, it also returns the tree so far.
func (r *receiver) recheckFrom(shard string, x extension) (uint64, *merkle.Tree) {
	from := max(x.keep.Size, 1) - 1
	if !r.local {
		return from, nil
	}
	ended := func(k journal.Key) bool { now, _ := r.state.Key(k.Public); return now.Status != k.Status }
	if slices.ContainsFunc(r.old.Keys, ended) || !maps.Equal(r.old.Shard(shard).Cutoffs, r.state.Shard(shard).Cutoffs) ||
		len(r.old.History(journal.Shard).Cuts) != len(r.state.History(journal.Shard).Cuts) {
		return 0, nil
	}
	rooted := false
	for _, claim := range r.state.History(shard).Claims {
		if claim.Record >= r.old.At.Size {
			from, rooted = min(from, claim.Size-1), rooted || !claim.Root.IsZero()
		}
	}
	if !rooted {
		return from, nil
	}
	head := verify.LastHead(r.state.History(shard), r.old.At.Size)
	if tree := r.treeAt(shard, head); tree != nil && head.Size > 1 && head.Size-1 <= from {
		return head.Size - 1, tree
	}
	return 0, nil
}

// originPruned reports whether the origin has nothing to give of a pruned shard.
func (r *receiver) originPruned(known journal.ShardState) (bool, error) {
	if part, err := view.PinnedPart(r.origin.Files, known); err != nil || part > 0 {
		return err == nil, err
	}
	return r.origin.PrunedAway(known)
}

// declarePart stages the pin's last line, unless an earlier transfer has.
func (r *receiver) declarePart(known journal.ShardState, part journal.Mark) error {
	if declared, err := view.PinnedPart(r.staged.Files(), known); err != nil || declared == part.Size {
		return err
	}
	return r.staged.Files().ResetPin(known.Name, part, view.PartAction, "")
}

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
