package otlp

import (
	"hash/maphash"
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
	young, old map[uint64]*note
	size       int
}

// noteKey names a trace, one span of it, or a conversation.
type noteKey struct{ sender, kind, id string }

var noteSeed = maphash.MakeSeed()

// sum is what a note is filed under, since a map of whole keys is slow to search and to grow.
func (k noteKey) sum() uint64 { return maphash.Comparable(noteSeed, k) }

type note struct {
	key  noteKey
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
	// calls are the latest of models under a span.
	calls []*sibling

	// logged is what log records have told of a model's span.
	logged *logged
}

func (n *note) is(key noteKey) bool { return n != nil && n.key == key }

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
		m.young, m.old, m.size = map[uint64]*note{}, m.young, 0
	}
}

func (m *memory) renewed(key noteKey) *note {
	sum := key.sum()
	n := m.young[sum]
	if !n.is(key) {
		if n = m.old[sum]; !n.is(key) || n.size > generationBytes/2 {
			n = &note{key: key, size: noteCost + len(key.id)}
		}
		m.young[sum], m.size = n, m.size+n.size
	}
	return n
}

// peek returns a copy of a note, and makes none.
func (m *memory) peek(key noteKey) note {
	sum := key.sum()
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := m.young[sum]; n.is(key) {
		return *n
	} else if n := m.old[sum]; n.is(key) {
		return *n
	}
	return note{}
}
