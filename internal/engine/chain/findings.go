package chain

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// TruncationCommand is the command that puts a shard's loss on record.
func TruncationCommand(shard string) string {
	return fmt.Sprintf("dsm reconcile --shard %s --allow-truncation --reason TEXT", shard)
}

// RepairHint is the usual remedy for a damaged shard.
func RepairHint(shard string) string {
	return "restore the shard's files from a copy, or put the loss on record with: " + TruncationCommand(shard)
}

// hintFor also names the honest cause of a finding, where there is a usual one.
func hintFor(code, shard string) string {
	switch code {
	case "behind_pin", "behind_journal", "missing_entries", "pin_missing", "ref_outside_chain", "shard_not_journaled":
		return "if this is a plain copy that was made while dsm was writing, make it again with dsm clone; otherwise " + RepairHint(shard)
	}
	return RepairHint(shard)
}

// fail records a finding about an entry of the frame in hand.
func (c *Check) fail(status verdict.Status, code string, seq uint64, message string) {
	c.failAt(status, code, seq, c.Here.File, message)
}

func (c *Check) failAt(status verdict.Status, code string, seq uint64, file, message string) {
	f := verdict.Finding{Code: code, Message: message, Seq: &seq, File: file, Hint: hintFor(code, c.Shard)}
	if here := c.Here; here != nil && here.Block != nil && here.File == file && here.fileFirst <= seq && seq < here.Block.End() {
		if f.Line = int64(seq-here.fileFirst)*2 + 1; code == "body_altered" || code == "body_missing" {
			f.Line++
		}
	}
	if code == "misplaced_entries" && c.Here.Open && c.Open.End == 0 {
		f.Hint = "if " + StalePackCause + ", this mends it: dsm reconcile"
	} else if status == verdict.Unsupported {
		f.Hint = "use a newer dsm"
	}
	c.firstFault, c.repeated = min(c.firstFault, seq), repetition{}
	c.Result.Fail(status, f)
}

// repetition lets consecutive entries with one defect share a finding.
type repetition struct {
	problem string
	entries seqs.Span
	finding int
}

func (c *Check) failEntry(status verdict.Status, code string, seq uint64, problem string) {
	c.Result.Tampered++
	r := c.repeated
	if r.problem == problem && r.entries.To == seq {
		c.repeated.entries.To++
		c.Result.Findings[r.finding].Message = seqs.Describe(c.repeated.entries) + ": " + problem
		return
	}
	r = repetition{problem, seqs.Span{From: seq, To: seq + 1}, len(c.Result.Findings)}
	c.fail(status, code, seq, seqs.Describe(r.entries)+": "+problem)
	if r.finding < len(c.Result.Findings) && c.Result.Findings[r.finding].Code == code {
		c.repeated = r
	}
}

// excused reports what is wrong with an entry, and whether it may stand anyway.
func (c *Check) excused(l *link, seq uint64) bool {
	switch {
	case l.defects&malformed != 0:
		c.failEntry(verdict.Tampered, "malformed_entry", seq, "the line is not this shard's entry for this place")
	case seq >= c.run.limit && c.run.beyond != nil:
		c.failEntry(verdict.Untrusted, "unauthorized_key", seq, c.run.beyond.Error())
	case seq >= c.run.limit && c.identity.Signed:
		c.failEntry(verdict.Tampered, "unsigned_entry", seq, "no key is named, in a signed repository")
	case seq >= c.run.limit:
		c.failEntry(verdict.Tampered, "malformed_entry", seq, "a key is named, in an unsigned repository")
	case l.defects&bodyAltered != 0:
		c.failEntry(verdict.Tampered, "body_altered", seq, "the body does not match the hash in its entry")
	case l.defects&bodyMalformed != 0:
		c.failEntry(verdict.Tampered, "malformed_body", seq, "the body matches its hash but is not a body")
	case l.withheld && c.erased != nil && !c.erased(seq):
		c.Result.Withheld++
		return true
	case c.Mending && seqs.Has(c.unrecorded, seq):
		return true
	case objects.Reserved(c.Shard) || c.erased != nil && !c.erased(seq):
		c.failEntry(verdict.Tampered, "body_missing", seq, "the body is gone, and no admin has recorded its erasure")
	default:
		c.Result.Erased++
		return true
	}
	return false
}

func (c *Check) broken(seq uint64) {
	c.Result.ChainBreaks++
	c.fail(verdict.ChainBroken, "chain_break", seq, fmt.Sprintf("entry %d does not follow entry %d: one of them was altered or replaced", seq, seq-1))
	if c.doubtLast(seq - 1); !c.identity.Signed && !c.identity.ID.IsZero() {
		c.cover(0)
	}
	// A later signature reaches back only as far as the break.
	c.unsure, c.run.first = nil, 0
}

