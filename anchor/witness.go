package anchor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/repo"
)

// Outcome is what came of asking one witness.
type Outcome string

// Fork and Rollback are evidence against the repository, or of its key in use elsewhere.
const (
	Cosigned     Outcome = "cosigned"
	Fork         Outcome = "fork"         // it has cosigned another history
	Rollback     Outcome = "rollback"     // it has cosigned a longer history
	Unregistered Outcome = "unregistered" // it does not know the origin and key
	Unavailable  Outcome = "unavailable"  // no usable answer
)

// Reply is one witness's answer.
type Reply struct {
	// Witness is its name in the policy.
	Witness string  `json:"witness"`
	Outcome Outcome `json:"outcome"`
	// Time is by the witness's clock, if it cosigned. Otherwise Message says why not.
	Time    time.Time `json:"timestamp,omitzero"`
	Message string    `json:"message,omitempty"`
}

// Witnessing is the result of asking a policy's witnesses.
type Witnessing struct {
	Checkpoint *Checkpoint `json:"checkpoint"`
	Replies    []Reply     `json:"witnesses"`
	// Quorum is judged on these replies, and not on what was stored before.
	Quorum bool `json:"quorum"`
}

// WitnessOptions says whom to ask.
type WitnessOptions struct {
	Policy *Policy
	// CheckOnly shows the witnesses the latest stored checkpoint, and writes nothing.
	// It needs no key, so an auditor can find a rollback with it.
	CheckOnly bool
	// Timeout bounds each of a request's three attempts. The default is 10 seconds.
	Timeout time.Duration
}

// Witness makes a checkpoint, asks the policy's witnesses to cosign it, and stores
// their cosignatures. If they were asked, the result comes even with an error:
// [repo.ErrDamaged] for a fork or rollback, whatever the quorum, and otherwise one
// for a quorum that was not met.
func Witness(ctx context.Context, r *repo.Repo, options WitnessOptions) (*Witnessing, error) {
	const maxRounds = 3
	s, policy := (*store.Store)(r), (*checkpoint.Policy)(options.Policy)
	if policy == nil || len(policy.Reachable()) == 0 {
		return nil, fault.Invalid("the policy gives no witness's URL").WithHint("write: witness NAME VKEY URL")
	}
	a, err := options.subject(ctx, s)
	if err != nil {
		return nil, err
	}
	for round := 1; ; round++ {
		w, err := options.ask(ctx, a)
		if err != nil {
			return nil, err
		}
		if !w.has(Rollback) || round == maxRounds {
			return w, w.err()
		}
		// Another run may have shown them a later checkpoint of this same journal.
		asked := a.Checkpoint.Size
		if a, err = options.subject(ctx, s); err != nil || a.Checkpoint.Size == asked {
			return w, errors.Join(w.err(), err)
		}
	}
}

func (o WitnessOptions) subject(ctx context.Context, s *store.Store) (*verify.Anchor, error) {
	if o.CheckOnly {
		return latest(s)
	}
	return sign(ctx, s)
}

func (o WitnessOptions) ask(ctx context.Context, a *verify.Anchor) (w *Witnessing, err error) {
	policy := (*checkpoint.Policy)(o.Policy)
	if _, err := policy.KeysOf(a.Checkpoint.Origin); err != nil {
		return nil, err
	}
	witnesses := policy.Reachable()
	cosignatures, refusals := make([]*checkpoint.Cosignature, len(witnesses)), make([]error, len(witnesses))
	var group sync.WaitGroup
	for i := range witnesses {
		group.Go(func() {
			cosignatures[i], refusals[i] = witness.Ask(ctx, witnesses[i], a.Checkpoint, a.ProveFrom, o.Timeout)
		})
	}
	group.Wait()
	w, fresh := new(Witnessing), a.Checkpoint.Bare()
	for i, c := range cosignatures {
		if c == nil {
			w.Replies = append(w.Replies, Reply{Witness: witnesses[i].Name, Outcome: outcomeOf(refusals[i]), Message: refusals[i].Error()})
			continue
		}
		w.Replies, fresh = append(w.Replies, Reply{Witness: witnesses[i].Name, Outcome: Cosigned, Time: c.Time}), fresh.With(c.Signature)
		if o.CheckOnly {
			a.Checkpoint = a.Checkpoint.With(c.Signature)
		} else if err := a.AddCosignature(*c); err != nil {
			return nil, err
		}
	}
	if _, w.Quorum, err = policy.Judge(fresh); err != nil {
		return nil, err
	}
	w.Checkpoint, err = wrap(a.Keep())
	return w, errors.Join(err, ctx.Err())
}

func outcomeOf(refusal error) Outcome {
	switch {
	case errors.Is(refusal, witness.ErrFork):
		return Fork
	case errors.Is(refusal, witness.ErrRollback):
		return Rollback
	case errors.Is(refusal, witness.ErrUnregistered):
		return Unregistered
	}
	return Unavailable
}

func (w *Witnessing) has(outcome Outcome) bool {
	return slices.ContainsFunc(w.Replies, func(r Reply) bool { return r.Outcome == outcome })
}

func (w *Witnessing) err() error {
	const hint = "keep this copy, and compare it with a mirror or a kept checkpoint: dsm verify --against FILE"
	const short = "the cosignatures do not make the policy's quorum"
	switch {
	case w.has(Fork):
		return fault.Damaged("fork: a witness has seen another history, so this one was rewritten or its key signs elsewhere").WithHint(hint)
	case w.has(Rollback):
		return fault.Damaged("rollback: a witness has seen a longer history, so this copy was rolled back, is stale, or its key signs elsewhere").WithHint(hint)
	case w.Quorum:
		return nil
	case w.has(Unregistered):
		return fault.Refused(short).WithHint("give each witness's operator what this prints, and again after a rotation: dsm anchor key")
	case w.has(Unavailable):
		return errors.New(short + "; try again later")
	}
	return fault.Refused(short).WithHint("give more of the policy's witnesses a URL")
}
