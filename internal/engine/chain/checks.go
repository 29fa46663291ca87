package chain

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// newCheck returns a check of hashes, links and signatures from one seq on.
func newCheck(shard string, identity journal.Identity, from uint64) *Check {
	return &Check{Shard: shard, identity: identity, want: seqs.Span{From: from, To: seqs.Unbounded}, Result: verdict.NewShard(shard, verdict.TrustRepository)}
}

// shardCheck returns a check that also holds the entries to a state that has their history.
func shardCheck(state *journal.State, shard string, from uint64, hooks Hooks) *Check {
	c, history := newCheck(shard, state.Identity, from), state.History(shard)
	c.Hooks, c.state, c.erased = hooks, state, history.IsErased
	c.claims = slices.DeleteFunc(slices.Clone(history.Claims), func(claim journal.Claim) bool { return claim.Size <= from })
	if hooks.Gather {
		c.Contents = new(contents)
	}
	return c
}

func (c *Check) readPinned(files *Files, whole bool) (Pinned, error) {
	m, err := files.ReadPinned(c.Shard, whole)
	c.Pin, c.Ref = m.Last, m.ref
	return m, err
}

// Holding is what a reader knows of a shard beyond what the journal says.
type Holding struct {
	// Unrecorded are the entries whose erasure only this user's mark knows of.
	Unrecorded []verdict.Range
	// Gone says that only the tombstone is here, and Part how much a mirror has kept of a pruned shard.
	Gone bool
	Part uint64
	// ShowsErased lets the hooks see the erased bodies that are still stored.
	ShowsErased bool
}

// CheckWhole checks all of a shard. It reports whether anything speaks of such a shard at all.
func (files *Files) CheckWhole(ctx context.Context, state *journal.State, shard string, held Holding, hooks Hooks) (c *Check, exists bool, err error) {
	known, history := state.Shard(shard), state.History(shard)
	c = shardCheck(state, shard, hooks.From, hooks)
	if c.unrecorded, c.showsErased = held.Unrecorded, held.ShowsErased; len(c.unrecorded) > 0 {
		c.Result.Note(verdict.Finding{Code: "erasure_lost", Seq: new(c.unrecorded[0].First),
			Message: DescribeLost(shard, c.unrecorded) + "; dsm reconcile repeats it"})
	}
	if held.Gone {
		tombstoneVerdict(c.Result, known)
		AddHistory(c.Result, known, history)
		return c, true, nil
	} else if held.Part > 0 {
		c.claims = claimsWithin(c.claims, held.Part)
		partVerdict(c.Result, known, held.Part)
	}
	var m Pinned
	if known.Cutting() {
		c.want.To, c.Pin = known.Vouched.Size, pin.Line{Size: known.Vouched.Size, Tip: known.Vouched.Tip}
	} else if m, err = c.readPinned(files, hooks.From == 0); err != nil {
		return nil, false, err
	} else if hooks.From > 0 && c.Pin.Size <= hooks.From { // it lags after a power cut
		c.Pin.Size = 0
	}
	if err := c.follow(ctx, files); err != nil {
		return nil, false, err
	}
	if c.Next == 0 && c.Result.Status == verdict.OK && len(m.Damage) == 0 && c.Ref.IsZero() && known.Truncations == 0 {
		return c, false, nil // at most a first append that never finished
	}
	m.judge(c, history.Cuts)
	judgeBounds(c, known)
	preferRestore(c.Result, known)
	AddHistory(c.Result, known, history)
	return c, true, files.noteLeftovers(c.Result)
}

// CheckRest verifies a shard from one seq on, for a caller that a head vouches to for the earlier entries.
func (files *Files) CheckRest(ctx context.Context, state *journal.State, shard string, from uint64, hooks Hooks) error {
	c := shardCheck(state, shard, from, hooks)
	m, err := c.readPinned(files, false)
	if err != nil {
		return err
	}
	if c.Pin.Size <= from { // it lags the head after a power cut, and the head says more
		c.Pin.Size = 0
	}
	if err := c.follow(ctx, files); err != nil {
		return err
	}
	m.judge(c, nil)
	return AsError(c.Result)
}

