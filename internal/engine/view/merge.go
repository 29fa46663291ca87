package view

import (
	"cmp"
	"container/heap"
	"iter"
	"strings"

	"github.com/dsmlog/dsm/internal/engine/chain"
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
func (v *View) merge(scopes []Scope, q *chain.Query) iter.Seq2[*objects.Record, error] {
	if len(scopes) == 1 {
		return v.ReadScope(scopes[0], q)
	}
	return func(yield func(*objects.Record, error) bool) {
		m := &merger{s: v, q: q, yield: yield, shares: len(scopes)}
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
	left    Scope
	records []*objects.Record
	// window is how many entries to read next. It grows as the reader goes on.
	window uint64
}

type merger struct {
	s      *View
	q      *chain.Query
	yield  func(*objects.Record, error) bool
	shares int
	lanes  []*lane
}

// refill reads until the lane has a record or ends, and reports whether to go on.
func (m *merger) refill(l *lane) bool {
	for ; len(l.records) == 0 && l.left.From < l.left.To; l.window = min(4*l.window, 1<<40) {
		part := l.left
		if size := min(l.window, part.To-part.From); m.q.NewestFirst {
			part.From = part.To - size
			l.left.To = part.From
		} else {
			part.To = part.From + size
			l.left.From = part.To
		}
		held := 0
		for r, err := range m.s.ReadScope(part, m.q) {
			if err != nil {
				if !m.yield(nil, err) {
					return false
				}
				continue
			}
			l.records, held = append(l.records, chain.Detach(r)), held+len(r.RawBody)
			if len(l.records) > max(mergeRecords/m.shares, 16) || held > mergeBytes/m.shares {
				if l.window = uint64(len(l.records)+3) / 4; m.q.NewestFirst {
					l.left.To = r.Seq
				} else {
					l.left.From = r.Seq + 1
				}
				break
			}
		}
	}
	return true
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
