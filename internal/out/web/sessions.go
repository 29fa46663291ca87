package web

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// summary is what lists need of all facts.
type summary struct {
	Tools []string
	files []*changedFile
	// bills is by history and session, and empty without prices.
	bills map[sessionKey]trail.Totals
}

type changedFile struct {
	Path              string
	Changes, Sessions int
	Last              time.Time
	Doubtful          bool
	sessions          map[string]bool
}

func (st *state) summary(ctx context.Context) (*summary, error) {
	return remembered(st, "summary", func() (*summary, error) {
		tools, files, bills := map[string]bool{}, map[string]*changedFile{}, map[string]*trail.StatsFold{}
		err := st.index.Facts(ctx, "", index.Filter{}, new(view.Doubts), func(f *trail.Fact) {
			switch {
			case f.Type == shape.TypeModelCall && st.options.Prices != nil:
				history := trail.HistoryOf(f.Shard)
				if bills[history] == nil {
					bills[history] = st.fold(trail.BySession)
				}
				bills[history].Add(f)
			case f.Name == "":
			case f.Type == shape.TypeIntent && len(tools) < 500:
				tools[f.Name] = true
			case f.Type == shape.TypeFileChange:
				if files[f.Name] == nil {
					files[f.Name] = &changedFile{Path: f.Name, sessions: map[string]bool{}}
				}
				files[f.Name].add(f, st.Verdict.OK() || st.Stands(f.Shard, f.Seq))
			}
		})
		s := &summary{Tools: slices.Sorted(maps.Keys(tools)), bills: map[sessionKey]trail.Totals{}}
		s.files = slices.SortedFunc(maps.Values(files), func(a, b *changedFile) int { return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.Path, b.Path)) })
		for _, file := range s.files {
			file.Sessions, file.sessions = len(file.sessions), nil
		}
		for history, fold := range bills {
			stats, err := fold.Stats()
			if err != nil {
				return nil, err
			}
			for _, g := range stats.Groups {
				s.bills[sessionKey{g.Key, history}] = g.Totals
			}
		}
		return s, err
	})
}

func (c *changedFile) add(f *trail.Fact, stands bool) {
	if c.Changes, c.Doubtful, c.sessions[f.Session] = c.Changes+1, c.Doubtful || !stands, true; f.Time.After(c.Last) {
		c.Last = f.Time
	}
}

type sessionRow struct {
	*trail.Session
	Href string
	// Billed has its cost, if there are prices.
	Billed trail.Totals
	Sound  bool
}

// Took is how long it ran.
func (s sessionRow) Took() time.Duration { return s.Last.Sub(s.First) }

// entitle reads the titles that are still lacking.
func (q *request) entitle(sessions []*trail.Session) error {
	return q.index.Title(q.ctx, slices.DeleteFunc(slices.Clone(sessions), func(s *trail.Session) bool { return s.Title != "" }))
}

func (q *request) sessionRows(sessions []*trail.Session) (rows []sessionRow, err error) {
	all := new(summary)
	if q.Priced() {
		if all, err = q.summary(q.ctx); err != nil {
			return nil, err
		}
	}
	for _, s := range sessions {
		_, sound := q.holesIn(s.ID)
		rows = append(rows, sessionRow{s, q.sessionLink("session", s), all.bills[keyOf(s)], sound && s.Unverified == 0})
	}
	return rows, q.entitle(sessions)
}

// sessionLink names the shard only where a session has several parts.
func (q *request) sessionLink(page string, s *trail.Session, pairs ...string) string {
	shard := trail.HistoryOf(s.Shard)
	if d, _ := q.directory(q.ctx); len(d.parts(s.ID)) == 1 {
		shard = ""
	}
	return link(page, append([]string{"id", s.ID, "shard", shard}, pairs...)...)
}

// outcomes are the ways to pick sessions by how their actions ended.
var outcomes = [...]struct {
	Name, Label string
	holds       func(*trail.Session) bool
}{
	{"failed", "With a failure", func(s *trail.Session) bool { return s.Failures > 0 }},
	{"refused", "With a denial", func(s *trail.Session) bool { return s.Denied > 0 }},
	{"unfinished", "With an unfinished action", func(s *trail.Session) bool { return s.Orphans+s.Paused+s.Cancelled+s.Unknown > 0 }},
	{"ok", "All succeeded", func(s *trail.Session) bool { return s.Failures == 0 && s.Succeeded == s.Actions }},
}

