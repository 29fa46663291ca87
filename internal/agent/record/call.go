package record

import (
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Call is an action that has begun. One goroutine uses it at a time.
type Call struct {
	recorder *Recorder
	labels   Labels
	// secrets knows the values that the call's arguments gave away.
	secrets redact.Redactor
	// key is set if another process may record the same call.
	key string
	// refusalKey, if set, keeps a relayed request that comes twice from being refused twice.
	refusalKey string
	// intent is zero while that is neither written nor spooled, and lost is set instead.
	intent plan.Ref
	lost   *plan.Entry
	stands func() bool
}

// MayResume reports whether a paused call can go on under the decision that let
// it begin. If not, it must begin again.
func (c *Call) MayResume() bool { return c.stands == nil || c.stands() }

// Begin is the one point at which an action is let through. It makes the intent
// durable and asks the gate. If the decision does not allow the action, its result
// is recorded too and the call is nil. A call that has just begun under the same
// key gets no second intent, and stays denied if it was.
func (r *Recorder) Begin(a Action) (*Call, Decision) {
	composer := r.composer()
	call := &Call{recorder: r, labels: Labels{SessionID: a.SessionID, Source: a.Source}, secrets: composer.forCall(a)}
	op := r.operationOn(plan.Begin, a)
	if op.Intent = composer.intent(call.secrets, a); !a.KeyRepeats {
		call.key = op.Key
	}
	gated := r.Gated()
	op.waiting = &a
	op.stops = r.options.Strict || gated && !r.options.Watch
	_ = r.write(op)
	if call.note(op); op.failure == nil && op.Call != nil && op.Call.Denial != nil {
		return nil, Decision{Outcome: shape.Denied, Reason: *op.Call.Denial}
	}
	a.repeated = op.Repeated
	decision := r.vet(op, a, func() bool { gated = gated || r.Gated(); return gated })
	if decision.Allows() {
		if call.stands = decision.Stands; !gated {
			call.stands = func() bool { return !r.Gated() }
		}
		return call, decision
	}
	if !op.hasRefusal() {
		call.Refuse(decision)
	}
	return nil, decision
}

func (r *Recorder) operationOn(how plan.Rule, a Action) *operation {
	return newOperation(plan.Operation{Rule: how, Session: r.composer().Label(a.SessionID), Key: hashKey(a.Key), KeyRepeats: a.KeyRepeats})
}

// follow writes an operation on the call, with the intent if that was lost.
func (c *Call) follow(op *operation, write func(...*operation) error) error {
	if op.Intent = c.lost; c.lost == nil {
		op.Links = []plan.Ref{c.intent}
	}
	err := write(op)
	if c.lost != nil {
		c.note(op)
	}
	return err
}

// note remembers what has become of the intent.
func (c *Call) note(op *operation) {
	if c.intent, c.lost = op.ref(), nil; c.intent.IsZero() {
		c.lost = op.Intent
	}
}

// End records the result, or warns.
func (c *Call) End(result Result) {
	e := c.recorder.composer().result(c.secrets, c.labels, result)
	_ = c.follow(newOperation(plan.Operation{Rule: plan.Answer, Session: e.SessionID, Key: c.key, Outcome: result.Outcome, Entry: e}), c.recorder.write)
}

// Refuse ends a call that will not run.
func (c *Call) Refuse(d Decision) {
	op := c.recorder.composer().refusal(c.secrets, c.labels, d)
	op.Key, op.key = c.key, c.refusalKey
	_ = c.follow(op, c.recorder.write) // it has warned
}

func (c Composer) refusal(secrets redact.Redactor, call Labels, d Decision) *operation {
	e := c.result(secrets, call, d.Result())
	return newOperation(plan.Operation{Rule: plan.Answer, Session: e.SessionID, Outcome: d.Outcome, Refusal: true, Entry: e})
}

// Note records something else that belongs to the call.
func (c *Call) Note(kind string, content []byte) error {
	return c.follow(appending(c.recorder.composer().event(c.secrets, kind, c.labels, content)), c.recorder.writeRequired)
}