// CheckJournal applies to state the journal's records from state.At up to a size. If
// that starts at the first, it also returns the hashes of the entries.
func (files *Files) CheckJournal(state *journal.State, to uint64) (c *Check, ids []objects.ID, err error) {
	known := state.At
	c = newCheck(journal.Shard, state.Identity, 0)
	c.want.To, c.trusted, c.admit = to, known.Size, admitting(state)
	var m Pinned
	if to == seqs.Unbounded {
		if m, err = c.readPinned(files, known.Size == 0); err != nil {
			return nil, nil, err
		}
	}
	if known.Size > 0 {
		c.claims, c.want.From = []journal.Claim{{Mark: known}}, max(min(known.Size, c.Pin.Size), 1)-1
	} else {
		c.Took = func(id objects.ID) { ids = append(ids, id) }
		if c.identity, err = files.FirstEntry(); err != nil {
			return nil, nil, err
		}
	}
	if err := c.follow(context.Background(), files); err != nil {
		return nil, nil, err
	}
	var cuts []journal.Cut
	if known.Size == 0 {
		cuts = state.History(journal.Shard).Cuts
	}
	if m.judge(c, cuts); state.Identity.ID.IsZero() && c.Result.Status == verdict.OK {
		c.Result.Fail(verdict.Tampered, verdict.Finding{Code: "journal_missing", File: PackDir(c.Shard),
			Message: "the journal is empty", Hint: "restore it from a copy, or if init was interrupted run it again: dsm init"})
	}
	return c, ids, nil
}

// admitting applies the records that a state does not have yet.
func admitting(state *journal.State) func(*objects.Record) error {
	known := state.At.Size
	return func(r *objects.Record) error {
		if r.Seq < known {
			return nil
		}
		return state.Apply(r)
	}
}

// CheckPack checks one pack on its own, with the claims that stand in for a signature,
// and counts its blocks.
func (files *Files) CheckPack(ctx context.Context, p *PackFile, identity journal.Identity, from uint64, claims []journal.Claim) (c *Check, blocks int, err error) {
	c = newCheck(p.Shard, identity, from)
	c.claims, c.pieces = claims, func(yield func(Piece) bool) {
		walkPack(p, seqs.Unbounded)(func(pc Piece) bool {
			if pc.Block != nil {
				blocks++
			}
			return yield(pc)
		})
	}
	err = c.follow(ctx, files)
	return c, blocks, err
}

// CheckTail checks a shard's tip for a writer, and fails unless that verifies. It returns nil
// for a new shard. holds looks for an ID among the entries before a seq.
func (files *Files) CheckTail(state *journal.State, shard string, holds func(shard string, before uint64, id objects.ID) (bool, error)) (*Check, error) {
	c, m, err := files.CheckTip(state, shard)
	known := state.Shard(shard)
	if err != nil || m.missing && c.Next == 0 && c.Torn == nil && c.Result.Status == verdict.OK && c.Ref.IsZero() && known.Truncations == 0 {
		return nil, err
	}
	m.judge(c, nil)
	if judgeBounds(c, known); c.Result.Status != verdict.OK {
		return nil, AsError(c.Result)
	}
	// Two things may lie before the pinned entry: the last journaled head, and a stale ref.
	// The first entry is implied by any later one that the same signers accepted.
	if head := known.Reached; head.Size > 1 && head.Size <= c.want.From {
		id, err := files.IDAt(shard, head.Size-1)
		if err != nil && !errors.Is(err, fault.ErrDamaged) {
			return nil, err
		}
		if id != head.Tip {
			c.Result.Fail(verdict.Tampered, verdict.Finding{Hint: RepairHint(shard),
				Message: fmt.Sprintf("entry %d is not %s, which the journal recorded", head.Size-1, head.Tip)})
		}
	}
	if c.want.From > 0 && !c.Ref.IsZero() && !c.refSeen {
		if held, err := holds(shard, c.want.From, c.Ref); err != nil {
			return nil, err
		} else if !held {
			c.Result.Fail(verdict.Tampered, refOutsideChain(c))
		}
	}
	return c, AsError(c.Result)
}

// CheckTip checks a shard from its pinned entry on.
func (files *Files) CheckTip(state *journal.State, shard string) (*Check, Pinned, error) {
	c := newCheck(shard, state.Identity, 0)
	m, err := c.readPinned(files, false)
	if err != nil {
		return nil, m, err
	}
	c.want = seqs.Span{From: max(c.Pin.Size, 1) - 1, To: seqs.Unbounded}
	if shard != journal.Shard {
		c.state = state
	}
	known := state.Shard(shard)
	for _, claim := range []journal.Claim{{Mark: known.Vouched, Vouches: true}, {Mark: known.Reached}} {
		if claim.Size > c.want.From {
			c.claims = append(c.claims, claim)
		}
	}
	return c, m, c.follow(context.Background(), files)
}

