package record

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Origins knows in which session each prompt and model call from a transcript was first
// recorded. A fork copies them into another session, with their IDs and times.
type Origins struct {
	seed     maphash.Seed
	sessions map[origin]*string
	names    map[string]*string
}

// origin has no key if the entry is erased.
type origin struct {
	micros int64
	key    uint64
}

// Importer reads the recorder's shard, and those that it succeeds, for an import.
func (r *Recorder) Importer(ctx context.Context) (*Importer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.attempt(r.fullWait(), everything, nil); err != nil {
		return nil, err
	}
	m := &Importer{recorder: r, Origins: &Origins{maphash.MakeSeed(), map[origin]*string{}, map[string]*string{}}}
	if r.options.Collector != nil { // which shows nothing, so a fork is known only beside its origin
		return m, nil
	}
	stages, err := r.store.Reader().Succession(r.options.Shard)
	for _, stage := range stages {
		m.reach = plan.NewReach(stage.Shard)
		for e, err := range r.store.Log(stage.Shard, chain.Query{NewestSignature: true, NeedsBody: func([]byte) bool { return false }}) {
			if err != nil && !plan.Unreadable(err) || ctx.Err() != nil {
				return nil, cmp.Or(ctx.Err(), err)
			} else if err != nil {
				continue
			}
			m.reach.Read(e)
			if e.Type != shape.TypeModelCall && e.Type != shape.TypePrompt || chain.ParseBody(e) != nil {
				continue
			}
			if key := jsonx.Text(e.Metadata, plan.OnceMember); key != "" || e.Erased {
				m.Origins.note(m.Origins.origin(e.Type, key, e.Time), e.SessionID)
			}
		}
	}
	return m, err
}

func (o *Origins) origin(kind, hashed string, at time.Time) origin {
	return origin{at.UnixMicro(), maphash.String(o.seed, kind+" "+hashed)}
}

func (o *Origins) note(at origin, session string) {
	if o.names[session] == nil {
		o.names[session] = &session
	}
	o.sessions[at] = cmp.Or(o.sessions[at], o.names[session])
}

// Session returns the one that has an entry, which from now on is fallback if none has.
func (o *Origins) Session(kind, key string, at time.Time, fallback string) string {
	if key == "" || at.IsZero() {
		return fallback
	}
	own := o.origin(kind, hashKey(key), at)
	if session := cmp.Or(o.sessions[own], o.sessions[o.origin(kind, "", at)]); session != nil {
		return *session
	}
	o.note(own, fallback)
	return fallback
}
