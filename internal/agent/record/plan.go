package record

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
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
	store *store.Store
	// The commit goes to shard, the last of the stages.
	stages []view.Stage
	shard  string
	size   uint64

	ledgers map[scope]*ledger
	landed  landed

	events []store.Event
	places []*place
	// unprepared are entries that are due, and need work that cannot be done under the lock.
	unprepared []*entry
	redacted   int
}

func newPlan(s *store.Store, stages []view.Stage) *plan {
	return &plan{store: s, stages: stages, shard: stages[len(stages)-1].Shard, ledgers: map[scope]*ledger{}}
}

// make weighs the operations against a shard of the given size, under its lock.
func (p *plan) make(ops []*operation, size uint64) (err error) {
	p.size = size
	if p.landed, err = findLanded(p.store, p.stages, ops); err != nil {
		return err
	}
	for _, op := range ops {
		if op.effect = (effect{}); p.ledgers[op.scope()] == nil {
			p.ledgers[op.scope()] = newLedger(op.scope())
		}
		p.ledgers[op.scope()].serve(op)
	}
	for _, l := range p.ledgers {
		if err := l.fill(p.store, p.stages, size); err != nil {
			return err
		}
		l.pairKeyless()
	}
	for i, op := range ops {
		if op.refused == nil && !p.hasLanded(op) {
			p.weigh(op, ops[i+1:])
		}
	}
	if len(p.unprepared) > 0 {
		return errUnprepared
	}
	return nil
}

// prepare does, with no lock held, the work for want of which the plan was given up.
func (p *plan) prepare() error {
	composeAll(p.unprepared)
	for _, e := range p.unprepared {
		if err := e.storeAttachments(p.store); err != nil {
			return err
		}
	}
	return nil
}

// hasLanded reports whether an earlier try wrote what an operation asks for.
func (p *plan) hasLanded(op *operation) bool {
	if !op.tried || op.Rule == closeOpen || op.Rule == told { // the one closes what is left, and the other has its key
		return false
	}
	if at := p.landed.entry(op, op.intent); at != nil {
		op.call, op.Links = &callState{at: at}, []Ref{{ID: at.id, shard: at.shard}}
	}
	if op.written = p.landed.entry(op, op.entry); op.written != nil {
		p.ledgers[op.scope()].newest = &newest{op.Time, op.entry.digest}
	}
	return op.written != nil || op.call != nil && op.entry == nil
}

// weigh adds what is due of an operation. later are those that follow it.
func (p *plan) weigh(op *operation, later []*operation) {
	l := p.ledgers[op.scope()]
	switch op.Rule {
	case always:
		links := p.links(op)
		if op.intent != nil && len(links) == 0 {
			links = []*place{p.addIntent(op, true).at}
		}
		op.written = p.add(op, op.entry, false, links...)
	case begin:
		p.begin(op, l.latest(op.Key))
	case resume:
		if c := l.latestOpen(op.Key); c != nil && len(c.pauses) > 0 {
			op.call, op.written = c, p.add(op, op.entry, false, c.at)
		} else {
			p.addIntent(op, false)
		}
	case answer, settle:
		p.answer(op, l, later)
	case closeOpen:
		for _, c := range l.open {
			if !c.hasResult() && !c.time.After(op.Time) && (c.at.shard == p.shard || !p.stages[len(p.stages)-1].Draining) {
				p.addResult(op, c)
			}
		}
	case once:
		p.once(op, l)
	case told:
		p.tell(op, l)
	case caused:
		p.addChange(op, l.latest(op.Key))
	}
}

// links returns what an operation links to, less any spooled entry that was lost.
func (p *plan) links(op *operation) (links []*place) {
	for _, ref := range op.Links {
		if ref.time == 0 {
			links = append(links, &place{id: ref.ID, shard: ref.shard})
		} else if at := p.landed.named(op.agent, ref); at != nil {
			links = append(links, at)
		}
	}
	return links
}

