package index

import (
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Guide has a query pass over what the parts rule out, for one reading. Its Match must
// look only at labels so far. If the caller is going to keep only the changes of some
// files, or the results with some outcomes, it names those.
func (x *Index) Guide(q *chain.Query, files, outcomes []string) error {
	if q.Session != "" { // which the packs' own indexes find
		return nil
	}
	if err := verify.Alias(x.source, q); err != nil {
		return err
	}
	g := &guide{x: x, labels: labelFilter{query: *q}, shards: map[string]*guided{}, names: prefixed(changes, files...)}
	labels := &g.labels.query
	labels.From, labels.To, labels.Since, labels.Until, labels.Grep = 0, 0, time.Time{}, time.Time{}, ""
	if g.names == nil && !slices.Contains(outcomes, shape.OK) {
		g.names = prefixed(endsAs, outcomes...)
	}
	if g.names != nil || g.labels.filters() {
		q.Guide = g.spans
	}
	return nil
}

// GuideToActions has a query pass over, for one reading, what the parts show to be neither
// an intent of the actions nor a result of one.
func (x *Index) GuideToActions(q *chain.Query, actions []string) {
	if q.Session == "" && !slices.Contains(actions, "") {
		q.Guide = (&guide{x: x, shards: map[string]*guided{}, names: append(prefixed(actsAs, actions...), answersEarlier)}).spans
	}
}

// Guided returns a source whose Log passes over the entries that the parts show to be of other types.
func Guided(source verify.Source) verify.Source { return guidedSource{source, Using(source)} }

type guidedSource struct {
	verify.Source
	x *Index
}

func (s guidedSource) Log(shard string, q chain.Query) view.Records {
	byType := chain.Query{Session: q.Session, Types: q.Types}
	if q.Guide == nil && s.x.Guide(&byType, nil, nil) == nil {
		q.Guide = byType.Guide
	}
	return s.Source.Log(shard, q)
}

// guide goes by names if it has any, and else by labels.
type guide struct {
	x      *Index
	names  []string
	labels labelFilter
	shards map[string]*guided
}

// guided is a shard, and what was found in the stretch that was asked about last.
type guided struct {
	stretches []*view.Stretch
	current   *view.Stretch
	found     []seqs.Span
}

func (g *guide) spans(shard string, within seqs.Span, backwards bool) iter.Seq[seqs.Span] {
	return func(yield func(seqs.Span) bool) {
		s := g.shards[shard]
		if s == nil {
			stretches, err := g.x.stretches(shard)
			if err != nil { // which reading it all tells of
				stretches = []*view.Stretch{{Shard: shard}}
			}
			s = &guided{stretches: stretches}
			g.shards[shard] = s
		}
		for _, st := range inOrder(s.stretches, backwards) {
			if whole := spanOf(st); whole.To <= within.From || whole.From >= within.To {
				continue
			}
			if s.current != st {
				s.current, s.found = st, g.search(st)
			}
			for _, span := range inOrder(s.found, backwards) {
				if span = (seqs.Span{From: max(span.From, within.From), To: min(span.To, within.To)}); span.From < span.To && !yield(span) {
					return
				}
			}
		}
	}
}

func inOrder[T any](list []T, backwards bool) iter.Seq2[int, T] {
	if backwards {
		return slices.Backward(list)
	}
	return slices.All(list)
}

func spanOf(st *view.Stretch) seqs.Span {
	if st.To == 0 {
		return seqs.Span{From: st.From, To: seqs.Unbounded}
	}
	return seqs.Span{From: st.From, To: st.To}
}

// search returns, in order, the spans of a stretch that must be read.
func (g *guide) search(st *view.Stretch) (spans []seqs.Span) {
	// About a block. Reading across such a gap costs less than unpacking the block twice.
	const smallGap = 512
	p := g.x.open(st)
	if p == nil {
		return []seqs.Span{spanOf(st)}
	}
	found, err := g.seqsIn(p)
	if err != nil {
		return []seqs.Span{spanOf(st)}
	}
	for _, seq := range found {
		end := min(seq+2, st.To) // with the entry whose link vouches for it
		if n := len(spans); n > 0 && seq < spans[n-1].To+smallGap {
			spans[n-1].To = end
		} else {
			spans = append(spans, seqs.Span{From: seq, To: end})
		}
	}
	return spans
}

func (g *guide) seqsIn(p *part) (found []uint64, _ error) {
	if g.names != nil {
		return p.seqsOf(g.names)
	}
	rows, err := p.rows()
	if err != nil {
		return nil, err
	}
	passes := func(t trail.Traits) bool { return g.labels.passes(&trail.Fact{Traits: &t}, time.Time{}) }
	if !slices.ContainsFunc(rows.table, passes) {
		return nil, nil
	}
	for rows.next() {
		if g.labels.passes(&rows.Fact, time.Time{}) {
			found = append(found, rows.Seq)
		}
	}
	slices.Reverse(found)
	return found, rows.err()
}
