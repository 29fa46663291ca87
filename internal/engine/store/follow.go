package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

const followInterval = 100 * time.Millisecond

// Follow is [Store.Log], oldest first, that then waits for new entries until ctx
// ends. It shows an entry once that is pinned, and waits for a shard that does
// not exist yet.
func (s *View) Follow(ctx context.Context, shard string, q Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		q := q
		q.NewestFirst = false
		next := map[string]uint64{}
		for first := true; ; first, q.Last = false, 0 {
			scopes, err := s.scopes(shard, &q)
			if err != nil && !errors.Is(err, fault.ErrNotFound) {
				yield(nil, err)
				return
			}
			for i := range scopes {
				sc := &scopes[i]
				end := sc.to
				if !first {
					sc.to = min(sc.to, sc.pin.Size)
				}
				// Only a truncation moves the end back.
				sc.from = max(sc.from, min(next[sc.shard], end))
				next[sc.shard] = max(sc.from, sc.to)
			}
			for r, err := range s.logScopes(scopes, q) {
				if ctx.Err() != nil || !yield(r, err) {
					return
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(followInterval):
			}
		}
	}
}