// FirstEntry returns what the journal's signatures are bound to, before any is checked.
func (files *Files) FirstEntry() (journal.Identity, error) {
	for f := range Decode(journal.Shard, nil, files.Fetch(journal.Shard, Whole(seqs.Span{From: 0, To: 1}), false)) {
		if f.Err != nil || f.Damage != "" || f.links[0].defects&malformed != 0 {
			return journal.Identity{}, f.Err
		}
		return journal.Identity{ID: f.links[0].id, Signed: f.links[0].key != ""}, nil
	}
	return journal.Identity{}, nil
}

// judgeBounds fails a pinned shard that the journal does not know, and entries past a seal,
// whoever signed them. A crash cannot cause the first, since the record comes before the
// pin's first entry.
func judgeBounds(c *Check, known journal.ShardState) {
	if c.Shard != journal.Shard && c.Pin.Size > 0 && known.First.IsZero() {
		c.Result.Fail(verdict.Tampered, verdict.Finding{Code: "shard_not_journaled", Hint: hintFor("shard_not_journaled", c.Shard),
			Message: "the journal does not record this shard's creation: the journal was rolled back, or the shard was put here by hand"})
	}
	if known.Phase.Reached(journal.Sealed) && c.Next > known.Final {
		late := seqs.Span{From: known.Final, To: c.Next}
		c.Result.Standing = seqs.Without(c.Result.Standing, late)
		c.Result.Tampered, c.Result.Verified = c.Result.Tampered+c.Result.Verified-seqs.Count(c.Result.Standing), seqs.Count(c.Result.Standing)
		c.failAt(verdict.Tampered, "past_seal", known.Final, c.lastFile(), seqs.Describe(late)+" came after the shard was sealed")
	}
}

// AddHistory adds to a shard's verdict what the journal says has happened to it.
func AddHistory(r *verdict.Shard, known journal.ShardState, history *journal.History) {
	r.Truncations, r.Unanchored = len(history.Cuts), r.Total-min(known.Anchored, r.Total)
	if r.Lifecycle = string(known.Phase); r.Pruned {
		r.Erased = seqs.Count(history.Erased)
	}
	for _, cut := range history.Cuts {
		r.Cuts = append(r.Cuts, cut.Cut)
	}
	for _, recovery := range history.Recoveries {
		r.Note(verdict.Finding{Code: "recovered", Seq: new(recovery.Size), File: recovery.File,
			Message: fmt.Sprintf("%d bytes of an unfinished write were set aside after %d entries", recovery.Bytes, recovery.Size)})
	}
	if known.Pending.Type != "" {
		r.Note(verdict.Finding{Code: "pending", Hint: "dsm reconcile --shard " + r.ID,
			Message: fmt.Sprintf("the %s in journal entry %d is not finished; dsm reconcile, run in the home, finishes it", known.Pending.Type, known.Pending.Seq)})
	}
	erased := history.Erased
	if r.PrunedRest > 0 {
		erased = seqs.Without(slices.Clone(erased), seqs.Span{From: r.Total, To: seqs.Unbounded})
	}
	if ordered := seqs.Count(erased); ordered > r.Erased && r.Status == verdict.OK {
		if known.Pending.Type == "" {
			r.Note(verdict.Finding{Code: "erasure_not_applied", Hint: UnappliedErasureHint,
				Message: fmt.Sprintf("the bytes of %d of the erased bodies are still stored here; no reader gives them out", ordered-r.Erased)})
		}
		r.Erased = ordered
	}
}

// preferRestore changes the remedy for a shard that has an archive, which a
// truncation would leave unable to be restored.
func preferRestore(r *verdict.Shard, known journal.ShardState) {
	for i := range r.Findings {
		if f := &r.Findings[i]; known.Phase == journal.Archived && strings.HasSuffix(f.Hint, RepairHint(r.ID)) {
			f.Hint = "mend the shard from its archive with: dsm restore ARCHIVE (dsm sealed lists them); only if that is lost too: " + TruncationCommand(r.ID)
		}
	}
}

// noteLeftovers names the packs that stock tools would read and dsm does not.
func (files *Files) noteLeftovers(r *verdict.Shard) error {
	l, err := files.ListPacks(r.ID)
	if err != nil {
		return err
	}
	for _, p := range l.Leftover {
		r.Note(verdict.Finding{Code: "leftover_pack", File: p.Path(), Hint: "dsm gc",
			Message: "this pack is not part of the chain and was not checked: a larger one holds its entries"})
	}
	return nil
}

func tombstoneVerdict(r *verdict.Shard, known journal.ShardState) {
	r.Total, r.Tip, r.PinStatus, r.Pruned = known.Reached.Size, known.Reached.Tip, verdict.PinnedOK, true
	r.Note(verdict.Finding{Code: "pruned", Hint: "dsm seal-verify --shard " + r.ID, Message: fmt.Sprintf(
		"an admin pruned the shard: its tombstone shows that %d entries existed, and none of them was checked here", r.Total)})
}

