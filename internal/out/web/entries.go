package web

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
)

// classOf returns how an entry ended, as the counts have it.
func classOf(f *trail.Fact) draw.Class {
	switch f.Type {
	case shape.TypeIntent:
		return draw.ClassOf(f.Outcome)
	case shape.TypeError:
		return draw.Failed
	}
	return draw.Plain
}

// found is an entry that a list is to show.
type found struct {
	trail.Place
	time  time.Time
	class draw.Class
}

// newest keeps the latest so many of the facts that it is given, and counts all.
type newest struct {
	keep, total int
	kept        []found
}

func (n *newest) add(f *trail.Fact) {
	if n.total, n.kept = n.total+1, append(n.kept, found{trail.Place{Shard: f.Shard, Seq: f.Seq}, f.Time, classOf(f)}); len(n.kept) > 4*n.keep {
		n.sorted()
	}
}

func (n *newest) sorted() []found {
	slices.SortStableFunc(n.kept, func(a, b found) int { return b.time.Compare(a.time) })
	n.kept = n.kept[:min(len(n.kept), n.keep)]
	return n.kept
}

// row is an entry in a list, which leads to it.
type row struct {
	*draw.Step
	Href string
	// Said stands in place of the start of the entry, and Problem is what went wrong.
	Said, Problem string
	// In names its session.
	In     string
	Copies int
}

// rows reads the entries of a list.
func (q *request) rows(list []found) ([]*row, error) {
	const limit = 600
	seqs, steps := map[string][]uint64{}, map[trail.Place]*draw.Step{}
	for _, f := range list {
		seqs[f.Shard] = append(seqs[f.Shard], f.Seq)
	}
	for _, shard := range slices.Sorted(maps.Keys(seqs)) {
		slices.Sort(seqs[shard])
		for r, err := range new(view.Doubts).Marked(verify.Pick(q.source, shard, slices.Compact(seqs[shard]))) {
			if err != nil {
				return nil, err
			}
			steps[trail.Place{Shard: shard, Seq: r.Seq}] = draw.Pen{Limit: limit, Linked: true}.Step(r, trail.GistOf(r))
		}
	}
	var rows []*row
	var sessions []*trail.Session
	for _, f := range list {
		s := steps[f.Place]
		if s == nil {
			continue
		}
		if q.Mark(s); s.Type == shape.TypeIntent {
			s.Class = f.class
		}
		rows = append(rows, &row{Step: s, Href: link("step", "id", s.Place())})
		if session := q.findSession(q.ctx, q.atlas.home(s.Session), ""); session != nil {
			sessions = append(sessions, session)
		}
	}
	err := q.entitle(sessions)
	for _, r := range rows {
		if session := q.findSession(q.ctx, q.atlas.home(r.Session), ""); session != nil {
			r.In = cmp.Or(session.Title, session.ID)
		}
	}
	return rows, err
}

// addTroubles is addTrouble for each action that went wrong, as far as few entries must be read for it.
func (q *request) addTroubles(rows []*row) {
	left, read := uint64(20_000), map[*trail.Session]bool{}
	for _, r := range rows {
		s := q.findSession(q.ctx, q.atlas.home(r.Session), r.Shard)
		if s == nil || r.Type != shape.TypeIntent || r.Class < draw.Paused {
			continue
		}
		if !read[s] && s.Entries <= left {
			left, read[s] = left-s.Entries, true
		}
		if read[s] {
			q.addTrouble(r)
		}
	}
}

// addTrouble finds what a failed action's result says.
func (q *request) addTrouble(r *row) {
	session := q.findSession(q.ctx, q.atlas.home(r.Session), r.Shard)
	if session == nil {
		return
	}
	c, err := q.conversation(q.ctx, session)
	if err != nil {
		return // the session's page says why
	}
	if at, exact := c.Find(trail.Place{Shard: r.Shard, Seq: r.Seq}); exact[0] {
		if steps, _ := q.steps(c, at[0], 1, at[0]); len(steps) == 1 {
			r.Problem, r.Doubtful = steps[0].Trouble(), steps[0].Unverified()
		}
	}
}

type entriesPage struct {
	*request
	Title   string
	Filters []tab
	Rows    []*row
	Pager   pager
}

// entryList shows the entries behind a figure.
func (q *request) entryList() (screen, error) {
	period, err := q.period()
	if err != nil {
		return screen{}, err
	}
	p := entriesPage{request: q, Title: "Entries"}
	var tests []func(*trail.Fact) bool
	for _, filter := range []struct {
		name string
		of   func(*trail.Fact) string
	}{
		{"type", func(f *trail.Fact) string { return f.Type }}, {"name", func(f *trail.Fact) string { return f.Name }},
		{"outcome", func(f *trail.Fact) string { return classOf(f).CSS() }}, {"agent", func(f *trail.Fact) string { return f.Source }},
		{"session", func(f *trail.Fact) string { return f.Session }}, {"shard", func(f *trail.Fact) string { return f.Shard }}, {"from", nil}, {"to", nil},
	} {
		wanted := q.Get(filter.name)
		if wanted == "" {
			continue
		}
		if p.Filters = append(p.Filters, tab{Label: filter.name + ": " + text.Shorten(outcomeInWords(filter.name, wanted), 60), Href: q.With(filter.name, "")}); filter.of != nil {
			tests = append(tests, func(f *trail.Fact) bool { return filter.of(f) != wanted })
		}
	}
	if p.Rows, p.Pager, err = q.listed(func(f *trail.Fact) bool {
		return period.overlaps(f.Time, f.Time) && !slices.ContainsFunc(tests, func(differs func(*trail.Fact) bool) bool { return differs(f) })
	}); q.Get("outcome") == draw.Failed.CSS() {
		p.Title = "Failures"
	} else if title := map[string]string{shape.TypeIntent: "Actions", shape.TypeModelCall: "Model calls"}[q.Get("type")]; title != "" {
		p.Title = title
	}
	return screen{template: "entries", title: p.Title, data: p}, err
}

func outcomeInWords(filter, value string) string {
	for c := range draw.Classes {
		if filter == "outcome" && c.CSS() == value {
			return strings.ToLower(c.Label())
		}
	}
	return value
}

// listed returns a page of the entries that are wanted, the latest first.
func (q *request) listed(wanted func(*trail.Fact) bool) ([]*row, pager, error) {
	list := newest{keep: (q.pageNumber() + 1) * perPage}
	err := q.index.Facts(q.ctx, "", index.Filter{}, new(view.Doubts), func(f *trail.Fact) {
		if wanted(f) {
			list.add(f)
		}
	})
	if err != nil {
		return nil, pager{}, err
	}
	shown, pager := paged(q, list.sorted(), list.total)
	rows, err := q.rows(shown)
	q.addTroubles(rows)
	return rows, pager, err
}
