package store

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// check follows a shard's frames in order and reaches a verdict on them. Only
// hashes, signatures and the journal decide; no index or cache does.
type check struct {
	shard string
	// identity has a zero ID if the journal's first entry is lost. Hashes and
	// links are then still checked, but nothing stands.
	identity journal.Identity
	// state gives each key's authority. It is nil for the journal, where admit does.
	state *journal.State
	// erased, if set, says whose body may be absent. Without it any may.
	erased func(seq uint64) bool
	// unrecorded are the entries whose erasure only this user's mark knows of.
	unrecorded []verdict.Range
	// showsErased has visit see the erased bodies that are still stored.
	showsErased bool
	// claims are the journal's, in order of size.
	claims []journal.Claim
	pin    pin.Line
	ref    objects.ID
	want   seqRange
	// pieces, if set, are followed instead of the shard's packs.
	pieces iter.Seq[piece]
	// trusted entries have had their signatures checked by an earlier check.
	trusted uint64
	Hooks
	// admit sees each record that a signature covers, and may reject it.
	admit func(*objects.Record) error
	// taken sees each frame, with its index notes, once the check has.
	taken func(*frame) error
	// contents is set if the hooks ask for it.
	contents *contents

	result *verdict.Shard
	outcome

	// linked says that tip is the entry just before next.
	linked bool
	here   *frame
	// unsure entries are sound so far, but no signature has covered them yet.
	unsure  []verdict.Range
	waiting []*objects.Record
	run     keyRun
	tree    *merkle.Tree
	// agreed is the size of the last claim that held.
	agreed uint64
	// unreadable says that bytes were skipped since the last block.
	unreadable bool
	// repeated is the last finding, which the next entry may only lengthen.
	repeated repetition
}

// Hooks are what a caller wants of a check, besides its verdict.
type Hooks struct {
	// Visit sees each readable record. NeedsBody is as in a [Query].
	Visit     func(*objects.Record) error
	NeedsBody func(raw []byte) bool
	Progress  func(entries uint64)
	// Took sees the hash of each entry, in order, for a Merkle tree.
	Took func(objects.ID)
	// Gather has the check note attachments and gaps.
	Gather bool
	// Mending excuses the absent bodies whose erasure only this user's mark knows of,
	// for a caller that goes on to repeat it.
	Mending bool
}

// outcome is what a check learns besides its verdict.
type outcome struct {
	next uint64
	tip  objects.ID
	// clean is how many entries came before the first finding, ending on a signature.
	clean uint64
	// firstFault is the lowest seq that a finding names.
	firstFault uint64
	// lastSignature is the newest valid one, and lastKey its key.
	lastSignature pack.Signature
	lastKey       string
	// open is the part of the open pack that was followed, and unpinned the
	// offset of its first block that reaches past the pin.
	open struct {
		first         uint64
		end, unpinned int64
	}
	// peaks are those of the tree at the last root that held.
	peaks            []byte
	torn             *piece
	pinSeen, refSeen bool
	// lost is the furthest of this user's tips that the shard lacks, if it was held to them.
	lost local.Tip
}

// keyRun is consecutive entries that name one key.
type keyRun struct {
	key     string
	started bool
	first   uint64
	// The key counts below limit, and beyond says why not further.
	limit  uint64
	beyond error
}

func (c *check) floor() uint64 {
	if n := len(c.claims); n > 0 {
		return max(c.pin.Size, c.claims[n-1].Size)
	}
	return c.pin.Size
}

