package store

import (
	"bytes"
	"cmp"
	"container/heap"
	"iter"
	"strings"

	"github.com/dsmlog/dsm/objects"
)

// What all the shards of a merge may hold between them.
const (
	mergeRecords = 24_000
	mergeBytes   = 12 << 20
)

// merge yields the records of several shards by time, keeping each shard's own
// order. A shard holds a few copied records and no open file, so a thousand
// shards cost about what two do.
func (s *View) merge(scopes []scope, q *Query) iter.Seq2[*objects.Record, error] {
	if len(scopes) == 1 {
		return s.readScope(scopes[0], q)
	}
	return func(yield func(*objects.Record, error) bool) {
		m := &merger{s: s, q: q, yield: yield, shares: len(scopes)}
		for _, sc := range scopes {
			if l := (&lane{left: sc, window: 8}); !m.refill(l) {
				return
			} else if len(l.records) > 0 {
				m.lanes = append(m.lanes, l)
			}
		}
		for heap.Init(m); len(m.lanes) > 0; {
			l := m.lanes[0]
			r := l.records[0]
			if l.records[0], l.records = nil, l.records[1:]; !yield(r, nil) || !m.refill(l) {
				return
			}
			if len(l.records) > 0 {
				heap.Fix(m, 0)
			} else {
				heap.Pop(m)
			}
		}
	}
}

type lane struct {
	left    scope
	records []*objects.Record
	// window is how many entries to read next. It grows as the reader goes on.
	window uint64
}

type merger struct {
	s      *View
	q      *Query
	yield  func(*objects.Record, error) bool
	shares int
	lanes  []*lane
}

// refill reads until the lane has a record or ends, and reports whether to go on.
func (m *merger) refill(l *lane) bool {
	for ; len(l.records) == 0 && l.left.from < l.left.to; l.window = min(4*l.window, 1<<40) {
		part := l.left
		if size := min(l.window, part.to-part.from); m.q.NewestFirst {
			part.from = part.to - size
			l.left.to = part.from
		} else {
			part.to = part.from + size
			l.left.from = part.to
		}
		held := 0
		for r, err := range m.s.readScope(part, m.q) {
			if err != nil {
				if !m.yield(nil, err) {
					return false
				}
				continue
			}
			l.records, held = append(l.records, Detach(r)), held+len(r.RawBody)
			if len(l.records) > max(mergeRecords/m.shares, 16) || held > mergeBytes/m.shares {
				if l.window = uint64(len(l.records)+3) / 4; m.q.NewestFirst {
					l.left.to = r.Seq
				} else {
					l.left.from = r.Seq + 1
				}
				break
			}
		}
	}
	return true
}

// Detach returns a copy of a record that does not keep its block in memory.
func Detach(r *objects.Record) *objects.Record {
	own := *r
	own.RawBody = bytes.Clone(r.RawBody)
	own.Content, own.Metadata = bytes.Clone(r.Content), bytes.Clone(r.Metadata)
	return &own
}

func (m *merger) Len() int      { return len(m.lanes) }
func (m *merger) Swap(i, j int) { m.lanes[i], m.lanes[j] = m.lanes[j], m.lanes[i] }
func (m *merger) Push(l any)    { m.lanes = append(m.lanes, l.(*lane)) }

func (m *merger) Pop() any {
	last := m.lanes[len(m.lanes)-1]
	m.lanes = m.lanes[:len(m.lanes)-1]
	return last
}

func (m *merger) Less(i, j int) bool {
	a, b := m.lanes[i].records[0], m.lanes[j].records[0]
	return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Shard, b.Shard)) < 0 != m.q.NewestFirst
}
