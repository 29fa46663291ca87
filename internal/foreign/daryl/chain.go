package daryl

import (
	"bytes"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// linkage judges a shard's entries in order, and then its pin and seal.
type linkage struct {
	*verdict.Shard
	pin, seal *mark // either may be nil

	// tip and parent are the hash and prev_hash of the last line that is an entry.
	tip, parent []byte
	afterGap    bool // the last line was no entry
	cutShort    bool // the scan stopped at a limit
	oddVersion  bool

	first, last time.Time
	bytes       int64
}

func newChain(id string, pin, seal *mark) *linkage {
	return &linkage{Shard: verdict.NewShard(id, verdict.TrustUnsigned), pin: pin, seal: seal, tip: []byte("null")}
}

func (c *linkage) finding(b *batch, e *entry, code, message string) verdict.Finding {
	seq := c.Total
	return verdict.Finding{Code: code, Message: message, Seq: &seq, File: b.file, Line: e.line}
}

func (c *linkage) add(b *batch, e *entry) {
	if e.defect != nil {
		if e.defect.status == verdict.Tampered {
			c.Tampered++
		}
		c.Fail(e.defect.status, c.finding(b, e, e.defect.code, e.defect.message))
	}
	if e.hash == nil {
		c.Total++
		c.afterGap, c.cutShort = true, b.overlong
		return
	}
	linked := bytes.Equal(e.prev, c.tip)
	switch {
	case linked && e.defect == nil:
		c.Verified++
		c.stand(c.Total)
	case !linked && !c.afterGap:
		c.broken(b, e)
	}
	if e.oddVersion && !c.oddVersion {
		c.oddVersion = true
		c.Note(c.finding(b, e, "unusual_version", "version is not v2.0 here; no hash covers it, so it may have been edited"))
	}
	if c.last = e.time; c.first.IsZero() {
		c.first = e.time
	}
	c.Total++
	c.tip, c.parent, c.afterGap = append(c.tip[:0], e.hash...), append(c.parent[:0], e.prev...), false
	for _, m := range [...]*mark{c.pin, c.seal} {
		if m != nil {
			m.see(e.hash, c.Total)
		}
	}
}

func (c *linkage) stand(seq uint64) {
	if last := len(c.Standing) - 1; last >= 0 && c.Standing[last].Last+1 == seq {
		c.Standing[last].Last = seq
	} else {
		c.Standing = append(c.Standing, verdict.Range{First: seq, Last: seq})
	}
}

func (c *linkage) broken(b *batch, e *entry) {
	message := fmt.Sprintf("prev_hash is %.80s, but the entry before is %.80s", e.prev, c.tip)
	switch {
	case c.Total == 0:
		message = fmt.Sprintf("the first entry follows %.80s, so earlier entries are missing", e.prev)
	case bytes.Equal(e.hash, c.tip):
		message = "the entry repeats the one before"
	case bytes.Equal(e.prev, c.parent):
		message = "the entry has the same parent as the one before: Daryl forks like this if it appends after a crash without reconciling"
	case bytes.Equal(e.prev, null):
		message = "the chain starts again here: Daryl does this if it appends after its pin was lost"
	}
	c.ChainBreaks++
	c.Fail(verdict.ChainBroken, c.finding(b, e, "chain_break", message))
	// The pin no longer vouches for what came before: it may have been rewritten
	// with fresh hashes, which is what would break the chain here.
	if c.pin == nil || c.pin.found == 0 {
		c.Standing = c.Standing[:0]
	}
}

// finish compares the whole chain with its pin and seal.
func (c *linkage) finish() {
	c.Unanchored = c.Total
	c.Tip, _ = objects.ParseID(string(canon.Unquote(c.tip)))
	if c.cutShort {
		c.Standing = c.Standing[:0]
		return
	}
	c.checkPin()
	if c.seal == nil {
		return
	}
	if message := c.seal.contradiction("seal", c.Total); message != "" {
		c.lost(verdict.Finding{Code: "seal_mismatch", Message: message, File: c.seal.file})
	} else if extra := c.Total - c.seal.found; extra > 0 {
		c.Note(verdict.Finding{Code: "past_seal", Message: fmt.Sprintf("entries appended after the seal: %d", extra), File: c.seal.file})
	}
}

func (c *linkage) checkPin() {
	switch pin := c.pin; {
	case pin == nil:
		c.Fail(verdict.Unpinned, verdict.Finding{
			Code: "pin_missing", Message: "the shard has no pin, so entries may have been cut from its end",
			File: integrityDir + "/" + c.ID + pinSuffix, Hint: "restore the pin from a backup",
		})
	case pin.unreadable != nil:
		c.Fail(verdict.Tampered, verdict.Finding{
			Code: "pin_unreadable", Message: "the pin cannot be used: " + pin.unreadable.Error(),
			File: pin.file, Hint: "restore the pin from a backup",
		})
	case !pin.holds():
		c.PinStatus = verdict.TipMismatch
		c.lost(verdict.Finding{Code: "tip_mismatch", Message: pin.contradiction("pin", c.Total), File: pin.file})
	case pin.found < c.Total:
		c.PinStatus = verdict.AheadOfPin
		c.Note(verdict.Finding{
			Code: "ahead_of_pin", File: pin.file,
			Message: fmt.Sprintf("the pin covers %d of %d entries, as after a crash or beside a running writer", pin.found, c.Total),
		})
	default:
		c.PinStatus = verdict.PinnedOK
	}
	if pin := c.pin; c.Status == verdict.OK && 0 < pin.count && pin.count < pin.found {
		c.Note(verdict.Finding{
			Code: "pin_count_low", File: pin.file,
			Message: fmt.Sprintf("the pin's count is %d, but its hash vouches for %d entries", pin.count, pin.found),
		})
	}
}

// lost records that the chain is not the one that a mark describes. A broken
// link explains that, and stays the status, as it does in Daryl.
func (c *linkage) lost(f verdict.Finding) {
	status := verdict.Tampered
	if c.ChainBreaks > 0 {
		status = verdict.ChainBroken
	}
	c.Fail(status, f)
	if c.pin == nil || c.pin.found == 0 || c.pin.holds() {
		c.Standing = c.Standing[:0]
	}
}
