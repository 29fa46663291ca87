package fleet

import (
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

// Recall ranks the entries of all the repositories as those of one.
func (f *Fleet) Recall(ctx context.Context, query string, o memory.RecallOptions) (*memory.Recalled, *Outcome, error) {
	search, err := memory.NewSearch(query, o)
	if err != nil {
		return nil, nil, err
	}
	asRepo := func(src verify.Source) *repo.Repo { return (*repo.Repo)(store.Over(src)) }
	outcome, err := f.read(ctx, o.Shards, func(_ int, r *Repository, src verify.Source) error { return search.Add(ctx, r.Name, asRepo(src)) })
	if err != nil {
		return nil, nil, err
	}
	recalled := search.Rank(ctx, func(name string, read func(*repo.Repo) error) {
		r := f.grouped[slices.IndexFunc(f.grouped, func(r *Repository) bool { return r.Name == name })]
		v := r.read(func(src verify.Source) error { return read(asRepo(src)) })
		if known := func(p Problem) bool { return p.Place == name }; v.err != nil && !slices.ContainsFunc(outcome.Problems, known) {
			outcome.Problems = append(outcome.Problems, Problem{name, v.err})
		}
	})
	for _, p := range outcome.Problems {
		recalled.Problems = append(recalled.Problems, p.String())
	}
	for _, key := range outcome.Missing {
		recalled.Problems = append(recalled.Problems, key.Absence())
	}
	return recalled, outcome, ctx.Err()
}
