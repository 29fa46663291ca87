package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// The members of metadata by which a recorder knows its own entries again.
const (
	CallMember = "call"
	OnceMember = "key"
	ByMember   = "by"
	ByDsm      = `"dsm"`
)

// Call is what the trail, and the plan so far, say of one call.
type Call struct {
	At     *Place
	time   time.Time
	digest Digest

	// ended means that it has its final result.
	ended bool
	// pauses are its paused results. held means that dsm made one of them.
	pauses []Digest
	held   bool
	// Denial is the reason, if dsm denied it.
	Denial *string
	// erased means that it has a result whose outcome can no longer be told.
	erased bool
	// changed means that the trail says what it did to files.
	changed bool
	// claimed means that an answer in a transcript was taken to mean this call.
	claimed bool
}

func (c *Call) hasResult() bool { return c.ended || c.erased || len(c.pauses) > 0 }

// take notes a result, in any order.
func (c *Call) take(body *objects.Body, sum func() Digest) {
	result := shape.ParseResult(body.Content)
	own := string(jsonx.Member(body.Metadata, ByMember)) == ByDsm
	if !shape.Closes(result.Outcome) {
		c.pauses, c.held = append(c.pauses, sum()), c.held || own
		return
	}
	if c.ended = true; own {
		c.Denial = new(jsonx.Text(result.Value, "reason"))
	}
}

// event names an entry that is written once.
type event struct{ kind, key string }

// ledger is the part of one session that some operations depend on. It is filled
// from the trail, newest first, and then kept up with what is planned.
type ledger struct {
	scope
	ops []*Operation

	// calls has the newest last, under each key that an operation names.
	calls map[string][]*Call
	// open are the calls that had no result, oldest first, if keepsOpen is set.
	open      []*Call
	keepsOpen bool
	// events has a member for each that an operation names.
	events map[event]bool
	// newest is the session's latest entry, if it is near the end of the shard.
	newest *newest
	// phase is the type of its latest entry that shows whether it is open.
	phase string
	// keyless and strays are kept if an operation may be about one, newest first.
	keyless                   []keyless
	strays                    []stray
	keepsKeyless, keepsStrays bool
	// lastErased is the time of the newest intent that can no longer be read, and anyErased that of any such entry.
	lastErased, anyErased time.Time
	// prompted is the time of the oldest prompt read that was written as it came.
	prompted time.Time
	// lastPruned is when the newest of the earlier shards that are pruned was sealed.
	lastPruned time.Time

	// answered are the calls whose intents the search has yet to come to.
	answered map[objects.ID]*Call
}

type newest struct {
	time   time.Time
	digest func() Digest
}

// scope is a session or, if agent is set, that agent's part of it.
type scope struct{ agent, session string }

func (op *Operation) scope() scope { return scope{op.Agent, op.Session} }

func newLedger(of scope) *ledger {
	return &ledger{scope: of, calls: map[string][]*Call{}, events: map[event]bool{}, answered: map[objects.ID]*Call{}}
}

// serve makes the ledger keep what an operation depends on.
func (l *ledger) serve(op *Operation) {
	l.keepsKeyless, l.keepsStrays = l.keepsKeyless || op.Rule == Told, l.keepsStrays || op.Imported != nil
	switch l.ops = append(l.ops, op); {
	case op.Rule == CloseOpen:
		l.keepsOpen = true
	case op.Key == "":
	case op.Rule == Once || op.Rule == Told:
		l.events[event{op.Entry.Type, op.Key}] = false
	default:
		l.calls[op.Key] = nil
	}
}

