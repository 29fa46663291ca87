// Package fleet reads many repositories as one trail, and watches over them.
//
// A place is a folder, a tar file or a URL. Places whose journals start with the same
// entry are copies of one [Repository]. A few repositories are open at a time, each for
// one visit, and what goes wrong in one keeps no other from being read.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Options says whom to trust, and how to reach the places.
type Options struct {
	// Keys, if any, must each lead to a repository, and each repository must rest on one.
	Keys  Keys
	Store store.Options
	// Stderr gets what ssh says.
	Stderr io.Writer
	// Progress counts the repositories that have been visited.
	Progress func(done, total uint64)
}

// Fleet is the places that were found.
type Fleet struct {
	Options
	// Far has found those that are elsewhere, and holds the credentials for them.
	Far *remote.Reader

	places  []*place
	workers int
	grouped []*Repository
}

// Find lists the places under each root: a folder, an s3:// prefix, or the path or URL of
// one repository. A root that cannot be listed or holds none counts as a place that fails.
func Find(ctx context.Context, roots []string, options Options) (*Fleet, error) {
	f := &Fleet{Options: options, Far: remote.NewReader(ctx, remote.Options{Stderr: options.Stderr}), workers: min(runtime.GOMAXPROCS(0)+1, maxWorkers)}
	s := &search{store: options.Store, far: f.Far, seen: map[string]bool{}}
	for _, root := range roots {
		if err := s.root(ctx, root); err != nil {
			return nil, err
		}
	}
	if f.places = s.found; slices.ContainsFunc(f.places, func(p *place) bool { return p.far != nil }) {
		f.workers = maxWorkers // which mostly wait
	}
	return f, nil
}

// Places returns the path or URL of each.
func (f *Fleet) Places() []string { return (&Repository{copies: f.places}).Places() }

// Open returns the source at one of the places, as [source.Examine] does.
func (f *Fleet) Open(name string) (_ verify.Source, release func() error, _ error) {
	p := f.places[slices.IndexFunc(f.places, func(p *place) bool { return p.name == name })]
	return hold(func(work func(verify.Source) error) error { return p.read(asItIs, work) })
}

// maxWorkers bounds the repositories that are open at once.
const maxWorkers = 8

