package web

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// directory is every session, the latest first. A session has a part for each history that has
// some of it. There may be millions, so each stays packed until it is shown.
type directory struct {
	packed []byte
	// starts has where each part is in packed, and byID their numbers by ID, the main part first.
	starts []int
	byID   []int32
	// names has the shards and sources, which packed gives by number.
	names   []string
	numbers map[string]uint64
	agents  map[string]bool
	shown   map[int32]*trail.Session
}

// directory returns an empty one with any error.
func (st *state) directory(ctx context.Context) (*directory, error) {
	return remembered(st, "sessions", func() (*directory, error) {
		d := &directory{numbers: map[string]uint64{}, agents: map[string]bool{}, shown: map[int32]*trail.Session{}}
		if err := st.index.EachSession(ctx, index.Listing{}, new(view.Doubts), d.add); err != nil {
			return new(directory), err
		}
		d.packed = bytes.Clone(d.packed) // without spare room
		slices.SortFunc(d.byID, func(a, b int32) int {
			if order := bytes.Compare(d.id(a), d.id(b)); order != 0 {
				return order
			}
			s, t := d.unpack(a, new(trail.Session)), d.unpack(b, new(trail.Session))
			return cmp.Or(cmp.Compare(t.Actions+t.ModelCalls, s.Actions+s.ModelCalls), cmp.Compare(t.Entries, s.Entries), cmp.Compare(a, b))
		})
		return d, nil
	})
}

func countsOf(s *trail.Session) [16]*uint64 {
	return [...]*uint64{&s.Entries, &s.Actions, &s.Failures, &s.Denied, &s.Orphans, &s.Snapshots, &s.Cancelled, &s.Paused, &s.Unknown,
		&s.Succeeded, &s.Unverified, &s.ModelCalls, &s.Uncounted, &s.Erased, &s.Withheld, &s.Prompt.Seq}
}

func namesOf(s *trail.Session) [3]*string { return [...]*string{&s.Shard, &s.Source, &s.Prompt.Shard} }

func (d *directory) add(s *trail.Session) {
	put := func(n uint64) { d.packed = binary.AppendUvarint(d.packed, n) }
	flag := func(set bool) bool {
		if put(0); set {
			d.packed[len(d.packed)-1] = 1
		}
		return set
	}
	d.byID, d.starts = append(d.byID, int32(len(d.starts))), append(d.starts, len(d.packed))
	put(uint64(len(s.ID)))
	d.packed = append(d.packed, s.ID...)
	for _, name := range namesOf(s) {
		if _, known := d.numbers[*name]; !known {
			d.numbers[*name], d.names = uint64(len(d.names)), append(d.names, *name)
		}
		put(d.numbers[*name])
	}
	for _, count := range countsOf(s) {
		put(*count)
	}
	for _, count := range s.Usage.Counts() {
		if flag(*count != nil) {
			put(uint64(**count))
		}
	}
	put(uint64(s.FilesChanged))
	put(uint64(s.First.UnixMicro()))
	put(uint64(s.Last.UnixMicro() - s.First.UnixMicro()))
	if flag(s.Ended); s.Source != "" {
		d.agents[s.Source] = true
	}
}

func (d *directory) id(part int32) []byte {
	size, n := binary.Uvarint(d.packed[d.starts[part]:])
	return d.packed[d.starts[part]+n:][:size]
}

// unpack fills in s, and returns it.
func (d *directory) unpack(part int32, s *trail.Session) *trail.Session {
	at := d.starts[part]
	next := func() uint64 {
		value, n := binary.Uvarint(d.packed[at:])
		at += n
		return value
	}
	size := int(next())
	*s, at = trail.Session{ID: string(d.id(part))}, at+size
	for _, name := range namesOf(s) {
		*name = d.names[next()]
	}
	for _, count := range countsOf(s) {
		*count = next()
	}
	for _, count := range s.Usage.Counts() {
		if next() != 0 {
			*count = new(int64(next()))
		}
	}
	s.FilesChanged, s.First = int(next()), time.UnixMicro(int64(next())).UTC()
	s.Last, s.Ended = time.UnixMicro(s.First.UnixMicro()+int64(next())).UTC(), next() != 0
	s.Seconds = s.Last.Sub(s.First).Seconds()
	return s
}

// each yields every part, the latest first. It is valid until the next.
func (d *directory) each(yield func(int32, *trail.Session) bool) {
	scratch := new(trail.Session)
	for part := range int32(len(d.starts)) {
		if !yield(part, d.unpack(part, scratch)) {
			return
		}
	}
}

// show returns the parts whole. Each is the same every time, and so keeps its title.
func (d *directory) show(parts ...int32) (sessions []*trail.Session) {
	for _, part := range parts {
		if d.shown[part] == nil {
			d.shown[part] = d.unpack(part, new(trail.Session))
		}
		sessions = append(sessions, d.shown[part])
	}
	return sessions
}

// from returns the parts by ID, from that one or the next.
func (d *directory) from(id []byte) []int32 {
	at, _ := slices.BinarySearchFunc(d.byID, id, func(part int32, id []byte) int { return bytes.Compare(d.id(part), id) })
	return d.byID[at:]
}

// parts returns those of a session, the main one first.
func (d *directory) parts(id string) []int32 {
	parts, n := d.from([]byte(id)), 0
	for n < len(parts) && string(d.id(parts[n])) == id {
		n++
	}
	return parts[:n]
}

// find returns the part of a session that is in a shard's history, or else its main part.
func (d *directory) find(id, shard string) (part int32, found bool) {
	parts := d.parts(id)
	if len(parts) == 0 {
		return 0, false
	}
	var s trail.Session
	return parts[max(slices.IndexFunc(parts, func(part int32) bool { return trail.HistoryOf(d.unpack(part, &s).Shard) == trail.HistoryOf(shard) }), 0)], true
}

// lists reports whether a list of sessions shows a part. It leaves out those, such as an
// agent's memory, that only go with another.
func (d *directory) lists(part int32, s *trail.Session) bool {
	return s.Actions+s.ModelCalls+s.Failures > 0 || part == d.parts(s.ID)[0]
}

// findSession is [directory.find] for showing, and returns nil if there is none.
func (st *state) findSession(ctx context.Context, id, shard string) *trail.Session {
	d, _ := st.directory(ctx) // whoever lists them says why not
	if part, found := d.find(id, shard); found {
		return d.show(part)[0]
	}
	return nil
}
