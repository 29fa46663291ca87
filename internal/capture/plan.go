package capture

import (
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/jsonx"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

const (
	// sameMoment is how far apart two hooks may report one event that has no key.
	sameMoment = 3 * time.Second
	// maxUnderLock is how many bytes are redacted while other writers wait.
	maxUnderLock = 256 << 10
)

var errUnprepared = errors.New("entries must be prepared before the lock is taken")

// plan is the commit that some operations come to.
type plan struct {
	ledgers map[string]*ledger
	now     time.Time

	events []store.Event
	places []*place
	// unprepared are entries that are due, and need work that cannot be done under the lock.
	unprepared []*entry
	redacted   int
}

// apply commits what is due of the operations, and leaves its effect in each.
func apply(s *store.Store, shard string, ops []*operation) error {
	for {
		var p *plan
		ids, err := s.TransactAt(shard, func(at store.Position) ([]store.Event, error) {
			p = &plan{ledgers: map[string]*ledger{}, now: at.Now}
			if err := p.search(s, shard, at.Size, ops); err != nil {
				return nil, err
			}
			for i, op := range ops {
				p.weigh(op, ops[i+1:])
			}
			if len(p.unprepared) > 0 {
				return nil, errUnprepared
			}
			return p.events, nil
		})
		if !errors.Is(err, errUnprepared) {
			for i, id := range ids {
				p.places[i].id = id
			}
			return err
		}
		for _, e := range p.unprepared {
			if err := e.composed().storeAttachments(s); err != nil {
				return err
			}
		}
	}
}

func (p *plan) search(s *store.Store, shard string, size uint64, ops []*operation) error {
	for _, op := range ops {
		if p.ledgers[op.Session] == nil {
			p.ledgers[op.Session] = newLedger(op.Session)
		}
		p.ledgers[op.Session].serve(op)
	}
	for _, l := range p.ledgers {
		if err := l.fill(s, shard, size); err != nil {
			return err
		}
	}
	return nil
}

// weigh adds what is due of an operation. later are those that follow it.
func (p *plan) weigh(op *operation, later []*operation) {
	l := p.ledgers[op.Session]
	switch op.effect = (effect{}); op.Rule {
	case always:
		links := op.links()
		if op.intent != nil {
			links = []*place{p.addIntent(op, true).at}
		}
		op.written = p.add(op, op.entry, false, links...)
	case begin:
		p.begin(op, l.latest(op.Key))
	case answer, settle:
		p.answer(op, l, later)
	case closeOpen:
		for _, c := range l.open {
			if !c.hasResult() {
				p.addResult(op, c)
			}
		}
	case once:
		p.once(op, l)
	}
}

func (op *operation) links() (links []*place) {
	for _, id := range op.Links {
		links = append(links, &place{id: id})
	}
	return links
}

func (p *plan) begin(op *operation, known *callState) {
	switch {
	case known == nil || !op.searches():
	case !known.ended:
		op.call, op.repeated = known, true
		return
	case known.held && known.denial == nil:
		// The agent took the hold for the call's end, and now asks anew.
	case known.digest == op.intent.digest():
		op.call = known
		return
	}
	p.addIntent(op, false)
}

func (p *plan) answer(op *operation, l *ledger, later []*operation) {
	switch {
	case !op.KeyRepeats:
		op.call = l.latest(op.Key)
	case op.Rule == answer:
		op.call = l.latestOpen(op.Key)
	default:
		op.call = l.claim(op, later)
	}
	if links := op.links(); len(links) > 0 && (op.call == nil || op.call.at.id != links[0].id) {
		op.call = &callState{at: links[0]}
	}
	if op.call == nil {
		mayBeErased := !l.lastErased.IsZero() && !l.lastErased.Before(op.horizon())
		if op.OnlyIfBegun || op.Rule == settle && mayBeErased {
			return
		}
		p.addIntent(op, true).claimed = true
	}
	c := op.call
	switch {
	case op.entry == nil, c.ended, c.erased && op.Rule == settle:
	case op.Outcome == activity.Paused && len(c.pauses) > 0 &&
		(op.Rule == settle || op.Refusal || slices.Contains(c.pauses, op.entry.digest())):
	default:
		p.addResult(op, c)
	}
}

// claim returns the call that a transcript means by a key that repeats. Of n such
// answers each gets its own, in order, from the n newest calls, open ones first.
func (l *ledger) claim(op *operation, later []*operation) (oldest *callState) {
	n := 1
	for _, other := range later {
		if other.Rule == settle && other.Key == op.Key && other.Session == op.Session {
			n++
		}
	}
	calls, first := l.calls[op.Key], len(l.calls[op.Key])
	for _, closed := range []bool{false, true} {
		for i, c := range slices.Backward(calls) {
			if n > 0 && !c.claimed && (c.ended || c.erased) == closed && !c.time.Before(op.horizon()) {
				n, first = n-1, min(first, i)
			}
		}
	}
	if first == len(calls) {
		return nil
	}
	calls[first].claimed = true
	return calls[first]
}

func (p *plan) once(op *operation, l *ledger) {
	if op.Key != "" {
		e := event{op.entry.Type, op.Key}
		if l.events[e] {
			return
		}
		l.events[e] = true
	} else if l.newest != nil && p.now.Sub(l.newest.time).Abs() <= sameMoment && l.newest.digest() == op.entry.digest() {
		return
	}
	op.written = p.add(op, op.entry, false)
}

// addIntent starts a call. One that is madeUp was not seen before it ran.
func (p *plan) addIntent(op *operation, madeUp bool) *callState {
	c := &callState{at: p.add(op, op.intent, madeUp), time: p.now}
	l := p.ledgers[op.Session]
	if op.call, l.open = c, append(l.open, c); op.Key != "" {
		if l.calls[op.Key] = append(l.calls[op.Key], c); len(l.ops) > 1 && op.intent.compose == nil {
			c.digest = op.intent.digest()
		}
	}
	return c
}

func (p *plan) addResult(op *operation, c *callState) {
	if op.written = p.add(op, op.entry, false, c.at); op.entry.compose == nil && (op.Refusal || op.Outcome == activity.Paused) {
		c.take(&op.entry.Body, op.entry.digest)
	} else {
		c.ended = op.Outcome != activity.Paused
	}
}

func (p *plan) add(op *operation, e *entry, late bool, links ...*place) *place {
	if p.redacted += e.captured; p.redacted <= maxUnderLock {
		e.composed()
	}
	if e.compose != nil || slices.ContainsFunc(e.attachments, func(a *attachment) bool { return !a.stored }) {
		p.unprepared = append(p.unprepared, e)
	}
	event, at := e.Event, &place{index: len(p.events)}
	if late && jsonx.Member(event.Metadata, "late") == nil {
		event.Metadata = []byte(Object(event.Metadata).With("late", []byte("true")))
	}
	event.Links, event.LinksBack = make([]objects.ID, len(links)), make([]int, len(links))
	for i, link := range links {
		if event.Links[i] = link.id; link.id.IsZero() {
			event.LinksBack[i] = at.index - link.index
		}
	}
	p.events, p.places = append(p.events, event), append(p.places, at)
	p.ledgers[op.Session].newest = &newest{p.now, e.digest}
	return at
}
