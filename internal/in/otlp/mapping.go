package otlp

import (
	"cmp"
	"encoding/hex"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxLabel bounds a name that many entries repeat. A longer one is hashed.
	maxLabel = 1 << 10
	// maxRepeated bounds the bytes of resources that the entries of one request repeat.
	maxRepeated = 4 << 20
	// secretsCost is what a redactor that knows secrets takes, beside their own bytes.
	secretsCost = 4 << 10
)

// mapping turns one request into items.
type mapping struct {
	*Receiver
	sender string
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
	m.items = make([]Item, 0, len(r.spans)+len(r.logs))
	// This is the order in which an SDK exports them, but for its grouping by instrumentation.
	slices.SortStableFunc(r.spans, func(a, b *span) int { return a.end.Compare(b.end) })
	slices.SortStableFunc(r.logs, func(a, b *logRecord) int { return a.time.Compare(b.time) })
	runs := make([]run, len(r.spans))
	for i, s := range r.spans { // the root, which ends last, may be the only one to name the conversation
		runs[i] = m.runOf(&s.place, s.attributes)
	}
	for i, s := range r.spans {
		switch run := runs[i].recalled(); roleOf(s.attributes) {
		case toolRole:
			run.addTool(s)
		case modelRole:
			run.addModel(s)
		case otherRole:
			run.addSpan(s)
		}
	}
	for _, l := range r.logs {
		m.runOf(&l.place, l.event.attributes).recalled().addLog(l)
	}
	return m.items
}

// run is the trace and the conversation of a span or a log record. Either may be unknown.
type run struct {
	*mapping
	process             *process
	trace, conversation string
	secrets             redact.Redactor
}

func (m *mapping) runOf(at *place, as attributes) run {
	from := m.processes[at.origin]
	if from == nil {
		resource := at.origin.attributes
		from = &process{
			source: label(cmp.Or(resource.text("service.name"), "unknown_service")), session: m.sessionIn(resource),
			digest: digestOf(at.origin.message), resource: resource.rest(),
		}
		m.processes[at.origin] = from
	}
	r := run{mapping: m, process: from, trace: hex.EncodeToString(at.traceID), conversation: m.sessionIn(as)}
	if r.trace != "" && r.conversation != "" {
		m.memory.use(r.traceKey(), func(n *note) int {
			if n.session != "" { // a sub-agent may have a conversation of its own
				return 0
			}
			n.session = r.conversation
			return len(n.session)
		})
	}
	return r
}

func (m *mapping) sessionIn(as attributes) string {
	return label(cmp.Or(as.text(m.options.SessionKeys...), as.text(sessionKeys...)))
}

func label(text string) string {
	if len(text) > maxLabel {
		return objects.Sum([]byte(text)).String()
	}
	return text
}

func (r *run) traceKey() noteKey        { return noteKey{r.sender, "trace", r.trace} }
func (r *run) conversationKey() noteKey { return noteKey{r.sender, "conversation", r.conversation} }
func (r *run) spanKey(node string) noteKey {
	return noteKey{r.sender, "span", node}
}

// recalled returns the run with what other spans have shown of it.
func (r run) recalled() *run {
	trace := r.memory.peek(r.traceKey())
	r.conversation, r.secrets = cmp.Or(r.conversation, trace.session, r.process.session), r.options.Redactor
	if trace.secrets != nil {
		r.secrets = *trace.secrets
	}
	if known := r.memory.peek(r.conversationKey()).secrets; known != nil && trace.secrets == nil {
		r.secrets = *known
	} else if known != nil && known.KnowsMore(r.secrets) {
		r.secrets = known.Joined(r.secrets)
	}
	return &r
}

// learn keeps the secrets that so many bytes gave away, since the rest of the run quotes them.
func (r *run) learn(secrets redact.Redactor, size int) {
	if !secrets.KnowsMore(r.secrets) {
		return
	}
	r.secrets = secrets
	for _, key := range [...]noteKey{r.traceKey(), r.conversationKey()} {
		if key.id == "" {
			continue
		}
		r.memory.use(key, func(n *note) int {
			joined := secrets
			if n.secrets != nil { // another request may have taught it meanwhile
				joined = secrets.Joined(*n.secrets)
			}
			n.secrets = &joined
			return secretsCost + min(size, 16*secretsCost)
		})
	}
}

func (r *run) labels(metadata []byte) record.Labels {
	return record.Labels{SessionID: cmp.Or(r.conversation, r.trace), Source: r.process.source, Metadata: metadata}
}

func (r *run) pastOf(s *span) record.Past {
	return record.Past{Began: cmp.Or(s.start, s.end), Ended: s.end, Trace: r.trace, Node: s.node(s.spanID), Parent: s.node(s.parentID)}
}

func (r *run) add(item Item, past record.Past, kind string, content, metadata []byte) {
	var secrets redact.Redactor
	item.Event, secrets = past.PrepareEvent(r.options.Redactor, r.secrets, kind, r.labels(metadata), content)
	r.items = append(r.items, item)
	r.learn(secrets, len(content)+len(metadata))
}

// resource returns the attributes of the process, for an entry with which a trace enters it.
func (r *run) resource(enters bool) []byte {
	from := r.process
	if !enters {
		return nil
	} else if from.isTold {
		if r.repeated += len(from.resource); r.repeated > maxRepeated {
			return nil
		}
	}
	from.isTold = true
	return from.resource
}
