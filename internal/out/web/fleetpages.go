package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/verdict"
)

// fleetRequest is a page across a fleet, under a verdict that is fresh. Its request has no state.
type fleetRequest struct {
	*request
	*estate
	copies map[string][]*fleet.Member
}

func (v *Viewer) fleetPage(ctx context.Context, r *http.Request, name string) *response {
	q := &fleetRequest{request: &request{ctx: r.Context(), name: name, Query: r.URL.Query()}, estate: v.estate}
	f := frame{Name: "Fleet", OfFleet: true, Words: q.Get("q"), Checked: time.Now()}
	var s screen
	f.Pulse = v.estate.pulses.of("")
	err := v.estate.refresh(ctx, v.progress(nil))
	if v.total.Store(0); err == nil {
		q.copies, f.Fleet = copiesOf(q.verdict), stripOf(q.verdict)
		s, f.Section, err = q.show()
	}
	return v.framed(name, f, s, err)
}

func (q *fleetRequest) show() (s screen, section string, err error) {
	switch q.name {
	case "", "integrity":
		return q.repositories(), "Repositories", nil
	case "sessions":
		s, err = q.sessionList()
		return s, "Sessions", err
	case "search":
		s, err = q.search()
		return s, "", err
	}
	return s, "", fault.NotFound("there is no such page")
}

// fleetStrip is the verdict on a fleet, as every page across it has it.
type fleetStrip struct {
	Tone, Short, Detail string
	// Status changes when an open page must be drawn again.
	Status string
}

func stripOf(v *fleet.Verdict) *fleetStrip {
	var failed, unsigned, unchecked int
	var removals uint64
	copies := copiesOf(v)
	for _, members := range copies {
		has := func(is func(*fleet.Member) bool) bool { return slices.ContainsFunc(members, is) }
		switch {
		case has(func(m *fleet.Member) bool { return !m.OK() }):
			failed++
		case has(func(m *fleet.Member) bool { return m.Trust == verdict.TrustUnsigned }):
			unsigned++
		case has(func(m *fleet.Member) bool { return slices.Contains(m.Unchecked, verdict.Signer) }):
			unchecked++
		}
		for _, m := range members {
			for _, shard := range m.Shards {
				removals += shard.Erased + uint64(shard.Truncations)
			}
		}
	}
	all := draw.Count(len(copies), "repository", "repositories")
	s := &fleetStrip{Tone: "good", Short: "Every repository is intact", Detail: all + " verified.",
		Status: fmt.Sprint(v.Status, len(v.Repositories), v.Failed, v.Unreached, len(v.Missing), removals)}
	var wrong []string
	if failed > 0 {
		wrong = append(wrong, fmt.Sprintf("%d of %s did not verify", failed, all))
	}
	if len(v.Missing) > 0 {
		wrong = append(wrong, draw.Count(len(v.Missing), "repository is", "repositories are")+" missing")
	}
	switch {
	case wrong != nil:
		s.Tone, s.Short, s.Detail = "bad", strings.Join(wrong, ", and "), draw.Count(len(copies)-failed, "other is", "others are")+" intact."
	case unsigned > 0:
		s.Tone, s.Short = "caution", "Every repository is consistent, but "+draw.Count(unsigned, "is", "are")+" not signed"
	case unchecked > 0:
		s.Tone, s.Short = "caution", "Every repository is intact, but "+draw.Count(unchecked, "signer was", "signers were")+" not checked"
	}
	return s
}

// placeRow is a place in a list, or what a row of another list is from.
type placeRow struct {
	*fleet.Member
	Label, Href string
	// Sound says that every copy of its repository verifies.
	Sound bool
}

func (q *fleetRequest) rowOf(m *fleet.Member) placeRow {
	return placeRow{m, labelOf(m), placesDir + slugOf(m.Repository) + "/",
		!slices.ContainsFunc(q.copies[nameOf(m)], func(m *fleet.Member) bool { return !m.OK() })}
}

func labelOf(m *fleet.Member) string { return cmp.Or(m.Machine, draw.Name(m.Origin, m.Repository)) }

// Entries counts those that the place holds.
func (p placeRow) Entries() (n uint64) {
	for _, shard := range p.Shards {
		if !shard.Pruned {
			n += shard.Total
		}
	}
	return n
}

// Cause is the first reason why it fails.
func (p placeRow) Cause() string {
	if findings := p.AllFindings(); p.Error == "" && len(findings) > 0 {
		return findings[0].Message
	}
	return p.Error
}

// Caveats are what a verdict that passes does not cover.
func (p placeRow) Caveats() string {
	h := p.Headline()
	for _, subject := range h.Unchecked {
		h.Remarks = append(h.Remarks, string(subject)+" not checked")
	}
	return strings.Join(h.Remarks, " · ")
}

