package otlp

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// addSpan keeps a span that is neither a tool's nor a model's, or that says nothing new of one.
func (r *run) addSpan(s *span, past record.Past) {
	content := make(object, 0, 256).withText("name", s.name)
	if s.kind > 1 && s.kind < uint64(len(spanKinds)) {
		content = content.withText("kind", []byte(spanKinds[s.kind]))
	}
	r.add(Item{Key: past.Node}, past, shape.TypeSpan, r.withRest(content.withText("error", s.failure()), s).withEvents(s).done(), nil)
}

// withRest adds all of a span that has not been taken, but for its events.
func (r *run) withRest(o object, s *span) object {
	links := []byte{'['}
	for _, link := range s.links {
		links = append(append(links, linkOf(link)...), ',')
	}
	return o.with("attributes", s.attributes.rest()).withCount("dropped_attributes_count", s.droppedAttributes).
		with("links", list(links)).withText("scope", s.scopeName()).with("resource", r.resource(s.entersProcess))
}

func (o object) withEvents(s *span) object {
	events := []byte{'['}
	for _, e := range s.events {
		if !e.taken {
			kept := object{}.withText("name", e.name).withTime("time", e.time).with("attributes", e.attributes.rest())
			events = append(append(events, kept.done()...), ',')
		}
	}
	return o.with("events", list(events)).withCount("dropped_events_count", s.droppedEvents)
}

// scopeName names the instrumentation.
func (p *place) scopeName() []byte { return p.scope[:min(len(p.scope), maxLabel)] }

// list ends an array, and returns nil for an empty one.
func list(array []byte) []byte {
	if len(array) == 1 {
		return nil
	}
	return closed(array, ']')
}

func linkOf(message []byte) []byte {
	var to place
	var as attributes
	for f := range fields(message) {
		switch f.number {
		case 1:
			to.traceID = validID(f.bytes, traceIDSize)
		case 2:
			to.spanID = validID(f.bytes, spanIDSize)
		case 4:
			as = append(as, attributeOf(f.bytes))
		}
	}
	return object{}.withText("node", []byte(to.node(to.spanID))).with("attributes", as.rest()).done()
}

// failure returns why a span failed, or nil. One that went well leaves its status unset,
// and may have recorded an exception that it handled.
func (s *span) failure() []byte {
	kind := s.attributes.text("error.type")
	if !s.failed && kind == "" {
		return nil
	}
	// A status may be empty, or end in a stack trace.
	exception := s.exception()
	return []byte(cmp.Or(exception.text("exception.message"), string(bytes.TrimSpace(s.status)), exception.text("exception.type"), kind, "failed"))
}

// exception returns the attributes of the last one.
func (s *span) exception() (last attributes) {
	for _, e := range s.events {
		if string(e.name) == "exception" {
			last = e.attributes
		}
	}
	return last
}

// keyOf hashes a log record, which has no ID. Two may be the same to the tick of their
// clock, and then as a rule come in one request.
func (m *mapping) keyOf(l *logRecord) string {
	sum := digestOf(m.processOf(&l.place).digest[:], l.message)
	m.logged[sum]++
	return fmt.Sprintf("log-%x-%d", sum, m.logged[sum])
}

// addLog keeps a log record, under the span that it names.
func (r *run) addLog(l *logRecord, key string) {
	severity := l.severityText
	if level := (l.severity - 1) / 4; len(severity) == 0 && level < uint64(len(severities)) {
		severity = []byte(severities[level])
	}
	content := object{}.withText("name", l.name).withText("severity", severity).with("body", l.body.json()).
		with("attributes", l.event.attributes.rest()).withCount("dropped_attributes_count", l.droppedAttributes).
		withText("scope", l.scopeName()).with("resource", r.resource(l.spanID == nil))
	node := l.node(l.spanID)
	r.add(Item{Key: key}, record.Past{Began: l.time, Trace: r.trace, Parent: node, Joins: r.joins}, shape.TypeLog, content.done(), nil)
	if node != "" && hasPrefix(l.name, "gen_ai.") {
		r.overhear(l, node, key)
	}
}
