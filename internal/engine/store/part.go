package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// A copy that was behind when its origin pruned a shard keeps the part that it has.
// Signatures and the journal's earlier claims vouch for those entries, but no link
// leads from them to the seal. So only that copy reads them, and it passes none on.

// partAction ends the pin of a part, where a reader by any transport sees it.
const partAction = "part"

// pinnedPart returns the size of the part that a shard's pin declares, or 0.
func (s *View) pinnedPart(known journal.ShardState) (uint64, error) {
	if !known.Pruned {
		return 0, nil
	}
	line, err := pin.Last(s.FS, known.Name)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) { // for the check to report
		return 0, nil
	} else if err != nil || line.Action != partAction || line.Size >= known.Final {
		return 0, err
	}
	return line.Size, nil
}

// keepsParts is true of a mirror and of a transfer's stage. A home is held to the seal.
func (s *View) keepsParts() bool { return s.mirror != nil || s.earlier != nil }

// keptPart is [Store.pinnedPart] where such a part is read.
func (s *View) keptPart(known journal.ShardState) (uint64, error) {
	if !s.keepsParts() {
		return 0, nil
	}
	return s.pinnedPart(known)
}

// claimsWithin leaves out the claims that only later entries could be held to.
func claimsWithin(claims []journal.Claim, size uint64) []journal.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(claim journal.Claim) bool { return claim.Size > size })
}

func partVerdict(r *verdict.Shard, known journal.ShardState, size uint64) {
	r.PrunedRest = known.Final - size
	r.Note(verdict.Finding{Code: "pruned_part", Seq: new(size), Hint: "run dsm restore ARCHIVE in the home, then fetch or push again", Message: fmt.Sprintf(
		"an admin pruned the shard when this copy had %d of its %d entries, so those cannot be checked against the seal", size, known.Final)})
}

// originPruned reports whether the origin has nothing to give of a pruned shard.
func (r *receiver) originPruned(known journal.ShardState) (bool, error) {
	if part, err := r.origin.pinnedPart(known); err != nil || part > 0 {
		return err == nil, err
	}
	return r.origin.prunedAway(known)
}

// declarePart stages the pin's last line, unless an earlier transfer has.
func (r *receiver) declarePart(known journal.ShardState, part journal.Mark) error {
	if declared, err := r.staged.pinnedPart(known); err != nil || declared == part.Size {
		return err
	}
	return r.staged.resetPin(known.Name, part, partAction, "")
}
