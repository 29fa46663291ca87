package sessions

import (
	"errors"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxRemembered bounds a long-lived recorder's memory.
	maxRemembered = 1 << 14
	// maxCatchUp is how many entries of other writers are read to keep the book.
	// Past that, looking things up again costs less.
	maxCatchUp = 4096
)

// book is what [Writer] knows of its shard, true as of at. Whatever is not
// in it is looked up. It is used only under the shard's lock.
type book struct {
	store *store.Store
	shard string
	// agent, if set, is the only one whose entries count, and isOwn tells them.
	agent string
	isOwn func(*objects.Record) bool

	at       journal.Mark
	sessions map[string]*sessionState
	open     map[objects.ID]openIntent
}

type sessionState struct {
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

func (b *book) forget() {
	b.sessions, b.open = map[string]*sessionState{}, map[objects.ID]openIntent{}
}

// catchUp reads what others have written, up to the shard's end.
func (b *book) catchUp(end journal.Mark) {
	remembered := len(b.sessions) + len(b.open)
	if remembered > 0 && b.at.Size < end.Size && end.Size-b.at.Size <= maxCatchUp {
		for r, err := range b.store.Log(b.shard, chain.Query{From: b.at.Size, To: end.Size}) {
			if err != nil || r.Prev != b.at.Tip {
				break // a look-up reports any damage that matters
			}
			if b.agent != "" && !b.isOwn(r) {
				r = &objects.Record{ID: r.ID}
			}
			b.apply(r)
		}
	}
	if b.at != end || remembered > maxRemembered {
		b.forget()
	}
	b.at = end
}

// apply moves the book past the shard's next record.
func (b *book) apply(r *objects.Record) {
	b.at = journal.Mark{Size: b.at.Size + 1, Tip: r.ID}
	if s := b.sessions[r.SessionID]; s != nil {
		s.apply(r)
	}
	delete(b.open, shape.Closed(r))
}

// applyOwn is apply for the recorder's own commit, which it is likely to follow up.
func (b *book) applyOwn(id objects.ID, e *store.Event) {
	r := &objects.Record{ID: id, Entry: objects.Entry{Type: e.Type, SessionID: e.SessionID, Source: e.Source, Links: e.Links, Time: e.Time}, Body: e.Body}
	switch e.Type {
	case shape.TypeStart:
		b.sessions[e.SessionID] = newState(r)
	case shape.TypeIntent:
		b.open[id] = openIntent{id, e.SessionID, e.Source}
	}
	b.apply(r)
}

func newState(first *objects.Record) *sessionState {
	s := &sessionState{source: strings.Clone(first.Source)}
	if first.Type == shape.TypeStart {
		s.Limits = parseLimits(first.Content)
	}
	return s
}

func (s *sessionState) apply(r *objects.Record) {
	if shape.SetsPhase(r) {
		s.ended = r.Type == shape.TypeEnd
	}
	if s.Limits != (Limits{}) && r.Type == shape.TypeIntent {
		s.add(r.Time, shape.ParseIntent(r.Content).Refused == "")
	}
}

// session returns the state of a session that has at least one entry.
func (b *book) session(id string, now time.Time) (*sessionState, error) {
	if s := b.sessions[id]; s != nil && (s.since.IsZero() || !s.horizon(now).Before(s.since)) {
		return s, nil
	}
	if id == "" {
		return nil, fault.Invalid("the session ID is empty")
	}
	first, err := b.find(chain.Query{Session: id})
	if err != nil {
		return nil, err
	}
	if first == nil {
		return nil, fault.NotFound("shard %q has no session %.80q", b.shard, id).WithHint("see them with: dsm session list --shard %s", b.shard)
	}
	s := newState(first)
	if s.Limits != (Limits{}) {
		if err := b.readUsage(s, first, s.horizon(now), now); err != nil {
			return nil, err
		}
	}
	last, err := b.find(chain.Query{Session: id, From: first.Seq, Match: shape.SetsPhase, NewestFirst: true})
	if err != nil {
		return nil, err
	}
	s.ended = last != nil && last.Type == shape.TypeEnd
	b.sessions[id] = s
	return s, nil
}

// readUsage counts the intents that matter at now.
func (b *book) readUsage(s *sessionState, first *objects.Record, since, now time.Time) error {
	s.usage, s.since = usage{Limits: s.Limits}, since
	for r, err := range b.log(chain.Query{Session: first.SessionID, From: first.Seq, Since: since, Types: []string{shape.TypeIntent}}) {
		if err != nil {
			return err
		}
		if r.Time.After(now) && !since.IsZero() { // what follows it may be dated any time
			return b.readUsage(s, first, time.Time{}, now)
		}
		s.apply(r)
	}
	return nil
}

// openIntent returns the intent that rev names, if it may still take a result.
func (b *book) openIntent(rev string) (none openIntent, _ error) {
	if id, err := objects.ParseID(rev); err == nil {
		if open, known := b.open[id]; known {
			return open, nil
		}
	}
	intent, err := b.resolve(rev)
	if errors.Is(err, fault.ErrNotFound) || err == nil && intent.Shard != b.shard {
		return none, fault.NotFound("shard %q has no intent %.80q", b.shard, rev).WithHint("see the open ones with: dsm orphans --shard %s", b.shard)
	} else if err != nil {
		return none, err
	}
	if intent.Type != shape.TypeIntent {
		return none, fault.Refused("%s is of type %q, and only an intent takes a result", intent.ID.Short(), intent.Type)
	}
	final, err := b.find(chain.Query{Session: intent.SessionID, From: intent.Seq, Match: func(r *objects.Record) bool { return shape.Closed(r) == intent.ID }})
	if final != nil {
		err = fault.Refused("intent %s already has its result", intent.ID.Short()).WithHint("see it with: dsm show %s", final.ID.Short())
	}
	return openIntent{intent.ID, intent.SessionID, intent.Source}, err
}

func (b *book) resolve(rev string) (*objects.Record, error) {
	if b.agent == "" {
		return b.store.Reader().ResolveIn(b.shard, rev)
	}
	id, err := objects.ParseID(rev)
	if err != nil {
		return nil, err
	}
	return record.FindOwn(b.store, b.agent, b.shard, id)
}

func (b *book) log(q chain.Query) view.Records {
	if match := q.Match; b.agent != "" {
		q.Match = func(r *objects.Record) bool { return b.isOwn(r) && (match == nil || match(r)) }
	}
	return b.store.Log(b.shard, q)
}

// find returns a query's first record, or nil.
func (b *book) find(q chain.Query) (*objects.Record, error) {
	if b.at.Size > 0 {
		for r, err := range b.log(q) {
			return r, err
		}
	}
	return nil, nil
}
