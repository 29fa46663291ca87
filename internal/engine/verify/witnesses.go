package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/verdict"
)

// askWitnesses holds a report to what the policy's witnesses have seen by now, which
// no stored cosignature can show.
func (v *verification) askWitnesses(ctx context.Context, report *verdict.Report, held *heldJournal) error {
	outside := v.options.Outside
	if outside.Policy == nil || !outside.Policy.NeedsWitnesses() && len(outside.Policy.Reachable()) == 0 {
		return nil
	}
	report.Witnesses = new(verdict.Witnesses)
	for _, r := range report.Shards {
		if r.ID != journal.Shard && outside.Policy.NeedsWitnesses() {
			report.Witnesses.Unwitnessed += r.Total - min(r.Total, cmp.Or(r.Witnessed, new(verdict.Extent)).Entries)
		}
	}
	witnesses := outside.Policy.Reachable()
	report.Witnesses.Answers = make([]verdict.WitnessAnswer, len(witnesses))
	var group sync.WaitGroup
	for i, w := range witnesses {
		group.Go(func() {
			report.Witnesses.Answers[i] = held.consult(ctx, w, outside.Silence, outside.AtHome || v.s.IsHome())
		})
	}
	group.Wait()
	for _, answer := range report.Witnesses.Answers {
		message := fmt.Sprintf("%s: %s", answer.Witness, answer.Message)
		switch answer.Outcome {
		case verdict.WitnessFork:
			report.Fail(verdict.Tampered, verdict.Finding{Code: "witness_fork", Message: message, Hint: witnessHint})
		case verdict.WitnessRollback:
			report.Fail(verdict.Tampered, verdict.Finding{Code: "witness_rollback", Message: message, Hint: witnessHint})
		}
	}
	return ctx.Err()
}

const witnessHint = "keep this copy, and compare it with a mirror or a kept checkpoint: dsm verify --against FILE"

// heldJournal is a journal and its checkpoints as a [witness.Copy].
type heldJournal struct {
	mu    sync.Mutex
	view  *Journal
	names []AnchorName
	// cosigned is the last checkpoint with a quorum, if there is one.
	cosigned *Anchor
}

func (h *heldJournal) consult(ctx context.Context, w checkpoint.Witness, silence *witness.Silence, home bool) verdict.WitnessAnswer {
	size, err := witness.Consult(ctx, w, h, silence)
	// A checkpoint is stored before a witness sees it, so a home that was only overtaken has it by now.
	for looks := 1; home && errors.Is(err, witness.ErrRollback); looks++ {
		if h = h.reread(); h == nil {
			break
		}
		size, err = witness.Consult(ctx, w, h, silence)
		home = looks < view.MaxLooks // one that keeps growing is judged as a copy is
	}
	answer := verdict.WitnessAnswer{Witness: w.Name, Checkpoint: size}
	switch {
	case err == nil:
		answer.Outcome = verdict.WitnessAgrees
		return answer
	case errors.Is(err, witness.ErrFork):
		answer.Outcome = verdict.WitnessFork
	case errors.Is(err, witness.ErrRollback) && home:
		answer.Outcome = verdict.WitnessRollback
	case errors.Is(err, witness.ErrRollback):
		answer.Outcome = verdict.WitnessAhead
	default:
		answer.Outcome, answer.Checkpoint = verdict.WitnessUnavailable, 0
	}
	answer.Message = err.Error()
	return answer
}

// reread returns the journal as it is now, if that has grown by a checkpoint, or else nil.
func (h *heldJournal) reread() *heldJournal {
	h.mu.Lock()
	defer h.mu.Unlock()
	names, proven, err := h.view.S.AnchorsAndJournal()
	if err != nil || len(names) <= len(h.names) || proven.MustExtend(h.view.At) != nil {
		return nil
	}
	return &heldJournal{view: proven, names: names}
}

func (h *heldJournal) Origin() string { return h.view.Identity.Origin }

func (h *heldJournal) Shown() (shown []*checkpoint.Checkpoint) {
	latest := h.largest(func(uint64) bool { return true })
	if h.cosigned != nil {
		shown = append(shown, h.cosigned.Checkpoint)
	}
	if latest != nil && (h.cosigned == nil || latest.Size >= h.cosigned.Checkpoint.Size) {
		shown = append(shown, latest)
	}
	return shown
}

func (h *heldJournal) At(size uint64) *checkpoint.Checkpoint {
	return h.largest(func(other uint64) bool { return other == size })
}

// largest returns the largest stored checkpoint that holds and has a wanted size, or nil.
func (h *heldJournal) largest(wanted func(size uint64) bool) *checkpoint.Checkpoint {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range h.names {
		if !wanted(name.Size) {
			continue
		}
		if a, err := h.view.Open(AnchorName{Size: name.Size, stem: name.stem}); err == nil && a.Holds {
			return a.Checkpoint
		}
	}
	return nil
}

func (h *heldJournal) Compare(c *checkpoint.Checkpoint) (reaches, agrees bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return c.Size <= h.view.At.Size, h.view.contradiction(c) == nil
}

func (h *heldJournal) Prove(from, to uint64) (merkle.Proof, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.view.Tree.Consistency(from, to)
}
