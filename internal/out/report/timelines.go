package report

import (
	"math"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/objects"
)

// keyOf stands for an entry's session, or else for the entries of its shard that have none.
func keyOf(r *objects.Record) trail.Digest {
	if r.SessionID == "" {
		return ^trail.DigestOf(r.Shard)
	}
	return trail.DigestOf(r.SessionID)
}

// timeline is the steps that share a key, of which the page lists some.
type timeline struct {
	tally
	// Session is empty for the entries of Shard that have none.
	Session, Shard string
	// Steps are those that the page lists, and Listed counts their entries.
	Steps  []*step
	Listed int
	Open   bool
}

// thread is what is kept of every timeline, listed or not. Its times are in microseconds.
type thread struct {
	first, last int64
	// latest is the latest time of its steps in the shard that was visited last.
	latest int64
	shard  trail.Digest
	// plain and errors count its steps that are no actions.
	entries, plain, errors uint32
}

func (t *thread) add(at time.Time) {
	t.first, t.last, t.entries = min(t.first, at.UnixMicro()), max(t.last, at.UnixMicro()), t.entries+1
}

// threads has them in the order in which they began.
type threads struct {
	all      []thread
	places   map[trail.Digest]uint32
	sessions int
}

// enter takes an entry that begins a step. It returns the place of its thread, and the time by which to sort the step.
func (t *threads) enter(r *objects.Record) (place uint32, order time.Time) {
	key := keyOf(r)
	place, known := t.places[key]
	if !known {
		place, t.all = uint32(len(t.all)), append(t.all, thread{first: math.MaxInt64, last: math.MinInt64})
		if t.places[key] = place; r.SessionID != "" {
			t.sessions++
		}
	}
	own := &t.all[place]
	if shard := trail.DigestOf(r.Shard); !known || own.shard != shard || r.Time.UnixMicro() > own.latest {
		own.shard, own.latest = shard, r.Time.UnixMicro()
	}
	own.add(r.Time)
	return place, time.UnixMicro(own.latest).UTC()
}
