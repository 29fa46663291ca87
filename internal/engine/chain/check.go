package chain

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Check follows a shard's frames in order and reaches a verdict on them. Only
// hashes, signatures and the journal decide; no index or cache does.
type Check struct {
	Shard string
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
	Pin    pin.Line
	Ref    objects.ID
	want   seqs.Span
	// pieces, if set, are followed instead of the shard's packs.
	pieces iter.Seq[Piece]
	// trusted entries have had their signatures checked by an earlier check.
	trusted uint64
	Hooks
	// admit sees each record that a signature covers, and may reject it.
	admit func(*objects.Record) error
	// taken sees each frame, with its index notes, once the check has.
	taken func(*Frame) error
	// Contents is set if the hooks ask for it.
	Contents *contents

	Result *verdict.Shard
	outcome

	// linked says that tip is the entry just before next.
	linked bool
	Here   *Frame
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
	// From has [Files.CheckWhole] pass over the entries before it.
	From uint64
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
	Next uint64
	Tip  objects.ID
	// Clean is how many entries came before the first finding, ending on a signature.
	Clean uint64
	// firstFault is the lowest seq that a finding names.
	firstFault uint64
	// LastSignature is the newest valid one, and lastKey its key.
	LastSignature pack.Signature
	LastKey       string
	// Open is the part of the open pack that was followed, and unpinned the
	// offset of its first block that reaches past the pin.
	Open struct {
		First         uint64
		End, Unpinned int64
	}
	// Peaks are those of the tree at the last root that held.
	Peaks            []byte
	Torn             *Piece
	pinSeen, refSeen bool
	// Lost is the furthest of this user's tips that the shard lacks, if it was held to them.
	Lost local.Tip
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

// Floor returns how many entries the pin and the journal say that there are.
func (c *Check) Floor() uint64 {
	if n := len(c.claims); n > 0 {
		return max(c.Pin.Size, c.claims[n-1].Size)
	}
	return c.Pin.Size
}

// follow runs the check. Its error is never about the evidence.
func (c *Check) follow(ctx context.Context, s *Files) error {
	c.Next, c.firstFault, c.Open.Unpinned = c.want.From, seqs.Unbounded, -1
	if c.want.From == 0 && slices.ContainsFunc(c.claims, func(c journal.Claim) bool { return !c.Root.IsZero() }) {
		c.tree = new(merkle.Tree)
	}
	d := &Decoding{shard: c.Shard, trusted: c.trusted, index: c.taken != nil, contents: c.Contents != nil, disclosed: s.disclosed}
	if c.identity.Signed {
		d.identity = c.identity.ID
	}
	if c.Visit != nil || c.admit != nil {
		d.query = &Query{NeedsBody: c.NeedsBody}
	}
	if c.pieces == nil {
		c.pieces = s.Walk(c.Shard, c.want, min(c.Floor(), c.want.To))
	}
	for f := range d.Frames(c.pieces) {
		if f.Err != nil {
			return f.Err
		}
		before := c.Next
		if err := c.take(f); err != nil {
			return err
		}
		if c.taken != nil {
			if err := c.taken(f); err != nil {
				return err
			}
		}
		if c.Progress != nil {
			c.Progress(c.Next - before)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	c.finish()
	return nil
}

func (c *Check) take(f *Frame) error {
	switch {
	case f.torn:
		c.Torn = &f.Piece
		c.Result.Note(verdict.Finding{Code: "torn_tail", File: f.File, Seq: new(c.Next), Message: fmt.Sprintf(
			"%d bytes past the pin are not a whole commit, as after a crash or during a write; the next writer sets them aside", f.Size)})
		return nil
	case f.Block == nil:
		c.Here, c.unreadable = f, true
		c.fail(verdict.Tampered, "damaged_pack", c.Next, fmt.Sprintf("where entry %d should be: %s", c.Next, f.Damage))
		return nil
	}
	first := max(f.Block.First, f.Want.From)
	if c.Here = f; first < c.Next {
		c.Result.ChainBreaks++
		c.fail(verdict.ChainBroken, "misplaced_entries", c.Next, fmt.Sprintf(
			"%s stand where entry %d should be", seqs.Describe(seqs.Span{From: first, To: f.Block.End()}), c.Next))
		return nil
	}
	if first > c.Next {
		c.skipMissing(first)
	}
	if c.unreadable = false; f.Damage != "" {
		c.skipDamaged(f, min(f.Block.End(), c.want.To))
		return nil
	}
	if f.Open {
		if c.Open.First, c.Open.End = f.fileFirst, f.Offset+f.Size; c.Open.Unpinned < 0 && f.Block.End() > c.Pin.Size {
			c.Open.Unpinned = f.Offset
		}
	}
	return c.takeLinks(f)
}

func (c *Check) takeLinks(f *Frame) error {
	if c.admit != nil {
		c.waiting = append(c.waiting, f.Records...)
	}
	if c.Contents != nil {
		c.Contents.join(&f.contents)
	}
	signature := 0
	for i := range f.links {
		l, seq := &f.links[i], c.Next
		if l.defects&unlinked != 0 || i == 0 && c.linked && l.defects&malformed == 0 && f.prev != c.Tip {
			c.broken(seq)
		}
		if (!c.run.started || l.key != c.run.key) && l.defects&malformed == 0 {
			c.startRun(l.key, seq)
		}
		if l.defects&^unlinked == 0 && seq < c.run.limit || c.excused(l, seq) {
			c.unsure = seqs.Extend(c.unsure, verdict.Range{First: seq, Last: seq})
		}
		c.Next, c.Tip, c.linked = seq+1, l.id, true
		if signature < len(f.signatures) && f.signatures[signature].Last == seq {
			c.takeSignature(f.signatures[signature], f.valid != nil && f.valid[signature])
			signature++
		}
		c.holdToClaims()
	}
	if !c.identity.Signed && !c.identity.ID.IsZero() {
		c.cover(0)
	}
	for i := 0; c.Visit != nil && i < len(f.Records); i++ {
		// The stored body has been held to its hash all the same.
		if seq := f.Records[i].Seq; !c.showsErased && c.erased != nil && (c.erased(seq) || seqs.Has(c.unrecorded, seq)) {
			veil(f.Records[i])
		}
		if err := c.Visit(f.Records[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Check) startRun(key string, seq uint64) {
	if c.identity.Signed {
		c.reportUnsigned(seq)
	}
	first := seq
	if !c.run.started {
		first = 0 // the run may have begun before the entries that were seen
	}
	c.run = keyRun{key: key, started: true, first: first, limit: seqs.Unbounded}
	public, _ := keys.ParsePublic(key)
	switch {
	case c.identity.ID.IsZero():
	case c.identity.Signed == (key == ""):
		c.run.limit = 0
	case c.identity.Signed && c.state != nil:
		c.run.limit, c.run.beyond = c.state.Authority(public, c.Shard)
	}
}

func (c *Check) takeSignature(s pack.Signature, valid bool) {
	switch {
	case c.identity.ID.IsZero():
	case !valid || s.First < c.run.first:
		c.fail(verdict.Tampered, "bad_signature", s.Last, fmt.Sprintf("the signature that ends at entry %d is not valid", s.Last))
	default:
		c.LastSignature, c.LastKey = s, c.run.key
		if !slices.Contains(c.Result.Signers, c.run.key) && c.run.limit > 0 {
			c.Result.Signers = append(c.Result.Signers, c.run.key)
		}
		c.cover(s.First)
	}
}

// cover lets the unsure entries from first on stand.
func (c *Check) cover(first uint64) {
	c.reportUnsigned(first)
	covered := c.unsure
	for _, r := range covered {
		c.Result.Standing = seqs.Extend(c.Result.Standing, r)
	}
	// A block may hold several signatures: records past this one wait for theirs.
	for ; len(c.waiting) > 0 && c.waiting[0].Seq < c.Next; c.waiting = c.waiting[1:] {
		r := c.waiting[0]
		if !c.Result.Stands(r.Seq) {
			continue
		}
		if err := c.admit(r); err != nil {
			c.rejected(r, err)
		}
	}
	if c.unsure = covered[:0]; c.firstFault == seqs.Unbounded {
		c.Clean = c.Next
	}
}

// holdToClaims compares the entry just taken with the pin, the ref and the journal.
func (c *Check) holdToClaims() {
	if c.tree != nil && c.tree.Size() < c.Next { // a resumed tree has its last entry already
		c.tree.Add(c.Tip)
	}
	if c.Took != nil {
		c.Took(c.Tip)
	}
	if c.Tip == c.Ref {
		c.refSeen = true
	}
	if c.Next == c.Pin.Size {
		if c.pinSeen = c.Tip == c.Pin.Tip; !c.pinSeen {
			c.doubtLast(c.Next - 1)
			c.fail(verdict.Tampered, "pin_mismatch", c.Next-1, fmt.Sprintf("entry %d is %s, but the pin names %s", c.Next-1, c.Tip, c.Pin.Tip))
		}
	}
	for ; len(c.claims) > 0 && c.claims[0].Size <= c.Next; c.claims = c.claims[1:] {
		switch claim := &c.claims[0]; {
		case claim.Size < c.Next: // among entries already reported lost
		case claim.Tip != c.Tip || c.tree != nil && !claim.Root.IsZero() && claim.Root != c.tree.Root():
			c.contradicted(claim)
		case claim.Vouches:
			c.cover(0)
			fallthrough
		default:
			if c.agreed = c.Next; c.tree != nil && !claim.Root.IsZero() {
				c.Peaks = c.tree.Peaks()
			}
		}
	}
}

func (c *Check) finish() {
	c.reportUnsigned(c.Next)
	r := c.Result
	r.Total, r.Verified = c.Next, seqs.Count(r.Standing)
	if c.linked {
		r.Tip = c.Tip
	}
	switch {
	case c.Pin.Size > c.Next:
		r.PinStatus = verdict.TipMismatch
		c.failAt(verdict.Tampered, "behind_pin", c.Next, c.lastFile(), fmt.Sprintf(
			"the pin records %d entries, but only %d remain: %s lost or cut off, ending with %s",
			c.Pin.Size, c.Next, seqs.Describe(seqs.Span{From: c.Next, To: c.Pin.Size}), c.Pin.Tip))
	case c.Pin.Size > 0 && !c.pinSeen:
		r.PinStatus = verdict.TipMismatch
	case c.Pin.Size < c.Next:
		r.PinStatus = verdict.AheadOfPin
	default:
		r.PinStatus = verdict.PinnedOK
	}
	if n := len(c.claims); n > 0 && c.claims[n-1].Size > c.Pin.Size {
		size := c.claims[n-1].Size
		c.failAt(verdict.Tampered, "behind_journal", c.Next, c.lastFile(), fmt.Sprintf(
			"the journal records at least %d entries, but only %d remain", size, c.Next))
	}
}

func (c *Check) lastFile() string {
	if c.Here == nil {
		return PackDir(c.Shard)
	}
	return c.Here.File
}

// StandingPrefix returns how many entries from the start come before any fault.
func (c *Check) StandingPrefix() uint64 {
	if standing := c.Result.Standing; len(standing) > 0 && standing[0].First == 0 {
		return min(standing[0].Last+1, c.firstFault)
	}
	return 0
}