// read takes the record before the last one that it was given. It reports
// whether an operation was looking for it.
func (l *ledger) read(r *objects.Record) (sought bool) {
	if sought = l.newest == nil; sought {
		l.newest = &newest{r.Time, func() Digest { return recordDigest(r) }}
	}
	if r.Erased && r.Time.After(l.anyErased) {
		l.anyErased = r.Time
	}
	if r.Type == shape.TypePrompt && !r.Erased && !shape.IsLate(r) {
		l.prompted, sought = r.Time, true
	}
	if l.phase == "" && shape.SetsPhase(r) {
		l.phase, sought = r.Type, true
	}
	if intent, ok := shape.IntentOf(r); ok {
		if l.answered[intent] == nil {
			l.answered[intent] = new(Call)
		}
		if c := l.answered[intent]; r.Erased {
			c.erased = true
		} else {
			c.take(&r.Body, func() Digest { return recordDigest(r) })
		}
	} else if intent, ok := shape.CauseOf(r); ok {
		l.answered[intent] = cmp.Or(l.answered[intent], new(Call))
		l.answered[intent].changed = true
	} else if r.Type == shape.TypeIntent {
		return l.readIntent(r) || sought
	} else if len(l.events) > 0 {
		e := event{r.Type, jsonx.Text(r.Metadata, OnceMember)}
		if _, wanted := l.events[e]; wanted {
			l.events[e], sought = true, true
		} else if e.key == "" && l.keepsKeyless {
			l.readKeyless(r)
		}
	}
	return sought
}

func (l *ledger) readIntent(r *objects.Record) (sought bool) {
	c := l.answered[r.ID]
	if delete(l.answered, r.ID); c == nil {
		c = new(Call)
	}
	c.At, c.time = &Place{ID: r.ID, Shard: r.Shard}, r.Time
	if r.Erased && r.Time.After(l.lastErased) {
		l.lastErased = r.Time
	}
	if l.keepsOpen && !c.hasResult() {
		l.open = slices.Insert(l.open, 0, c)
	}
	key := jsonx.Text(r.Metadata, CallMember)
	known, sought := l.calls[key]
	if sought {
		c.digest, l.calls[key] = recordDigest(r), slices.Insert(known, 0, c)
	} else if l.keepsStrays {
		l.readStray(r, c)
	}
	return sought
}

// latest returns the newest call with a key, or nil.
func (l *ledger) latest(key string) *Call {
	if calls := l.calls[key]; len(calls) > 0 {
		return calls[len(calls)-1]
	}
	return nil
}

// latestOpen returns the newest call with a key that has not ended, or nil.
func (l *ledger) latestOpen(key string) *Call {
	for _, c := range slices.Backward(l.calls[key]) {
		if !c.ended && !c.erased {
			return c
		}
	}
	return nil
}

// mayHaveLost reports whether a call that was not found could be one that was
// recorded and then removed on purpose.
func (l *ledger) mayHaveLost(op *Operation) bool {
	return !l.lastErased.IsZero() && !l.lastErased.Before(op.Since.Add(-HookLead)) || l.mustWithhold(op)
}

// mustWithhold reports whether something was pruned since an operation's event. An import
// also stops at any erasure since, as what was never recorded may quote what was erased.
func (l *ledger) mustWithhold(op *Operation) bool {
	since := func(t time.Time) bool { return !t.IsZero() && !t.Before(op.Since) }
	return op.isDated() && since(l.lastPruned) || op.Reach != nil && since(l.anyErased)
}

// passed reports whether the search has come to entries that were written before a reply was made.
func (l *ledger) passed(op *Operation) bool {
	return op.Rule == Told && op.Entry.Type == shape.TypeModelCall && op.Reach == nil && !l.prompted.IsZero() && l.prompted.Before(op.Since)
}

// lacks reports whether older entries could change what an operation does.
func (l *ledger) lacks(op *Operation) bool {
	switch {
	case op.Rule == CloseOpen:
		return true
	case op.Rule == Once && op.Key == "", op.Stage() < 0:
		return l.newest == nil
	case op.Stage() > 0:
		return l.phase == ""
	case op.Rule == Once || op.Rule == Told:
		return !l.events[event{op.Entry.Type, op.Key}]
	case !op.KeyRepeats:
		return l.latest(op.Key) == nil
	}
	// With others of its kind, it cannot be known which is whose until all are read.
	return op.Rule == Settle || len(l.ops) > 1 || l.latestOpen(op.Key) == nil
}
