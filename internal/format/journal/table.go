package journal

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"iter"
	"strings"
	"sync"
)

// table holds a state's shards by lower-case name, since names must differ by more
// than case. Copying a map for each record would make a new shard cost as much as all
// the others, so this is a value whose copies share whatever they do not change.
type table struct {
	// stored is nil unless the state comes from a snapshot.
	stored *lines
	// changed is a search tree on the bits of the names' hashes. A change copies one path.
	changed *node
}

type node struct {
	folded string
	state  ShardState
	// history is nil if a snapshot has left it out. Only owner may change it.
	history *History
	owner   *owner
	below   [2]*node
}

// owner stands for one state. It is not the state itself, which would keep every
// earlier version of the table in memory.
type owner struct{ _ byte }

var seed = maphash.MakeSeed()

func (t table) find(folded string) *node {
	n := t.changed
	for bits := maphash.String(seed, folded); n != nil && n.folded != folded; bits >>= 1 {
		n = n.below[bits&1]
	}
	return n
}

func (t *table) put(n node) { t.changed = t.changed.with(n, maphash.String(seed, n.folded)) }

func (n *node) with(added node, bits uint64) *node {
	if n == nil {
		return &added
	} else if n.folded == added.folded {
		added.below = n.below
		return &added
	}
	copied := *n
	copied.below[bits&1] = n.below[bits&1].with(added, bits>>1)
	return &copied
}

func (n *node) appendTo(all []*node) []*node {
	if n == nil {
		return all
	}
	return n.below[1].appendTo(n.below[0].appendTo(append(all, n)))
}

// state returns the zero value for a shard that is not there.
func (t table) state(folded string) ShardState {
	if n := t.find(folded); n != nil {
		return n.state
	} else if t.stored == nil {
		return ShardState{}
	}
	return remembered[ShardState](&t.stored.states, folded, func() []byte { return t.stored.find(folded).state })
}

// history returns nil for a shard that is not there, or whose history was left out.
func (t table) history(folded string) *History {
	if n := t.find(folded); n != nil {
		return n.history
	} else if t.stored == nil {
		return nil
	}
	return remembered[*History](&t.stored.histories, folded, func() []byte { return t.stored.find(folded).history })
}

func remembered[T any](known *sync.Map, folded string, encoded func() []byte) (value T) {
	if found, ok := known.Load(folded); ok {
		return found.(T)
	}
	var decoded T
	if text := encoded(); len(text) > 0 && json.Unmarshal(text, &decoded) == nil {
		value = decoded
		known.Store(folded, value)
	}
	return value
}

// lines is the shards of a snapshot, in the order of their lower-case names. Most
// processes touch one, so the others are neither split nor decoded.
type lines struct {
	text              []byte
	states, histories sync.Map
}

// line is "NAME STATE\tHISTORY\n". JSON has no bare tab.
type line struct {
	name                  string
	state, history, whole []byte
}

func parseLine(whole []byte) line {
	name, rest, _ := bytes.Cut(bytes.TrimSuffix(whole, []byte("\n")), []byte(" "))
	state, history, _ := bytes.Cut(rest, []byte("\t"))
	return line{string(name), state, history, whole}
}

func (l *lines) find(folded string) line {
	for text := l.text; len(text) > 0; {
		start := bytes.LastIndexByte(text[:len(text)/2], '\n') + 1
		end := len(text)
		if n := bytes.IndexByte(text[start:], '\n'); n >= 0 {
			end = start + n + 1
		}
		switch found := parseLine(text[start:end]); strings.Compare(strings.ToLower(found.name), folded) {
		case 0:
			return found
		case -1:
			text = text[end:]
		default:
			text = text[:start]
		}
	}
	return line{}
}

// unchanged yields the stored lines that no node has replaced.
func (t table) unchanged() iter.Seq[line] {
	return func(yield func(line) bool) {
		if t.stored == nil {
			return
		}
		for text := range bytes.Lines(t.stored.text) {
			if l := parseLine(text); t.find(strings.ToLower(l.name)) == nil && !yield(l) {
				return
			}
		}
	}
}