// bestCopy returns the place at which to open what a repository holds in a shard.
func (q *fleetRequest) bestCopy(name, shard string) placeRow {
	worth := func(m *fleet.Member) (sound int, bodies uint64) {
		if at := slices.IndexFunc(m.Shards, func(s *verdict.Shard) bool { return s.ID == shard && !s.Pruned }); at >= 0 {
			if bodies = m.Shards[at].Verified - m.Shards[at].Withheld; m.OK() {
				sound = 1
			}
		}
		return sound, bodies
	}
	copies := q.copies[name]
	if len(copies) == 0 { // readers group a damaged copy by what it claims, and the verdict by what verifies
		m, _ := q.member(slugOf(name))
		copies = q.copies[nameOf(m)]
	}
	return q.rowOf(slices.MaxFunc(copies, func(a, b *fleet.Member) int {
		soundA, bodiesA := worth(a)
		soundB, bodiesB := worth(b)
		return cmp.Or(cmp.Compare(bodiesA, bodiesB), cmp.Compare(soundA, soundB))
	}))
}

type repositoriesPage struct {
	*request
	Rows    []placeRow
	Pager   pager
	Missing fleet.Keys
}

// repositories lists those that fail first.
func (q *fleetRequest) repositories() screen {
	p, words := repositoriesPage{request: q.request, Missing: q.verdict.Missing}, strings.ToLower(strings.TrimSpace(q.Get("name")))
	var failing, passing []placeRow
	for _, m := range q.verdict.Repositories {
		switch row := q.rowOf(m); {
		case !strings.Contains(strings.ToLower(row.Label+"\n"+m.Repository), words):
		case m.OK():
			passing = append(passing, row)
		default:
			failing = append(failing, row)
		}
	}
	p.Rows, p.Pager = paged(q.request, append(failing, passing...), len(failing)+len(passing))
	return screen{template: "repositories", title: "Repositories", data: p}
}

// maxFleetSessions is how many sessions a list across a fleet goes back.
const maxFleetSessions = 1000

type fleetSessionRow struct {
	sessionRow
	Place placeRow
}

type fleetSessionsPage struct {
	Rows    []fleetSessionRow
	Pager   pager
	Outcome *fleet.Outcome
	// Cut says that there may be earlier ones.
	Cut bool
}

func (q *fleetRequest) sessionsWhere(query chain.Query, limit int) ([]*trail.Session, *fleet.Outcome, error) {
	return q.found.Sessions(q.ctx, "", limit, func(verify.Source) (index.Filter, error) { return index.Filter{Query: query}, nil })
}

func (q *fleetRequest) sessionRow(s *trail.Session) fleetSessionRow {
	place := q.bestCopy(s.Repository, s.Shard)
	return fleetSessionRow{sessionRow{Session: s, Href: place.Href + link("session", "id", s.ID, "shard", trail.HistoryOf(s.Shard)), Sound: place.Sound}, place}
}

func (q *fleetRequest) sessionList() (screen, error) {
	if q.sessions == nil {
		latest, outcome, err := q.sessionsWhere(chain.Query{}, maxFleetSessions)
		if err != nil {
			return screen{}, err
		}
		q.sessions = &fleetSessions{latest, outcome}
	}
	all := q.sessions.latest
	p := fleetSessionsPage{Outcome: q.sessions.outcome, Cut: len(all) == maxFleetSessions}
	all, p.Pager = paged(q.request, all, len(all))
	for _, s := range all {
		p.Rows = append(p.Rows, q.sessionRow(s))
	}
	return screen{template: "fleetSessions", title: "Sessions", data: p}, nil
}

type fleetHit struct {
	memory.Match
	Href  string
	Place placeRow
}

type fleetSearchPage struct {
	searchForm
	*memory.Recalled
	Hits    []fleetHit
	Outcome *fleet.Outcome
}

func (q *fleetRequest) search() (screen, error) {
	form, options := q.searchForm()
	p := fleetSearchPage{searchForm: form}
	s := screen{template: "fleetSearch", title: cmp.Or(p.Words, "Search"), data: &p, location: q.named(p.Words)}
	if p.Words == "" || s.location != "" {
		return s, nil
	}
	var err error
	if p.Recalled, p.Outcome, err = q.found.Recall(q.ctx, p.Words, options); err != nil {
		return s, err
	}
	p.offerMore(q.request, len(p.Matches) == options.Limit)
	for _, m := range p.Matches {
		place := q.bestCopy(m.Repository, m.Shard)
		p.Hits = append(p.Hits, fleetHit{m, place.Href + link("step", "id", revOf(trail.Place{Shard: m.Shard, Seq: m.Seq}), "q", p.Words), place})
	}
	return s, nil
}

// named returns the page of a session's whole ID, or of a link from an earlier viewer of this fleet, or "".
func (q *fleetRequest) named(words string) string {
	if address, err := url.Parse(words); err == nil && address.Scheme == "http" {
		if m, err := q.member(path.Base(path.Dir(address.Path))); err == nil {
			return q.rowOf(m).Href + link("search", "q", words)
		}
	}
	if mayBeSession(words) && !strings.Contains(words, " ") {
		if sessions, _, _ := q.sessionsWhere(chain.Query{Session: words}, 1); len(sessions) > 0 { // the search says what cannot be read
			return q.sessionRow(sessions[0]).Href
		}
	}
	return ""
}
