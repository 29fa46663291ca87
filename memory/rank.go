package memory

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/words"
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

// corpus is the surveys of all that was searched.
type corpus struct {
	surveys      []survey
	texts, words uint64
	// holding counts, for each term, the texts that hold it.
	holding []uint64
}

type survey struct {
	*index.Survey
	repository string
}

func (c *corpus) add(repository string, s *index.Survey) {
	c.texts, c.words = c.texts+s.Texts, c.words+s.Words
	for _, h := range s.Hits {
		c.holding[h.Term]++
	}
	if len(s.Candidates) > 0 {
		c.surveys = append(c.surveys, survey{s, repository})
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

// answer is the same for candidates that say the same, and have the same words of the query.
func answer(c *index.Candidate, hits []words.Hit) uint64 {
	const prime = 1099511628211
	key := c.Gist
	for _, h := range hits {
		key = key*prime + uint64(h.Term) + 1
	}
	return key
}

// ranked is the best candidate of an answer, with its score.
type ranked struct {
	index.Candidate
	repository, shard string
	score             float64
	answer            uint64
	// copies counts the answer's candidates.
	copies int
	// latest are the newest few of them.
	latest []place
}

// place is where an entry is.
type place struct {
	repository, shard string
	seq               uint64
}

// byRank puts the better first and, of equals, the newer.
func byRank(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(b.Micros, a.Micros), cmp.Compare(a.repository, b.repository), cmp.Compare(a.shard, b.shard), cmp.Compare(b.Seq, a.Seq))
}

// best returns the top answers, in order.
func (c *corpus) best(limit int, now time.Time) (top []ranked) {
	rarity, meanLength := c.rarities(), float64(c.words)/float64(c.texts)
	places := map[uint64]int{} // of the answers in top
	trim := func() {
		slices.SortFunc(top, byRank)
		top = top[:min(len(top), limit)]
		clear(places)
		for place := range top {
			places[top[place].answer] = place
		}
	}
	floor := 0.0 // the score to beat, once there are enough
	// Newest first, so that the floor rises early among like texts.
	for _, s := range slices.Backward(c.surveys) {
		for i := range s.Candidates {
			cand, hits := &s.Candidates[i], s.HitsOf(i)
			damping, score := saturation*(1-lengthPenalty+lengthPenalty*float64(cand.Length)/meanLength), 0.0
			for _, h := range hits {
				score += rarity[h.Term] * float64(h.Count) * (saturation + 1) / (float64(h.Count) + damping)
			}
			if score < floor {
				continue
			}
			if score *= recency(now.Sub(time.UnixMicro(cand.Micros))); score < floor {
				continue
			}
			r := ranked{Candidate: *cand, repository: s.repository, shard: s.Shard, score: score, answer: answer(cand, hits)}
			if place, known := places[r.answer]; !known {
				places[r.answer], top = len(top), append(top, r)
			} else if byRank(r, top[place]) < 0 {
				top[place] = r
			}
			if len(top) >= 2*limit {
				trim()
				floor = top[limit-1].score
			}
		}
	}
	trim()
	for _, s := range slices.Backward(c.surveys) {
		for i := len(s.Candidates) - 1; i >= 0; i-- {
			if rank, known := places[answer(&s.Candidates[i], s.HitsOf(i))]; known {
				if top[rank].copies++; top[rank].copies <= maxCopies {
					top[rank].latest = append(top[rank].latest, place{s.repository, s.Shard, s.Candidates[i].Seq})
				}
			}
		}
	}
	return top
}

func recency(age time.Duration) float64 {
	return oldWeight + (1-oldWeight)*math.Exp2(-float64(max(age, 0))/float64(halfLife))
}
