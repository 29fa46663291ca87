package capture

import (
	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/redact"
	"github.com/dsmlog/dsm/objects"
)

// Call is an action that has begun. One goroutine uses it at a time.
type Call struct {
	recorder *Recorder
	labels   Labels
	// secrets knows the values that the call's arguments gave away.
	secrets redact.Redactor
	// key is set if another process may record the same call.
	key string
	// intent is zero while that is not recorded, and unwritten is set instead.
	intent    objects.ID
	unwritten *entry
	stands    func() bool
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
	op := r.operationOn(begin, a)
	if op.intent = composer.intent(call.secrets, a); !a.KeyRepeats {
		call.key = op.Key
	}
	call.unwritten = op.intent
	err := call.write(op)
	if err == nil && op.call.denial != nil {
		return nil, *op.call.denial
	}
	decision := r.Require(err)
	if a.repeated = op.repeated; decision.Allows() {
		decision = r.ask(a, call.intent)
	}
	if decision.Allows() {
		call.stands = decision.Stands
		return call, decision
	}
	if err == nil {
		call.Refuse(decision)
	}
	return nil, decision
}

func (r *Recorder) operationOn(how rule, a Action) *operation {
	return &operation{Rule: how, Session: r.composer().Label(a.SessionID), Key: hashKey(a.Key), KeyRepeats: a.KeyRepeats}
}

func (r *Recorder) ask(a Action, intent objects.ID) (decision Decision) {
	if r.options.Gate == nil {
		return decision
	}
	c, _, err := r.open()
	if err == nil {
		decision, err = r.options.Gate(c, r.options.Shard, a, intent)
	}
	if err != nil {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be checked: " + err.Error()}
	}
	return decision
}

// write records an operation on the call, with the intent if that is missing.
func (c *Call) write(op *operation) error {
	if op.intent = c.unwritten; c.unwritten == nil {
		op.Links = []objects.ID{c.intent}
	}
	err := c.recorder.write(op)
	if err == nil && c.unwritten != nil {
		c.intent, c.unwritten = op.call.at.id, nil
	}
	return err
}

func (c *Call) ending(result Result) *operation {
	e := c.recorder.composer().result(c.secrets, c.labels, result)
	return &operation{Rule: answer, Session: e.SessionID, Key: c.key, Outcome: result.Outcome, entry: e}
}

// End records the result, or warns.
func (c *Call) End(result Result) { _ = c.write(c.ending(result)) }

// Refuse ends a call that will not run.
func (c *Call) Refuse(d Decision) {
	op := c.ending(Result{
		Outcome: d.Outcome, Value: Object{}.With("reason", Quote(d.Reason)).With("decision", d.Detail),
		Metadata: Object{}.With(byMember, []byte(byDsm)),
	})
	op.Refusal = true
	_ = c.write(op) // it has warned
}

// Note records something else that belongs to the call.
func (c *Call) Note(kind string, content []byte) error {
	return c.write(appending(c.recorder.composer().event(c.secrets, kind, c.labels, content)))
}
