package record

import (
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// justNow is how old an event may be and still take the time of its recording.
const justNow = time.Second

// Answer records the result of an action that another process began, unless the
// call has its final result or this same pause. If no intent has the key, a stands
// in for it, marked late.
func (r *Recorder) Answer(a Action, result Result) error {
	op := r.answering(plan.Answer, Answered{Action: a, Result: result})
	if op.Entry != nil {
		op.Entry.Composed() // it is nearly always due
	}
	return r.write(op)
}

// Settle is [Recorder.Answer] for the calls that a transcript tells of, in one
// commit. It leaves alone a call that is paused and is said to be, and it brings
// back neither an intent nor a result that may have been erased.
func (r *Recorder) Settle(answers []Answered) error {
	var ops []*operation
	for _, a := range answers {
		add := func(a Answered, at time.Time) {
			op := r.answering(plan.Settle, a)
			// A transcript counts in milliseconds, and each operation needs a time of its own.
			if op.Dated = !at.IsZero(); op.Dated {
				op.Time = at.UTC().Add(time.Duration(len(ops)%1000) * time.Microsecond).Truncate(time.Microsecond)
			}
			ops = append(ops, op)
		}
		if a.Ended.IsZero() || a.Action.KeyRepeats || time.Since(a.Ended) < justNow {
			add(a, time.Time{})
			continue
		}
		if !a.OnlyIfBegun && !a.Since.IsZero() {
			add(Answered{Action: a.Action, Since: a.Since}, a.Since)
		}
		add(a, a.Ended)
	}
	for _, a := range answers {
		ops = append(ops, r.reporting(a)...)
	}
	return r.write(ops...)
}

func (r *Recorder) answering(how plan.Rule, given Answered) *operation {
	a, result, composer := given.Action, given.Result, r.composer()
	op := r.operationOn(how, a)
	op.OnlyIfBegun, op.Since, op.Outcome = given.OnlyIfBegun, given.Since, result.Outcome
	if !given.Since.IsZero() {
		a.Metadata = jsonx.Object(a.Metadata).WithText(shape.AskedMember, given.Since.UTC().Format(time.RFC3339Nano))
	}
	secrets := sync.OnceValue(func() redact.Redactor { return composer.forCall(a) })
	if !op.OnlyIfBegun {
		op.Intent = ifDue(a.Labels, len(a.Args)+len(a.Metadata), func() *plan.Entry { return composer.intent(secrets(), a) })
	}
	if result.Outcome != "" {
		op.Entry = ifDue(a.Labels, len(a.Args)+len(result.Value)+len(result.Metadata), func() *plan.Entry { return composer.result(secrets(), a.Labels, result) })
	}
	return op
}

// CloseOpen gives a result to each recent call of the session that has none. A
// call that is paused stays so.
func (r *Recorder) CloseOpen(labels Labels, result Result) error {
	e := r.composer().result(r.options.Redactor, labels, result)
	return r.write(newOperation(plan.Operation{Rule: plan.CloseOpen, Session: e.SessionID, Outcome: result.Outcome, Entry: e}))
}

// Once is [Recorder.Event] for what may be reported twice. It is dropped if the
// session has a recent event of that type and key. With no key, it is dropped if
// the session's newest entry says the same and is only moments old.
func (r *Recorder) Once(kind string, labels Labels, key string, content []byte) error {
	return r.once(r.options.Redactor, kind, labels, key, content)
}

// About is [Recorder.Once] with no key, for an event that may quote what the folder
// or the arguments of an action show to be secret.
func (r *Recorder) About(a Action, kind string, content []byte) error {
	return r.once(r.composer().forCall(a), kind, a.Labels, "", content)
}

func (r *Recorder) once(secrets redact.Redactor, kind string, labels Labels, key string, content []byte) error {
	op := newOperation(plan.Operation{Rule: plan.Once, Key: hashKey(key)})
	op.Entry = r.composer().event(secrets, kind, labels, content).Noting(plan.OnceMember, op.Key)
	if op.Session = op.Entry.SessionID; key == "" {
		return r.writeRequired(op)
	}
	return r.write(op)
}
