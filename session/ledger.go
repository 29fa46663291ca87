package session

import (
	"errors"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxRemembered bounds a long-lived recorder's memory.
	maxRemembered = 1 << 14
	// maxCatchUp is how many entries of other writers are read to keep the ledger.
	// Past that, looking things up again costs less.
	maxCatchUp = 4096
)

// ledger is what a recorder knows of its shard, true as of at. Whatever is not
// in it is looked up. It is used only under the shard's lock.
type ledger struct {
	store *store.Store
	shard string

	at       journal.Mark
	sessions map[string]*state
	open     map[objects.ID]openIntent
}

// state is one session's.
type state struct {
	source string
	ended  bool
	usage
	// since is the time before which usage has left intents out.
	since time.Time
}

type openIntent struct {
	id              objects.ID
	session, source string
}

func (l *ledger) forget() {
	l.sessions, l.open = map[string]*state{}, map[objects.ID]openIntent{}
}

// catchUp reads what others have written, up to the shard's end.
func (l *ledger) catchUp(end journal.Mark) {
	remembered := len(l.sessions) + len(l.open)
	if remembered > 0 && l.at.Size < end.Size && end.Size-l.at.Size <= maxCatchUp {
		for r, err := range l.store.Log(l.shard, store.Query{From: l.at.Size, To: end.Size}) {
			if err != nil || r.Prev != l.at.Tip {
				break // a look-up reports any damage that matters
			}
			l.apply(r)
		}
	}
	if l.at != end || remembered > maxRemembered {
		l.forget()
	}
	l.at = end
}

// apply moves the ledger past the shard's next record.
func (l *ledger) apply(r *objects.Record) {
	l.at = journal.Mark{Size: l.at.Size + 1, Tip: r.ID}
	if s := l.sessions[r.SessionID]; s != nil {
		s.apply(r)
	}
	delete(l.open, shape.Closed(r))
}

// applyOwn is apply for the recorder's own commit, which it is likely to follow up.
func (l *ledger) applyOwn(id objects.ID, e *store.Event) {
	r := &objects.Record{ID: id, Entry: objects.Entry{Type: e.Type, SessionID: e.SessionID, Source: e.Source, Links: e.Links, Time: e.Time}, Body: e.Body}
	switch e.Type {
	case shape.TypeStart:
		l.sessions[e.SessionID] = newState(r)
	case shape.TypeIntent:
		l.open[id] = openIntent{id, e.SessionID, e.Source}
	}
	l.apply(r)
}

func newState(first *objects.Record) *state {
	s := &state{source: strings.Clone(first.Source)}
	if first.Type == shape.TypeStart {
		s.Limits = parseLimits(first.Content)
	}
	return s
}

func (s *state) apply(r *objects.Record) {
	if shape.SetsPhase(r) {
		s.ended = r.Type == shape.TypeEnd
	}
	if s.Limits != (Limits{}) && r.Type == shape.TypeIntent {
		s.add(r.Time, shape.ParseIntent(r.Content).Refused == "")
	}
}

// session returns the state of a session that has at least one entry.
func (l *ledger) session(id string, now time.Time) (*state, error) {
	if s := l.sessions[id]; s != nil && (s.since.IsZero() || !s.horizon(now).Before(s.since)) {
		return s, nil
	}
	if id == "" {
		return nil, fault.Invalid("the session ID is empty")
	}
	first, err := l.find(store.Query{Session: id})
	if err != nil {
		return nil, err
	}
	if first == nil {
		return nil, fault.NotFound("shard %q has no session %.80q", l.shard, id).WithHint("see them with: dsm session list --shard %s", l.shard)
	}
	s := newState(first)
	if s.Limits != (Limits{}) {
		if err := l.readUsage(s, first, s.horizon(now), now); err != nil {
			return nil, err
		}
	}
	last, err := l.find(store.Query{Session: id, From: first.Seq, Match: shape.SetsPhase, NewestFirst: true})
	if err != nil {
		return nil, err
	}
	s.ended = last != nil && last.Type == shape.TypeEnd
	l.sessions[id] = s
	return s, nil
}

// readUsage counts the intents that matter at now.
func (l *ledger) readUsage(s *state, first *objects.Record, since, now time.Time) error {
	s.usage, s.since = usage{Limits: s.Limits}, since
	for r, err := range l.store.Log(l.shard, store.Query{Session: first.SessionID, From: first.Seq, Since: since, Types: []string{shape.TypeIntent}}) {
		if err != nil {
			return err
		}
		if r.Time.After(now) && !since.IsZero() { // what follows it may be dated any time
			return l.readUsage(s, first, time.Time{}, now)
		}
		s.apply(r)
	}
	return nil
}

// openIntent returns the intent that rev names, if it may still take a result.
func (l *ledger) openIntent(rev string) (none openIntent, _ error) {
	if id, err := objects.ParseID(rev); err == nil {
		if open, known := l.open[id]; known {
			return open, nil
		}
	}
	intent, err := l.store.ResolveIn(l.shard, rev)
	if errors.Is(err, fault.ErrNotFound) || err == nil && intent.Shard != l.shard {
		return none, fault.NotFound("shard %q has no intent %.80q", l.shard, rev).WithHint("see the open ones with: dsm orphans --shard %s", l.shard)
	} else if err != nil {
		return none, err
	}
	if intent.Type != shape.TypeIntent {
		return none, fault.Refused("%s is of type %q, and only an intent takes a result", intent.ID.Short(), intent.Type)
	}
	final, err := l.find(store.Query{Session: intent.SessionID, From: intent.Seq, Match: func(r *objects.Record) bool { return shape.Closed(r) == intent.ID }})
	if final != nil {
		err = fault.Refused("intent %s already has its result", intent.ID.Short()).WithHint("see it with: dsm show %s", final.ID.Short())
	}
	return openIntent{intent.ID, intent.SessionID, intent.Source}, err
}

// find returns a query's first record, or nil.
func (l *ledger) find(q store.Query) (*objects.Record, error) {
	if l.at.Size > 0 {
		for r, err := range l.store.Log(l.shard, q) {
			return r, err
		}
	}
	return nil, nil
}
