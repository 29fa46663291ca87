package capture

import "github.com/dsmlog/dsm/internal/redact"

// Prepared is an event of a client that pairs its own calls. It has no secrets any more.
type Prepared struct{ op *operation }

// PrepareIntent also returns the redactor for the rest of the call. If strict is set
// the client stops the action unless the intent is written.
func PrepareIntent(redactor redact.Redactor, a Action, strict bool) (Prepared, redact.Redactor) {
	c := Composer{Redactor: redactor}
	secrets := c.forCall(a)
	e := c.intent(secrets, a)
	return Prepared{&operation{Rule: begin, Session: e.SessionID, intent: e, stops: strict}}, secrets
}

// PrepareResult takes the redactor for labels, and the one that came with the intent.
func PrepareResult(redactor, secrets redact.Redactor, intent Ref, call Labels, result Result) Prepared {
	e := Composer{Redactor: redactor}.result(secrets, call, result)
	return Prepared{&operation{Rule: answer, Session: e.SessionID, Outcome: result.Outcome, Links: []Ref{intent}, entry: e}}
}

// PrepareEvent is [PrepareResult] for an event of any other type.
func PrepareEvent(redactor, secrets redact.Redactor, kind string, labels Labels, content []byte, links []Ref, strict bool) Prepared {
	op := appending(Composer{Redactor: redactor}.event(secrets, kind, labels, content))
	op.Links, op.stops = links, strict
	return Prepared{op}
}

// WriteAll writes events in one commit, or spools them together.
func (r *Recorder) WriteAll(events []Prepared) {
	ops := make([]*operation, len(events))
	for i, event := range events {
		ops[i] = event.op
	}
	r.record(ops, false)
}

// Outcome says what [Recorder.WriteAll] made of an event. The ref has an ID if the
// entry is durable in the trail, is zero if the event is lost, and otherwise names
// it in the spool. With an error it has not reached the trail.
func (p Prepared) Outcome() (Ref, error) { return p.op.ref(), p.op.failure }
