package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// Request says which table is wanted, and how much of it. The zero Request is for every entry.
type Request struct {
	// Repository is any of its places, or its machine's name.
	Repository   string
	Shards       []string
	Since, Until time.Time
	// Verdicts and SkipFailed are as in a [Part].
	Verdicts, SkipFailed bool

	// places are those that Repository stands for.
	places []string
}

// Plan returns the parts of a table, the largest first. Whatever is asked for, it holds the
// whole fleet to the trusted keys, and the copies of each repository to one another.
func Plan(ctx context.Context, f *fleet.Fleet, request Request) ([]*Part, error) {
	if request.Verdicts && (!request.Since.IsZero() || !request.Until.IsZero() || request.SkipFailed) {
		return nil, fault.Invalid("a verdict is on a whole shard, and none is skipped")
	}
	journals, err := f.Verify(ctx, verify.Options{Shards: []string{journal.Shard}}, fleet.Monitor{})
	if err != nil {
		return nil, err
	}
	if err := request.choose(journals); err != nil {
		return nil, err
	}
	parts, err := request.reached(journals)
	if err != nil {
		return nil, err
	}
	repositories, err := f.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	members, templates := map[string]*fleet.Member{}, map[string]*Part{}
	for _, m := range journals.Repositories {
		members[m.Repository] = m
	}
	for _, r := range repositories {
		template := request.template(r, members, f.Keys)
		for _, place := range r.Places() {
			templates[place] = template
		}
	}
	planned, failures := make([][]*Part, len(repositories)), make([]error, len(repositories))
	outcome, err := f.Each(ctx, nil, func(i int, r *fleet.Repository, source verify.Source) error {
		if template := templates[r.Name]; template != nil {
			planned[i], failures[i] = request.parts(*template, source)
		}
		return failures[i]
	})
	if err != nil {
		return nil, err
	}
	for _, problem := range outcome.Problems {
		if templates[problem.Place] != nil && members[problem.Place].OK() {
			return nil, fmt.Errorf("%s: %w", problem.Place, problem.Err)
		}
	}
	if err := errors.Join(failures...); err != nil { // what Each lets pass: something is not found
		return nil, err
	}
	parts = append(parts, slices.Concat(planned...)...)
	slices.SortStableFunc(parts, func(a, b *Part) int { return cmp.Compare(b.size(), a.size()) })
	return parts, request.absence(parts)
}

func (q *Request) choose(journals *fleet.Verdict) error {
	if q.Repository == "" {
		return nil
	}
	var names []string
	for _, m := range journals.Repositories {
		if m.Machine == q.Repository || disk.Resolved(m.Repository) == disk.Resolved(q.Repository) {
			names = append(names, cmp.Or(m.CopyOf, m.Repository))
		}
	}
	for _, m := range journals.Repositories {
		if slices.Contains(names, cmp.Or(m.CopyOf, m.Repository)) {
			q.places = append(q.places, m.Repository)
		}
	}
	if len(q.places) == 0 {
		return fault.NotFound("no repository is listed as %.200q", q.Repository).WithHint("see their names with: dsm verify --repos")
	}
	return nil
}

func (q *Request) wants(place string) bool {
	return q.Repository == "" || slices.Contains(q.places, place)
}

// reached returns a part for each verdict on a place or a missing key. For a table
// of entries it returns none, and fails if they do.
func (q *Request) reached(journals *fleet.Verdict) (parts []*Part, _ error) {
	var failures []string
	add := func(place string, v Verdict) {
		switch {
		case q.Verdicts:
			if place == "" || q.wants(place) {
				parts = append(parts, &Part{Schema: Schema, Repository: place, Shards: []Shard{{Name: v.Shard}}, Reached: &v})
			}
		// What could not be reached may be there at the next try, so it is never skipped.
		case v.Status == fleet.Unreached, v.Status != verdict.OK && !q.SkipFailed:
			failures = append(failures, text.Line(strings.TrimPrefix(place+": "+cause(v.Status, v.Findings), ": ")))
		}
	}
	for _, m := range journals.Repositories {
		add(m.Repository, placeVerdict(m))
	}
	for _, key := range journals.Missing {
		add("", missingVerdict(key))
	}
	const listed = 10
	if len(failures) > listed {
		failures = append(failures[:listed], fmt.Sprintf("and %d more", len(failures)-listed))
	}
	switch list := strings.Join(failures, "; "); {
	case list == "":
		return parts, nil
	case journals.Status == fleet.Unreached:
		return nil, errors.New(list)
	default:
		return nil, fault.Damaged("%s", list).WithHint("see every finding with: dsm verify --repos")
	}
}

// template returns what all the parts of a repository share, or nil if it is not wanted, is contested or has no sound copy.
func (q *Request) template(r *fleet.Repository, members map[string]*fleet.Member, trusted fleet.Keys) *Part {
	var lineage []keys.Public
	sound := false
	for _, place := range r.Places() {
		if !q.wants(place) || contested(members[place].Report) {
			return nil
		} else if members[place].OK() {
			lineage, sound = append(lineage, members[place].Lineage...), true
		}
	}
	if !sound {
		return nil
	}
	p := &Part{Schema: Schema, Repository: r.Name, Copies: r.Places()[1:], SkipFailed: q.SkipFailed, Verdicts: q.Verdicts}
	p.Since, p.Until = micros(q.Since, time.Microsecond-1), micros(q.Until, 0)
	p.Keys = slices.DeleteFunc(trusted.Publics(), func(key keys.Public) bool { return !slices.Contains(lineage, key) })
	return p
}

func micros(t time.Time, rounding time.Duration) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.Add(rounding).UnixMicro())
}

// parts has, for entries, the shards that stats counts, and for verdicts every shard.
func (q *Request) parts(template Part, source verify.Source) (parts []*Part, _ error) {
	infos, err := source.Shards()
	if err != nil {
		return nil, err
	}
	var groups [][]string
	shards := map[string]Shard{}
	for _, info := range infos {
		shards[info.Name] = Shard{Name: info.Name, Entries: info.Entries, Tip: info.Tip, NoRows: len(q.Shards) > 0 && !slices.Contains(q.Shards, info.Name)}
		groups = append(groups, []string{info.Name})
	}
	if !q.Verdicts {
		if groups, err = trail.Histories(source, ""); err != nil {
			return nil, err
		}
	}
	for _, group := range groups {
		p := template
		for _, name := range group {
			if shard, listed := shards[name]; listed { // or it is newer than the plan
				p.Shards = append(p.Shards, shard)
			}
		}
		if slices.ContainsFunc(p.Shards, func(s Shard) bool { return !s.NoRows }) {
			parts = append(parts, &p)
		}
	}
	return parts, nil
}

// absence refuses a shard that no part has: its name may be mistyped.
func (q *Request) absence(parts []*Part) error {
	for _, name := range q.Shards {
		if !slices.ContainsFunc(parts, func(p *Part) bool { return p.shard(name) != nil }) {
			return fault.NotFound("no repository that was read has entries of a shard %.200q", name)
		}
	}
	return nil
}

func (p *Part) size() (entries uint64) {
	for _, shard := range p.Shards {
		entries += shard.Entries
	}
	return entries
}
