package mirror

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

func (r *receiver) list(removal Removal) { r.result.Removals = append(r.result.Removals, removal) }

// quarantines reports whether the copy keeps what is cut. One that is pushed to
// does not, since nobody is there to look after it.
func (r *receiver) quarantines() bool { return r.settings.Origin != "" }

// undestroyed returns those of some erased entries, among a shard's first, whose
// bodies the copy still holds. What arrives later comes without them.
func (r *receiver) undestroyed(shard string, erased []verdict.Range, size uint64) []verdict.Range {
	destroyed := seqs.Subtract(r.old.History(shard).Erased, r.remembered.Kept[shard])
	return seqs.Without(seqs.Subtract(erased, destroyed), seqs.Span{From: size, To: seqs.Unbounded})
}

// planCut finds the lowest of the truncations that are new to the copy.
func (r *receiver) planCut(shard string, x *extension) (err error) {
	x.keep = x.have
	cuts := r.state.History(shard).Cuts
	for _, cut := range cuts[min(len(r.old.History(shard).Cuts), len(cuts)):] {
		if cut.NewSize < x.keep.Size {
			x.erased = append(r.undestroyed(shard, cut.Erased, x.keep.Size), x.erased...)
			x.keep, x.reason = cut.Left, cut.Reason
		}
	}
	if x.keep == x.have {
		return nil
	}
	if len(x.erased) > 0 && r.quarantines() { // where no later flag could find them
		r.list(Removal{Kind: RemovalErasure, Shard: shard, Entries: x.erased, Applied: true})
	}
	r.list(Removal{RemovalTruncation, shard, []verdict.Range{{First: x.keep.Size, Last: x.have.Size - 1}}, x.reason, true})
	x.keep, err = r.ownMark(shard, x.keep.Size)
	return err
}

