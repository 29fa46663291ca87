package daryl

import (
	"slices"

	"github.com/dsmlog/dsm/objects"
)

// maxLinks is as many as an entry can hold.
const maxLinks = 1024

// name stands for a string by which one entry refers to another. It is a digest
// so that a million of them take little room.
type name [16]byte

// The kinds of name.
const (
	byIntentID = 'i'
	byHash     = 'h'
	byEntryID  = 'e'
)

func nameOf(kind byte, text string) name {
	sum := objects.Sum(append([]byte{kind}, text...))
	return name(sum[:])
}

// target is an entry that others may link to.
type target struct {
	seq uint64
	id  objects.ID
}

// targets resolves references within a shard. The first holder of a name keeps
// it, so that the answer is the same whichever way the shard is read.
type targets map[name]target

func (t targets) add(m *mapped, at target) {
	for _, n := range m.names {
		if _, taken := t[n]; !taken {
			t[n] = at
		}
	}
}

// cited returns the entries before seq that m refers to, once each.
func (t targets) cited(m *mapped, seq uint64) []target {
	var found []target
	for _, names := range m.cites {
		i := slices.IndexFunc(names, func(n name) bool {
			at, ok := t[n]
			return ok && at.seq < seq
		})
		// The content keeps every reference, so nothing is lost at the limit.
		if i >= 0 && len(found) < maxLinks && !slices.Contains(found, t[names[i]]) {
			found = append(found, t[names[i]])
		}
	}
	return found
}

// place completes the record of the entry at seq, and lets later ones cite it.
func (t targets) place(m *mapped, seq uint64) *objects.Record {
	r := m.record
	r.Seq = seq
	for _, at := range t.cited(m, seq) {
		r.Links = append(r.Links, at.id)
	}
	t.add(m, target{seq, r.ID})
	return r
}
