package otlp

import (
	"sync"

	"github.com/dsmlog/dsm/internal/agent/redact"
)

const (
	// generationBytes is about half of what the memory takes at most.
	generationBytes = 16 << 20
	// noteCost is what even an empty note takes, with its key.
	noteCost = 512
)

// memory carries what one request shows of a run to the next. No span waits in it: each is
// written at once, and is only less well placed if something has been forgotten.
//
// When the young generation is full, the old one goes. A note that is used stays young.
type memory struct {
	mu         sync.Mutex
	young, old map[noteKey]*note
	size       int
}

// noteKey names a trace, one span of it, or a conversation.
type noteKey struct{ sender, kind, id string }

type note struct {
	size int

	// session is the conversation to which a trace belongs, and namer the span that said so.
	session, namer string
	// secrets, if set, knows those that a trace or a conversation has given away.
	secrets *redact.Redactor
	lessons int
	// prompts are the latest of a trace or a conversation.
	prompts []prompt
	// answered is the trace's prompt, if the last thing that happened was a reply to it.
	answered digest

	wrapping

	// logged is what log records have told of a model's span.
	logged *logged
}

// use calls change with a note, which may be new. That returns by how many bytes it has grown.
func (m *memory) use(key noteKey, change func(*note) (grown int)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.age()
	n := m.renewed(key)
	grown := change(n)
	n.size, m.size = n.size+grown, m.size+grown
}

// useBoth is use for a span and its parent at once, since another request may bring either.
func (m *memory) useBoth(span, parent noteKey, hasParent bool, change func(span, parent *note)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.age(); hasParent {
		change(m.renewed(span), m.renewed(parent))
	} else {
		change(m.renewed(span), &note{})
	}
}

func (m *memory) age() {
	if m.young == nil || m.size > generationBytes {
		m.young, m.old, m.size = map[noteKey]*note{}, m.young, 0
	}
}

func (m *memory) renewed(key noteKey) *note {
	n := m.young[key]
	if n == nil {
		if n = m.old[key]; n == nil || n.size > generationBytes/2 {
			n = &note{size: noteCost + len(key.id)}
		}
		m.young[key], m.size = n, m.size+n.size
	}
	return n
}

// peek returns a copy of a note, and makes none.
func (m *memory) peek(key noteKey) note {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := m.young[key]; n != nil {
		return *n
	} else if n := m.old[key]; n != nil {
		return *n
	}
	return note{}
}
