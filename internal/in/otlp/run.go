package otlp

import (
	"cmp"
	"encoding/hex"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/objects"
)

// run is the trace and the conversation of a span or a log record. Either may be unknown.
type run struct {
	*mapping
	process             *process
	trace, conversation string
	secrets             redact.Redactor
	// joins says that it is the first to name its trace's conversation.
	joins bool
}

func (m *mapping) processOf(at *place) *process {
	from := m.processes[at.origin]
	if from == nil {
		resource := at.attributes
		from = &process{
			source: label(cmp.Or(resource.text("service.name"), "unknown_service")), session: m.sessionIn(resource),
			digest: digestOf(at.message), resource: resource.rest(),
		}
		m.processes[at.origin] = from
	}
	return from
}

// runOf takes the key of the span or the log record too.
func (m *mapping) runOf(at *place, as attributes, key string) run {
	r := run{mapping: m, process: m.processOf(at), trace: hex.EncodeToString(at.traceID), conversation: m.sessionIn(as)}
	if r.trace != "" && r.conversation != "" {
		r.name(key)
	}
	return r
}

// name gives the trace its conversation, unless it has one: a sub-agent may have its own.
func (r *run) name(key string) {
	r.memory.use(r.traceKey(), func(n *note) (grown int) {
		if n.session == "" {
			n.session, n.namer, grown = r.conversation, key, len(r.conversation)
		}
		r.joins = n.namer == key
		return grown
	})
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
		r.memory.use(r.traceKey(), func(n *note) int {
			if n.secrets == trace.secrets { // so that the next span need not compare them
				n.secrets = new(r.secrets)
			}
			return 0
		})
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
			if n.lessons++; n.lessons > maxLessons {
				return 0
			}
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

func (r *run) add(item Item, past record.Past, kind string, content, metadata []byte) {
	var secrets redact.Redactor
	item.Event, secrets = r.teller.Event(past, r.secrets, kind, r.labels(metadata), content)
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
