package plan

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
	places []*Place
	// unprepared are entries that are due, and need work that cannot be done under the lock.
	unprepared []*Entry
	redacted   int
}

func newPlan(s *store.Store, stages []view.Stage) *plan {
	return &plan{store: s, stages: stages, shard: stages[len(stages)-1].Shard, ledgers: map[scope]*ledger{}}
}

// make weighs the operations against a shard of the given size, under its lock.
func (p *plan) make(ops []*Operation, size uint64) (err error) {
	p.size = size
	if p.landed, err = findLanded(p.store, p.stages, ops); err != nil {
		return err
	}
	for _, op := range ops {
		if op.Effect = (Effect{}); p.ledgers[op.scope()] == nil {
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
		if op.Refused == nil && !p.hasLanded(op) {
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
	ComposeAll(p.unprepared)
	for _, e := range p.unprepared {
		if err := e.StoreAttachments(p.store); err != nil {
			return err
		}
	}
	return nil
}

// hasLanded reports whether an earlier try wrote what an operation asks for.
func (p *plan) hasLanded(op *Operation) bool {
	if !op.Tried || op.Rule == CloseOpen || op.Rule == Told { // the one closes what is left, and the other has its key
		return false
	}
	if at := p.landed.entry(op, op.Intent); at != nil {
		op.Call, op.Links = &Call{At: at}, []Ref{{ID: at.ID, Shard: at.Shard}}
	}
	if op.Written = p.landed.entry(op, op.Entry); op.Written != nil {
		p.ledgers[op.scope()].newest = &newest{op.Time, op.Entry.Digest}
	}
	return op.Written != nil || op.Call != nil && op.Entry == nil
}

// weigh adds what is due of an operation. later are those that follow it.
func (p *plan) weigh(op *Operation, later []*Operation) {
	l := p.ledgers[op.scope()]
	switch op.Rule {
	case Always:
		links := p.links(op)
		if op.Intent != nil && len(links) == 0 {
			links = []*Place{p.addIntent(op, true).At}
		}
		op.Written = p.add(op, op.Entry, false, links...)
	case Begin:
		p.begin(op, l.latest(op.Key))
	case Resume:
		if c := l.latestOpen(op.Key); c != nil && len(c.pauses) > 0 {
			op.Call, op.Written = c, p.add(op, op.Entry, false, c.At)
		} else {
			p.addIntent(op, false)
		}
	case Answer, Settle:
		p.answer(op, l, later)
	case CloseOpen:
		for _, c := range l.open {
			if !c.hasResult() && !c.time.After(op.Time) && (c.At.Shard == p.shard || !p.stages[len(p.stages)-1].Draining) {
				p.addResult(op, c)
			}
		}
	case Once:
		p.once(op, l)
	case Told:
		p.tell(op, l)
	case Caused:
		p.addChange(op, l.latest(op.Key))
	}
}

// links returns what an operation links to, less any spooled entry that was lost.
func (p *plan) links(op *Operation) (links []*Place) {
	for _, ref := range op.Links {
		if ref.Time == 0 {
			links = append(links, &Place{ID: ref.ID, Shard: ref.Shard})
		} else if at := p.landed.named(op.Agent, ref); at != nil {
			links = append(links, at)
		}
	}
	return links
}

// drainsElsewhere reports whether an intent is in an earlier shard that still takes its result.
func (p *plan) drainsElsewhere(intent *Place) bool {
	return slices.ContainsFunc(p.stages[:len(p.stages)-1], func(stage view.Stage) bool {
		if !stage.Draining || intent.Shard != "" {
			return stage.Draining && stage.Shard == intent.Shard
		}
		_, err := p.store.Reader().ResolveIn(stage.Shard, intent.ID.String())
		return err == nil
	})
}

func (p *plan) begin(op *Operation, known *Call) {
	switch {
	case known == nil || !op.searches():
	case !known.ended:
		op.Call, op.Repeated = known, true
		return
	case known.held && known.Denial == nil:
		// The agent took the hold for the call's end, and now asks anew.
	case known.digest == op.Intent.Digest():
		op.Call = known
		return
	}
	p.addIntent(op, false)
}

func (p *plan) answer(op *Operation, l *ledger, later []*Operation) {
	switch {
	case !op.KeyRepeats:
		if op.Call = l.latest(op.Key); op.Call == nil && op.Imported != nil {
			op.Call = l.adopt(op)
		}
	case op.Rule == Answer:
		op.Call = l.latestOpen(op.Key)
	default:
		op.Call = l.claim(op, later)
	}
	if links := p.links(op); len(links) > 0 && (op.Call == nil || !op.Call.At.is(links[0])) {
		op.Call = &Call{At: links[0]}
	}
	if op.Call == nil && op.Intent == nil && !op.OnlyIfBegun { // the intent was lost in the spool
		op.Written = p.add(op, op.Entry, false)
		return
	}
	if op.Call == nil {
		if op.Withheld = !op.OnlyIfBegun && op.Rule == Settle && l.mayHaveLost(op); op.OnlyIfBegun || op.Withheld {
			return
		}
		p.addIntent(op, true).claimed = true
	}
	c := op.Call
	switch {
	case op.Entry == nil, c.ended:
	case c.erased && op.Rule == Settle:
		op.Withheld = true
	case c.held && op.Imported != nil: // the agent takes dsm's hold for a denial
	case op.Outcome == shape.Paused && len(c.pauses) > 0 &&
		(op.Rule == Settle || op.Refusal || slices.Contains(c.pauses, op.Entry.Digest())):
	default:
		p.addResult(op, c)
	}
}

// claim returns the call that a transcript means by a key that repeats. Of n such
// answers each gets its own, in order, from the n newest calls, open ones first.
func (l *ledger) claim(op *Operation, later []*Operation) (oldest *Call) {
	n := 1
	for _, other := range later {
		if other.Rule == Settle && other.Key == op.Key && other.scope() == op.scope() {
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

func (p *plan) once(op *Operation, l *ledger) {
	if op.Key != "" {
		e := event{op.Entry.Type, op.Key}
		if l.events[e] {
			return
		}
		l.events[e] = true
	} else if l.newest != nil && op.Time.Sub(l.newest.time).Abs() <= sameMoment && l.newest.digest() == op.Entry.Digest() {
		return
	}
	op.Written = p.add(op, op.Entry, false)
}

// addIntent starts a call. One that is madeUp was not seen before it ran.
func (p *plan) addIntent(op *Operation, madeUp bool) *Call {
	c := &Call{At: p.add(op, op.Intent, madeUp), time: op.Time}
	l := p.ledgers[op.scope()]
	if op.Call, l.open = c, append(l.open, c); op.Key != "" {
		if l.calls[op.Key] = append(l.calls[op.Key], c); len(l.ops) > 1 && op.Intent.Compose == nil && op.Imported == nil {
			c.digest = op.Intent.Digest()
		}
	}
	return c
}

func (p *plan) addResult(op *Operation, c *Call) {
	if op.Dated && op.Time.Before(c.time) { // by another clock
		op.Time = c.time
	}
	if p.drainsElsewhere(c.At) {
		op.elsewhere = true
	} else {
		op.Written = p.add(op, op.Entry, false, c.At)
	}
	if op.Entry.Compose == nil && (op.Refusal || op.Outcome == shape.Paused) {
		c.take(&op.Entry.Body, op.Entry.Digest)
	} else {
		c.ended = op.Outcome != shape.Paused
	}
}

func (p *plan) add(op *Operation, e *Entry, late bool, links ...*Place) *Place {
	if p.redacted += e.Captured; p.redacted <= maxUnderLock {
		e.Composed()
	}
	if e.Compose != nil || slices.ContainsFunc(e.Attachments, func(a *Attachment) bool { return !a.stored }) {
		p.unprepared = append(p.unprepared, e)
	}
	event, at := e.Event, &Place{Shard: p.shard, index: len(p.events), seq: p.size + uint64(len(p.events))}
	if event.Time = cmp.Or(e.Time, op.Time); (late || op.Late || op.Dated) && !e.MarkedLate && jsonx.Member(event.Metadata, "late") == nil {
		event.Metadata = []byte(jsonx.Object(event.Metadata).With("late", []byte("true")))
	}
	if event.As = op.Agent; op.Agent != "" {
		var tag Tag
		if e == op.Entry || op.Entry == nil || op.Rule == Resume { // on its last entry, so that all of it is there if that is
			tag = op.Tag
		}
		event.Metadata = tag.On(event.Metadata)
	}
	event.Links, event.LinksBack = make([]objects.ID, len(links)), make([]int, len(links))
	for i, link := range links {
		if event.Links[i] = link.ID; link.ID.IsZero() {
			event.LinksBack[i] = at.index - link.index
		}
	}
	p.events, p.places = append(p.events, event), append(p.places, at)
	l := p.ledgers[op.scope()]
	if op.Added, op.last, l.newest = op.Added+1, at, (&newest{op.Time, e.Digest}); e == op.Intent {
		l.phase = shape.TypeIntent
	} else if op.Stage() != 0 {
		l.phase = e.Type
	}
	if op.Tried && e.Compose == nil { // what follows it in the spool may link to it
		sum, micros := e.Digest(), op.Time.UnixMicro()
		p.landed[micros] = append(p.landed[micros], landing{at: at, agent: op.Agent, digest: &sum})
	}
	return at
}

// addChange links a change to its call. A tool's word counts only if nothing is known of that call's changes.
func (p *plan) addChange(op *Operation, c *Call) {
	switch {
	case op.OnlyIfBegun && (c == nil || c.changed):
	case op.OnlyIfBegun && p.ledgers[op.scope()].mustWithhold(op):
		op.Withheld = true
	case c == nil:
		op.Written = p.add(op, op.Entry, false)
	default:
		op.Written = p.add(op, op.Entry, false, c.At)
	}
}
