package web

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/internal/out/show"
)

var (
	//go:embed pages.html
	pages string
	//go:embed fleet.html
	fleetPages string
	//go:embed style.css
	style string
	//go:embed script.js
	script string
	//go:embed icon.svg
	icon string
)

// request is a page that was asked for, under a verdict that is fresh.
type request struct {
	*state
	ctx   context.Context
	name  string
	Query url.Values
}

// screen is what a page shows: a template with its data, or else where to go or a file.
type screen struct {
	template, title string
	data            any
	location        string
	file            *download
}

// routes has each page by its name, with the section of the menu that it is under.
var routes = [...]struct {
	name, section string
	show          func(*request) (screen, error)
}{
	{"", "Overview", (*request).overview},
	{"entries", "Overview", (*request).entryList},
	{"sessions", "Sessions", (*request).sessionList},
	{"session", "Sessions", (*request).session},
	{"changes", "Sessions", (*request).changes},
	{"step", "Sessions", (*request).step},
	{"files", "Files", (*request).fileList},
	{"file", "Files", (*request).file},
	{"decisions", "Decisions", (*request).decisionList},
	{"decision", "Decisions", (*request).decision},
	{"integrity", "Integrity", (*request).integrity},
	{"search", "", (*request).search},
	{"entry", "", (*request).entry},
	{"raw", "", (*request).raw},
	{"attachment", "", (*request).attachment},
	{"receipt", "", (*request).receipt},
}

// frame is what is around every page.
type frame struct {
	*draw.Assessment
	Name, Title, Section, Words string
	Checked                     time.Time
	Pulse                       string
	Body                        template.HTML
	// OfFleet marks a page across a fleet, whose verdict is Fleet, and InFleet one of a place in it.
	OfFleet, InFleet bool
	Fleet            *fleetStrip
}

type problem struct{ Title, Message, Hint string }

func (v *Viewer) page(ctx context.Context, r *http.Request, slug, name string) *response {
	f, shown := frame{Pulse: v.pulse(slug), Checked: time.Now(), InFleet: slug != ""}, v.home
	var err error
	if f.InFleet {
		if shown, err = v.estate.site(ctx, slug); err != nil {
			f.Name = "Fleet"
			return v.framed(name, f, screen{}, err)
		}
	}
	q := &request{ctx: r.Context(), name: name, Query: r.URL.Query()}
	var s screen
	f.Name, err = draw.Name("", shown.options.Path), v.refresh(ctx, shown, nil)
	if q.state = shown.state; err == nil {
		f.Assessment, f.Name, f.Words = q.Assessment, draw.Name(q.Verdict.Origin, shown.options.Path), q.Get("q")
		s, f.Section, err = q.show()
	}
	if f.InFleet {
		f.Name = labelOf(shown.member)
	}
	return v.framed(name, f, s, err)
}

// framed answers with a screen, or with why there is none.
func (v *Viewer) framed(name string, f frame, s screen, err error) *response {
	status := http.StatusOK
	switch {
	case name == "verdict": // for a page that is open
		return v.render(status, "strip", f)
	case err != nil:
		s, status = explain(err)
	case s.location != "" || s.file != nil:
		return &response{location: s.location, file: s.file}
	}
	body := v.render(status, s.template, s.data)
	f.Title, f.Body = s.title, template.HTML(body.html.String())
	return v.render(body.status, "frame", f)
}

func (q *request) show() (_ screen, section string, _ error) {
	for _, route := range routes {
		if route.name != q.name {
			continue
		} else if q.store == nil { // all there is to show
			route.show, route.section = (*request).integrity, "Integrity"
		}
		s, err := route.show(q)
		return s, route.section, err
	}
	return screen{}, "", fault.NotFound("there is no such page")
}

func explain(err error) (screen, int) {
	p, status := problem{"This cannot be shown", err.Error(), fault.Hint(err)}, http.StatusInternalServerError
	switch {
	case errors.Is(err, fault.ErrNotFound):
		p.Title, status = "Not found", http.StatusNotFound
	case errors.Is(err, fault.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, fault.ErrDamaged), errors.Is(err, fault.ErrRefused):
		status = http.StatusConflict
	}
	return screen{template: "problem", title: p.Title, data: p}, status
}

func (v *Viewer) render(status int, name string, data any) *response {
	r := &response{status: status}
	if err := draw.Write(&r.html, v.templates, name, data); err != nil {
		r.status = http.StatusInternalServerError
		r.html.Reset()
		template.HTMLEscape(&r.html, []byte(err.Error()))
	}
	return r
}