// follow runs the check. Its error is never about the evidence.
func (c *check) follow(ctx context.Context, s *Files) error {
	c.next, c.firstFault, c.open.unpinned = c.want.from, unbounded, -1
	if c.want.from == 0 && slices.ContainsFunc(c.claims, func(c journal.Claim) bool { return !c.Root.IsZero() }) {
		c.tree = new(merkle.Tree)
	}
	d := &decoding{shard: c.shard, trusted: c.trusted, index: c.taken != nil, contents: c.contents != nil, disclosed: s.disclosed}
	if c.identity.Signed {
		d.identity = c.identity.ID
	}
	if c.Visit != nil || c.admit != nil {
		d.query = &Query{NeedsBody: c.NeedsBody}
	}
	if c.pieces == nil {
		c.pieces = s.walk(c.shard, c.want, min(c.floor(), c.want.to))
	}
	for f := range d.frames(c.pieces) {
		if f.err != nil {
			return f.err
		}
		before := c.next
		if err := c.take(f); err != nil {
			return err
		}
		if c.taken != nil {
			if err := c.taken(f); err != nil {
				return err
			}
		}
		if c.Progress != nil {
			c.Progress(c.next - before)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	c.finish()
	return nil
}

func (c *check) take(f *frame) error {
	switch {
	case f.torn:
		c.torn = &f.piece
		c.result.Note(verdict.Finding{Code: "torn_tail", File: f.file, Seq: new(c.next), Message: fmt.Sprintf(
			"%d bytes past the pin are not a whole commit, as after a crash or during a write; the next writer sets them aside", f.size)})
		return nil
	case f.block == nil:
		c.here, c.unreadable = f, true
		c.fail(verdict.Tampered, "damaged_pack", c.next, fmt.Sprintf("where entry %d should be: %s", c.next, f.damage))
		return nil
	}
	first := max(f.block.First, f.want.from)
	if c.here = f; first < c.next {
		c.result.ChainBreaks++
		c.fail(verdict.ChainBroken, "misplaced_entries", c.next, fmt.Sprintf(
			"%s stand where entry %d should be", describe(seqRange{first, f.block.End()}), c.next))
		return nil
	}
	if first > c.next {
		c.skipMissing(first)
	}
	if c.unreadable = false; f.damage != "" {
		c.skipDamaged(f, min(f.block.End(), c.want.to))
		return nil
	}
	if f.open {
		if c.open.first, c.open.end = f.fileFirst, f.offset+f.size; c.open.unpinned < 0 && f.block.End() > c.pin.Size {
			c.open.unpinned = f.offset
		}
	}
	return c.takeLinks(f)
}

func (c *check) takeLinks(f *frame) error {
	if c.admit != nil {
		c.waiting = append(c.waiting, f.records...)
	}
	if c.contents != nil {
		c.contents.join(&f.contents)
	}
	signature := 0
	for i := range f.links {
		l, seq := &f.links[i], c.next
		if l.defects&unlinked != 0 || i == 0 && c.linked && l.defects&malformed == 0 && f.prev != c.tip {
			c.broken(seq)
		}
		if (!c.run.started || l.key != c.run.key) && l.defects&malformed == 0 {
			c.startRun(l.key, seq)
		}
		if l.defects&^unlinked == 0 && seq < c.run.limit || c.excused(l, seq) {
			c.unsure = extend(c.unsure, verdict.Range{First: seq, Last: seq})
		}
		c.next, c.tip, c.linked = seq+1, l.id, true
		if signature < len(f.signatures) && f.signatures[signature].Last == seq {
			c.takeSignature(f.signatures[signature], f.valid != nil && f.valid[signature])
			signature++
		}
		c.holdToClaims()
	}
	if !c.identity.Signed && !c.identity.ID.IsZero() {
		c.cover(0)
	}
	for i := 0; c.Visit != nil && i < len(f.records); i++ {
		// The stored body has been held to its hash all the same.
		if seq := f.records[i].Seq; !c.showsErased && c.erased != nil && (c.erased(seq) || has(c.unrecorded, seq)) {
			veil(f.records[i])
		}
		if err := c.Visit(f.records[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c *check) startRun(key string, seq uint64) {
	if c.identity.Signed {
		c.reportUnsigned(seq)
	}
	first := seq
	if !c.run.started {
		first = 0 // the run may have begun before the entries that were seen
	}
	c.run = keyRun{key: key, started: true, first: first, limit: unbounded}
	public, _ := keys.ParsePublic(key)
	switch {
	case c.identity.ID.IsZero():
	case c.identity.Signed == (key == ""):
		c.run.limit = 0
	case c.identity.Signed && c.state != nil:
		c.run.limit, c.run.beyond = c.state.Authority(public, c.shard)
	}
}

func (c *check) takeSignature(s pack.Signature, valid bool) {
	switch {
	case c.identity.ID.IsZero():
	case !valid || s.First < c.run.first:
		c.fail(verdict.Tampered, "bad_signature", s.Last, fmt.Sprintf("the signature that ends at entry %d is not valid", s.Last))
	default:
		c.lastSignature, c.lastKey = s, c.run.key
		if !slices.Contains(c.result.Signers, c.run.key) && c.run.limit > 0 {
			c.result.Signers = append(c.result.Signers, c.run.key)
		}
		c.cover(s.First)
	}
}

// cover lets the unsure entries from first on stand.
func (c *check) cover(first uint64) {
	c.reportUnsigned(first)
	covered := c.unsure
	for _, r := range covered {
		c.result.Standing = extend(c.result.Standing, r)
	}
	// A block may hold several signatures: records past this one wait for theirs.
	for ; len(c.waiting) > 0 && c.waiting[0].Seq < c.next; c.waiting = c.waiting[1:] {
		r := c.waiting[0]
		if !c.result.Stands(r.Seq) {
			continue
		}
		if err := c.admit(r); err != nil {
			c.rejected(r, err)
		}
	}
	if c.unsure = covered[:0]; c.firstFault == unbounded {
		c.clean = c.next
	}
}

// holdToClaims compares the entry just taken with the pin, the ref and the journal.
func (c *check) holdToClaims() {
	if c.tree != nil && c.tree.Size() < c.next { // a resumed tree has its last entry already
		c.tree.Add(c.tip)
	}
	if c.Took != nil {
		c.Took(c.tip)
	}
	if c.tip == c.ref {
		c.refSeen = true
	}
	if c.next == c.pin.Size {
		if c.pinSeen = c.tip == c.pin.Tip; !c.pinSeen {
			c.doubtLast(c.next - 1)
			c.fail(verdict.Tampered, "pin_mismatch", c.next-1, fmt.Sprintf("entry %d is %s, but the pin names %s", c.next-1, c.tip, c.pin.Tip))
		}
	}
	for ; len(c.claims) > 0 && c.claims[0].Size <= c.next; c.claims = c.claims[1:] {
		switch claim := &c.claims[0]; {
		case claim.Size < c.next: // among entries already reported lost
		case claim.Tip != c.tip || c.tree != nil && !claim.Root.IsZero() && claim.Root != c.tree.Root():
			c.contradicted(claim)
		case claim.Vouches:
			c.cover(0)
			fallthrough
		default:
			if c.agreed = c.next; c.tree != nil && !claim.Root.IsZero() {
				c.peaks = c.tree.Peaks()
			}
		}
	}
}

func (c *check) finish() {
	c.reportUnsigned(c.next)
	r := c.result
	r.Total, r.Verified = c.next, count(r.Standing)
	if c.linked {
		r.Tip = c.tip
	}
	switch {
	case c.pin.Size > c.next:
		r.PinStatus = verdict.TipMismatch
		c.failAt(verdict.Tampered, "behind_pin", c.next, c.lastFile(), fmt.Sprintf(
			"the pin records %d entries, but only %d remain: %s lost or cut off, ending with %s",
			c.pin.Size, c.next, describe(seqRange{c.next, c.pin.Size}), c.pin.Tip))
	case c.pin.Size > 0 && !c.pinSeen:
		r.PinStatus = verdict.TipMismatch
	case c.pin.Size < c.next:
		r.PinStatus = verdict.AheadOfPin
	default:
		r.PinStatus = verdict.PinnedOK
	}
	if n := len(c.claims); n > 0 && c.claims[n-1].Size > c.pin.Size {
		size := c.claims[n-1].Size
		c.failAt(verdict.Tampered, "behind_journal", c.next, c.lastFile(), fmt.Sprintf(
			"the journal records at least %d entries, but only %d remain", size, c.next))
	}
}

func (c *check) lastFile() string {
	if c.here == nil {
		return packDir(c.shard)
	}
	return c.here.file
}
