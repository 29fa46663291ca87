package web

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

// searchForm is what is around the matches, in one trail or across a fleet.
type searchForm struct {
	Words string
	Types []tab
	// More leads to more matches, if there may be any.
	More string
}

func (q *request) searchForm() (searchForm, memory.RecallOptions) {
	f := searchForm{Words: strings.TrimSpace(q.Get("q"))}
	options := memory.RecallOptions{Session: q.Get("session"), Limit: max(q.number("count", 1000), 30)}
	for _, kind := range []struct{ label, name string }{
		{"All", ""}, {"Prompts", shape.TypePrompt}, {"Replies", shape.TypeModelCall}, {"Calls", shape.TypeIntent}, {"Results", shape.TypeResult}, {"Changes", shape.TypeFileChange},
	} {
		f.Types = append(f.Types, tab{kind.label, q.With("type", kind.name), q.Get("type") == kind.name})
	}
	if q.Get("type") != "" {
		options.Types = []string{q.Get("type")}
	}
	return f, options
}

func (f *searchForm) offerMore(q *request, full bool) {
	if full && q.number("count", 1000) < 300 {
		f.More = q.With("count", "300")
	}
}

type searchPage struct {
	*request
	searchForm
	*memory.Recalled
	Rows []*row
}

func (q *request) search() (_ screen, err error) {
	form, options := q.searchForm()
	p := searchPage{request: q, searchForm: form}
	s := screen{template: "search", title: cmp.Or(p.Words, "Search"), data: &p, location: q.named(p.Words)}
	if options.Shards, err = verify.ShardNames(q.source); err != nil || p.Words == "" || s.location != "" || len(options.Shards) == 0 {
		return s, err
	}
	if p.Recalled, err = memory.Recall(q.ctx, (*repo.Repo)(q.store), p.Words, options); err != nil {
		return s, err
	} else if p.Pruned, err = verify.PrunedShards(q.source); err != nil {
		return s, err
	}
	p.offerMore(q, len(p.Matches) == options.Limit)
	list, matches := make([]found, len(p.Matches)), map[trail.Place]memory.Match{}
	for i, m := range p.Matches {
		list[i] = found{Place: trail.Place{Shard: m.Shard, Seq: m.Seq}, class: draw.Plain}
		matches[list[i].Place] = m
	}
	p.Rows, err = q.rows(list)
	for _, r := range p.Rows {
		m := matches[trail.Place{Shard: r.Shard, Seq: r.Seq}]
		r.Said, r.Copies, r.Href = cmp.Or(around(r.Step, p.Words), m.Snippet), m.Count-1, link("step", "id", r.Place(), "q", p.Words)
	}
	return s, err
}

// around returns what a step says, if the start of that has one of the words. It reads better than its JSON.
func around(s *draw.Step, words string) string {
	said := s.Gist().Line()
	if slices.ContainsFunc(strings.Fields(strings.ToLower(words)), func(word string) bool { return strings.Contains(strings.ToLower(said), word) }) {
		return said
	}
	return ""
}

// named returns the page of what the words name, or "": an entry, a session, or a link
// of any viewer's, which so works in every copy of the trail.
func (q *request) named(words string) string {
	if address, err := url.Parse(words); err == nil && address.Scheme == "http" && isLoopback(address.Hostname()) {
		if page := path.Base(address.Path); slices.Contains([]string{"step", "session", "changes", "entry", "file", "decision", "sessions", "entries"}, page) {
			return (&url.URL{Path: page, RawQuery: address.Query().Encode(), Fragment: address.Fragment}).String()
		}
	}
	const shortestID = 12
	if _, isPlace := placeOf(words); isPlace || len(words) >= shortestID && shape.LooksLikeHash(words) {
		if _, err := q.resolve(words); err == nil {
			return link("step", "id", words)
		}
	}
	if id := q.sessionNamed(words); id != "" && mayBeSession(words) {
		return link("session", "id", id)
	}
	return ""
}

// mayBeSession is false for what may be a word as well.
func mayBeSession(words string) bool { return strings.ContainsAny(words, "-0123456789") }

// sessionNamed returns the ID that the words are, or the only one that they start, or "".
func (q *request) sessionNamed(words string) (found string) {
	const shortestStart = 8
	d, _ := q.directory(q.ctx) // whoever lists them says why not
	if len(d.parts(words)) > 0 {
		return words
	}
	for _, part := range d.from([]byte(words)) {
		id := string(d.id(part))
		if len(words) < shortestStart || !strings.HasPrefix(id, words) {
			break
		} else if found != "" && found != id {
			return ""
		}
		found = id
	}
	return found
}
