package report

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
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
	sums sums

	Verdict  *verdict.Report
	Now      time.Time
	Enclosed bool
	// Covers says which entries are shown, and Within in which shards, unless that is all.
	Covers, Within string
	Headline       answer
	Answers        []answer
	Faults         []*shardRow
	Shards         []*verdict.Shard
	Notes          []string
	Keys           []keyRow
	Losses         []loss
	MoreGaps       int

	Totals      *tally
	Sessions    int
	Chart       *chart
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
	p := &page{matter: t, sums: sumsOf(v), Verdict: v, Now: t.options.Now, Enclosed: t.options.Enclosed,
		Totals: &t.totals, Chart: t.chart.chart(), Policy: &t.policy}
	t.exposure.settle(t.options, v)
	p.Shards = slices.DeleteFunc(slices.Clone(v.AllShards()), func(s *verdict.Shard) bool { return !t.exposure.names(s.ID) })
	p.Covers = selection(t.options.Session, t.options.Since, t.options.Until)
	if b := v.Bundle; b != nil && p.Covers == "" {
		p.Covers = selection(b.Session, b.Since, b.Until)
	}
	if len(t.options.Shards) > 0 || v.Bundle != nil && len(v.Bundle.LeftOut) > 0 {
		var names []string
		for _, shard := range v.Shards {
			if t.exposure.names(shard.ID) {
				names = append(names, shard.ID)
			}
		}
		p.Within = series(names)
	}
	p.applyVerdict()
	p.Faults, p.Notes, p.Keys = p.faults(), p.notes(), p.keyRows()
	p.Losses, p.MoreGaps = t.history.losses(v, &t.exposure), t.history.gapCount-len(t.history.gaps)
	p.Headline, p.Answers = p.headline(), p.answers()
	rows := p.fillTimelines()
	p.Graphs, p.Rulings = t.graphs(rows), t.policy.rows(rows)
	p.MoreDecisions = t.decisions - len(p.Graphs)
	p.rankActions()
	p.listFilters()
	return p
}

// applyVerdict marks what does not stand, and tells erased bodies from lost ones.
func (p *page) applyVerdict() {
	shards := map[string]*verdict.Shard{}
	for _, shard := range p.Verdict.Shards {
		shards[shard.ID] = shard
	}
	mark := func(e *entry) {
		e.Doubtful = shards[e.Shard] == nil || !shards[e.Shard].Stands(e.Seq) || p.Verdict.Journal != nil && p.Verdict.Journal.Status != verdict.OK
		if e.Absent == lost && p.history.state.History(e.Shard).IsErased(e.Seq) {
			e.Absent = erased
		}
	}
	for _, s := range slices.Concat(p.listed.steps, p.policy.listed.steps, slices.Collect(maps.Values(p.reasons))) {
		mark(&s.entry)
		for i := range s.Results {
			mark(&s.Results[i])
		}
		if n := len(s.Results); n > 0 && s.Results[n-1].Absent != "" {
			s.Outcome = "result " + s.Results[n-1].Absent
		}
	}
}

// fillTimelines deals out the listed steps, and returns the step of each listed entry.
func (p *page) fillTimelines() map[objects.ID]*step {
	rows := map[objects.ID]*step{}
	for _, s := range p.listed.steps {
		line := p.timelines[keyOf(s)]
		line.Steps, line.Listed, rows[s.ID] = append(line.Steps, s), line.Listed+s.size(), s
		for _, result := range s.Results {
			rows[result.ID] = s
		}
	}
	for _, line := range p.timelines {
		if p.Listed, p.Unlisted = p.Listed+line.Listed, p.Unlisted+line.Entries-line.Listed; line.Session != "" {
			p.Sessions++
		}
		if len(line.Steps) == 0 {
			p.MoreTimelines++
			continue
		}
		slices.SortStableFunc(line.Steps, inOrder)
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
	return series(names)
}

// Unverified reports whether the timeline holds a break or a doubtful entry.
func (t *timeline) Unverified() bool {
	return slices.ContainsFunc(t.Steps, func(s *step) bool { return s.Break || s.Unverified() })
}

func (p *page) rankActions() {
	for name, counts := range p.actions {
		p.Actions = append(p.Actions, actionRow{name, counts})
	}
	slices.SortFunc(p.Actions, func(a, b actionRow) int {
		return cmp.Or(cmp.Compare(b.Actions, a.Actions), cmp.Compare(a.Name, b.Name))
	})
	p.MoreActions = max(len(p.Actions)-maxActions, 0)
	p.Actions = p.Actions[:len(p.Actions)-p.MoreActions]
}

func (p *page) listFilters() {
	sources, shards := map[string]bool{}, map[string]bool{}
	for _, s := range slices.Concat(p.listed.steps, p.Rulings) {
		sources[s.Source], shards[s.Shard] = true, true
	}
	delete(sources, "")
	p.Sources, p.ShardNames = slices.Sorted(maps.Keys(sources)), slices.Sorted(maps.Keys(shards))
}

// write renders the page. The template keeps recorded text from becoming markup,
// package text keeps it from reordering what is around it, and should both fail, the
// page's policy runs no other script and loads nothing.
func (p *page) write(w io.Writer) error {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	t, err := template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"policy": func() string {
			return fmt.Sprintf("default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'", hash(style), hash(script))
		},
		"limits":  func() map[string]int { return map[string]int{"text": maxText, "entries": p.options.MaxEntries} },
		"number":  number[int],
		"size":    number[uint64],
		"bytes":   number[int64],
		"count":   count[int],
		"moment":  moment,
		"period":  period,
		"precise": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000000") },
		"clock":   func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
		"date":    func(t time.Time) string { return t.UTC().Format(time.DateOnly) },
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	safe := text.NewWriter(w)
	buffered := bufio.NewWriterSize(safe, 64<<10)
	if err := t.Execute(buffered, p); err != nil {
		return err
	}
	return errors.Join(buffered.Flush(), safe.Close())
}
