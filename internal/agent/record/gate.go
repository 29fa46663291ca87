package record

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// A Gate decides whether an action may run. It sees the action with its secrets,
// once the intent is durable, and may be called from several goroutines. An
// error denies the action.
type Gate func(c Composer, shard string, a Action, intent objects.ID) (Decision, error)

// Decision is a gate's answer. The zero Decision allows.
type Decision struct {
	// Outcome is empty to allow, shape.Denied, or shape.Paused for an action that awaits approval.
	Outcome string
	// Reason is told to the agent and recorded in the result.
	Reason string
	// Detail is JSON that the result keeps as its "decision", or nil.
	Detail []byte
	// Stands, if set, reports whether the grounds for allowing the action still hold.
	Stands func() bool
}

// Allows reports whether the action may run.
func (d Decision) Allows() bool { return d.Outcome == "" }

// Message is what the agent is told of an action that does not run.
func (d Decision) Message() string {
	if d.Outcome == shape.Paused {
		return "dsm is holding this action for approval: " + d.Reason
	}
	return "dsm denied this action: " + d.Reason
}

// Result is the one that an action which does not run is given.
func (d Decision) Result() Result {
	return Result{
		Outcome: d.Outcome, Value: jsonx.Object{}.With("reason", jsonx.Verbatim(d.Reason)).With("decision", d.Detail),
		Metadata: jsonx.Object{}.With(plan.ByMember, []byte(plan.ByDsm)),
	}
}

// ErrStopped is the error for an action that a decision does not allow.
var ErrStopped = errors.New("stopped")

type stopped struct{ error }

func (s stopped) Unwrap() []error { return []error{s.error, ErrStopped} }

// Err returns the message as a refusal that is also [ErrStopped], or nil if the action may run.
func (d Decision) Err() error {
	if d.Allows() {
		return nil
	}
	return Stopped(d.Message())
}

// Stopped is [Decision.Err] for a decision of which only the message is known.
func Stopped(message string) error { return stopped{fault.Refused("%s", message)} }

// CannotCheck is the decision when a gate fails.
func CannotCheck(err error) Decision {
	return Decision{Outcome: shape.Denied, Reason: "it cannot be checked: " + err.Error()}
}

// Gated reports whether the gate would be asked about an action now.
func (r *Recorder) Gated() bool {
	if r.options.Collector != nil {
		return r.options.Require || r.options.Collector.Binds()
	} else if r.options.Gate == nil || r.options.Binds == nil {
		return r.options.Gate != nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.open() // the write that follows warns
	return r.dir != "" && r.options.Binds(r.dir, r.store, r.options.Shard)
}

// Enforces reports whether an action would now be stopped unless the gate allows it.
func (r *Recorder) Enforces() bool { return !r.options.Watch && r.Gated() }

func (r *Recorder) isStrict() bool { return r.options.Strict || r.Enforces() }

// vet decides on an action once op has been recorded or set aside. The gate may have
// come to apply only while op waited for the lock, so gated is asked again.
func (r *Recorder) vet(op *operation, a Action, gated func() bool) Decision {
	switch {
	case op.failure != nil && (op.stops || !r.options.Watch && gated()):
		return unrecordable(op.failure)
	case op.failure == nil && r.options.Collector != nil:
		return r.decided(op, gated())
	case op.failure != nil || !gated():
		return Decision{}
	}
	decision, err := r.ask(op, a)
	switch {
	case r.options.Watch && err != nil:
		r.options.Warn(fmt.Errorf("the policy was not asked: %w", err))
		return Decision{}
	case r.options.Watch:
		return Decision{Stands: decision.Stands}
	case err != nil:
		return CannotCheck(err)
	}
	return decision
}

// hasRefusal reports whether the result that stops an action was set aside with it, or written by a collector.
func (op *operation) hasRefusal() bool { return op.stops && op.failure != nil || op.ruling != nil }

func (r *Recorder) ask(op *operation, a Action) (Decision, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.open(); err != nil {
		return Decision{}, err
	}
	intent, err := r.intentOf(op)
	if err != nil {
		return Decision{}, err
	}
	stall := r.backlog.queue.Stall(gateStall)
	wait := r.patience(stall)
	if r.options.Watch {
		wait = min(wait, r.firstWait())
	}
	r.store.WaitAtMost(wait)
	defer r.store.WaitAtMost(0)
	decision, err := r.options.Gate(Composer{Store: r.store, Redactor: r.options.Redactor}, intent.Shard, a, intent.ID)
	if !r.options.Watch {
		noteWait(stall, err)
	}
	return decision, err
}

// intentOf returns the intent that a written operation is, or else that it links to.
func (r *Recorder) intentOf(op *operation) (plan.Ref, error) {
	own := op.ref()
	if own.ID.IsZero() {
		return own, errors.New("its intent cannot be found")
	} else if op.Intent != nil {
		return own, nil
	}
	entry, err := r.store.Reader().ResolveIn(own.Shard, own.ID.String())
	if err != nil {
		return plan.Ref{}, err
	} else if len(entry.Links) == 0 {
		return plan.Ref{}, errors.New("its intent was lost")
	}
	intent, err := FindEntry(r.store, r.options.Shard, entry.Links[0].String())
	if err != nil {
		return plan.Ref{}, err
	}
	return plan.Ref{ID: intent.ID, Shard: intent.Shard}, nil
}

// FindEntry looks in a shard and in its successors, the latest first.
func FindEntry(s *store.Store, shard, rev string) (entry *objects.Record, err error) {
	stages, err := s.Reader().Succession(shard)
	for _, stage := range slices.Backward(stages) {
		if entry, err = s.Reader().ResolveIn(stage.Shard, rev); !errors.Is(err, fault.ErrNotFound) {
			break
		}
	}
	return entry, err
}
