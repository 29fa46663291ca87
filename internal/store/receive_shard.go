package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/journal"
	"github.com/dsmlog/dsm/internal/merkle"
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
	// absent means that the shard will stand on its tombstone alone.
	absent bool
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
	gone, err := r.origin.prunedAway(known)
	if err != nil {
		return x, err
	}
	if x.to = x.keep.Size; gone {
		err = r.compareToClaims(shard, x.keep)
	} else {
		x.to, err = max(x.to, o.pin.Size, known.Reached.Size), r.compare(shard, x.keep)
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
	// Part of a pruned shard cannot be checked against its tombstone, so it cannot stay.
	x.absent = r.Apply.Prunes || x.to < known.Final || x.keep.Size == 0 && r.old.Shard(shard).Pruned
	if x.keep.Size > 0 {
		r.list(Removal{Kind: RemovalPrune, Shard: shard, Entries: []verdict.Range{{Last: x.keep.Size - 1}}, Applied: x.absent})
	}
	return x, nil
}

func (r *receiver) list(removal Removal) { r.result.Removals = append(r.result.Removals, removal) }

// held returns the entries of a shard that the copy holds, having checked the last.
func (r *receiver) held(shard string) (journal.Mark, error) {
	have, err := r.pinned(shard)
	if err != nil {
		return have, err
	}
	l, err := r.view.listPacks(shard)
	if err != nil || len(l.closed) == 0 && (have.Size == 0 || r.old.Shard(shard).Pruned) {
		return journal.Mark{}, err
	}
	if len(l.closed) == 0 || l.closed[len(l.closed)-1].end != have.Size {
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
	tip, err := r.view.idAt(shard, size-1)
	if errors.Is(err, fault.ErrDamaged) {
		err = r.copyDamaged(err)
	}
	return journal.Mark{Size: size, Tip: tip}, err
}

// planCut finds the lowest of the truncations that are new to the copy.
func (r *receiver) planCut(shard string, x *extension) (err error) {
	x.keep = x.have
	cuts := r.state.History(shard).Cuts
	for _, cut := range cuts[min(len(r.old.History(shard).Cuts), len(cuts)):] {
		if cut.NewSize < x.keep.Size {
			x.keep, x.reason = cut.Left, cut.Reason
		}
	}
	if x.keep != x.have {
		r.list(Removal{RemovalTruncation, shard, []verdict.Range{{First: x.keep.Size, Last: x.have.Size - 1}}, x.reason, true})
		x.keep, err = r.ownMark(shard, x.keep.Size)
	}
	return err
}

// refuseUnconsented stops a transfer that could go on only by removing entries.
func (r *receiver) refuseUnconsented() error {
	var orders, flags []string
	for _, removal := range r.result.Removals {
		if removal.Kind == RemovalTruncation && !r.Apply.Truncations || removal.Kind == RemovalPrune && removal.Applied && !r.Apply.Prunes {
			orders, flags = append(orders, removal.String()), append(flags, "--apply-"+removal.Kind+"s")
		}
	}
	if len(orders) == 0 {
		return nil
	}
	return fault.Refused("%s cannot follow without giving up entries, so it is unchanged. An admin signed:\n  %s", r.base.Root(), strings.Join(orders, "\n  ")).
		WithHint("to accept that, run again with %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(flags))), " "))
}

func (r *receiver) takeShard(shard string, x extension) error {
	known, history := r.state.Shard(shard), r.state.History(shard)
	if x.absent {
		delete(r.settings.Kept, shard)
		return nil // applyRemovals drops the packs, once it can tell who uses which blob
	}
	if x.keep != x.have {
		if err := r.cutCopy(shard, x); err != nil {
			return err
		}
	}
	// What arrives now comes without its erased bodies.
	kept := slices.Concat(r.settings.Kept[shard], subtract(history.Erased, r.old.History(shard).Erased))
	if r.settings.Kept[shard] = without(joined(kept), seqRange{x.keep.Size, unbounded}); len(r.settings.Kept[shard]) == 0 {
		delete(r.settings.Kept, shard)
	}
	from, tree := r.recheckFrom(shard, x)
	c := &check{shard: shard, identity: r.state.Identity, state: r.state, erased: history.IsErased, want: seqRange{from: from}, tree: tree}
	c.claims = slices.DeleteFunc(slices.Clone(history.Claims), func(claim journal.Claim) bool { return claim.Size <= from })
	if x.to == 0 && known.Truncations == 0 || !r.local && x.to == x.have.Size && x.keep == x.have && x.to > 0 {
		return nil
	}
	err := r.extend(c, x)
	if c.peaks != nil {
		r.caches[peaksFile(shard)] = c.peaks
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
	head := lastHead(r.state.History(shard), r.old.At.Size)
	if tree := r.treeAt(shard, head); tree != nil && head.Size > 1 && head.Size-1 <= from {
		return head.Size - 1, tree
	}
	return 0, nil
}

// cutCopy applies a truncation. A mirror keeps what is cut in its quarantine. A
// copy that is pushed to does not, since no erasure could find it there.
func (r *receiver) cutCopy(shard string, x extension) error {
	if r.settings.Origin == "" {
		sc := scope{shard: shard, seqRange: seqRange{x.keep.Size, x.have.Size}, pin: pin.Line{Size: x.have.Size, Tip: x.have.Tip}}
		for record, err := range r.view.readScope(sc, &Query{Match: func(r *objects.Record) bool { return len(r.Blobs) > 0 }}) {
			if err != nil {
				return err
			}
			for _, blob := range record.Blobs {
				r.orphaned[blob.ID] = true
			}
		}
	}
	cut := &journal.Truncation{Shard: shard, New: x.keep, Reason: x.reason}
	if err := r.view.cut(cut, "cut-"+r.view.now().Format(labelTime)); err != nil || r.settings.Origin != "" {
		return err
	}
	return disk.Walk(r.stage, quarantineDir, func(name string, _ int64) error { return r.stage.Remove(name) })
}

// followJournalCut looks, after a conflict in the journal, for an admin's
// truncation that explains it. It returns what that leaves of the copy's journal.
func (r *receiver) followJournalCut(have journal.Mark, problem error) (journal.Mark, error) {
	if _, isConflict := errors.AsType[*conflict](problem); !isConflict {
		return have, problem
	}
	theirs, err := r.origin.replaySteadily()
	if err != nil {
		return have, err
	}
	cuts := theirs.History(journal.Shard).Cuts
	for _, cut := range cuts {
		if theirs.err() != nil || cut.NewSize >= have.Size {
			break
		}
		left, err := r.ownMark(journal.Shard, cut.NewSize)
		if err != nil {
			return have, err
		}
		// The record of a cut directly follows what it leaves.
		next, err := r.ownMark(journal.Shard, cut.NewSize+1)
		record, recordErr := r.origin.idAt(journal.Shard, cut.NewSize)
		if err = errors.Join(err, recordErr); err != nil {
			return have, err
		}
		if left != cut.Left || next.Tip == record {
			continue
		}
		r.list(Removal{RemovalTruncation, journal.Shard, []verdict.Range{{First: left.Size, Last: have.Size - 1}}, cut.Reason, true})
		if err := r.refuseUnconsented(); err != nil {
			return have, err
		}
		r.old = journal.NewState()
		if _, err := r.view.replay(r.old, left.Size); err != nil {
			return have, err
		}
		return left, r.cutCopy(journal.Shard, extension{have: have, keep: left, reason: cut.Reason})
	}
	return have, problem
}

// applyRemovals carries out the prunes and erasures that have consent, and lists the erasures.
func (r *receiver) applyRemovals() error {
	for _, removal := range r.result.Removals {
		if removal.Kind == RemovalPrune && removal.Applied {
			if err := r.view.prune(r.state, removal.Shard); err != nil {
				return err
			}
		}
	}
	if _, err := r.view.removeUnusedBlobs(r.state, sortedIDs(r.orphaned), ""); err != nil {
		return err
	}
	for _, shard := range slices.Sorted(maps.Keys(r.settings.Kept)) {
		if r.list(Removal{Kind: RemovalErasure, Shard: shard, Entries: r.settings.Kept[shard], Applied: r.Apply.Erasures}); r.Apply.Erasures {
			if err := r.erase(shard); err != nil {
				return err
			}
		}
	}
	if !slices.ContainsFunc(r.result.Removals, func(r Removal) bool { return r.Applied }) {
		return nil
	}
	// A reader who misses something looks again only if the journal's files have changed.
	return pin.Thin(r.stage, journal.Shard)
}

func (r *receiver) erase(shard string) error {
	// The settings only say where to look. The journal alone says what may go.
	kept := r.settings.Kept[shard]
	entries := subtract(kept, subtract(kept, r.state.History(shard).Erased))
	left, err := r.view.destroy(r.state, &journal.Erasure{Shard: shard, Entries: entries}, nil)
	if err != nil {
		return err
	} else if left != nil {
		return r.copyDamaged(left)
	}
	delete(r.settings.Kept, shard)
	quarantined, err := disk.List(r.stage, quarantineDir+"/"+shard)
	if len(quarantined) > 0 {
		r.result.Notes = append(r.result.Notes, fmt.Sprintf("%s/%s in the mirror holds cut entries, which an erasure by text, session or time may also have meant", quarantineDir, shard))
	}
	return err
}

// joined sorts ranges that do not overlap, and joins those that touch.
func joined(ranges []verdict.Range) (all []verdict.Range) {
	slices.SortFunc(ranges, func(a, b verdict.Range) int { return int(a.First - b.First) })
	for _, r := range ranges {
		all = extend(all, r)
	}
	return all
}

// subtract returns the entries of from that are not in gone. Both are in order.
func subtract(from, gone []verdict.Range) (left []verdict.Range) {
	for _, r := range from {
		for len(gone) > 0 && gone[0].Last < r.First {
			gone = gone[1:]
		}
		for i := 0; i < len(gone) && gone[i].First <= r.Last; i++ {
			if gone[i].First > r.First {
				left = append(left, verdict.Range{First: r.First, Last: gone[i].First - 1})
			}
			r.First = gone[i].Last + 1
		}
		if r.First <= r.Last {
			left = append(left, r)
		}
	}
	return left
}
