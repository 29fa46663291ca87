package trail

import (
	"hash/maphash"
	"sync"
)

// Digest stands for a label where only telling labels apart matters, in a fraction of its
// room. Its key never leaves the process, so no trail can be made to collide.
type Digest uint64

var digestKey = sync.OnceValue(maphash.MakeSeed)

// DigestOf returns the digest of a label.
func DigestOf(label string) Digest { return Digest(maphash.String(digestKey(), label)) }

// Labels is a set that does not keep its members' text. The zero value is empty.
type Labels struct {
	// last is the one added last, and no part of others unless there are any.
	last   string
	others map[Digest]struct{}
}

// Add takes a label, unless that is empty.
func (l *Labels) Add(label string) {
	if label == l.last || label == "" {
		return
	}
	if l.last != "" {
		if l.others == nil {
			l.others = map[Digest]struct{}{DigestOf(l.last): {}}
		}
		l.others[DigestOf(label)] = struct{}{}
	}
	l.last = label
}

// Has reports whether a label was added.
func (l *Labels) Has(label string) bool {
	_, has := l.others[DigestOf(label)]
	return has || label != "" && label == l.last
}

// Len counts the members.
func (l *Labels) Len() int { return max(len(l.others), min(len(l.last), 1)) }
