package web

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/diff"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

const (
	// stepsPerPage is how many steps a page starts with. A live one grows up to mostSteps.
	stepsPerPage, mostSteps = 200, 1000
	// maxLandmarks bounds each list beside a conversation.
	maxLandmarks = 12
)

// sessionHead is what the pages of a session have above them.
type sessionHead struct {
	*request
	sessionRow
	Tabs []tab
}

func (q *request) sessionHead() (h sessionHead, err error) {
	d, err := q.directory(q.ctx)
	if err != nil {
		return h, err
	}
	id := q.atlas.home(q.Get("id"))
	s := q.findSession(q.ctx, id, q.Get("shard"))
	if s == nil {
		return h, fault.NotFound("there is no session %.80q", id)
	}
	rows, err := q.sessionRows([]*trail.Session{s})
	if err != nil {
		return h, err
	}
	h = sessionHead{request: q, sessionRow: rows[0]}
	parts := d.show(d.parts(id)...)
	main := parts[0]
	h.Title = cmp.Or(h.Title, main.Title)
	h.Tabs = []tab{{"Conversation", q.sessionLink("session", main), q.name == "session" && s == main},
		{"Changes", q.sessionLink("changes", main), q.name == "changes"}}
	for _, part := range parts[1:] {
		h.Tabs = append(h.Tabs, tab{"In " + part.Shard, q.sessionLink("session", part), part == s})
	}
	return h, nil
}

type sessionPage struct {
	sessionHead
	Steps []*draw.Step
	Pager pager
	// Live is where to ask for these steps again, with any that follow. Latest leads to the end.
	Live, Latest string
	// Turns and Troubles are those near the page. Next is the first trouble after it, or else the very first.
	Turns, Troubles         []*row
	TurnCount, TroubleCount int
	Next, FirstHere         string
}

func (q *request) session() (screen, error) {
	head, err := q.sessionHead()
	if err != nil {
		return screen{}, err
	}
	c, err := q.conversation(q.ctx, head.Session)
	if err != nil {
		return screen{}, err
	}
	p, current := sessionPage{sessionHead: head, TurnCount: len(c.turns), TroubleCount: len(c.troubles)}, -1
	from := q.number("from", max(c.Len()-1, 0))
	if place, ok := placeOf(strings.TrimPrefix(q.Get("at"), "break-")); ok {
		at, exact := c.Find(place)
		if exact[0] && !strings.HasPrefix(q.Get("at"), "break-") {
			current = at[0]
		}
		if !q.Query.Has("from") {
			from = max(at[0], 0) / stepsPerPage * stepsPerPage
		}
	}
	if p.Steps, err = q.steps(c, from, max(q.number("count", mostSteps), stepsPerPage), current); err != nil {
		return screen{}, err
	}
	draw.TimeBars(p.Steps)
	p.turnPages(c, from)
	if err := p.findLandmarks(c, from); err != nil {
		return screen{}, err
	}
	p.addBreaks(c, from)
	return screen{template: "session", title: cmp.Or(p.Title, p.ID), data: p}, nil
}

func (p *sessionPage) startingAt(from int, pairs ...string) string {
	return p.sessionLink("session", p.Session, append([]string{"from", strconv.Itoa(from)}, pairs...)...)
}

func (p *sessionPage) turnPages(c *conversation, from int) {
	p.Pager = pager{First: from + 1, Last: from + len(p.Steps), Total: c.Len()}
	p.Live = p.startingAt(from, "at", p.Get("at"), "count", strconv.Itoa(mostSteps))
	if from > 0 {
		p.Pager.Earlier = p.startingAt(max(from-stepsPerPage, 0))
	}
	if p.Pager.Last < c.Len() {
		p.Pager.Later, p.Latest = p.startingAt(p.Pager.Last), p.startingAt(max(c.Len()-stepsPerPage, 0))+"#end"
		p.Live = p.startingAt(from, "at", p.Get("at"), "count", strconv.Itoa(len(p.Steps)))
	}
}

func (p *sessionPage) hrefOf(l landmark) string {
	return p.sessionLink("session", p.Session, "at", revOf(l.Place)) + "#" + revOf(l.Place)
}

func (p *sessionPage) findLandmarks(c *conversation, from int) (err error) {
	firstFrom := func(marks []landmark, index int) int {
		at, _ := slices.BinarySearchFunc(marks, index, func(l landmark, index int) int { return cmp.Compare(l.index, index) })
		return at
	}
	near := func(marks []landmark) []*row {
		start := max(min(firstFrom(marks, from)-1, len(marks)-maxLandmarks), 0)
		var list []found
		for _, l := range marks[start:min(start+maxLandmarks, len(marks))] {
			list = append(list, found{Place: l.Place, class: l.class})
		}
		rows, failure := p.rows(list)
		for _, r := range rows {
			r.Href = p.hrefOf(landmark{Place: trail.Place{Shard: r.Shard, Seq: r.Seq}})
		}
		err = cmp.Or(err, failure)
		return rows
	}
	if p.Turns, p.Troubles = near(c.turns), near(c.troubles); len(c.troubles) > 0 {
		p.Next = p.hrefOf(c.troubles[firstFrom(c.troubles, p.Pager.Last)%len(c.troubles)])
		p.FirstHere = p.hrefOf(c.troubles[firstFrom(c.troubles, from)%len(c.troubles)])
	}
	return err
}

