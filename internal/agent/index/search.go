package index

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// Survey is what some neighbouring entries of a shard hold of a query's terms.
type Survey struct {
	Shard string
	// Texts counts the entries that were searched, and Words their words.
	Texts, Words uint64
	Candidates   []Candidate
	// Hits has those of each candidate in turn, in the order of their terms.
	Hits []words.Hit
}

// Candidate is all that is kept of an entry that holds a term, since its score
// depends on every other entry.
type Candidate struct {
	Seq    uint64
	Micros int64
	// Gist is the same for entries that say the same.
	Gist    uint64
	Length  uint32
	hitsEnd uint32
}

// HitsOf returns the hits of one candidate.
func (s *Survey) HitsOf(candidate int) []words.Hit {
	if candidate == 0 {
		return s.Hits[:s.Candidates[0].hitsEnd]
	}
	return s.Hits[s.Candidates[candidate-1].hitsEnd:s.Candidates[candidate].hitsEnd]
}

// Search surveys the entries of a shard that pass a query's filters on labels and time.
// As a log does, it yields an error for damage and for an unverified entry, and goes on.
func (x *Index) Search(ctx context.Context, shard string, q chain.Query, terms *words.Terms) iter.Seq2[*Survey, error] {
	type consulted struct {
		stretch *view.Stretch
		survey  *Survey
	}
	consult := func(st *view.Stretch) consulted {
		c := consulted{stretch: st}
		if !x.consult(ctx, st, true, func(p *part) (err error) { c.survey, err = p.survey(q, terms); return err }) {
			c.survey = nil
		}
		return c
	}
	return func(yield func(*Survey, error) bool) {
		stretches, err := x.stretches(shard)
		if err == nil {
			err = verify.Alias(x.source, &q)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		for c := range parallel.Map(slices.Values(stretches), weigh, consult) {
			if err := ctx.Err(); err != nil {
				yield(nil, err)
				return
			}
			if c.survey != nil && !yield(c.survey, nil) || c.survey == nil && !x.scanWords(ctx, c.stretch, q, terms, yield) {
				return
			}
		}
	}
}

// survey returns nil if the stretch must be read.
func (p *part) survey(q chain.Query, terms *words.Terms) (*Survey, error) {
	if p.tooManyWords {
		return nil, nil
	}
	s := &Survey{Shard: p.stretch.Shard, Texts: p.texts, Words: p.length}
	hits, ends, err := p.hitsByRow(terms)
	labels := labelFilter{query: q}
	filtered := labels.filters()
	if err != nil || hits == nil && !filtered {
		return s, err
	}
	rows, err := p.rows()
	if err != nil {
		return nil, err
	}
	var texts decoder
	if texts.data, err = p.section(sectionTexts); err != nil {
		return nil, err
	}
	if s.Texts, s.Words = 0, 0; !filtered {
		s.Hits, s.Candidates = hits[:0], make([]Candidate, 0, min(uint64(len(hits)), p.texts))
	}
	for row := 0; rows.next(); row++ {
		length := texts.uint()
		if length == 0 {
			continue
		}
		gist := texts.digest()
		if filtered && !labels.passes(&rows.Fact, time.UnixMicro(rows.written)) {
			continue
		}
		if s.Texts, s.Words = s.Texts+1, s.Words+length-1; row+1 < len(ends) && ends[row] < ends[row+1] {
			s.Hits = append(s.Hits, hits[ends[row]:ends[row+1]]...)
			s.Candidates = append(s.Candidates, Candidate{rows.Seq, rows.written, uint64(gist), uint32(length - 1), uint32(len(s.Hits))})
		}
	}
	if rows.bad || texts.bad {
		return nil, errBadPart
	}
	return s, nil
}

// hitsByRow turns the terms' postings about. Row n has hits[ends[n]:ends[n+1]].
func (p *part) hitsByRow(terms *words.Terms) (hits []words.Hit, ends []uint32, err error) {
	lists, rows := make([]postings, len(terms.List)), p.stretch.To-p.stretch.From
	for i, term := range terms.List {
		if lists[i], err = p.lookUp(p.words, term); err != nil {
			return nil, nil, err
		}
		for list := lists[i]; list.next(); ends[list.row+2]++ {
			if list.row >= rows {
				return nil, nil, errBadPart
			} else if ends == nil {
				ends = make([]uint32, rows+2)
			}
		}
	}
	if ends == nil {
		return nil, nil, nil
	}
	for i := range len(ends) - 1 {
		ends[i+1] += ends[i]
	}
	hits = make([]words.Hit, ends[len(ends)-1])
	for term, list := range lists {
		for ; list.next(); ends[list.row+1]++ {
			hits[ends[list.row+1]] = words.Hit{Term: uint16(term), Count: list.count}
		}
	}
	return hits, ends, nil
}

// batch is some neighbouring records, and the first error that came with them.
type batch struct {
	records []*objects.Record
	bytes   int
	err     error
}

// scanWords surveys a stretch that has no part, and reports whether to go on.
func (x *Index) scanWords(ctx context.Context, st *view.Stretch, q chain.Query, terms *words.Terms, yield func(*Survey, error) bool) bool {
	type surveyed struct {
		survey *Survey
		err    error
	}
	work := func(b batch) surveyed { return surveyed{x.survey(st.Shard, b.records, terms), b.err} }
	for s := range parallel.Map(batches(ctx, x.scan(st, q)), func(b batch) int { return b.bytes }, work) {
		if s.err != nil && !yield(nil, s.err) || !yield(s.survey, nil) {
			return false
		}
	}
	return true
}

func batches(ctx context.Context, records view.Records) iter.Seq[batch] {
	// A record keeps its block in memory, so a batch is bounded by the stretch of
	// the shard that it spans and not by the records picked from it.
	const span, maxBytes = 1024, 1 << 20
	return func(yield func(batch) bool) {
		var b batch
		for r, err := range records {
			if err != nil && !errors.Is(err, fault.ErrDamaged) || ctx.Err() != nil {
				yield(batch{err: cmp.Or(ctx.Err(), err)})
				return
			}
			if b.err = cmp.Or(b.err, err); r == nil {
				continue
			}
			if len(b.records) > 0 && (r.Seq-b.records[0].Seq >= span || b.bytes >= maxBytes) {
				if !yield(b) {
					return
				}
				b = batch{records: make([]*objects.Record, 0, len(b.records))}
			}
			b.records, b.bytes = append(b.records, r), b.bytes+len(r.Content)
		}
		yield(b)
	}
}

func (x *Index) survey(shard string, records []*objects.Record, terms *words.Terms) *Survey {
	s, c := &Survey{Shard: shard}, words.NewCounter(terms)
	for _, r := range records {
		text := Searched(r)
		if text == nil {
			continue
		}
		hits, length := c.CountJSON(s.Hits, text)
		if s.Texts, s.Words = s.Texts+1, s.Words+uint64(length); len(hits) > len(s.Hits) {
			s.Hits = hits
			s.Candidates = append(s.Candidates, Candidate{r.Seq, r.Time.UnixMicro(), uint64(x.sealer().gist(r, text)), length, uint32(len(hits))})
		}
	}
	s.Candidates, s.Hits = slices.Clone(s.Candidates), slices.Clone(s.Hits) // without spare room
	return s
}
