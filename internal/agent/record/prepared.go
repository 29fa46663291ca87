package record

import (
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Prepared is an event of a client that pairs its own calls. What it stores has no secrets.
type Prepared struct {
	op *operation
	// asking is set if an action waits for it.
	asking *asking
}

type asking struct {
	Action
	decision Decision
}

// Before returns the event as one after which an action begins or goes on, if the gate allows it.
func (p Prepared) Before(a Action) Prepared { return Prepared{p.op, &asking{Action: a}} }

// Decision is the one on that action, once the event has been written.
func (p Prepared) Decision() Decision {
	if p.asking == nil {
		return Decision{}
	}
	return p.asking.decision
}

// PrepareIntent also returns the redactor for the rest of the call. If strict is set
// the client stops the action unless the intent is written.
func PrepareIntent(redactor redact.Redactor, a Action, strict bool) (Prepared, redact.Redactor) {
	c := Composer{Redactor: redactor}
	secrets := c.forCall(a)
	e := c.intent(secrets, a)
	op := newOperation(plan.Operation{Rule: plan.Begin, Session: e.SessionID, Key: hashKey(a.Key), KeyRepeats: a.KeyRepeats, Intent: e})
	op.stops = strict
	return Prepared{op: op}, secrets
}

// typeResume is the type of entry with which a paused call goes on.
const typeResume = "resume"

// OrResume has a collector write an intent as the resumption of the paused call with its
// key, if there is one. It serves an agent that cannot read the trail to find that call.
func (p Prepared) OrResume() Prepared {
	again := *p.op.Intent
	again.Type, p.op.Rule, p.op.Entry = typeResume, plan.Resume, &again
	return p
}

// callIn returns the intent of the call that an entry answers or resumes.
func callIn(r *objects.Record) (intent objects.ID, ok bool) {
	if r.Type == typeResume && len(r.Links) > 0 {
		return r.Links[0], true
	}
	return shape.IntentOf(r)
}

// PrepareResult takes the redactor for labels, and the one that came with the intent.
func PrepareResult(redactor, secrets redact.Redactor, intent plan.Ref, call Labels, result Result) Prepared {
	e := Composer{Redactor: redactor}.result(secrets, call, result)
	return Prepared{op: newOperation(plan.Operation{Rule: plan.Answer, Session: e.SessionID, Outcome: result.Outcome, Links: []plan.Ref{intent}, Entry: e})}
}

// PrepareEvent is [PrepareResult] for an event of any other type.
func PrepareEvent(redactor, secrets redact.Redactor, kind string, labels Labels, content []byte, links []plan.Ref, strict bool) Prepared {
	op := appending(Composer{Redactor: redactor}.event(secrets, kind, labels, content))
	op.Links, op.stops = links, strict
	return Prepared{op: op}
}

// WriteAll writes events in one commit, or spools them together. It then asks the gate
// about the actions that wait for them, and gives a result to each that is stopped.
func (r *Recorder) WriteAll(events []Prepared) {
	ops, before, after := make([]*operation, len(events)), sync.OnceValue(r.Gated), sync.OnceValue(r.Gated)
	for i, event := range events {
		if ops[i] = event.op; event.asking != nil {
			event.op.waiting, event.op.stops = &event.asking.Action, event.op.stops || !r.options.Watch && before()
		}
	}
	r.record(ops, false)
	gated := func() bool { return before() || after() }
	for _, event := range events {
		if event.asking == nil || event.op.ruling == nil && !gated() {
			continue
		}
		op, a := event.op, event.asking
		if r.options.Relay != nil && op.failure != nil { // its sender is told, and decides
			continue
		} else if a.repeated = op.found != nil; a.repeated {
			if a.decision, op.failure = r.earlierRefusal(op); op.failure != nil || !a.decision.Allows() {
				continue
			}
		}
		if a.decision = r.vet(op, a.Action, gated); a.decision.Allows() || op.hasRefusal() {
			continue
		}
		r.callOf(op, a.Action).Refuse(a.decision)
	}
}

// callOf returns the call that begins or goes on with an operation.
func (r *Recorder) callOf(op *operation, a Action) *Call {
	call := &Call{recorder: r, labels: Labels{SessionID: a.SessionID, Source: a.Source}, secrets: r.options.Redactor}
	if op.Intent != nil {
		call.note(op)
	} else {
		call.intent = op.Links[0]
	}
	if op.key != "" {
		call.refusalKey = refusalKey(op.key)
	}
	return call
}

// Outcome says what [Recorder.WriteAll] made of an event. The ref has an ID if the
// entry is durable in the trail, is zero if the event is lost, and otherwise names
// it in the spool. With an error it has not reached the trail.
func (p Prepared) Outcome() (plan.Ref, error) { return p.op.ref(), p.op.failure }