// inParallel does some work for each of so many things, and stops at its first error.
func (f *Fleet) inParallel(ctx context.Context, count int, progress func(done, total uint64), work func(i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(f.workers)
	var mu sync.Mutex
	var done uint64
	for i := 0; i < count && running.Err() == nil; i++ {
		group.Go(func() error {
			err := work(i)
			mu.Lock()
			defer mu.Unlock()
			if done++; progress != nil {
				progress(done, uint64(count))
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// Repository is one trail, at one place or more.
type Repository struct {
	// Name is the place that has the most of it, and a tar file only if all are.
	Name   string
	copies []*place
	keys   Keys
}

// Places returns the path or URL of each copy.
func (r *Repository) Places() (names []string) {
	for _, p := range r.copies {
		names = append(names, p.name)
	}
	return names
}

// Repositories groups the places, in the order in which they were found.
func (f *Fleet) Repositories(ctx context.Context) ([]*Repository, error) {
	if f.grouped != nil {
		return f.grouped, nil
	}
	identities := make([]objects.ID, len(f.places))
	err := f.inParallel(ctx, len(f.places), nil, func(i int) error {
		if len(f.places) > 1 {
			identities[i] = f.places[i].claimedIdentity()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	groups := f.copiesAmong(identities)
	grouped := make([]*Repository, len(groups))
	if err := f.inParallel(ctx, len(groups), nil, func(i int) error { grouped[i] = f.repository(groups[i]); return nil }); err != nil {
		return nil, err
	}
	f.grouped = grouped
	return grouped, nil
}

// copiesAmong returns the indexes of the places that share each identity, with tar
// files last. A place that has none stands alone.
func (f *Fleet) copiesAmong(identities []objects.ID) (groups [][]int) {
	groupOf := map[objects.ID]int{}
	for _, packed := range []bool{false, true} {
		for i, id := range identities {
			if at, known := groupOf[id]; f.places[i].packed != packed {
				continue
			} else if known && !id.IsZero() {
				groups[at] = append(groups[at], i)
			} else {
				groupOf[id], groups = len(groups), append(groups, []int{i})
			}
		}
	}
	slices.SortFunc(groups, func(a, b []int) int { return cmp.Compare(a[0], b[0]) })
	return groups
}

// repository moves the place that names it to the front of the group.
func (f *Fleet) repository(group []int) *Repository {
	if len(group) > 1 {
		extents := map[int]uint64{}
		for _, i := range group {
			if f.places[i].packed == f.places[group[0]].packed {
				extents[i] = f.places[i].extent()
			}
		}
		slices.SortStableFunc(group, func(a, b int) int { return cmp.Compare(extents[b], extents[a]) })
	}
	r := &Repository{Name: f.places[group[0]].name, keys: f.Keys}
	for _, i := range group {
		r.copies = append(r.copies, f.places[i])
	}
	return r
}

// Problem is something that went wrong at a place.
type Problem struct {
	Place string
	Err   error
}

// String names the place, unless the error does.
func (p Problem) String() string {
	if message := p.Err.Error(); strings.HasPrefix(message, p.Place+" ") || strings.Contains(message, " "+p.Place+" ") {
		return message
	}
	return p.Place + ": " + p.Err.Error()
}

// visit is what came of reading a repository, beside the answer.
type visit struct {
	lineage  []keys.Public
	problems []Problem
	// err is why it was not read, or else the error of the work.
	err error
	// read says that the work was called.
	read bool
}

// read gives work one source over all the copies. It may do so again, if a push overtakes it.
func (r *Repository) read(work func(verify.Source) error) (v visit) {
	admit := func(src verify.Source, known func() (*view.Replayed, error)) error {
		if v.read = false; len(r.keys) > 0 {
			var err error
			if v.lineage, err = r.keys.vouchFor(known); err != nil {
				return err
			}
		}
		v.read = true
		return work(src)
	}
	if len(r.copies) == 1 {
		v.err = r.copies[0].read(unaltered, func(src verify.Source) error { return admit(src, src.Reader().FullJournal) })
		return v
	}
	u := r.unite()
	defer u.close()
	if u.reader != nil {
		v.err = admit(u, func() (*view.Replayed, error) { return u.journal, nil })
	}
	v.problems = u.noted()
	return v
}

// Open returns one source over all the copies. Where there are several, it gives out
// what verifies in any of them, and its verdict tells of the rest.
func (r *Repository) Open() (_ verify.Source, release func() error, _ error) {
	return hold(func(work func(verify.Source) error) error {
		v := r.read(work)
		if !v.read && v.err == nil {
			return v.problems[0].Err
		}
		return v.err
	})
}

// hold keeps open, until it is released, a source that is otherwise lent for one call.
func hold(lend func(work func(verify.Source) error) error) (_ verify.Source, release func() error, _ error) {
	var err error
	next, stop := iter.Pull(func(yield func(verify.Source) bool) {
		err = lend(func(src verify.Source) error { yield(src); return nil })
	})
	src, ok := next()
	if !ok {
		return nil, nil, err
	}
	return src, func() error { stop(); return err }, nil
}

// Outcome is what an answer across a fleet leaves out.
type Outcome struct {
	Problems []Problem
	// Missing are the keys on which no repository rests.
	Missing Keys
	// Notes fail nothing.
	Notes []string
}

// Status is OK, or else as that of a [Verdict].
func (o *Outcome) Status() verdict.Status {
	var statuses []verdict.Status
	for _, p := range o.Problems {
		statuses = append(statuses, statusOf(p.Err))
	}
	return overall(statuses, o.Missing)
}

// read is [Fleet.Each] for work that reaches no verdict of its own.
func (f *Fleet) read(ctx context.Context, shards []string, work func(i int, r *Repository, src verify.Source) error) (*Outcome, error) {
	repositories, err := f.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	flaws := make([][]Problem, len(repositories))
	o, err := f.Each(ctx, shards, func(i int, r *Repository, src verify.Source) error {
		flaws[i] = r.flaws(ctx, src, shards)
		return work(i, r, src)
	})
	if err != nil {
		return nil, err
	}
	for _, flaw := range slices.Concat(flaws...) {
		if !slices.ContainsFunc(o.Problems, func(p Problem) bool { return p.Place == flaw.Place }) {
			o.Problems = append(o.Problems, flaw)
		}
	}
	return o, nil
}

// Each calls work with every repository, several at once, to read some shards or all. A repository that lacks what
// was named, such as a shard or an agent, is no problem unless all do: that is the error.
func (f *Fleet) Each(ctx context.Context, shards []string, work func(i int, r *Repository, src verify.Source) error) (*Outcome, error) {
	repositories, err := f.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	visits, notes := make([]visit, len(repositories)), make([][]string, len(repositories))
	err = f.inParallel(ctx, len(repositories), f.Progress, func(i int) error {
		v := &visits[i]
		*v = repositories[i].read(func(src verify.Source) (err error) {
			if notes[i], err = omissions(src, shards); err != nil {
				return err
			}
			return work(i, repositories[i], src)
		})
		if v.read && errors.Is(v.err, fault.ErrInvalid) {
			return v.err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	o, absent := new(Outcome), 0
	var used []keys.Public
	for i, v := range visits {
		o.Problems, used = append(o.Problems, v.problems...), append(used, v.lineage...)
		for _, note := range notes[i] {
			o.Notes = append(o.Notes, repositories[i].Name+": "+strings.TrimPrefix(note, repositories[i].Name+": "))
		}
		if v.read && errors.Is(v.err, fault.ErrNotFound) {
			absent++
		} else if v.err != nil {
			o.Problems = append(o.Problems, Problem{repositories[i].Name, v.err})
		}
	}
	if o.Missing = f.Keys.without(used); absent == len(visits) && o.Status() == verdict.OK {
		return nil, visits[0].err
	}
	return o, nil
}
