package index

import (
	"bytes"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// A name is something by which an entry is looked up, after one of these.
const (
	changes    = "changes "
	supersedes = "supersedes "
	// endsAs goes before a result's outcome, unless that is ok.
	endsAs = "ends as "
	// actsAs goes before the action of an intent, and names its results in the same part too.
	actsAs = "acts as "
	// answersEarlier is by itself the name of the other results.
	answersEarlier = "answers earlier"
)

func namesOf(r *objects.Record) []string {
	if change, ok := shape.ParseFileChange(r); ok {
		return namesOfChange(change)
	}
	if r.Type == shape.TypeResult {
		if outcome := shape.ParseResult(r.Content).Outcome; outcome != shape.OK {
			return prefixed(endsAs, outcome)
		}
	}
	if shape.IsMemory(r.Type) && bytes.Contains(r.Content, []byte(`"supersedes"`)) {
		content, _ := shape.ParseMemory(r)
		return prefixed(supersedes, content.Supersedes...)
	}
	return nil
}

func namesOfChange(c shape.FileChange) []string { return prefixed(changes, c.Path, c.From) }

func prefixed(kind string, texts ...string) (names []string) {
	for _, text := range texts {
		if text != "" {
			names = append(names, kind+text)
		}
	}
	return names
}

// actionRows pairs results with their intents, which come later.
type actionRows struct {
	waiting map[objects.ID][]uint32
	byName  map[string][]uint32
}

func (a *actionRows) add(r *objects.Record, action string, row uint32) {
	if intent, ok := shape.IntentOf(r); ok {
		a.waiting[intent] = append(a.waiting[intent], row)
	} else if r.Type == shape.TypeIntent {
		name := actsAs + action
		a.byName[name] = append(append(a.byName[name], a.waiting[r.ID]...), row)
		delete(a.waiting, r.ID)
	}
}

func (a *actionRows) addTo(names dictionaryWriter) {
	for _, rows := range a.waiting {
		a.byName[answersEarlier] = append(a.byName[answersEarlier], rows...)
	}
	for name, rows := range a.byName {
		slices.Sort(rows)
		for _, row := range rows {
			names.add([]byte(name), row)
		}
	}
}

// Changes yields the file changes of a shard, or with "" of all, that have one of the
// paths as their own or as the one before a rename. They come as from a log, oldest
// first within each shard, and a shard before its successors.
func (x *Index) Changes(ctx context.Context, shard string, paths ...string) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		groups, err := trail.Histories(x.source, shard)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, group := range groups {
			for _, name := range slices.Backward(group) {
				for r, err := range x.named(ctx, name, 0, []string{shape.TypeFileChange}, prefixed(changes, paths...)) {
					if !yield(r, trail.Reworded(shard, err)) {
						return
					}
				}
			}
		}
	}
}

// Replacements yields a shard's memory records, from a seq on, that supersede one of the given.
func (x *Index) Replacements(ctx context.Context, shard string, from uint64, ids ...string) view.Records {
	return x.named(ctx, shard, from, []string{shape.TypeFact, shape.TypeHypothesis, shape.TypeInference, shape.TypeDecision}, prefixed(supersedes, ids...))
}

// named yields the records that have one of the names, which only those types can have.
func (x *Index) named(ctx context.Context, shard string, from uint64, types, names []string) view.Records {
	sought := map[string]bool{}
	for _, name := range names {
		sought[name] = true
	}
	q := chain.Query{Types: types, Match: func(r *objects.Record) bool {
		return r.Seq >= from && slices.ContainsFunc(namesOf(r), func(name string) bool { return sought[name] })
	}}
	recordsOf := func(st *view.Stretch) view.Records {
		var seqs []uint64
		if x.consult(ctx, st, false, func(p *part) (err error) { seqs, err = p.seqsOf(names); return err }) {
			return verify.Pick(x.source, shard, seqs)
		}
		return x.scan(st, q)
	}
	return func(yield func(*objects.Record, error) bool) {
		stretches, err := x.stretches(shard)
		if err != nil {
			yield(nil, err)
			return
		}
		stretches = slices.DeleteFunc(stretches, func(st *view.Stretch) bool { return st.To != 0 && st.To <= from })
		for records := range parallel.Map(slices.Values(stretches), weigh, recordsOf) {
			if err := ctx.Err(); err != nil {
				yield(nil, err)
				return
			}
			for r, err := range records {
				if (r == nil || q.Matches(r)) && !yield(r, err) {
					return
				}
			}
		}
	}
}

// seqsOf returns, in order, the entries of a whole part that have one of the names.
func (p *part) seqsOf(names []string) (seqs []uint64, _ error) {
	for _, name := range names {
		list, err := p.lookUp(p.names, name)
		if err != nil {
			return nil, err
		}
		for list.next() {
			seqs = append(seqs, p.stretch.To-1-list.row)
		}
	}
	slices.Sort(seqs)
	return slices.Compact(seqs), nil
}
