package report

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	ownStyle string
	//go:embed page.js
	ownScript string
)

const (
	// maxOpenRows bounds the rows that are in view at first, which the browser must lay out.
	maxOpenRows = 200
	// maxActions bounds the table of actions by name.
	maxActions = 12
)

// page is what the template sees.
type page struct {
	*matter
	*draw.Assessment

	Name string
	Now  time.Time
	// Covers says which entries are shown, and Within in which shards, unless that is all.
	Covers, Within string
	Evidence       draw.Evidence
	Lost           []draw.Loss

	Totals      *tally
	Sessions    int
	Chart       *draw.Chart
	Actions     []actionRow
	MoreActions int

	Timelines []*timeline
	// Listed and Unlisted count the entries that timelines do and do not show.
	Listed, Unlisted, MoreTimelines int
	Sources, ShardNames             []string

	Graphs        []*graph
	MoreDecisions int
	Policy        *rulings
	Rulings       []*step
}

type actionRow struct {
	Name string
	*tally
}

func newPage(t *matter, v *verdict.Report) *page {
	t.exposure.settle(t.options, v)
	p := &page{matter: t, Name: draw.Name(v.Origin, t.options.Path), Now: t.options.Now, Totals: &t.totals, Chart: t.chart.chart(), Policy: &t.policy,
		Assessment: &draw.Assessment{Verdict: v, History: t.history, Given: t.options.Keys, Enclosed: t.options.Enclosed, OfSession: t.exposure.session}}
	p.Settle()
	p.Evidence = p.EvidenceOf(slices.DeleteFunc(slices.Clone(v.AllShards()), func(s *verdict.Shard) bool { return !t.exposure.names(s.ID) }))
	p.Covers = draw.Selection(t.options.Session, t.options.Since, t.options.Until)
	if b := v.Bundle; b != nil && p.Covers == "" {
		p.Covers = draw.Selection(b.Session, b.Since, b.Until)
	}
	if len(t.options.Shards) > 0 || v.Bundle != nil && len(v.Bundle.LeftOut) > 0 {
		var names []string
		for _, shard := range v.Shards {
			if t.exposure.names(shard.ID) {
				names = append(names, shard.ID)
			}
		}
		p.Within = draw.Series(names)
	}
	for _, s := range slices.Concat(p.listed.steps, p.policy.listed.steps, slices.Collect(maps.Values(p.reasons))) {
		s.draw()
		p.Mark(s.Step)
	}
	p.placeFindings()
	p.Lost = t.exposure.censor(p.Losses())
	rows := p.fillTimelines()
	p.Graphs, p.Rulings = t.graphs(rows), t.policy.rows(rows)
	p.MoreDecisions = t.decisions - len(p.Graphs)
	p.rankActions()
	p.listFilters()
	return p
}

// fillTimelines deals out the listed steps, and returns the step of each listed entry.
func (p *page) fillTimelines() map[objects.ID]*step {
	rows := map[objects.ID]*step{}
	for _, s := range p.listed.steps {
		line := p.timelines[s.thread]
		line.Steps, line.Listed, rows[s.ID] = append(line.Steps, s), line.Listed+s.size, s
		for _, result := range s.Results {
			rows[result.ID] = s
		}
	}
	p.Sessions, p.MoreTimelines, p.Listed = p.threads.sessions, len(p.threads.all)-len(p.timelines), p.listed.entries
	p.Unlisted = p.totals.Entries - p.policy.Total() - p.Listed
	for _, line := range p.timelines {
		slices.SortStableFunc(line.Steps, inOrder)
		steps := make([]*draw.Step, len(line.Steps))
		for i, s := range line.Steps {
			steps[i] = s.Step
		}
		draw.TimeBars(steps)
		p.Timelines = append(p.Timelines, line)
	}
	slices.SortFunc(p.Timelines, func(a, b *timeline) int {
		return cmp.Or(a.First.Compare(b.First), cmp.Compare(a.Session, b.Session), cmp.Compare(a.Shard, b.Shard))
	})
	// A short trail is open throughout, and a longer one where it needs a look.
	room := maxOpenRows
	for _, line := range p.Timelines {
		if len(line.Steps) <= room && (len(p.listed.steps) <= maxOpenRows || slices.ContainsFunc(line.Steps, (*step).Notable)) {
			line.Open, room = true, room-len(line.Steps)
		}
	}
	return rows
}

// Sources names those of the listed steps, in order of appearance.
func (t *timeline) Sources() string {
	var names []string
	seen := map[string]bool{"": true}
	for _, s := range t.Steps {
		if !seen[s.Source] {
			names, seen[s.Source] = append(names, s.Source), true
		}
	}
	return draw.Series(names)
}

// Unverified reports whether the timeline holds a break or a doubtful entry.
func (t *timeline) Unverified() bool {
	return slices.ContainsFunc(t.Steps, func(s *step) bool { return s.Break || s.Unverified() })
}

func (p *page) rankActions() {
	p.Actions = p.actions[1:]
	slices.SortFunc(p.Actions, func(a, b actionRow) int {
		return cmp.Or(cmp.Compare(b.Actions, a.Actions), cmp.Compare(a.Name, b.Name))
	})
	p.MoreActions = max(len(p.Actions)-maxActions, 0)
	p.Actions = p.Actions[:len(p.Actions)-p.MoreActions]
}

func (p *page) listFilters() {
	sources, shards := map[string]bool{}, map[string]bool{}
	for _, s := range slices.Concat(p.listed.steps, p.Rulings) {
		sources[s.Source], shards[s.shard] = true, true
	}
	delete(sources, "")
	p.Sources, p.ShardNames = slices.Sorted(maps.Keys(sources)), slices.Sorted(maps.Keys(shards))
}

func (p *page) write(w io.Writer) error {
	style, script := draw.Style+ownStyle, draw.Script+ownScript
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	t, err := draw.Templates(pageTemplate, time.UTC, template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"policy": func() string {
			return fmt.Sprintf("default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'", hash(style), hash(script))
		},
		"limits": func() map[string]int { return map[string]int{"text": maxText, "entries": p.options.MaxEntries} },
		"period": draw.Period,
	})
	if err != nil {
		return err
	}
	return draw.Write(w, t, "page", p)
}
