package record

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Past says when and where in its run something happened that another machine tells of
// once it is over, as a span does. Its entries are marked late and have its times, but
// none that lies ahead.
type Past struct {
	// Began and Ended are by the teller's clock, and zero if it gave none.
	Began, Ended time.Time
	// Trace, Node and Parent are opaque IDs, which are not redacted. Any may be empty.
	Trace, Node, Parent string
	// Joins says that it is the first to name its trace's session.
	Joins bool
}

// Teller prepares one batch of past events. One goroutine uses it at a time.
type Teller struct{ composer Composer }

// NewTeller takes the redactor for labels.
func NewTeller(redactor redact.Redactor) Teller {
	return Teller{Composer{Redactor: redactor, fit: new(fitLabels)}}
}

// Call returns an intent with its result. secrets is the redactor for its run so
// far, and comes back knowing what the call gave away.
func (t Teller) Call(p Past, secrets redact.Redactor, a Action, result Result) (Prepared, redact.Redactor) {
	c := t.composer
	call, secrets := secrets.ForRemoteCall(a.Args, result.Value)
	intent := c.intent(call, a)
	if intent.Redacted > 0 {
		call, secrets = call.Learn(a.Metadata), secrets.Learn(a.Metadata)
	}
	e := c.result(call, a.Labels, result)
	if e.Redacted > 0 {
		secrets = secrets.Learn(result.Value, result.Metadata)
	}
	p.place(intent)
	Past{Began: cmp.Or(p.Ended, p.Began), Trace: p.Trace}.place(e)
	if e.Time.Before(intent.Time) {
		e.Time = intent.Time
	}
	op := dated(e)
	op.Intent, op.Outcome = intent, result.Outcome
	return Prepared{op: op}, secrets
}

// Event is [Teller.Call] for an event of any other type.
func (t Teller) Event(p Past, secrets redact.Redactor, kind string, labels Labels, content []byte) (Prepared, redact.Redactor) {
	return p.prepare(t.composer.event(secrets, kind, labels, content), secrets, content, labels.Metadata)
}

// ModelCall is [Teller.Call] for a call of a model.
func (t Teller) ModelCall(p Past, secrets redact.Redactor, labels Labels, call shape.ModelCall) (Prepared, redact.Redactor) {
	return p.prepare(t.composer.modelCall(secrets, labels, call), secrets, []byte(call.Text), labels.Metadata)
}

func (p Past) prepare(e *plan.Entry, secrets redact.Redactor, parts ...[]byte) (Prepared, redact.Redactor) {
	if e.Redacted > 0 {
		secrets = secrets.Learn(parts...)
	}
	p.place(e)
	return Prepared{op: dated(e)}, secrets
}

func dated(e *plan.Entry) *operation {
	op := appending(e)
	op.Dated, op.Time = true, e.Time
	return op
}

func (p Past) place(e *plan.Entry) {
	if e.Time = time.Now(); !p.Began.IsZero() && p.Began.Before(e.Time) {
		e.Time = p.Began
	}
	e.Time = e.Time.UTC().Truncate(time.Microsecond)
	metadata := append(make(jsonx.Object, 0, len(e.Metadata)+320), e.Metadata...).Add(shape.LateMember, []byte("true"))
	var room [80]byte
	for _, member := range [...]struct{ name, text string }{
		{shape.AskedMember, timeText(p.Began)}, {shape.EndedMember, timeText(p.Ended)},
		{shape.TraceMember, p.Trace}, {shape.NodeMember, p.Node}, {shape.ParentMember, p.Parent},
	} {
		if member.text != "" {
			metadata = metadata.Add(member.name, jsonx.Quote(room[:0], member.text))
		}
	}
	if p.Joins {
		metadata = metadata.Add(shape.JoinsMember, []byte("true"))
	}
	e.Metadata, e.MarkedLate = []byte(metadata), true
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
