package verdict

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// Subject is something that a verdict may leave unchecked.
type Subject string

// The subjects.
const (
	Signer        Subject = "signer" // no key was given, and none is remembered
	Attachments   Subject = "attachments"
	PrunedEntries Subject = "pruned entries"
	Seal          Subject = "seal" // of a pruned shard that is here in part
)

// Headline is the first line of a verdict of any kind. Whoever reads no further
// learns from it what the status does not cover.
type Headline struct {
	// Status is in the words of what was checked, such as OK, VALID or INTACT.
	Status string
	Passed bool
	// Extent says what was checked.
	Extent    string
	Unchecked []Subject
	// Remarks qualify the status in other ways.
	Remarks []string
}

// String returns "OK (3 of 3 entries verified in 1 shard); signer not checked".
func (h Headline) String() string {
	parts := []string{h.Status}
	if h.Extent != "" {
		parts[0] += " (" + h.Extent + ")"
	}
	for _, subject := range h.Unchecked {
		// A failure may be the very result of checking the signer.
		if h.Passed || subject != Signer {
			parts = append(parts, string(subject)+" not checked")
		}
	}
	return strings.Join(append(parts, h.Remarks...), "; ")
}

// Unchecked returns what a verdict leaves open if this is all its trust.
func (t Trust) Unchecked() []Subject {
	if t == TrustPinned {
		return []Subject{}
	}
	return []Subject{Signer}
}

// Headline sums the report up.
func (r *Report) Headline() Headline {
	var verified, total, withheld uint64
	for _, shard := range r.Shards {
		verified, total, withheld = verified+shard.Verified, total+shard.Total+shard.PrunedRest, withheld+shard.Withheld
	}
	h := Headline{Status: string(r.Status), Passed: r.OK(), Unchecked: r.Unchecked}
	h.Extent = fmt.Sprintf("%d of %s verified in %s", verified, text.Count(total, "entry", "entries"), text.Count(uint64(len(r.Shards)), "shard", "shards"))
	if r.Bundle != nil {
		h.Extent += ", " + text.Count(withheld, "body", "bodies") + " withheld"
	}
	if r.LostEvents > 0 {
		h.Remarks = append(h.Remarks, text.Count(r.LostEvents, "event", "events")+" lost in gaps")
	}
	h.Remarks = append(h.Remarks, r.Witnesses.Remarks()...)
	return h
}