// doubtLast withdraws an entry that what follows contradicts, unless it is signed.
func (c *Check) doubtLast(seq uint64) {
	if !c.identity.Signed {
		gone := seqs.Span{From: seq, To: seq + 1}
		c.unsure, c.Result.Standing = seqs.Without(c.unsure, gone), seqs.Without(c.Result.Standing, gone)
	}
}

// resumeAt goes on after entries that could not be followed.
func (c *Check) resumeAt(seq uint64) {
	c.Next, c.linked, c.unsure, c.tree, c.run = seq, false, nil, nil, keyRun{}
}

func (c *Check) skipMissing(to uint64) {
	missing := seqs.Describe(seqs.Span{From: c.Next, To: to})
	if c.unreadable {
		c.Result.Tampered += to - c.Next
		c.fail(verdict.Tampered, "missing_entries", c.Next, missing+" cannot be read")
	} else {
		c.Result.ChainBreaks++
		c.fail(verdict.ChainBroken, "missing_entries", c.Next, fmt.Sprintf("%s should come before entry %d, and no pack holds that", missing, to))
	}
	c.resumeAt(to)
}

// skipDamaged reports a block that fails its checksum. Nothing in it stands, but
// what can still be decoded may show which entry was changed.
func (c *Check) skipDamaged(f *Frame, to uint64) {
	lost := seqs.Span{From: c.Next, To: to}
	message, culprit, changed := fmt.Sprintf("%s: %s", seqs.Describe(lost), f.Damage), lost.From, uint64(0)
	for i, l := range slices.Backward(f.links) {
		if l.defects&^(unlinked|bodyAbsent) != 0 || i+1 < len(f.links) && f.links[i+1].defects == unlinked {
			culprit, changed = f.First+uint64(i), changed+1
		}
	}
	if changed == 0 {
		changed = lost.To - lost.From
	} else if lost.To-lost.From > 1 {
		message += fmt.Sprintf("; the first that reads differently is entry %d", culprit)
	}
	c.Result.Tampered += changed
	c.fail(verdict.Tampered, "damaged_block", culprit, message)
	c.firstFault = min(c.firstFault, lost.From)
	c.resumeAt(to)
}

// reportUnsigned fails the unsure entries before a seq, which no later signature can reach.
func (c *Check) reportUnsigned(before uint64) {
	if len(c.unsure) == 0 || c.unsure[0].First >= before {
		return
	}
	bare := seqs.Without(slices.Clone(c.unsure), seqs.Span{From: before, To: seqs.Unbounded})
	c.unsure = seqs.Without(c.unsure, seqs.Span{From: 0, To: before})
	if c.identity.ID.IsZero() {
		return
	}
	c.Result.Tampered += seqs.Count(bare)
	entries := seqs.Span{From: bare[0].First, To: bare[len(bare)-1].Last + 1}
	c.fail(verdict.Tampered, "unsigned_entry", entries.From, "no valid signature covers "+seqs.Describe(entries))
}

func (c *Check) contradicted(claim *journal.Claim) {
	doubtful := seqs.Span{From: c.agreed, To: c.Next}
	c.unsure, c.Result.Standing = nil, seqs.Without(c.Result.Standing, doubtful)
	c.fail(verdict.Tampered, "journal_mismatch", c.Next-1, fmt.Sprintf(
		"the first %d entries are not the ones that the journal recorded, which end with %s", claim.Size, claim.Tip))
	c.firstFault = min(c.firstFault, doubtful.From)
}

// rejected reports a journal record that is signed but cannot be applied.
func (c *Check) rejected(r *objects.Record, err error) {
	status, code := verdict.Tampered, "invalid_record"
	if errors.Is(err, fault.ErrUnsupported) {
		status, code = verdict.Unsupported, "unsupported_record"
	} else if errors.Is(err, fault.ErrRefused) {
		status, code = verdict.Untrusted, "unauthorized_record"
	}
	if status != verdict.Unsupported {
		c.Result.Tampered++
	}
	c.Result.Standing = seqs.Without(c.Result.Standing, seqs.Span{From: r.Seq, To: r.Seq + 1})
	c.fail(status, code, r.Seq, fmt.Sprintf("entry %d (%q): %v", r.Seq, r.Type, err))
}

// AsError turns a failed verdict into the error that stops a writer.
func AsError(r *verdict.Shard) error {
	if r.Status == verdict.OK {
		return nil
	}
	class, f := fault.Damaged, r.Findings[0]
	if r.Status == verdict.Unsupported {
		class = fault.Unsupported
	}
	if f.File != "" {
		f.Message += " (" + f.File + ")"
	}
	return class("shard %q does not verify: %s", r.ID, f.Message).WithHint("%s", f.Hint)
}

func damaged(shard, file, problem string) error {
	return fault.Damaged("shard %q: %s (%s)", shard, problem, file).WithHint("see what still stands with: dsm verify --shard %s", shard)
}