// addBreaks puts a row for each finding after the last step before it.
func (p *sessionPage) addBreaks(c *conversation, from int) {
	holes, _ := p.holesIn(p.ID)
	holes = slices.DeleteFunc(holes, func(h hole) bool { return trail.HistoryOf(h.shard) != trail.HistoryOf(p.Shard) })
	places := make([]trail.Place, len(holes))
	for i, h := range holes {
		places[i] = trail.Place{Shard: h.shard, Seq: h.First}
	}
	indexes, _ := c.Find(places...)
	after := map[int][]*draw.Step{}
	for i, h := range holes {
		if row := draw.BreakAt(h.shard, h.First, h.message); slices.Index(places, places[i]) == i {
			after[indexes[i]] = append(after[indexes[i]], row)
		}
	}
	var steps []*draw.Step
	if from == 0 {
		steps = after[-1]
	}
	for i, s := range p.Steps {
		steps = append(append(steps, s), after[from+i]...)
	}
	p.Steps = steps
}

// resolve returns the entry that the parameter id names, even one that is not verified.
func (q *request) resolve(rev string) (*objects.Record, error) {
	r, err := q.source.Resolve(rev)
	if err = new(view.Doubts).Note(r, err); err != nil {
		return nil, err
	}
	return r, nil
}

// step leads from an entry to its place in its conversation or, with turn, to the prompt before that.
func (q *request) step() (screen, error) {
	r, err := q.resolve(q.Get("id"))
	if err != nil {
		return screen{}, err
	}
	place, label := trail.Place{Shard: r.Shard, Seq: r.Seq}, r.SessionID
	if owner := q.atlas.intents.Owner(r); owner != nil {
		label = *owner
	}
	if gap := shape.GapOf(r); r.Type == shape.TypeGap && label == "" && len(gap.Sessions) > 0 {
		label = gap.Sessions[0]
	}
	alone := screen{location: link("entry", "id", revOf(place), "q", q.Get("q"))}
	s := q.findSession(q.ctx, q.atlas.home(label), r.Shard)
	if s == nil {
		return alone, nil
	}
	c, err := q.conversation(q.ctx, s)
	if err != nil {
		return screen{}, err
	}
	at, exact := c.Find(place)
	if !exact[0] {
		return alone, nil
	}
	for _, turn := range c.turns {
		if q.Query.Has("turn") && turn.index <= at[0] {
			place = turn.Place
		}
	}
	if steps, err := c.Window(q.ctx, at[0], 1); err != nil {
		return screen{}, err
	} else if place.Seq == r.Seq && place.Shard == r.Shard { // a result's row is its intent's
		place = trail.Place{Shard: steps[0].Entry.Shard, Seq: steps[0].Entry.Seq}
	}
	return screen{location: q.sessionLink("session", s, "at", revOf(place), "q", q.Get("q")) + "#" + revOf(place)}, nil
}

type changesPage struct {
	sessionHead
	Files []fileDiff
	Pager pager
	Lacks []diff.Lack
	// Doubts counts the changes that are left out since they are not verified.
	Doubts int
}

type fileDiff struct {
	*diff.File
	Added, Removed int
	Diff           draw.Value
}

// changes shows what a session did to files, added up.
func (q *request) changes() (screen, error) {
	head, err := q.sessionHead()
	if err != nil {
		return screen{}, err
	}
	var doubts view.Doubts
	whole, err := diff.Session(q.ctx, q.source, head.ID, diff.Options{Root: q.options.Root, Doubts: &doubts})
	if err != nil {
		return screen{}, err
	}
	p := changesPage{sessionHead: head, Lacks: whole.Lacks[:min(len(whole.Lacks), perPage)], Doubts: doubts.Count}
	var files []*diff.File
	files, p.Pager = paged(q, whole.Files, len(whole.Files))
	for _, f := range files {
		var hunks strings.Builder
		for _, step := range f.Steps {
			if _, rest, ok := strings.Cut(patch.Unified("a", "b", step), "\n@@"); ok {
				hunks.WriteString("@@" + rest)
			}
		}
		shown := fileDiff{File: f, Diff: draw.TextValue(draw.Diff, hunks.String(), currentLimit)}
		shown.Added, shown.Removed = f.Count()
		p.Files = append(p.Files, shown)
	}
	return screen{template: "changes", title: "Changes: " + cmp.Or(p.Title, p.ID), data: p}, nil
}