type sessionsPage struct {
	*request
	Rows          []sessionRow
	Pager         pager
	Agents, Tools []string
	Outcomes      any
	Filtered      bool
}

// Sorting returns a column's heading, which sorts by it and then the other way.
func (p sessionsPage) Sorting(label, by string) any {
	heading := struct{ Label, Href, Order string }{label, p.With("sort", by), "none"}
	switch cmp.Or(p.Get("sort"), "time") {
	case by:
		heading.Href, heading.Order = p.With("sort", "-"+by), "descending"
	case "-" + by:
		heading.Order = "ascending"
	}
	return heading
}

func (q *request) sessionList() (screen, error) {
	if q.IsEmpty() {
		return screen{template: "empty", title: "Sessions"}, nil
	}
	d, err := q.directory(q.ctx)
	if err != nil {
		return screen{}, err
	}
	summary, err := q.summary(q.ctx)
	if err != nil {
		return screen{}, err
	}
	chosen, err := q.chosenSessions(d)
	if err != nil {
		return screen{}, err
	}
	p := sessionsPage{request: q, Agents: slices.Sorted(maps.Keys(d.agents)), Tools: summary.Tools, Outcomes: outcomes}
	p.Filtered = slices.ContainsFunc([]string{"agent", "outcome", "tool", "file", "from", "to"}, func(name string) bool { return q.Get(name) != "" })
	d.sort(chosen, q.Get("sort"), summary)
	chosen, p.Pager = paged(q, chosen, len(chosen))
	p.Rows, err = q.sessionRows(d.show(chosen...))
	return screen{template: "sessions", title: "Sessions", data: p}, err
}

func (q *request) chosenSessions(d *directory) ([]int32, error) {
	period, err := q.period()
	if err != nil {
		return nil, err
	}
	var picked []bool
	if agent, tool, file := q.Get("agent"), q.Get("tool"), q.Get("file"); agent+tool+file != "" {
		given := func(value string) []string {
			return slices.DeleteFunc([]string{value}, func(s string) bool { return s == "" })
		}
		having := []index.Filter{{Query: chain.Query{Source: agent}}, {Actions: given(tool)}, {Files: q.pathsLike(file)}}
		picked, err = remembered(q.state, fmt.Sprintf("having %q %q %q", agent, tool, file), func() ([]bool, error) {
			picked := make([]bool, len(d.starts))
			return picked, q.index.EachSession(q.ctx, index.Listing{Having: having}, new(view.Doubts), func(s *trail.Session) {
				if part, found := d.find(s.ID, s.Shard); found {
					picked[part] = true
				}
			})
		})
	}
	holds := func(*trail.Session) bool { return true }
	for _, outcome := range outcomes {
		if outcome.Name == q.Get("outcome") {
			holds = outcome.holds
		}
	}
	var chosen []int32
	for part, s := range d.each {
		if (picked == nil || picked[part]) && period.overlaps(s.First, s.Last) && holds(s) && d.lists(part, s) {
			chosen = append(chosen, part)
		}
	}
	return chosen, err
}

// sort takes parts with the latest first, and puts the largest first unless by starts with a minus.
func (d *directory) sort(parts []int32, by string, all *summary) {
	reversed := len(by) > 0 && by[0] == '-'
	if reversed {
		by = by[1:]
	}
	size := map[string]func(*trail.Session) float64{
		"duration": func(s *trail.Session) float64 { return s.Seconds },
		"actions":  func(s *trail.Session) float64 { return float64(s.Actions) },
		"failures": func(s *trail.Session) float64 { return float64(s.Failures) },
		"tokens":   func(s *trail.Session) float64 { return s.Tokens() },
		"files":    func(s *trail.Session) float64 { return float64(s.FilesChanged) },
		"cost": func(s *trail.Session) float64 {
			return *cmp.Or(cmp.Or(all.bills[keyOf(s)].Bill, new(trail.Bill)).Cost, new(0.0))
		},
	}[by]
	if size != nil {
		sortBy(d, parts, func(s *trail.Session) float64 { return -size(s) })
	} else if by == "agent" {
		sortBy(d, parts, func(s *trail.Session) string { return s.Source })
	}
	if reversed {
		slices.Reverse(parts)
	}
}

func sortBy[K cmp.Ordered](d *directory, parts []int32, key func(*trail.Session) K) {
	keys, scratch := make([]K, len(d.starts)), new(trail.Session)
	for _, part := range parts {
		keys[part] = key(d.unpack(part, scratch))
	}
	slices.SortFunc(parts, func(a, b int32) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), cmp.Compare(a, b)) })
}
