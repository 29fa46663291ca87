package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/source"
)

// Session is [source.Session] among the sessions of all the repositories. What goes
// wrong in one is left for the command's own reading to report.
func (f *Fleet) Session(ctx context.Context, name string, shards ...string) (string, error) {
	if name == "" {
		return "", nil
	}
	var mu sync.Mutex
	var ids []string
	var ambiguity error
	var latest time.Time
	_, err := f.Each(ctx, shards, func(_ int, _ *Repository, src verify.Source) error {
		id, err := source.Session(ctx, src, name, shards...)
		var at time.Time
		if err == nil && id != name && name == source.LastSession {
			at = lastSeen(ctx, src, id, shards)
		} else if err == nil && id == name && !holds(src, name) { // damage has made it look so
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, fault.ErrInvalid):
			ambiguity = err
		case err != nil:
		case at.After(latest):
			ids, latest = slices.Insert(ids, 0, id), at
		default:
			ids = append(ids, id)
		}
		return nil
	})
	switch {
	case err != nil || slices.Contains(ids, name):
		return name, err
	case ambiguity != nil:
		return "", ambiguity
	case name != source.LastSession:
		slices.Sort(ids)
	}
	return source.ChooseSession(name, ids)
}

func holds(src verify.Source, session string) bool {
	for r := range src.Log("", chain.Query{Session: session, NewestFirst: true, Last: 1}) {
		if r != nil {
			return true
		}
	}
	return false
}

// lastSeen returns the time of a session that is the latest in the shards.
func lastSeen(ctx context.Context, src verify.Source, id string, shards []string) (at time.Time) {
	if len(shards) == 0 {
		shards = []string{""}
	}
	for _, shard := range shards {
		sessions, _ := index.Using(src).Sessions(ctx, index.Listing{Shard: shard, Limit: 1}, new(view.Doubts))
		if len(sessions) > 0 && sessions[0].ID == id && sessions[0].Last.After(at) {
			at = sessions[0].Last
		}
	}
	return at
}
