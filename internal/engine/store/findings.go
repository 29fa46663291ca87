package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func truncationCommand(shard string) string {
	return fmt.Sprintf("dsm reconcile --shard %s --allow-truncation --reason TEXT", shard)
}

func repairHint(shard string) string {
	return "restore the shard's files from a copy, or put the loss on record with: " + truncationCommand(shard)
}

// hintFor also names the honest cause of a finding, where there is a usual one.
func hintFor(code, shard string) string {
	switch code {
	case "behind_pin", "behind_journal", "missing_entries", "pin_missing", "ref_outside_chain", "shard_not_journaled":
		return "if this is a plain copy that was made while dsm was writing, make it again with dsm clone; otherwise " + repairHint(shard)
	}
	return repairHint(shard)
}

// describe names some entries in a message.
func describe(r seqRange) string {
	if r.to-r.from == 1 {
		return fmt.Sprintf("entry %d", r.from)
	}
	return fmt.Sprintf("entries %d to %d", r.from, r.to-1)
}

// fail records a finding about an entry of the frame in hand.
func (c *check) fail(status verdict.Status, code string, seq uint64, message string) {
	c.failAt(status, code, seq, c.here.file, message)
}

func (c *check) failAt(status verdict.Status, code string, seq uint64, file, message string) {
	f := verdict.Finding{Code: code, Message: message, Seq: &seq, File: file, Hint: hintFor(code, c.shard)}
	if here := c.here; here != nil && here.block != nil && here.file == file && here.fileFirst <= seq && seq < here.block.End() {
		if f.Line = int64(seq-here.fileFirst)*2 + 1; code == "body_altered" || code == "body_missing" {
			f.Line++
		}
	}
	if code == "misplaced_entries" && c.here.open && c.open.end == 0 {
		f.Hint = "if " + stalePackCause + ", this mends it: dsm reconcile"
	} else if status == verdict.Unsupported {
		f.Hint = "use a newer dsm"
	}
	c.firstFault, c.repeated = min(c.firstFault, seq), repetition{}
	c.result.Fail(status, f)
}

// repetition lets consecutive entries with one defect share a finding.
type repetition struct {
	problem string
	entries seqRange
	finding int
}

func (c *check) failEntry(status verdict.Status, code string, seq uint64, problem string) {
	c.result.Tampered++
	r := c.repeated
	if r.problem == problem && r.entries.to == seq {
		c.repeated.entries.to++
		c.result.Findings[r.finding].Message = describe(c.repeated.entries) + ": " + problem
		return
	}
	r = repetition{problem, seqRange{seq, seq + 1}, len(c.result.Findings)}
	c.fail(status, code, seq, describe(r.entries)+": "+problem)
	if r.finding < len(c.result.Findings) && c.result.Findings[r.finding].Code == code {
		c.repeated = r
	}
}

// excused reports what is wrong with an entry, and whether it may stand anyway.
func (c *check) excused(l *link, seq uint64) bool {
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
		c.result.Withheld++
		return true
	case c.Mending && has(c.unrecorded, seq):
		return true
	case objects.Reserved(c.shard) || c.erased != nil && !c.erased(seq):
		c.failEntry(verdict.Tampered, "body_missing", seq, "the body is gone, and no admin has recorded its erasure")
	default:
		c.result.Erased++
		return true
	}
	return false
}

func (c *check) broken(seq uint64) {
	c.result.ChainBreaks++
	c.fail(verdict.ChainBroken, "chain_break", seq, fmt.Sprintf("entry %d does not follow entry %d: one of them was altered or replaced", seq, seq-1))
	if c.doubtLast(seq - 1); !c.identity.Signed && !c.identity.ID.IsZero() {
		c.cover(0)
	}
	// A later signature reaches back only as far as the break.
	c.unsure, c.run.first = nil, 0
}

// doubtLast withdraws an entry that what follows contradicts, unless it is signed.
func (c *check) doubtLast(seq uint64) {
	if !c.identity.Signed {
		gone := seqRange{seq, seq + 1}
		c.unsure, c.result.Standing = without(c.unsure, gone), without(c.result.Standing, gone)
	}
}

// resumeAt goes on after entries that could not be followed.
func (c *check) resumeAt(seq uint64) {
	c.next, c.linked, c.unsure, c.tree, c.run = seq, false, nil, nil, keyRun{}
}

