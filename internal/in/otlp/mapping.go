package otlp

import (
	"cmp"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
)

const (
	// maxLabel bounds a name that many entries repeat. A longer one is hashed.
	maxLabel = 1 << 10
	// maxRepeated bounds the bytes of resources that the entries of one request repeat.
	maxRepeated = 4 << 20
	// secretsCost is what a redactor that knows secrets takes, beside their own bytes.
	secretsCost = 4 << 10
	// maxLessons bounds how often a run learns secrets, since each time sorts all that it knows.
	maxLessons = 1024
)

// mapping turns one request into items.
type mapping struct {
	*Receiver
	sender string
	teller record.Teller
	items  []Item

	processes map[*origin]*process
	repeated  int
	// logged counts the log records that are the same in every way.
	logged map[digest]int
}

// process is what entries say of an origin.
type process struct {
	source, session string
	digest          digest
	resource        []byte
	// isTold says that an entry has the resource.
	isTold bool
}

func (rc *Receiver) itemsOf(r *request, sender string) []Item {
	m := &mapping{Receiver: rc, sender: sender, processes: map[*origin]*process{}, logged: map[digest]int{}}
	m.teller, m.items = record.NewTeller(rc.options.Redactor), make([]Item, 0, len(r.spans)+len(r.logs))
	// This is the order in which an SDK exports them, but for its grouping by instrumentation.
	slices.SortStableFunc(r.spans, func(a, b *span) int { return a.end.Compare(b.end) })
	slices.SortStableFunc(r.logs, func(a, b *logRecord) int { return a.time.Compare(b.time) })
	spans := make([]pending, len(r.spans))
	byNode := make(map[string]*pending, len(r.spans))
	for i, s := range r.spans { // the root, which ends last, may be the only one to name the conversation
		node := s.node(s.spanID)
		spans[i] = pending{span: s, run: m.runOf(&s.place, s.attributes, node), role: roleOf(s.attributes)}
		spans[i].past = record.Past{Began: cmp.Or(s.start, s.end), Ended: s.end, Trace: spans[i].run.trace, Node: node, Parent: s.node(s.parentID), Joins: spans[i].run.joins}
		byNode[node] = &spans[i]
	}
	for i := range spans {
		spans[i].add(byNode)
	}
	for _, l := range r.logs {
		key := m.keyOf(l)
		m.runOf(&l.place, l.event.attributes, key).recalled().addLog(l, key)
	}
	return m.items
}

// pending is a span with what is worked out before any is mapped.
type pending struct {
	*span
	run    run
	role   role
	past   record.Past
	isDone bool
}

func (p *pending) add(byNode map[string]*pending) {
	if p.isDone {
		return
	}
	p.isDone = true
	// Of two spans of one call the outer is the framework's, which as a rule has seen more.
	if outer := byNode[p.past.Parent]; outer != nil && outer.role == p.role && p.role != otherRole {
		outer.add(byNode)
	}
	switch r := p.run.recalled(); p.role {
	case toolRole:
		r.addTool(p.span, p.past)
	case modelRole:
		r.addModel(p.span, p.past)
	case otherRole:
		r.passOn(p.past)
		r.addSpan(p.span, p.past)
	}
}