// refuseUnconsented stops a transfer that could go on only by removing entries.
func (r *receiver) refuseUnconsented() error {
	given := map[string]bool{RemovalErasure: r.Apply.Erasures, RemovalTruncation: r.Apply.Truncations, RemovalPrune: r.Apply.Prunes}
	var orders, flags []string
	for _, removal := range r.result.Removals {
		if removal.Applied && !given[removal.Kind] {
			orders, flags = append(orders, removal.String()), append(flags, "--apply-"+removal.Kind+"s")
		}
	}
	if len(orders) == 0 {
		return nil
	}
	return fault.Refused("%s cannot follow without giving up entries, so it is unchanged. An admin signed:\n  %s", r.base.Root(), strings.Join(orders, "\n  ")).
		WithHint("to accept that, run again with %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(flags))), " "))
}

// giveUp stages a shard's truncation and prune, and notes the erased bodies that remain.
func (r *receiver) giveUp(shard string, x extension) error {
	if x.keep != x.have {
		if err := r.cutCopy(shard, x); err != nil {
			return err
		}
	}
	history := r.state.History(shard)
	kept := r.undestroyed(shard, history.Erased, x.keep.Size)
	quarantined, err := disk.List(r.stage, path.Join(chain.QuarantineDir, shard))
	if err != nil {
		return err
	}
	if len(kept) > 0 && (!x.absent || len(quarantined) > 0) {
		r.settings.Kept[shard] = kept
	}
	newErasure := func(c journal.Claim) bool { return c.Record >= r.old.At.Size && c.Type == new(journal.Erasure).Type() }
	if len(quarantined) > 0 && (len(kept)+len(x.erased) > 0 || slices.ContainsFunc(history.Claims, newErasure)) {
		r.result.Notes = append(r.result.Notes, fmt.Sprintf(
			"%s/%s in the mirror holds cut entries and their attachments, which an erasure by text, session or time may also have meant", chain.QuarantineDir, shard))
	}
	if !x.absent || x.keep.Size == 0 && !slices.Contains(r.remembered.KeptShards, shard) {
		return nil
	}
	if history, err = r.staged.Reader().History(shard); err != nil { // only the whole one lists the blobs
		return err
	}
	for _, id := range history.Tombstone.Blobs {
		r.orphaned[id] = true
	}
	// The tombstone does not name the blobs of bodies that were erased before the seal.
	if err := r.orphan(shard, kept); err != nil {
		return err
	}
	return r.removeAll(chain.PackDir(shard))
}

func (r *receiver) removeAll(dir string) error {
	return disk.Walk(r.stage, dir, func(name string, _ int64) error { return r.stage.Remove(name) })
}

// orphan notes the blobs of entries that the copy is about to give up. It judges
// none of them, since the new journal no longer speaks for them.
func (r *receiver) orphan(shard string, entries []verdict.Range) error {
	if len(entries) == 0 {
		return nil
	}
	attaches := func(r *objects.Record) bool { return len(r.Blobs) > 0 && seqs.Has(entries, r.Seq) }
	span := seqs.Span{From: entries[0].First, To: entries[len(entries)-1].Last + 1}
	for f := range chain.Decode(shard, &chain.Query{Match: attaches}, r.staged.Files().Fetch(shard, chain.Whole(span), false)) {
		if f.Err != nil {
			return f.Err
		} else if f.Damage != "" {
			return r.copyDamaged(fmt.Errorf("%s: %s", f.File, f.Damage))
		}
		for _, record := range f.Records {
			for _, blob := range record.Blobs {
				r.orphaned[blob.ID] = true
			}
		}
	}
	return nil
}

// cutCopy applies a truncation.
func (r *receiver) cutCopy(shard string, x extension) error {
	lost := x.erased
	if !r.quarantines() {
		lost = []verdict.Range{{First: x.keep.Size, Last: x.have.Size - 1}}
	}
	err := r.orphan(shard, lost)
	if err == nil && r.quarantines() && len(lost) > 0 {
		err = r.erase(r.old, shard, lost)
	}
	if err != nil {
		return err
	}
	cut := &journal.Truncation{Shard: shard, New: x.keep, Reason: x.reason}
	if err := r.staged.Files().Cut(cut, r.staged.Files().CutLabel()); err != nil || r.quarantines() {
		return err
	}
	return r.removeAll(chain.QuarantineDir)
}

// followJournalCut looks, after a conflict in the journal, for an admin's truncation
// that explains it. It returns the prefix that ends with that record.
func (r *receiver) followJournalCut(have journal.Mark, problem error) (none journal.Mark, _ error) {
	if !IsConflict(problem) {
		return none, problem
	}
	theirs, err := r.origin.ReplaySteadily()
	if err != nil {
		return none, err
	}
	for _, cut := range theirs.History(journal.Shard).Cuts {
		if theirs.Err() != nil || cut.NewSize >= min(have.Size, theirs.At.Size) {
			break
		}
		left, err := r.ownMark(journal.Shard, cut.NewSize)
		if err != nil {
			return none, err
		}
		// The record of a cut directly follows what it leaves.
		next, err := r.ownMark(journal.Shard, cut.NewSize+1)
		record, recordErr := r.origin.RecordAt(view.Scope{Shard: journal.Shard, Span: seqs.Span{From: 0, To: theirs.At.Size}}, cut.NewSize)
		if err = errors.Join(err, recordErr); err != nil {
			return none, err
		}
		if left != cut.Left || next.Tip == record.ID || record.ID != theirs.IDs[cut.NewSize] || record.Type != new(journal.Truncation).Type() {
			continue
		}
		// Or else a stolen key could cut off its own revocation.
		public, _ := keys.ParsePublic(record.Key)
		if signer, _ := r.old.Key(public); r.old.Identity.Signed && signer.Status != journal.Active {
			break
		}
		return journal.Mark{Size: left.Size + 1, Tip: record.ID}, r.cutJournal(extension{have: have, keep: left, reason: cut.Reason})
	}
	return none, problem
}

// cutJournal leaves the copy's journal no pack. What the cut keeps is taken again,
// since here its only signature may have been on an entry that goes.
func (r *receiver) cutJournal(x extension) error {
	r.list(Removal{RemovalTruncation, journal.Shard, []verdict.Range{{First: x.keep.Size, Last: x.have.Size - 1}}, x.reason, true})
	if err := r.refuseUnconsented(); err != nil {
		return err
	}
	r.old = journal.NewState()
	sc := view.Scope{Shard: journal.Shard, Span: seqs.Span{From: 0, To: x.keep.Size}, Pin: pin.Line{Size: x.have.Size, Tip: x.have.Tip}}
	for record, err := range r.staged.Reader().ReadScope(sc, new(chain.Query)) {
		if err == nil {
			err = r.old.Apply(record)
		}
		if err != nil {
			return err
		}
	}
	if err := r.cutCopy(journal.Shard, x); err != nil {
		return err
	}
	return r.removeAll(chain.PackDir(journal.Shard))
}

// applyRemovals drops the blobs that nothing uses any more, lists the erasures,
// and carries them out if they have consent.
func (r *receiver) applyRemovals() error {
	if _, err := r.staged.RemoveUnusedBlobs(r.state, chain.SortedIDs(r.orphaned), ""); err != nil {
		return err
	}
	if err := r.noteQuarantined(); err != nil {
		return err
	}
	for _, shard := range slices.Sorted(maps.Keys(r.settings.Kept)) {
		if r.list(Removal{Kind: RemovalErasure, Shard: shard, Entries: r.settings.Kept[shard], Applied: r.Apply.Erasures}); r.Apply.Erasures {
			if err := r.erase(r.state, shard, r.settings.Kept[shard]); err != nil {
				return err
			}
			delete(r.settings.Kept, shard)
		}
	}
	// Each transfer that moves the journal looks, since a prune or an erasure can leave a
	// blob to cut entries alone, and the first release left them all in objects/.
	quarantined, err := disk.List(r.stage, chain.QuarantineDir)
	for i := 0; i < len(quarantined) && err == nil && (r.state != r.old || r.Apply != Consent{}); i++ {
		if quarantined[i].IsDir() {
			err = r.quarantineBlobs(quarantined[i].Name())
		}
	}
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(r.result.Removals, func(r Removal) bool { return r.Applied }) {
		return nil
	}
	// A reader who misses something looks again only if the journal's files have changed.
	return pin.Thin(r.stage, journal.Shard)
}

// noteQuarantined counts as kept the erased bodies that only the quarantine holds.
// That takes whole blocks, so it also has entries that were not cut.
func (r *receiver) noteQuarantined() error {
	quarantined, err := disk.List(r.stage, chain.QuarantineDir)
	if err != nil {
		return err
	}
	for _, dir := range quarantined {
		found, err := r.staged.Reader().FindRevived(r.state, dir.Name())
		if err != nil {
			return err
		}
		if len(found.Entries) > 0 {
			r.settings.Kept[dir.Name()] = seqs.Union(r.settings.Kept[dir.Name()], found.Entries)
		}
	}
	return nil
}

func (r *receiver) erase(state *journal.State, shard string, entries []verdict.Range) error {
	left, err := r.staged.Destroy(state, &journal.Erasure{Shard: shard, Entries: entries}, nil)
	if err == nil && left != nil {
		return r.copyDamaged(left)
	}
	return err
}
