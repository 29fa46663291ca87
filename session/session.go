// Package session records what an agent does, action by action.
//
// A session is the entries of one shard that share a session ID. An action is an
// intent, durable before the action runs, and a result that links to it. An intent
// with no result is an orphan: the agent meant to act, and the trail does not say
// how that ended.
//
// Secrets are removed from all but attachments, unless [Details] say otherwise.
//
// Any number of goroutines and processes may record in one session. Every rule is
// checked under the shard's lock.
package session

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// DefaultShard is the shard that an empty name stands for. Once it is draining or
// sealed, new sessions go to "sessions-2", then "sessions-3", and so on.
const DefaultShard = store.SessionShard

// Outcome is how an action ended.
type Outcome string

// The outcomes. Only Paused leaves an intent open for another result.
const (
	OK            Outcome = shape.OK
	ToolError     Outcome = shape.ToolError     // the tool ran and failed
	ProtocolError Outcome = shape.ProtocolError // the call was malformed or never reached the tool
	Denied        Outcome = shape.Denied        // a person or a rule refused it
	Cancelled     Outcome = shape.Cancelled
	Paused        Outcome = shape.Paused // it waits for input or approval
	Unknown       Outcome = shape.Unknown
)

// Details are what any entry of a session may carry besides its content.
type Details struct {
	// Source is who acted. The default is that of the session, or for a result
	// that of its intent.
	Source string
	// Metadata is nil, or marshals to a JSON object.
	Metadata any
	// Blobs come from [repo.Repo.Attach].
	Blobs []objects.Blob
	// Redaction applies to the content and the metadata. The secrets of an intent
	// also go from its result, if one Recorder writes both.
	Redaction repo.Redaction
}

// Options describes a new session.
type Options struct {
	// ID is made up if empty. It can never be erased.
	ID string
	Limits
	Details
}

// Intent is an action about to run.
type Intent struct {
	Action string
	// Args is anything that encoding/json can marshal.
	Args any
	Details
}

// Result is how an action ended.
type Result struct {
	// Outcome is OK if empty.
	Outcome Outcome
	// Value is anything that encoding/json can marshal.
	Value any
	Details
}

// Recorder writes sessions to one shard. It is safe for concurrent use. Keep one
// for as long as you record, because it remembers what it need not read again.
type Recorder struct {
	name string

	mu sync.Mutex
	// ledger is of the shard that was last written.
	ledger
	// calls has the redactors of the open intents that gave a secret away.
	calls map[objects.ID]redact.Redactor
}

// NewRecorder returns a recorder for a shard.
func NewRecorder(r *repo.Repo, shard string) *Recorder {
	return &Recorder{name: cmp.Or(shard, DefaultShard), ledger: ledger{store: (*store.Store)(r)}, calls: map[objects.ID]redact.Redactor{}}
}

// Start begins a session, and returns its ID with that of the entry. An ID that
// the shard has seen before gives [repo.ErrRefused].
func (r *Recorder) Start(o Options) (session string, entry objects.ID, err error) {
	content, err := o.content()
	d, draftErr := newDraft(o.Details)
	if err = cmp.Or(err, draftErr, redact.CheckLabels("", o.ID, "")); err != nil {
		return "", entry, err
	}
	entry, err = r.record(d.redacted(), func(e *store.Event) ([]store.Event, error) {
		if session = o.ID; session == "" {
			session = record.NewSessionID(e.Time)
		} else if _, err := r.session(session, e.Time); err == nil {
			return nil, fault.Refused("shard %q already has a session %q", r.shard, session).WithHint("choose another ID, or give none")
		} else if !errors.Is(err, fault.ErrNotFound) {
			return nil, err
		}
		e.Type, e.SessionID, e.Content = shape.TypeStart, session, content
		return nil, nil
	})
	if err != nil {
		return "", entry, err
	}
	return session, entry, nil
}

// Act records an intent and returns its ID once it is durable. Run the action
// only then. Past one of the session's [Limits], Act records the intent as
// denied and returns [repo.ErrRefused].
func (r *Recorder) Act(session string, intent Intent) (objects.ID, error) {
	if strings.TrimSpace(intent.Action) == "" || !utf8.ValidString(intent.Action) {
		return objects.ID{}, fault.Invalid("%.80q is not the name of an action", intent.Action)
	}
	args, err := marshal("args", intent.Args)
	d, draftErr := newDraft(intent.Details)
	if err = cmp.Or(err, draftErr); err != nil {
		return objects.ID{}, err
	}
	own := d.secrets
	action, _ := own.Apply([]byte(intent.Action)) // no argument can make its name a secret
	dir, _ := os.Getwd()                          // without it, no file is read for its secrets
	d.secrets = own.ForCall(dir, args)
	var hit *breach
	id, err := r.record(d.redacted((*[]byte)(&args)), func(e *store.Event) ([]store.Event, error) {
		s, err := r.join(session, e)
		if err != nil {
			return nil, err
		}
		content := shape.Intent{Action: string(action), Args: args}
		if hit = s.check(e.Time); hit != nil {
			content.Refused = hit.Limit
		}
		if e.Type, e.Content = shape.TypeIntent, content.Content(); hit == nil {
			return nil, nil
		}
		return hit.denial(e)
	})
	if err == nil && hit == nil && d.secrets.KnowsMore(own) {
		r.remember(id, d.secrets)
	}
	if err != nil || hit == nil {
		return id, err
	}
	return objects.ID{}, fault.Refused("session %q %s; the refusal is recorded as %s", session, hit.reason, id.Short()).
		WithHint("try again in %s", hit.wait)
}

