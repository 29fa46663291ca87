package mirror

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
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
	x.absent = r.Apply.Prunes || x.keep.Size == 0 && (x.to < known.Final || r.old.Shard(shard).Pruned)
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
	if part, err := r.origin.PinnedPart(known); err != nil || part > 0 {
		return err == nil, err
	}
	return r.origin.PrunedAway(known)
}

// declarePart stages the pin's last line, unless an earlier transfer has.
func (r *receiver) declarePart(known journal.ShardState, part journal.Mark) error {
	if declared, err := r.staged.Reader().PinnedPart(known); err != nil || declared == part.Size {
		return err
	}
	return r.staged.Files().ResetPin(known.Name, part, view.PartAction, "")
}
