package memory

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/objects"
)

const (
	// BM25's parameters: how soon repeats of a word stop counting, and how much
	// a long text is held against its matches.
	saturation    = 1.2
	lengthPenalty = 0.5

	// Recency scales a score from 1 down towards oldWeight, so that age decides
	// between like matches but cannot bury the only good one.
	halfLife  = 14 * 24 * time.Hour
	oldWeight = 0.5
)

// candidate is all that is kept of an entry that holds a term, since its score
// depends on every other entry.
type candidate struct {
	seq    uint64
	micros int64
	length uint32
	// hitsEnd is where its hits end in its survey.
	hitsEnd uint32
}

// survey is what some neighbouring records of a shard hold.
type survey struct {
	shard        string
	texts, words uint64
	candidates   []candidate
	hits         []words.Hit
}

func surveyOf(t *words.Terms, records []*objects.Record) *survey {
	s, c := &survey{shard: records[0].Shard}, words.NewCounter(t)
	for _, r := range records {
		text := searched(r)
		if text == nil {
			continue
		}
		hits, length := c.Count(s.hits, c.Unescaped(text))
		if s.texts, s.words = s.texts+1, s.words+uint64(length); len(hits) > len(s.hits) {
			s.hits, s.candidates = hits, append(s.candidates, candidate{r.Seq, r.Time.UnixMicro(), length, uint32(len(hits))})
		}
	}
	s.candidates, s.hits = slices.Clone(s.candidates), slices.Clone(s.hits) // without spare room
	return s
}

// corpus is the surveys of all that was searched.
type corpus struct {
	surveys      []*survey
	texts, words uint64
	// holding counts, for each term, the texts that hold it.
	holding []uint64
}

func (c *corpus) add(s *survey) {
	c.texts, c.words = c.texts+s.texts, c.words+s.words
	for _, h := range s.hits {
		c.holding[h.Term]++
	}
	if len(s.candidates) > 0 {
		c.surveys = append(c.surveys, s)
	}
}

// rarities returns each term's inverse document frequency.
func (c *corpus) rarities() []float64 {
	rarity := make([]float64, len(c.holding))
	for term, n := range c.holding {
		rarity[term] = math.Log(1 + (float64(c.texts-n)+0.5)/(float64(n)+0.5))
	}
	return rarity
}

// ranked is a candidate with its score.
type ranked struct {
	candidate
	shard string
	score float64
}

// byRank puts the better first and, of equals, the newer.
func byRank(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(b.micros, a.micros), cmp.Compare(a.shard, b.shard), cmp.Compare(b.seq, a.seq))
}

// best returns the top candidates, in order.
func (c *corpus) best(limit int, now time.Time) (top []ranked) {
	rarity, meanLength := c.rarities(), float64(c.words)/float64(c.texts)
	trim := func() {
		slices.SortFunc(top, byRank)
		top = top[:min(len(top), limit)]
	}
	floor := 0.0 // the score to beat, once there are enough
	// Newest first, so that the floor rises early among equal texts.
	for _, s := range slices.Backward(c.surveys) {
		for i, cand := range slices.Backward(s.candidates) {
			hits := s.hits[:cand.hitsEnd]
			if i > 0 {
				hits = hits[s.candidates[i-1].hitsEnd:]
			}
			damping, score := saturation*(1-lengthPenalty+lengthPenalty*float64(cand.length)/meanLength), 0.0
			for _, h := range hits {
				score += rarity[h.Term] * float64(h.Count) * (saturation + 1) / (float64(h.Count) + damping)
			}
			if score < floor {
				continue
			}
			if score *= recency(now.Sub(time.UnixMicro(cand.micros))); score < floor {
				continue
			}
			if top = append(top, ranked{cand, s.shard, score}); len(top) >= 2*limit {
				trim()
				floor = top[limit-1].score
			}
		}
	}
	trim()
	return top
}

func recency(age time.Duration) float64 {
	return oldWeight + (1-oldWeight)*math.Exp2(-float64(max(age, 0))/float64(halfLife))
}
