package web

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/internal/out/show"
)

// figures are the stats of a period.
type figures struct {
	Days, Models, Tools *trail.Stats
	// daysOf is by model.
	daysOf   map[string]*trail.Stats
	failures newest
}

// maxModels bounds the models that are followed day by day.
const maxModels = 200

func (q *request) figures(p period) (_ *figures, err error) {
	days, models, tools := q.fold(trail.ByDay), q.fold(trail.ByModel), q.fold(trail.ByAction)
	f, daysOf := &figures{daysOf: map[string]*trail.Stats{}, failures: newest{keep: 5}}, map[string]*trail.StatsFold{}
	err = q.index.Facts(q.ctx, "", index.Filter{}, new(view.Doubts), func(fact *trail.Fact) {
		if !p.overlaps(fact.Time, fact.Time) {
			return
		}
		if days.Add(fact); classOf(fact) == draw.Failed {
			f.failures.add(fact)
		}
		switch fact.Type {
		case shape.TypeIntent:
			tools.Add(fact)
		case shape.TypeModelCall:
			if models.Add(fact); daysOf[fact.Name] == nil && len(daysOf) < maxModels {
				daysOf[fact.Name] = q.fold(trail.ByDay)
			}
			if fold := daysOf[fact.Name]; fold != nil {
				fold.Add(fact)
			}
		}
	})
	finish := func(fold *trail.StatsFold) *trail.Stats {
		stats, failure := fold.Stats()
		err = cmp.Or(err, failure)
		return stats
	}
	for model, fold := range daysOf {
		f.daysOf[model] = finish(fold)
	}
	f.Days, f.Models, f.Tools = finish(days), finish(models), finish(tools)
	return f, err
}

func (st *state) fold(by string) *trail.StatsFold {
	fold, _ := trail.NewStatsFold(by, st.options.Zone, st.options.Prices) // by is one of its own
	return fold
}

type tab struct {
	Label, Href string
	Current     bool
}

type overviewPage struct {
	*request
	*figures
	Periods            []tab
	Notes              []string
	Activity, Spending *draw.Chart
	Failures           []*row
	Failing            []*trail.Group
	Latest             []sessionRow
}

// Within links to a list of the same period.
func (p overviewPage) Within(page string, pairs ...string) string {
	return link(page, append(pairs, "from", p.Get("from"), "to", p.Get("to"))...)
}

func (q *request) overview() (screen, error) {
	if q.IsEmpty() {
		return screen{template: "empty", title: "Overview"}, nil
	}
	period, err := q.period()
	if err != nil {
		return screen{}, err
	}
	p := overviewPage{request: q}
	if p.figures, err = remembered(q.state, fmt.Sprint("figures ", period), func() (*figures, error) { return q.figures(period) }); err != nil {
		return screen{}, err
	}
	for _, days := range []int{1, 7, 30} {
		from := q.now().AddDate(0, 0, 1-days).Format(time.DateOnly)
		p.Periods = append(p.Periods, tab{cmp.Or(map[int]string{1: "Today"}[days], fmt.Sprint(days, " days")), link("./", "from", from), q.Get("from") == from})
	}
	p.Periods, p.Notes = append(p.Periods, tab{"All time", "./", period.start.IsZero()}), show.Omissions(&p.Days.Total)
	p.drawCharts()
	p.Failing = slices.SortedStableFunc(slices.Values(p.Tools.Groups), func(a, b *trail.Group) int { return cmp.Compare(b.Failures, a.Failures) })
	p.Failing = p.Failing[:min(len(p.Failing), 6)]
	if p.Failures, err = q.rows(p.failures.sorted()); err != nil {
		return screen{}, err
	}
	for _, r := range p.Failures {
		q.addTrouble(r)
	}
	d, err := q.directory(q.ctx)
	var latest []int32
	for part, s := range d.each {
		if len(latest) == 7 {
			break
		} else if period.overlaps(s.First, s.Last) && d.lists(part, s) {
			latest = append(latest, part)
		}
	}
	if err == nil {
		p.Latest, err = q.sessionRows(d.show(latest...))
	}
	return screen{template: "overview", title: "Overview", data: p}, err
}

// calendar deals days out to the bars of a chart.
type calendar struct {
	first      time.Time
	days, bars int
}

func dayOf(g *trail.Group) time.Time {
	day, _ := time.Parse(time.DateOnly, g.Key) // a year beyond four digits counts as the first
	return day
}

func daysBetween(from, to time.Time) int { return int((to.Unix() - from.Unix()) / (24 * 60 * 60)) }

