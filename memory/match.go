package memory

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// neverRanWeight scales the score of a call that was refused or malformed.
	neverRanWeight = 0.25
	// resultReach is how many entries after an intent its result is looked for.
	resultReach = 1024
	// maxCopies is how many repeats of a call that never ran are tried for one that did.
	maxCopies = 16
)

func (m Match) neverRan() bool { return m.Outcome == shape.Denied || m.Outcome == shape.ProtocolError }

// matches returns the best. The index does not know which calls ran, so where some did
// not, it is asked for more to take their places.
func (s *Search) matches(all *corpus, limit int, now time.Time) []Match {
	counter, rarity := words.NewCounter(s.terms), all.rarities()
	s.worth = func(text []byte) (sum float64) {
		hits, _ := counter.Count(nil, text)
		for _, h := range hits {
			sum += rarity[h.Term]
		}
		return sum
	}
	matches := s.describe(all.best(limit, now))
	if len(matches) == limit && slices.ContainsFunc(matches, Match.neverRan) {
		matches = s.describe(all.best(2*limit+defaultMatches, now))
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(b.Score, a.Score) })
	return matches[:min(len(matches), limit)]
}

// describe reads the best candidates again, to make matches of them.
func (s *Search) describe(best []ranked) (matches []Match) {
	places := make([]place, len(best))
	for rank, b := range best {
		places[rank] = place{b.repository, b.shard, b.Seq}
	}
	for rank, m := range s.read(places) {
		b := best[rank]
		if m.Type == shape.TypeIntent && m.neverRan() && b.copies > 1 { // a refusal must not stand for a call that ran
			copies := s.read(b.latest)
			if at := slices.IndexFunc(copies, func(c Match) bool { return !c.ID.IsZero() && !c.neverRan() }); at >= 0 {
				m = copies[at]
			}
		}
		if m.neverRan() {
			b.score *= neverRanWeight
		}
		if m.Score, m.Count = math.Round(b.score*1e4)/1e4, b.copies; !m.ID.IsZero() {
			matches = append(matches, m)
		}
	}
	return matches
}

// read returns a match for each place, which is zero if the entry is erased or cannot be read.
func (s *Search) read(places []place) []Match {
	matches, done := make([]Match, len(places)), map[string]bool{}
	for _, p := range places {
		if !done[p.repository] {
			done[p.repository] = true
			s.visit(p.repository, func(own *searcher) { own.fill(p.repository, places, matches) })
		}
	}
	return matches
}

// fill makes the matches for the places in one repository.
func (s *searcher) fill(repository string, places []place, matches []Match) {
	seqs, ranks := map[string][]uint64{}, map[place]int{}
	for rank, p := range places {
		if p.repository == repository {
			seqs[p.shard], ranks[p] = append(seqs[p.shard], p.seq), rank
		}
	}
	for shard, list := range seqs {
		slices.Sort(list)
		for r := range s.readable(shard, verify.Pick(s.reader, shard, list)) {
			if !r.Erased {
				g := trail.GistOf(r)
				matches[ranks[place{repository, shard, r.Seq}]] = Match{
					Repository: repository, ID: r.ID, Shard: shard, Seq: r.Seq, Session: r.SessionID, Source: r.Source, Type: r.Type, Time: r.Time.UTC(),
					Snippet: s.snippet(r, g), Outcome: g.Outcome, Unverified: r.Unverified,
				}
			}
		}
	}
	for i, m := range matches {
		if m.Type == shape.TypeIntent && m.Repository == repository {
			matches[i].Outcome = s.outcome(m)
		}
	}
}

// outcome returns that of an intent's first final result, or else of its last, or "".
func (s *searcher) outcome(intent Match) (outcome string) {
	q := chain.Query{From: intent.Seq + 1, To: intent.Seq + 1 + resultReach, Types: []string{shape.TypeResult}, Match: func(r *objects.Record) bool {
		answered, _ := shape.IntentOf(r)
		return answered == intent.ID
	}}
	for r := range s.readable(intent.Shard, s.reader.Log(intent.Shard, q)) {
		if r.Unverified == "" {
			if outcome = trail.GistOf(r).Outcome; shape.Closes(outcome) {
				break
			}
		}
	}
	return outcome
}

// snippet shows a known tool's call as replay does, unless that would lose a word of the query.
func (s *searcher) snippet(r *objects.Record, g trail.Gist) string {
	text := words.Plain(index.Searched(r))
	var said []string
	switch g.Kind {
	case trail.Command:
		said = []string{g.Name, "$", g.Text}
	case trail.Edit, trail.Read, trail.Task:
		said = slices.Concat([]string{g.Name}, g.Paths, []string{g.Text, g.Diff})
	case trail.Change:
		said = []string{g.Name, g.Diff}
	case trail.Result:
		said = []string{g.Text}
	}
	if short := []byte(strings.Join(said, " ")); said != nil && s.worth(short) >= s.worth(text) {
		text = short
	}
	return words.Snippet(text, s.width, s.worth)
}