func parseTemplates(zone *time.Location) (*template.Template, error) {
	return draw.Templates(pages+fleetPages, zone, template.FuncMap{
		"link": link, "tokens": tokens, "cost": cost, "shorten": text.Shorten, "brief": brief,
		"hex":  func(hash tlog.Hash) string { return hex.EncodeToString(hash[:]) },
		"when": func(t time.Time) string { return when(t.In(zone), time.Now().In(zone)) },
		"percent": func(part, whole uint64) string {
			return fmt.Sprintf("%.3g%%", 100*float64(part)/float64(max(whole, 1)))
		},
		"zone": func() string { return time.Now().In(zone).Format("MST") },
	})
}

// when returns "Today 14:05", "Yesterday 09:30" or "2 Mar 08:00".
func when(t, now time.Time) string {
	switch day := t.Format(time.DateOnly); {
	case day == now.Format(time.DateOnly):
		return t.Format("Today 15:04")
	case day == now.AddDate(0, 0, -1).Format(time.DateOnly):
		return t.Format("Yesterday 15:04")
	case t.Year() == now.Year():
		return t.Format("2 Jan 15:04")
	}
	return t.Format("2 Jan 2006 15:04")
}

// tokens returns how many went in and came out, or "" if there was no call.
func tokens(w trail.Work) string {
	switch {
	case w.ModelCalls == 0:
		return ""
	case w.Usage.InputTokens == nil && w.Usage.OutputTokens == nil:
		return "?"
	case w.Uncounted > 0:
		return draw.Brief(w.Tokens()) + "+"
	}
	return draw.Brief(w.Tokens())
}

func brief(count *int64) string {
	if count == nil {
		return "?"
	}
	return draw.Brief(float64(*count))
}

func cost(t trail.Totals) string {
	if t.Bill == nil || t.ModelCalls == 0 {
		return ""
	}
	return show.Cost(&t)
}

// link returns a page's address with the names and values that follow, less the empty ones.
func link(page string, pairs ...string) string {
	separator := "?"
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			page, separator = page+separator+pairs[i]+"="+strings.ReplaceAll(url.QueryEscape(pairs[i+1]), "%40", "@"), "&"
		}
	}
	return page
}

// Get returns a parameter, or "".
func (q *request) Get(name string) string { return q.Query.Get(name) }

// With returns this page's address with a parameter changed, from its first page on.
func (q *request) With(name, value string) string {
	changed := url.Values{}
	for other, values := range q.Query {
		if other != name && other != "page" && values[0] != "" {
			changed[other] = values
		}
	}
	if value != "" {
		changed.Set(name, value)
	}
	return strings.TrimSuffix("./"+q.name+"?"+changed.Encode(), "?")
}

// Priced reports whether costs are known.
func (q *request) Priced() bool { return q.options.Prices != nil }

func (q *request) number(name string, most int) int {
	n, _ := strconv.Atoi(q.Get(name)) // what is no number is 0
	return min(max(n, 0), most)
}

// period is the days that the parameters from and to name, both included. Either may be absent.
type period struct{ start, end time.Time }

func (q *request) period() (p period, err error) {
	day := func(name string, after int) (t time.Time) {
		if given := q.Get(name); given != "" && err == nil {
			if t, err = time.ParseInLocation(time.DateOnly, given, q.options.Zone); err != nil {
				err = fault.Invalid("%.40q is not a day such as 2026-03-02", given)
			}
			return t.AddDate(0, 0, after)
		}
		return t
	}
	p = period{day("from", 0), day("to", 1)}
	return p, err
}

func (p period) overlaps(first, last time.Time) bool {
	return (p.start.IsZero() || !last.Before(p.start)) && (p.end.IsZero() || first.Before(p.end))
}

const perPage = 50

// pager says which part of a list a page shows.
type pager struct {
	First, Last, Total int
	Earlier, Later     string
}

// pageNumber counts from 0.
func (q *request) pageNumber() int { return max(q.number("page", 1_000_000), 1) - 1 }

// paged returns one page of a list that has total items, of which it needs only those up to there.
func paged[T any](q *request, items []T, total int) ([]T, pager) {
	page := min(q.pageNumber(), max(total-1, 0)/perPage)
	p := pager{First: page*perPage + 1, Last: min((page+1)*perPage, total), Total: total}
	if page > 0 {
		p.Earlier = q.With("page", strconv.Itoa(page))
	}
	if p.Last < total {
		p.Later = q.With("page", strconv.Itoa(page+2))
	}
	return items[p.First-1 : p.Last], p
}

func revOf(p trail.Place) string { return fmt.Sprintf("%s@%d", p.Shard, p.Seq) }

func placeOf(rev string) (trail.Place, bool) {
	shard, number, _ := strings.Cut(rev, "@")
	seq, err := strconv.ParseUint(number, 10, 63)
	return trail.Place{Shard: shard, Seq: seq}, err == nil
}
