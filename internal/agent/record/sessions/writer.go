// Package sessions records for a caller that starts and ends its own sessions, and holds each to its limits.
package sessions

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Writer writes to one shard for a caller that starts and ends its sessions, and is told
// of each failure, so nothing is spooled. Under the shard's lock it checks each entry against
// what is stored: a session's limits and end, and an intent's final result. Labels are
// taken as they are. It is safe for concurrent use.
type Writer struct {
	name  string
	calls record.OpenCalls

	mu sync.Mutex
	// book is of the shard that was last written.
	book
}

// NewWriter returns a writer for a shard and its successors.
func NewWriter(s *store.Store, shard string) *Writer {
	return &Writer{name: shard, book: book{store: s}}
}

// Confine is for a caller on another machine. Before any other method, it has the writer see
// only that agent's entries, and read no file.
func (r *Writer) Confine(agent string) { r.agent = agent }

// Start begins a session, under a new ID if the labels have none.
func (r *Writer) Start(c record.Composer, labels record.Labels, limits Limits) (session string, entry objects.ID, err error) {
	content, err := limits.content()
	if err != nil {
		return "", entry, err
	}
	start := c.Event(shape.TypeStart, labels.Metadata, nil)
	entry, err = r.record(c, start, labels.Source, func(e *store.Event) ([]store.Event, error) {
		if session = labels.SessionID; session == "" {
			session = record.NewSessionID(e.Time)
		} else if _, err := r.session(session, e.Time); err == nil {
			return nil, fault.Refused("shard %q already has a session %q", r.shard, session).WithHint("choose another ID, or give none")
		} else if !errors.Is(err, fault.ErrNotFound) {
			return nil, err
		}
		e.SessionID, e.Content = session, content
		return nil, nil
	})
	if err != nil {
		return "", entry, err
	}
	return session, entry, nil
}

// Act records an intent. Past one of the session's limits it is denied in the same commit, and refused.
func (r *Writer) Act(c record.Composer, a record.Action) (objects.ID, error) {
	if strings.TrimSpace(a.Name) == "" || !utf8.ValidString(a.Name) {
		return objects.ID{}, fault.Invalid("%.80q is not the name of an action", a.Name)
	}
	if r.agent != "" {
		c.Redactor = c.Redactor.Remote()
	}
	labels := a.Labels
	intent, secrets := c.Intent(a)
	var hit *breach
	id, err := r.record(c, intent, labels.Source, func(e *store.Event) ([]store.Event, error) {
		s, err := r.join(labels.SessionID, e)
		if err != nil {
			return nil, err
		}
		if hit = s.check(e.Time); hit == nil {
			return nil, nil
		}
		refused := shape.ParseIntent(e.Content)
		refused.Refused = hit.Limit
		e.Content = refused.Content()
		return hit.denial(e)
	})
	if err == nil && hit != nil {
		return objects.ID{}, fault.Refused("session %q %s; the refusal is recorded as %s", labels.SessionID, hit.reason, id.Short()).
			WithHint("try again in %s", hit.wait)
	}
	if err == nil && secrets.KnowsMore(c.Redactor) {
		r.calls.Remember(plan.Ref{ID: id}, secrets)
	}
	return id, err
}

// Confirm records a result of the intent that rev names, unless that has its final one.
func (r *Writer) Confirm(c record.Composer, rev, source string, result record.Result) (objects.ID, error) {
	var intent plan.Ref
	if intent.UnmarshalText([]byte(rev)) != nil && !r.calls.Empty() {
		if found, err := record.FindEntry(r.store, r.name, rev); err == nil { // or else it is not found below
			intent.ID = found.ID
		}
	}
	_, secrets, _ := r.calls.Recall(intent, c.Redactor)
	id, err := r.record(c, c.Result(secrets, result), source, func(e *store.Event) ([]store.Event, error) {
		open, err := r.openIntent(rev)
		e.Links, e.SessionID, e.Source = []objects.ID{open.id}, open.session, cmp.Or(e.Source, open.source)
		return nil, err
	})
	if err == nil && shape.Closes(result.Outcome) {
		r.calls.Forget(intent)
	}
	return id, err
}

// Unparsed records input that made no sense, whether or not its session is open.
func (r *Writer) Unparsed(c record.Composer, labels record.Labels, data []byte) (objects.ID, error) {
	return r.record(c, c.Unparsed(data), labels.Source, func(e *store.Event) ([]store.Event, error) {
		e.SessionID = labels.SessionID
		return nil, nil
	})
}

// Add records an event of any other type in a session that is open.
func (r *Writer) Add(c record.Composer, kind string, labels record.Labels, content []byte) (objects.ID, error) {
	event := c.Event(kind, labels.Metadata, content)
	return r.record(c, event, labels.Source, func(e *store.Event) ([]store.Event, error) {
		_, err := r.join(labels.SessionID, e)
		return nil, err
	})
}

// join labels an event as a session's, if that is open.
func (r *Writer) join(session string, e *store.Event) (*sessionState, error) {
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
// with the book up to date. Any that decide returns follow it in one commit.
func (r *Writer) record(c record.Composer, composed record.Composed, source string, decide func(e *store.Event) ([]store.Event, error)) (objects.ID, error) {
	event, err := composed.Store(r.store)
	if err != nil {
		return objects.ID{}, err
	}
	event.Source, event.Blobs = source, append(event.Blobs, c.Evidence...)
	r.mu.Lock()
	defer r.mu.Unlock()
	stages, err := r.store.Reader().Succession(r.name)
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

func (r *Writer) recordTo(shard string, event store.Event, decide func(e *store.Event) ([]store.Event, error)) (objects.ID, error) {
	if shard != r.shard {
		r.shard, r.at = shard, journal.Mark{}
		r.forget()
	}
	ids, err := r.store.Transact(r.shard, func(at store.Position) (_ []store.Event, err error) {
		if r.agent != "" {
			if r.isOwn, err = plan.SignedBy(r.store, r.agent); err != nil {
				return nil, err
			}
		}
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
