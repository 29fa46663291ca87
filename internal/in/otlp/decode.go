package otlp

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"net/http"
	"time"
)

// The limits on a request beside its size, since an empty message takes two bytes to send.
// A Collector's batches have 8,192 spans, and an SDK gives a span up to 128 attributes.
const (
	maxRecords = 1 << 16
	maxParts   = 1 << 21
	// recordCost and partCost are about the memory that each takes, in bytes.
	recordCost = 1 << 10
	partCost   = 80
)

// request is what was sent. Its bytes are those of the message.
type request struct {
	spans []*span
	logs  []*logRecord
	// rejected counts the spans that have no valid ID.
	rejected int
	// pool is where the attributes of all of them lie.
	pool attributes
}

// origin is a resource: the process that has made some spans or log records.
type origin struct {
	message    []byte
	attributes attributes
}

// place is where in which trace something belongs. Either ID may be nil.
type place struct {
	*origin
	scope   []byte
	traceID []byte
	spanID  []byte
}

type span struct {
	place
	parentID   []byte
	name       []byte
	kind       uint64
	start, end time.Time
	attributes attributes
	events     []event
	links      [][]byte
	// failed is the status code for an error, and status its message.
	failed bool
	status []byte
	// entersProcess says that it has no parent, or one in another process.
	entersProcess                    bool
	droppedAttributes, droppedEvents uint64
}

// event is one of a span, or what a log record has in common with one.
type event struct {
	name       []byte
	time       time.Time
	attributes attributes
	body       value
	// taken is as for an attribute.
	taken bool
}

type logRecord struct {
	place
	event
	message           []byte
	severity          uint64
	severityText      []byte
	droppedAttributes uint64
}

// decode checks all of a message before it reads any.
func decode(message []byte, of messageType, reserve func(bytes int) error) (*request, error) {
	var counts census
	if err := counts.check(message, of, 0); err != nil {
		return nil, refusal(http.StatusBadRequest, "the request is not OTLP's protobuf: %.1000v", err)
	}
	records := counts[spanMessage] + counts[logMessage]
	parts := counts[keyValue] + counts[eventMessage] + counts[linkMessage] + counts[resourceSpans] + counts[resourceLogs]
	if records > maxRecords || parts > maxParts {
		return nil, refusal(http.StatusRequestEntityTooLarge,
			"a request may hold %d spans or log records, with %d attributes and events in all: export smaller batches", maxRecords, maxParts)
	}
	if err := reserve(records*recordCost + parts*partCost); err != nil {
		return nil, err
	}
	r := &request{pool: make(attributes, 0, counts[keyValue])}
	for resource := range repeated(message, 1) {
		from := &origin{}
		for from.message = range repeated(resource, 1) {
			from.attributes = r.attributes(from.message, 1)
		}
		for scope := range repeated(resource, 2) {
			r.addScope(scope, of, from)
		}
	}
	return r, nil
}

func (r *request) addScope(message []byte, of messageType, from *origin) {
	at := place{origin: from}
	for scope := range repeated(message, 1) {
		for name := range repeated(scope, 1) {
			at.scope = name
		}
	}
	for record := range repeated(message, 2) {
		if of == logsRequest {
			r.logs = append(r.logs, r.logOf(record, at))
		} else if s := r.spanOf(record, at); s.traceID != nil && s.spanID != nil {
			r.spans = append(r.spans, s)
		} else {
			r.rejected++
		}
	}
}

func (r *request) attributes(message []byte, number int32) attributes {
	start := len(r.pool)
	for pair := range repeated(message, number) {
		r.pool = append(r.pool, attributeOf(pair))
	}
	return r.pool[start:len(r.pool):len(r.pool)]
}

const traceIDSize, spanIDSize = 16, 8

func (r *request) spanOf(message []byte, at place) *span {
	const parentIsRemote, statusError = 0x200, 2
	s := &span{place: at, attributes: r.attributes(message, 9)}
	for f := range fields(message) {
		switch f.number {
		case 1:
			s.traceID = validID(f.bytes, traceIDSize)
		case 2:
			s.spanID = validID(f.bytes, spanIDSize)
		case 4:
			s.parentID = validID(f.bytes, spanIDSize)
		case 5:
			s.name = f.bytes
		case 6:
			s.kind = f.integer
		case 7:
			s.start = timeOf(f.integer)
		case 8:
			s.end = timeOf(f.integer)
		case 10:
			s.droppedAttributes = f.integer
		case 11:
			s.events = append(s.events, r.eventOf(f.bytes))
		case 12:
			s.droppedEvents = f.integer
		case 13:
			s.links = append(s.links, f.bytes)
		case 15:
			for part := range fields(f.bytes) {
				switch part.number {
				case 2:
					s.status = part.bytes
				case 3:
					s.failed = part.integer == statusError
				}
			}
		case 16:
			s.entersProcess = f.integer&parentIsRemote != 0
		}
	}
	if bytes.Equal(s.parentID, s.spanID) {
		s.parentID = nil
	}
	s.entersProcess = s.entersProcess || s.parentID == nil
	return s
}

func (r *request) eventOf(message []byte) event {
	e := event{attributes: r.attributes(message, 3)}
	for f := range fields(message) {
		switch f.number {
		case 1:
			e.time = timeOf(f.integer)
		case 2:
			e.name = f.bytes
		}
	}
	return e
}

func (r *request) logOf(message []byte, at place) *logRecord {
	l := &logRecord{place: at, message: message, event: event{attributes: r.attributes(message, 6)}}
	var observed time.Time
	for f := range fields(message) {
		switch f.number {
		case 1:
			l.time = timeOf(f.integer)
		case 2:
			l.severity = f.integer
		case 3:
			l.severityText = f.bytes
		case 5:
			l.body = valueOf(f.bytes)
		case 7:
			l.droppedAttributes = f.integer
		case 9:
			l.traceID = validID(f.bytes, traceIDSize)
		case 10:
			l.spanID = validID(f.bytes, spanIDSize)
		case 11:
			observed = timeOf(f.integer)
		case 12:
			l.name = f.bytes
		}
	}
	if l.time = cmp.Or(l.time, observed); len(l.name) == 0 {
		l.name = l.event.attributes.take("event.name").text()
	}
	return l
}

// validID returns nil for what is no ID.
func validID(id []byte, size int) []byte {
	if len(id) != size || len(bytes.TrimLeft(id, "\x00")) == 0 {
		return nil
	}
	return id
}

// timeOf returns the zero time for one that is not set.
func timeOf(nanoseconds uint64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(min(nanoseconds, math.MaxInt64))).UTC()
}

// node returns the name of a span of the trace, or "". A span's ID alone is not
// unique in a session, which has several traces.
func (p *place) node(spanID []byte) string {
	if p.traceID == nil || spanID == nil {
		return ""
	}
	name := make([]byte, 0, 2*(traceIDSize+spanIDSize)+1)
	return string(hex.AppendEncode(append(hex.AppendEncode(name, p.traceID), '-'), spanID))
}