// calendarOf ends with the last of the days, which are in order.
func calendarOf(days []*trail.Group) calendar {
	const minBars, maxBars = 14, 60
	last := dayOf(days[len(days)-1])
	span := max(daysBetween(dayOf(days[0]), last)+1, minBars)
	c := calendar{days: 1}
	if span > maxBars {
		c.days = 7 * ((span + 7*maxBars - 1) / (7 * maxBars))
	}
	c.bars = (span + c.days - 1) / c.days
	c.first = last.AddDate(0, 0, 1-c.bars*c.days)
	return c
}

func (c calendar) per() string {
	if c.days == 1 {
		return "per day"
	}
	return fmt.Sprintf("per %d days", c.days)
}

func (c calendar) columns(stacks int, page string, pairs ...string) []draw.Column {
	const maxTicks = 7
	columns, stride := make([]draw.Column, c.bars), (c.bars+maxTicks-1)/maxTicks
	for i := range columns {
		first := c.first.AddDate(0, 0, i*c.days)
		from, to := first.Format(time.DateOnly), first.AddDate(0, 0, c.days-1).Format(time.DateOnly)
		columns[i] = draw.Column{Title: first.Format("Mon 2 Jan 2006"), Href: link(page, append(pairs, "from", from, "to", to)...), Values: make([]float64, stacks)}
		if c.days > 1 {
			columns[i].Title = from + " to " + to
		}
		if (c.bars-1-i)%stride == 0 {
			columns[i].Tick = first.Format(map[bool]string{true: "2 Jan", false: "Jan 2006"}[c.days <= 7])
		}
	}
	return columns
}

func (c calendar) barOf(day *trail.Group) int {
	return min(max(daysBetween(c.first, dayOf(day))/c.days, 0), c.bars-1)
}

func (p *overviewPage) drawCharts() {
	if len(p.Days.Groups) == 0 {
		return
	}
	c := calendarOf(p.Days.Groups)
	stacks := []draw.Stack{{CSS: "plain", Label: "Other entries"}, {CSS: "ok", Label: "Succeeded"}, {CSS: "unseen", Label: "Not finished or unknown"},
		{CSS: "refused", Label: "Denied"}, {CSS: "failed", Label: "Failed"}}
	caption, columns := "Actions ", c.columns(len(stacks), "entries", "type", shape.TypeIntent)
	if p.Days.Total.Actions == 0 {
		caption, columns = "Entries ", c.columns(len(stacks), "entries")
	}
	for _, day := range p.Days.Groups {
		open := day.Orphans + day.Cancelled + day.Paused + day.Unknown
		counts := []uint64{0, day.Succeeded, open, day.Denied, day.Failures}
		if p.Days.Total.Actions == 0 {
			counts[0] = day.Entries - day.Failures
		}
		for i, n := range counts {
			columns[c.barOf(day)].Values[i] += float64(n)
		}
	}
	p.Activity = draw.NewChart(caption+c.per(), stacks, columns, func(n float64) string { return text.Number(int(n)) })
	p.drawSpending(c)
}

// drawSpending stacks the models that used most, and then the rest as one.
func (p *overviewPage) drawSpending(c calendar) {
	const named = 4
	caption, format, of := "Tokens ", draw.Brief, func(g *trail.Group) float64 { return g.Tokens() }
	if p.Priced() && p.Get("chart") == "cost" {
		caption, format, of = "Cost ", show.Dollars, func(g *trail.Group) float64 { return *cmp.Or(g.Cost, new(0.0)) }
	}
	stacks, columns := make([]draw.Stack, named+1), c.columns(named+1, "entries", "type", shape.TypeModelCall)
	stacks[named] = draw.Stack{CSS: "plain", Label: "Other models"}
	for _, day := range p.Days.Groups {
		columns[c.barOf(day)].Values[named] += of(day)
	}
	for i, model := range p.Models.Groups[:min(len(p.Models.Groups), named)] {
		stacks[i] = draw.Stack{CSS: fmt.Sprint("m", i), Label: cmp.Or(model.Key, "(not named)")}
		for _, day := range cmp.Or(p.daysOf[model.Key], new(trail.Stats)).Groups {
			values := columns[c.barOf(day)].Values
			if values[i], values[named] = values[i]+of(day), values[named]-of(day); values[named] < 1e-8 { // the noise of summing
				values[named] = 0
			}
		}
	}
	p.Spending = draw.NewChart(caption+c.per(), stacks, columns, format)
}