func (c *check) skipMissing(to uint64) {
	missing := describe(seqRange{c.next, to})
	if c.unreadable {
		c.result.Tampered += to - c.next
		c.fail(verdict.Tampered, "missing_entries", c.next, missing+" cannot be read")
	} else {
		c.result.ChainBreaks++
		c.fail(verdict.ChainBroken, "missing_entries", c.next, fmt.Sprintf("%s should come before entry %d, and no pack holds that", missing, to))
	}
	c.resumeAt(to)
}

// skipDamaged reports a block that fails its checksum. Nothing in it stands, but
// what can still be decoded may show which entry was changed.
func (c *check) skipDamaged(f *frame, to uint64) {
	lost := seqRange{c.next, to}
	message, culprit, changed := fmt.Sprintf("%s: %s", describe(lost), f.damage), lost.from, uint64(0)
	for i, l := range slices.Backward(f.links) {
		if l.defects&^(unlinked|bodyAbsent) != 0 || i+1 < len(f.links) && f.links[i+1].defects == unlinked {
			culprit, changed = f.first+uint64(i), changed+1
		}
	}
	if changed == 0 {
		changed = lost.to - lost.from
	} else if lost.to-lost.from > 1 {
		message += fmt.Sprintf("; the first that reads differently is entry %d", culprit)
	}
	c.result.Tampered += changed
	c.fail(verdict.Tampered, "damaged_block", culprit, message)
	c.firstFault = min(c.firstFault, lost.from)
	c.resumeAt(to)
}

// reportUnsigned fails the unsure entries before a seq, which no later signature can reach.
func (c *check) reportUnsigned(before uint64) {
	if len(c.unsure) == 0 || c.unsure[0].First >= before {
		return
	}
	bare := without(slices.Clone(c.unsure), seqRange{before, unbounded})
	c.unsure = without(c.unsure, seqRange{0, before})
	if c.identity.ID.IsZero() {
		return
	}
	c.result.Tampered += count(bare)
	entries := seqRange{bare[0].First, bare[len(bare)-1].Last + 1}
	c.fail(verdict.Tampered, "unsigned_entry", entries.from, "no valid signature covers "+describe(entries))
}

func (c *check) contradicted(claim *journal.Claim) {
	doubtful := seqRange{c.agreed, c.next}
	c.unsure, c.result.Standing = nil, without(c.result.Standing, doubtful)
	c.fail(verdict.Tampered, "journal_mismatch", c.next-1, fmt.Sprintf(
		"the first %d entries are not the ones that the journal recorded, which end with %s", claim.Size, claim.Tip))
	c.firstFault = min(c.firstFault, doubtful.from)
}

// rejected reports a journal record that is signed but cannot be applied.
func (c *check) rejected(r *objects.Record, err error) {
	status, code := verdict.Tampered, "invalid_record"
	if errors.Is(err, fault.ErrUnsupported) {
		status, code = verdict.Unsupported, "unsupported_record"
	} else if errors.Is(err, fault.ErrRefused) {
		status, code = verdict.Untrusted, "unauthorized_record"
	}
	if status != verdict.Unsupported {
		c.result.Tampered++
	}
	c.result.Standing = without(c.result.Standing, seqRange{r.Seq, r.Seq + 1})
	c.fail(status, code, r.Seq, fmt.Sprintf("entry %d (%q): %v", r.Seq, r.Type, err))
}

// asError turns a failed verdict into the error that stops a writer.
func asError(r *verdict.Shard) error {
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

// extend appends a range that follows the others, joining it to the last if they touch.
func extend(ranges []verdict.Range, r verdict.Range) []verdict.Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].Last+1 == r.First {
		ranges[last].Last = r.Last
		return ranges
	}
	return append(ranges, r)
}

// without removes entries from ranges, in place. It works from the end, where
// nearly every removal is.
func without(ranges []verdict.Range, gone seqRange) []verdict.Range {
	i := len(ranges)
	for i > 0 && ranges[i-1].Last >= gone.from {
		i--
	}
	touched := slices.Clone(ranges[i:])
	ranges = ranges[:i]
	for _, r := range touched {
		if r.First < gone.from {
			ranges = append(ranges, verdict.Range{First: r.First, Last: gone.from - 1})
		}
		if r.Last >= gone.to {
			ranges = append(ranges, verdict.Range{First: max(r.First, gone.to), Last: r.Last})
		}
	}
	return ranges
}

// count returns how many entries the ranges hold.
func count(ranges []verdict.Range) (n uint64) {
	for _, r := range ranges {
		n += r.Last - r.First + 1
	}
	return n
}

// has reports whether one entry is among the ranges.
func has(ranges []verdict.Range, seq uint64) bool { return overlaps(ranges, seqRange{seq, seq + 1}) }
