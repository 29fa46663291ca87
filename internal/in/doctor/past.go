package doctor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// recentEntries is how far back the trail is read.
const recentEntries = 20_000

// past is what the latest entries of the trail show.
type past struct {
	// cut means that there are older entries than those read.
	cut bool
	// since is the time from which each session that was recorded is among them.
	since    time.Time
	sessions map[string]bool
	// hooked has the last event from a hook, by source.
	hooked map[string]hookEvent
	// firstHooked has the time of the first.
	firstHooked map[string]time.Time
	// last is the time of the last entry, and others that of the last which is no coding agent's and no gap.
	last, others time.Time
	gaps         []shape.Gap
}

// hookEvent is when a hook ran, and in which folder if the agent said.
type hookEvent struct {
	time time.Time
	dir  string
}

func readPast(s *store.Store, agents []*agent) *past {
	p := &past{sessions: map[string]bool{}, hooked: map[string]hookEvent{}, firstHooked: map[string]time.Time{}}
	if identity, err := s.Reader().Identity(); err == nil {
		p.since = identity.Time
	}
	// What went before a truncation or a prune is missing on the record.
	for r, err := range s.Log(journal.Shard, chain.Query{Types: []string{new(journal.Truncation).Type(), new(journal.Prune).Type()}, NewestFirst: true, Last: 1}) {
		if err == nil {
			p.since = r.Time
		}
	}
	read := 0
	for r, err := range s.Log("", chain.Query{NewestFirst: true, NeedsBody: func([]byte) bool { return false }}) {
		if err != nil {
			continue // damage is for verify to judge
		}
		p.note(r, slices.ContainsFunc(agents, func(a *agent) bool { return slices.Contains(a.sources(), r.Source) }))
		if read++; read == recentEntries {
			p.cut, p.since = true, later(p.since, r.Time)
			break
		}
	}
	return p
}

func (p *past) note(r *objects.Record, byAgent bool) {
	p.sessions[r.SessionID], p.last = true, later(p.last, r.Time)
	switch {
	case r.Type == shape.TypeGap:
		var g shape.Gap
		if chain.ParseBody(r) == nil && json.Unmarshal(r.Content, &g) == nil {
			p.gaps = append(p.gaps, g)
		}
	case !byAgent:
		p.others = later(p.others, r.Time)
	case bytes.Contains(r.RawBody, []byte(`"hook_event_name"`)):
		if r.Time.After(p.hooked[r.Source].time) {
			p.hooked[r.Source] = hookEvent{r.Time, folderOf(r)}
		}
		if first, seen := p.firstHooked[r.Source]; !seen || r.Time.Before(first) {
			p.firstHooked[r.Source] = r.Time
		}
	}
}

// folderOf returns the "cwd" of a hook's payload, which is the content or lies in the metadata.
func folderOf(r *objects.Record) string {
	var body struct {
		Cwd  string
		Hook struct{ Cwd string }
	}
	if chain.ParseBody(r) == nil {
		_, _ = json.Unmarshal(r.Content, &body), json.Unmarshal(r.Metadata, &body) // either may have another form
	}
	return cmp.Or(body.Hook.Cwd, body.Cwd)
}

// lacks reports whether a session is neither in the trail nor known there to be lost.
func (p *past) lacks(s session) bool {
	return s.start.After(p.since) && !p.sessions[s.id] && !slices.ContainsFunc(p.gaps, func(g shape.Gap) bool {
		return slices.Contains(g.Sessions, s.id) || !s.start.Before(g.First) && !s.start.After(g.Last)
	})
}

func (x *exam) checkGaps() {
	where := ""
	if x.past.cut {
		where = " in the latest " + text.Count(recentEntries, "entry", "entries")
	}
	if len(x.past.gaps) == 0 {
		x.pass("gaps", "none%s", where)
		return
	}
	x.pass("gaps", "%s on the record%s; see them with: dsm log --type gap", text.Count(len(x.past.gaps), "gap", "gaps"), where)
}

func (x *exam) checkSpool() {
	const name = "spool"
	switch b, err := record.Waiting(x.dir); {
	case err != nil:
		x.fail(name, x.aimed("make that readable, and then run: dsm flush"), "%s", err)
	case b.Events+b.Lost == 0:
		x.pass(name, "nothing waits to be written")
	default:
		x.fail(name, x.aimed(x.onceWritable("dsm flush")), "the trail lacks %s since %s: %s", text.Count(b.Events+b.Lost, "event", "events"), stamp(b.Oldest), b.Reason)
	}
}

// onceWritable returns the hint for a command that fails for as long as the trail cannot be written.
func (x *exam) onceWritable(command string) string {
	if x.failed("repository") || x.failed("key") || x.failed("collector") {
		return "mend what fails above, and then run: " + command
	}
	return command
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