func partVerdict(r *verdict.Shard, known journal.ShardState, size uint64) {
	r.PrunedRest = known.Final - size
	r.Note(verdict.Finding{Code: "pruned_part", Seq: new(size), Hint: "run dsm restore ARCHIVE in the home, then fetch or push again", Message: fmt.Sprintf(
		"an admin pruned the shard when this copy had %d of its %d entries, so those cannot be checked against the seal", size, known.Final)})
}

// claimsWithin leaves out the claims that only later entries could be held to.
func claimsWithin(claims []journal.Claim, size uint64) []journal.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(claim journal.Claim) bool { return claim.Size > size })
}

// UnappliedErasureHint is the remedy for erased bytes that are still stored.
const UnappliedErasureHint = "in a copy, fetch or push with --apply-erasures; in the home, run dsm reconcile"

// DescribeLost tells of erasures that the journal no longer has.
func DescribeLost(shard string, lost []verdict.Range) string {
	return fmt.Sprintf("this user erased %d of the bodies, from %s@%d on, and an older copy has taken that off the record", seqs.Count(lost), shard, lost[0].First)
}

var errRejected = errors.New("the check has failed")

// JournalExtension returns the check of a copy's journal from where state ends, and of its
// new records, which it applies. The journal must begin with start.
func JournalExtension(identity journal.Identity, state *journal.State, start journal.Mark) *Check {
	c := newCheck(journal.Shard, identity, max(state.At.Size, 1)-1)
	if c.admit = admitting(state); start.Size > 0 {
		c.claims = []journal.Claim{{Mark: start}}
	}
	return c
}

// ShardExtension returns the check of a copy's entries from one seq and its new ones up to
// another. tree, if set, is that of the entries so far.
func ShardExtension(state *journal.State, shard string, from, to uint64, tree *merkle.Tree) *Check {
	c := shardCheck(state, shard, from, Hooks{})
	c.claims, c.tree = claimsWithin(c.claims, to), tree
	return c
}

// Extend follows pieces past what the copy keeps, towards the origin's pin or a size. stage
// gets each new block once that has passed, so a dishonest origin is stopped at its first
// false block. ended is false if it was.
func (c *Check) Extend(ctx context.Context, s *Files, o *Pinned, keep journal.Mark, to uint64, pieces iter.Seq[Piece], stage func(*Frame) error) (ended bool, err error) {
	if c.Pin = o.Last; c.Pin.Size < keep.Size || c.Pin.Size > to {
		c.Pin = pin.Line{Size: keep.Size, Tip: keep.Tip}
	}
	c.trusted, c.Ref, c.pieces, c.taken = keep.Size, o.ref, pieces, func(f *Frame) error {
		if c.Next > keep.Size {
			c.reportUnsigned(c.Next) // an honest block ends on a signature
		}
		if c.Result.Status != verdict.OK {
			return errRejected
		} else if c.Next <= keep.Size {
			return nil
		}
		return stage(f)
	}
	if err = c.follow(ctx, s); errors.Is(err, errRejected) {
		return false, nil
	}
	return err == nil, err
}

// JudgeEnd applies the rules that a verifier of the origin would, so that a copy does not
// pass where its origin fails. gone says that the origin has pruned the shard.
func (c *Check) JudgeEnd(origin *Files, o *Pinned, state *journal.State, gone bool) error {
	known := state.Shard(c.Shard)
	if judgeBounds(c, known); gone || known.Cutting() {
		return nil
	}
	if !o.whole || c.want.From > 0 {
		c.Ref = objects.ID{}
	}
	if !c.Ref.IsZero() && !c.refSeen { // a power cut may have kept the ref and not the pin
		for f := range Decode(c.Shard, nil, origin.Walk(c.Shard, seqs.Span{From: c.Next, To: seqs.Unbounded}, 0)) {
			if f.Err != nil {
				return f.Err
			}
			if c.refSeen = slices.ContainsFunc(f.links, func(l link) bool { return l.id == c.Ref }); c.refSeen || !f.Open {
				break
			}
		}
	}
	o.judge(c, state.History(c.Shard).Cuts)
	return nil
}

// Err is the verdict on the pin of a shard of which nothing else is read.
func (m *Pinned) Err(shard string) error {
	c := newCheck(shard, journal.Identity{}, 0)
	m.judge(c, nil)
	return AsError(c.Result)
}
