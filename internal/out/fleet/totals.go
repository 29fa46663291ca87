package fleet

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Filter makes the filters for one repository. It is called from several goroutines.
type Filter func(verify.Source) (index.Filter, error)

// Stats adds to a fold the facts of a shard, or with "" of all, in each repository.
func (f *Fleet) Stats(ctx context.Context, shard string, filter Filter, fold *trail.StatsFold) (*Outcome, error) {
	var folding sync.Mutex
	counted := map[*Repository]error{}
	return f.read(ctx, []string{shard}, func(_ int, r *Repository, src verify.Source) error {
		folding.Lock()
		earlier, again := counted[r]
		if folding.Unlock(); again { // which would count its facts twice
			return earlier
		}
		chosen, err := filter(src)
		if err != nil {
			return err
		}
		// The index has read all that it needs before it gives the first fact, so only the counting waits.
		entered := false
		enter := func() {
			if !entered {
				folding.Lock()
				fold.Enter(r.Name)
				entered = true
			}
		}
		var doubts view.Doubts
		if err = index.Building(src).Facts(ctx, shard, chosen, &doubts, func(fact *trail.Fact) { enter(); fold.Add(fact) }); err == nil {
			enter()
		}
		if err = cmp.Or(err, doubts.Err()); entered {
			counted[r] = err
			folding.Unlock()
		}
		return err
	})
}

// Sessions lists the latest so many sessions of a shard, or with "" of all, in any repository.
func (f *Fleet) Sessions(ctx context.Context, shard string, limit int, filter Filter) ([]*trail.Session, *Outcome, error) {
	var mu sync.Mutex
	latest := []*trail.Session{}
	outcome, err := f.read(ctx, []string{shard}, func(_ int, r *Repository, src verify.Source) error {
		chosen, err := filter(src)
		if err != nil {
			return err
		}
		var doubts view.Doubts
		x := index.Building(src)
		sessions, err := x.Sessions(ctx, index.Listing{Shard: shard, Limit: limit, Having: []index.Filter{chosen}}, &doubts)
		if sessions = sessions[:min(len(sessions), limit)]; err == nil {
			err = x.Title(ctx, sessions)
		}
		if err != nil {
			return err
		}
		for _, s := range sessions {
			s.Repository = r.Name
		}
		mu.Lock()
		defer mu.Unlock()
		if doubts.Err() != nil { // it may have been read before
			latest = slices.DeleteFunc(latest, func(s *trail.Session) bool { return s.Repository == r.Name })
		}
		if latest = append(latest, sessions...); len(latest)/2 > limit {
			latest = latestOf(latest, limit)
		}
		return doubts.Err()
	})
	return latestOf(latest, limit), outcome, err
}

func latestOf(sessions []*trail.Session, limit int) []*trail.Session {
	slices.SortStableFunc(sessions, func(a, b *trail.Session) int {
		return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.Repository, b.Repository))
	})
	return sessions[:min(len(sessions), limit)]
}