// remember keeps the redactor of an intent for its result.
func (r *Recorder) remember(intent objects.ID, secrets redact.Redactor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.calls) >= maxRemembered {
		clear(r.calls)
	}
	r.calls[intent] = secrets
}

// Confirm records the result of an intent, which is named as for [repo.Repo.Get].
// An unknown intent gives [repo.ErrNotFound], and one that has its final result
// [repo.ErrRefused]. The session may have ended.
func (r *Recorder) Confirm(intent string, result Result) (objects.ID, error) {
	outcome := string(cmp.Or(result.Outcome, OK))
	value, err := marshal("result", result.Value)
	d, draftErr := newDraft(result.Details)
	if err = cmp.Or(err, shape.CheckOutcome(outcome), draftErr); err != nil {
		return objects.ID{}, err
	}
	clean := []byte(value)
	var open openIntent
	id, err := r.record(d.redacted(&clean), func(e *store.Event) (_ []store.Event, err error) {
		if open, err = r.openIntent(intent); err != nil {
			return nil, err
		}
		if secrets, known := r.calls[open.id]; known {
			clean, d.secrets = value, d.secrets.Joined(secrets)
			e.Metadata = d.redacted(&clean).Metadata
		}
		content := shape.Result{Outcome: outcome, Value: clean}.Content()
		e.Type, e.Content, e.Links = shape.TypeResult, content, []objects.ID{open.id}
		e.SessionID, e.Source = open.session, cmp.Or(e.Source, open.source)
		return nil, nil
	})
	if err == nil && shape.Closes(outcome) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.calls, open.id)
	}
	return id, err
}

// Snapshot records an agent's state: anything that encoding/json can marshal.
func (r *Recorder) Snapshot(session string, data any, d Details) (objects.ID, error) {
	content, err := marshal("snapshot", data)
	if err != nil {
		return objects.ID{}, err
	}
	return r.recordIn(session, d, shape.TypeSnapshot, content)
}

// End closes a session. It then takes only the results of its open intents.
func (r *Recorder) End(session string, d Details) (objects.ID, error) {
	return r.recordIn(session, d, shape.TypeEnd, []byte("{}"))
}

// recordIn appends an event to a session that is open.
func (r *Recorder) recordIn(session string, details Details, entryType string, content []byte) (objects.ID, error) {
	d, err := newDraft(details)
	if err != nil {
		return objects.ID{}, err
	}
	return r.record(d.redacted(&content), func(e *store.Event) ([]store.Event, error) {
		e.Type, e.Content = entryType, content
		_, err := r.join(session, e)
		return nil, err
	})
}

// join labels an event as a session's, if that is open.
func (r *Recorder) join(session string, e *store.Event) (*state, error) {
	s, err := r.session(session, e.Time)
	if err != nil {
		return nil, err
	}
	if s.ended {
		return nil, fault.Refused("session %q has ended", session).WithHint("begin another with: dsm session start")
	}
	e.SessionID, e.Source = session, cmp.Or(e.Source, s.source)
	return s, nil
}

// record appends the event that decide completes, under the shard's lock and
// with the ledger up to date. Any that decide returns follow it in one commit.
func (r *Recorder) record(event store.Event, decide func(e *store.Event) ([]store.Event, error)) (objects.ID, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	stages, err := r.store.Succession(r.name)
	if err != nil {
		return objects.ID{}, err
	}
	id, err := r.recordTo(stages[len(stages)-1].Shard, event, decide)
	// What began in a shard that is now draining ends there.
	for _, stage := range slices.Backward(stages[:len(stages)-1]) {
		if stage.Draining && errors.Is(err, fault.ErrNotFound) {
			if id, older := r.recordTo(stage.Shard, event, decide); !errors.Is(older, fault.ErrNotFound) {
				return id, older
			}
		}
	}
	return id, err
}

func (r *Recorder) recordTo(shard string, event store.Event, decide func(e *store.Event) ([]store.Event, error)) (objects.ID, error) {
	if shard != r.shard {
		r.ledger = ledger{store: r.store, shard: shard}
		r.forget()
	}
	ids, err := r.store.TransactAt(r.shard, func(at store.Position) ([]store.Event, error) {
		r.catchUp(at.Mark)
		event.Time = at.Now
		following, err := decide(&event)
		return append([]store.Event{event}, following...), err
	})
	if err != nil {
		return objects.ID{}, err
	}
	r.applyOwn(ids[0], &event) // catchUp reads the others
	return ids[0], nil
}
