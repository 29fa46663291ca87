package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// placesDir is the folder of addresses under which each place of a fleet has the pages of one trail.
const placesDir = "r/"

// slugOf names a place in an address, whatever else joins or leaves the fleet.
func slugOf(place string) string { return objects.Sum([]byte(place)).Short() }

// estate is a fleet under its verdict. Of each place it keeps that and a digest, and of a few a whole state.
type estate struct {
	options *Options
	found   *fleet.Fleet
	verdict *fleet.Verdict
	digests map[string]objects.ID
	// sites are those that were asked for last, the latest first.
	sites []*site
	// sessions is nil until it is needed, and again after a change.
	sessions *fleetSessions

	pulses pulses
}

type fleetSessions struct {
	latest  []*trail.Session
	outcome *fleet.Outcome
}

// refresh brings the verdict up to the files as they are now, of some places or, after a new search, of all.
// Only a repository with a byte that has changed is verified again.
func (e *estate) refresh(ctx context.Context, progress func(done, total uint64), only ...string) (err error) {
	found, digests := e.found, e.digests
	if len(only) == 0 {
		if found, err = e.options.Fleet(ctx); err != nil {
			return err
		}
		only, digests = found.Places(), map[string]objects.ID{}
	}
	changed := map[string]objects.ID{}
	for _, place := range only {
		if digest := digestOf(place); digest != e.digests[place] {
			changed[place] = digest
		} else {
			digests[place] = digest
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if len(changed) == 0 && len(digests) == len(e.digests) {
		e.found = found
		return nil
	}
	found.Progress = progress
	v, err := found.Reverify(ctx, cmp.Or(e.verdict, new(fleet.Verdict)), func(place string) bool { return !changed[place].IsZero() }, e.options.Verify, fleet.Monitor{})
	if found.Progress = nil; err != nil {
		return err
	}
	for place, digest := range changed {
		digests[place] = digest
	}
	e.found, e.verdict, e.digests, e.sessions = found, v, digests, nil
	e.pulses.watch(v)
	return nil
}

// nameOf returns the name under which readers list a place's repository.
func nameOf(m *fleet.Member) string { return cmp.Or(m.CopyOf, m.Repository) }

// copiesOf returns the places of each repository.
func copiesOf(v *fleet.Verdict) map[string][]*fleet.Member {
	copies := map[string][]*fleet.Member{}
	for _, m := range v.Repositories {
		copies[nameOf(m)] = append(copies[nameOf(m)], m)
	}
	return copies
}

func (e *estate) member(slug string) (*fleet.Member, error) {
	if e.verdict != nil {
		if at := slices.IndexFunc(e.verdict.Repositories, func(m *fleet.Member) bool { return slugOf(m.Repository) == slug }); at >= 0 {
			return e.verdict.Repositories[at], nil
		}
	}
	return nil, fault.NotFound("the fleet has no such repository")
}

// site returns the trail at one place. Its verdict is its own, and what its copies add to that.
func (e *estate) site(ctx context.Context, slug string) (*site, error) {
	const maxSites = 4
	m, err := e.member(slug)
	if err != nil {
		return nil, err
	}
	if copies := e.pulses.copies(slug); len(copies) > 1 {
		if err := e.refresh(ctx, nil, copies...); err != nil {
			return nil, err
		} else if m, err = e.member(slug); err != nil {
			return nil, err
		}
	}
	at := slices.IndexFunc(e.sites, func(s *site) bool { return s.member.Repository == m.Repository })
	if at < 0 && len(e.sites) == maxSites {
		at = maxSites - 1
	}
	s := e.newSite(m)
	if at >= 0 {
		if e.sites[at].member == m {
			s = e.sites[at]
		} else {
			_ = e.sites[at].state.close() // it was only read
		}
		e.sites = slices.Delete(e.sites, at, at+1)
	}
	e.sites = slices.Insert(e.sites, 0, s)
	return s, nil
}

func (e *estate) newSite(m *fleet.Member) *site {
	s, found := &site{options: *e.options, member: m}, e.found
	s.options.Path, s.options.Verify.Keys = m.Repository, found.Keys.Publics()
	s.open = func() (verify.Source, func() error, error) { return found.Open(m.Repository) }
	if m.Trust == verdict.TrustPinned {
		s.options.Verify.Keys = slices.DeleteFunc(s.options.Verify.Keys, func(key keys.Public) bool { return !slices.Contains(m.Lineage, key) })
		if len(s.options.Verify.Keys) == 0 { // it is from before a rotation, and a later copy vouches for it
			s.options.Verify.Keys = m.Lineage[:1]
		}
	}
	return s
}

// addForks fails the verdict on a place whose copies contradict it.
func addForks(own *verdict.Report, m *fleet.Member) {
	own.Notes = slices.DeleteFunc(own.Notes, func(f verdict.Finding) bool { return f.Code == "unused_key" }) // those of other machines
	for _, f := range m.Findings {
		if f.Code == fleet.CodeForked {
			own.Fail(verdict.Tampered, f)
		}
	}
}

func (e *estate) close() (err error) {
	for _, s := range e.sites {
		err = errors.Join(err, s.state.close())
	}
	return err
}

// pulses is what [pulseOf] needs of a fleet, for requests that do not wait for their turn.
type pulses struct {
	mu sync.Mutex
	// places has, by slug, all the copies of a place's repository.
	places map[string][]string
	all    []string
	// whole is the pulse of all, which is good until a time.
	whole string
	until time.Time
}

func (p *pulses) watch(v *fleet.Verdict) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.places, p.all, p.until = map[string][]string{}, nil, time.Time{}
	for _, copies := range copiesOf(v) {
		var places []string
		for _, m := range copies {
			places = append(places, m.Repository)
		}
		for _, place := range places {
			p.places[slugOf(place)] = places
		}
		p.all = append(p.all, places...)
	}
	slices.Sort(p.all)
}

func (p *pulses) copies(slug string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.places[slug]
}

// of returns the pulse of a place, or for "" that of the fleet. An open page
// keeps the viewer at that for a twentieth of the time at most.
func (p *pulses) of(slug string) string {
	if slug != "" {
		return pulseOf(p.copies(slug)...)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if start := time.Now(); start.After(p.until) {
		p.whole = pulseOf(p.all...)
		p.until = start.Add(20 * time.Since(start))
	}
	return p.whole
}

// digestOf changes whenever a byte of a place's evidence does.
func digestOf(place string) objects.ID {
	now, _ := sumsOf(place, nil)
	return objects.Sum(fmt.Append(nil, now)) // which prints a map in order
}
