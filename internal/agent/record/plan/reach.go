package plan

import (
	"slices"
	"time"

	"github.com/dsmlog/dsm/objects"
)

// Reach knows how far back in a shard each session's entries lie. It spares an import's
// every commit a search of the open pack, which has no index.
type Reach struct {
	shard string
	// size is how many of the shard's entries are accounted for. Later ones may be anyone's.
	size     uint64
	sessions map[string][]moment
}

// moment says that a session's entries from a seq on, up to its next moment, are no later than a time.
type moment struct {
	seq    uint64
	micros int64
}

// floor returns the seq below which a session has nothing from a time on.
func (r *Reach) floor(session string, since time.Time) uint64 {
	moments := r.sessions[session]
	if at := slices.IndexFunc(moments, func(m moment) bool { return since.IsZero() || m.micros >= since.UnixMicro() }); at >= 0 {
		return min(moments[at].seq, r.size)
	}
	return r.size
}

// Note takes an import's own entries, in order.
func (r *Reach) Note(op *Operation) {
	if at := op.last; at != nil && at.Shard == r.shard && at.seq == r.size {
		r.size, r.sessions[op.Session] = r.size+1, append(r.sessions[op.Session], moment{at.seq, op.Time.UnixMicro()})
	}
}

// NewReach returns that of a shard of which nothing is read yet.
func NewReach(shard string) Reach { return Reach{shard: shard, sessions: map[string][]moment{}} }

// Read takes the entries that the shard had before the import, in order.
func (r *Reach) Read(e *objects.Record) {
	r.size = e.Seq + 1
	if moments := r.sessions[e.SessionID]; moments == nil {
		r.sessions[e.SessionID] = []moment{{e.Seq, e.Time.UnixMicro()}}
	} else {
		moments[0].micros = max(moments[0].micros, e.Time.UnixMicro())
	}
}
