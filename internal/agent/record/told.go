package record

import (
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Told is something other than a tool call that a transcript tells of.
type Told struct {
	Labels
	Type string
	// Key is the source's own ID of it, and must hold no secret.
	Key string
	// At is when it happened, which is its entry's time. Zero is now.
	At time.Time
	// Dir is the folder that the agent ran in, whose secrets it may quote.
	Dir string
	// Content is JSON as it was captured. A model call has Call instead.
	Content []byte
	Call    shape.ModelCall
}

// Tell records, in one commit, those of the events that their sessions lack. It brings
// back none that may have been erased or pruned. The start of a session is written only
// as its first entry, and an end only if the session is open.
func (r *Recorder) Tell(events []Told) error { return r.write(r.telling(events, projects{})...) }

// projects has the redactors of one commit by their folders. Each is made when it is first needed.
type projects map[string]func() redact.Redactor

func (p projects) in(dir string, base redact.Redactor) func() redact.Redactor {
	if p[dir] == nil {
		p[dir] = sync.OnceValue(func() redact.Redactor { return base.ForProject(dir) })
	}
	return p[dir]
}

func (r *Recorder) telling(events []Told, secrets projects) (ops []*operation) {
	composer := r.composer()
	for _, t := range events {
		at, known := t.At.UTC().Truncate(time.Microsecond), secrets.in(t.Dir, composer.Redactor)
		op := newOperation(plan.Operation{Rule: plan.Told, Session: composer.Label(t.SessionID), Key: hashKey(t.Key), Time: at, Since: at, Dated: !at.IsZero()})
		op.Entry = ifDue(t.Labels, len(t.Content)+len(t.Call.Text), func() *plan.Entry {
			if t.Type == shape.TypeModelCall {
				return composer.modelCall(known(), t.Labels, t.Call).Noting(plan.OnceMember, op.Key)
			}
			return composer.event(known(), t.Type, t.Labels, t.Content).Noting(plan.OnceMember, op.Key)
		})
		op.Entry.Type, ops = t.Type, append(ops, op)
	}
	return ops
}
