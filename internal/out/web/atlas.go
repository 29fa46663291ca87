package web

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// atlas is where each session lies, as the verification saw it. Replay reads a whole shard to find
// the entries that belong to a session and lack its label. With this, a page need not.
type atlas struct {
	// extents place the findings, so a verdict that passes drops them.
	extents map[string][]*extent
	last    *extent
	// intents has the session of each.
	intents trail.Actions[string]
	// strays are, by their intent's session, the results and changes that have another.
	strays map[string][]trail.Place
	gaps   []trail.Place
	// homes has the session to which each joined trace belongs, and traces the reverse.
	homes  map[string]string
	traces map[string][]string
}

// extent is the first and the last entry of a shard that have a session's label.
type extent struct {
	session, shard string
	verdict.Range
}

func (a *atlas) add(r *objects.Record) {
	if a.strays == nil {
		a.extents, a.strays, a.homes, a.traces = map[string][]*extent{}, map[string][]trail.Place{}, map[string]string{}, map[string][]string{}
	}
	if e := a.last; e == nil || e.session != r.SessionID || e.shard != r.Shard {
		a.last = a.extentOf(r)
	}
	own := a.last
	own.Last = r.Seq
	switch owner := a.intents.Owner(r); {
	case r.Type == shape.TypeIntent:
		a.intents.Begin(r, own.session)
	case r.Type == shape.TypeGap && r.SessionID == "":
		a.gaps = append(a.gaps, trail.Place{Shard: own.shard, Seq: r.Seq})
	case owner != nil && *owner != r.SessionID:
		a.strays[*owner] = append(a.strays[*owner], trail.Place{Shard: own.shard, Seq: r.Seq})
	}
	if len(r.Metadata) == 0 {
		return
	}
	if trace := strings.Clone(shape.Joins(r)); trace != "" && a.homes[trace] == "" {
		a.homes[trace], a.traces[own.session] = own.session, append(a.traces[own.session], trace)
	}
}

func (a *atlas) extentOf(r *objects.Record) *extent {
	for _, e := range a.extents[r.SessionID] {
		if e.shard == r.Shard {
			return e
		}
	}
	e := &extent{strings.Clone(r.SessionID), strings.Clone(r.Shard), verdict.Range{First: r.Seq}}
	if a.extents != nil {
		a.extents[e.session] = append(a.extents[e.session], e)
	}
	return e
}

// home returns the session under which the entries with a label are shown.
func (a *atlas) home(label string) string { return cmp.Or(a.homes[label], label) }

// labels returns those of a session's entries.
func (a *atlas) labels(session string) []string {
	return append([]string{session}, a.traces[session]...)
}

// unlabelled returns, in order, the entries of a shard that may belong to a session without saying so.
func (a *atlas) unlabelled(session, shard string) (seqs []uint64) {
	places := slices.Clone(a.gaps)
	for _, label := range a.labels(session) {
		places = append(places, a.strays[label]...)
	}
	for _, p := range places {
		if p.Shard == shard {
			seqs = append(seqs, p.Seq)
		}
	}
	slices.Sort(seqs)
	return seqs
}

// hole is a finding that has a place, with the entries from there on that do not stand.
type hole struct {
	shard string
	verdict.Range
	message string
}

// holesIn returns the holes within or beside a session's entries, and whether all of those stand.
func (st *state) holesIn(session string) (holes []hole, sound bool) {
	if st.Verdict.OK() {
		return nil, true
	}
	sound = true
	for _, label := range st.atlas.labels(session) {
		for _, e := range st.atlas.extents[label] {
			shard := st.Verdict.Shards[max(slices.IndexFunc(st.Verdict.Shards, func(s *verdict.Shard) bool { return s.ID == e.shard }), 0)]
			sound = sound && st.Stands(e.shard, e.First) &&
				slices.ContainsFunc(shard.Standing, func(r verdict.Range) bool { return r.First <= e.First && e.Last <= r.Last })
			for _, f := range shard.Findings {
				if h := holeOf(shard, f); f.Seq != nil && h.First <= e.Last+1 && h.Last+1 >= e.First {
					holes, sound = append(holes, h), false
				}
			}
		}
	}
	return holes, sound
}

func holeOf(shard *verdict.Shard, f verdict.Finding) hole {
	if f.Seq == nil {
		return hole{}
	}
	h := hole{shard.ID, verdict.Range{First: *f.Seq, Last: math.MaxInt64}, f.Message}
	if next := slices.IndexFunc(shard.Standing, func(r verdict.Range) bool { return r.Last >= h.First }); next >= 0 {
		h.Last = max(shard.Standing[next].First, h.First+1) - 1
	}
	return h
}

// linkFindings leads from each finding that has a place to the session that is nearest to it.
func (st *state) linkFindings() {
	const linked = 50
	for _, fault := range st.Faults {
		for i, f := range fault.Findings[:min(len(fault.Findings), linked)] {
			if f.Seq == nil {
				continue
			}
			if e := st.atlas.nearest(holeOf(fault.Shard, f.Finding)); e != nil {
				at := "break-" + revOf(trail.Place{Shard: e.shard, Seq: *f.Seq})
				fault.Findings[i].Href = link("session", "id", st.atlas.home(e.session), "shard", e.shard, "at", at) + "#" + at
			}
		}
	}
}

// nearest returns, of the sessions that a hole touches, one that goes on after it if there is any, and the shortest.
func (a *atlas) nearest(h hole) (best *extent) {
	encloses := func(e *extent) int {
		if e.First < h.First && e.Last >= h.First {
			return 0
		}
		return 1
	}
	for _, extents := range a.extents {
		for _, e := range extents {
			if e.session != "" && e.shard == h.shard && h.First <= e.Last+1 && h.Last+1 >= e.First && (best == nil ||
				cmp.Or(cmp.Compare(encloses(e), encloses(best)), cmp.Compare(e.Last-e.First, best.Last-best.First), cmp.Compare(e.First, best.First)) < 0) {
				best = e
			}
		}
	}
	return best
}