// drainsElsewhere reports whether an intent is in an earlier shard that still takes its result.
func (p *plan) drainsElsewhere(intent *place) bool {
	return slices.ContainsFunc(p.stages[:len(p.stages)-1], func(stage view.Stage) bool {
		if !stage.Draining || intent.shard != "" {
			return stage.Draining && stage.Shard == intent.shard
		}
		_, err := p.store.Reader().ResolveIn(stage.Shard, intent.id.String())
		return err == nil
	})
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
		if op.call = l.latest(op.Key); op.call == nil && op.imported != nil {
			op.call = l.adopt(op)
		}
	case op.Rule == answer:
		op.call = l.latestOpen(op.Key)
	default:
		op.call = l.claim(op, later)
	}
	if links := p.links(op); len(links) > 0 && (op.call == nil || !op.call.at.is(links[0])) {
		op.call = &callState{at: links[0]}
	}
	if op.call == nil && op.intent == nil && !op.OnlyIfBegun { // the intent was lost in the spool
		op.written = p.add(op, op.entry, false)
		return
	}
	if op.call == nil {
		if op.withheld = !op.OnlyIfBegun && op.Rule == settle && l.mayHaveLost(op); op.OnlyIfBegun || op.withheld {
			return
		}
		p.addIntent(op, true).claimed = true
	}
	c := op.call
	switch {
	case op.entry == nil, c.ended:
	case c.erased && op.Rule == settle:
		op.withheld = true
	case c.held && op.imported != nil: // the agent takes dsm's hold for a denial
	case op.Outcome == shape.Paused && len(c.pauses) > 0 &&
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
		if other.Rule == settle && other.Key == op.Key && other.scope() == op.scope() {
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
	} else if l.newest != nil && op.Time.Sub(l.newest.time).Abs() <= sameMoment && l.newest.digest() == op.entry.digest() {
		return
	}
	op.written = p.add(op, op.entry, false)
}

// addIntent starts a call. One that is madeUp was not seen before it ran.
func (p *plan) addIntent(op *operation, madeUp bool) *callState {
	c := &callState{at: p.add(op, op.intent, madeUp), time: op.Time}
	l := p.ledgers[op.scope()]
	if op.call, l.open = c, append(l.open, c); op.Key != "" {
		if l.calls[op.Key] = append(l.calls[op.Key], c); len(l.ops) > 1 && op.intent.compose == nil && op.imported == nil {
			c.digest = op.intent.digest()
		}
	}
	return c
}

func (p *plan) addResult(op *operation, c *callState) {
	if op.Dated && op.Time.Before(c.time) { // by another clock
		op.Time = c.time
	}
	if p.drainsElsewhere(c.at) {
		op.elsewhere = true
	} else {
		op.written = p.add(op, op.entry, false, c.at)
	}
	if op.entry.compose == nil && (op.Refusal || op.Outcome == shape.Paused) {
		c.take(&op.entry.Body, op.entry.digest)
	} else {
		c.ended = op.Outcome != shape.Paused
	}
}

func (p *plan) add(op *operation, e *entry, late bool, links ...*place) *place {
	if p.redacted += e.captured; p.redacted <= maxUnderLock {
		e.composed()
	}
	if e.compose != nil || slices.ContainsFunc(e.attachments, func(a *attachment) bool { return !a.stored }) {
		p.unprepared = append(p.unprepared, e)
	}
	event, at := e.Event, &place{shard: p.shard, index: len(p.events), seq: p.size + uint64(len(p.events))}
	if event.Time = cmp.Or(e.Time, op.Time); (late || op.late || op.Dated) && !e.markedLate && jsonx.Member(event.Metadata, "late") == nil {
		event.Metadata = []byte(jsonx.Object(event.Metadata).With("late", []byte("true")))
	}
	if event.As = op.agent; op.agent != "" {
		var tag Tag
		if e == op.entry || op.entry == nil || op.Rule == resume { // on its last entry, so that all of it is there if that is
			tag = op.tag
		}
		event.Metadata = tag.On(event.Metadata)
	}
	event.Links, event.LinksBack = make([]objects.ID, len(links)), make([]int, len(links))
	for i, link := range links {
		if event.Links[i] = link.id; link.id.IsZero() {
			event.LinksBack[i] = at.index - link.index
		}
	}
	p.events, p.places = append(p.events, event), append(p.places, at)
	l := p.ledgers[op.scope()]
	if op.added, op.last, l.newest = op.added+1, at, (&newest{op.Time, e.digest}); e == op.intent {
		l.phase = shape.TypeIntent
	} else if op.stage() != 0 {
		l.phase = e.Type
	}
	if op.tried && e.compose == nil { // what follows it in the spool may link to it
		sum, micros := e.digest(), op.Time.UnixMicro()
		p.landed[micros] = append(p.landed[micros], landing{at: at, agent: op.agent, digest: &sum})
	}
	return at
}
