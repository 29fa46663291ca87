package index

import (
	"cmp"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Orphans yields the intents that no result answers, newest first within each
// shard. An empty shard or session means all. Unverified records are noted in doubts.
func (x *Index) Orphans(shard, session string, doubts *view.Doubts) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		o := &orphanSearch{Index: x, chosen: chain.Query{Session: session}, doubts: doubts}
		groups, err := trail.Histories(x.source, shard)
		if err = cmp.Or(err, verify.Alias(x.source, &o.chosen)); err != nil {
			yield(nil, err)
			return
		}
		for _, group := range groups {
			o.answered = map[digest]bool{}
			for _, name := range group {
				for orphan, err := range o.inShard(name) {
					// An unreadable result would make an orphan of its intent.
					if !yield(orphan, trail.Reworded(shard, err)) || err != nil {
						return
					}
				}
			}
		}
		if session != "" && !o.sessionFound {
			yield(nil, trail.NoSession(session))
		}
	}
}

// orphanSearch goes newest first, so it holds only the results of actions that were under way together.
type orphanSearch struct {
	*Index
	chosen       chain.Query
	doubts       *view.Doubts
	answered     map[digest]bool
	sessionFound bool
}

func (o *orphanSearch) inShard(shard string) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		stretches, err := o.since(shard)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, st := range slices.Backward(stretches) {
			for orphan, err := range o.inStretch(st) {
				if !yield(orphan, err) {
					return
				}
			}
		}
	}
}

// since returns a shard's stretches from the session's first entry on. A result need
// not carry its intent's session, so all that follows counts.
func (o *orphanSearch) since(shard string) ([]*view.Stretch, error) {
	if o.chosen.Session == "" {
		return o.stretches(shard)
	}
	for first, err := range o.source.Log(shard, o.chosen) {
		if first == nil {
			return nil, err
		}
		o.sessionFound = true
		stretches, err := o.stretches(shard)
		stretches = slices.DeleteFunc(stretches, func(st *view.Stretch) bool { return spanOf(st).To <= first.Seq })
		if len(stretches) > 0 && !o.keeps(stretches[0]) {
			stretches[0].From = first.Seq
		}
		return stretches, err
	}
	return nil, nil
}

func (o *orphanSearch) inStretch(st *view.Stretch) view.Records {
	if p := o.open(st); p != nil {
		if seqs, err := o.inPart(p); err == nil && len(seqs) == 0 {
			return func(func(*objects.Record, error) bool) {}
		} else if err == nil {
			q := chain.Picking(seqs)
			q.NewestFirst = true
			return o.doubts.Marked(o.source.Log(st.Shard, q))
		}
	}
	return func(yield func(*objects.Record, error) bool) {
		// Every type is read: "no orphan" must not rest on a forged shard that has no intent.
		for r, err := range o.doubts.Marked(o.scan(st, chain.Query{NewestFirst: true, NeedsBody: func([]byte) bool { return false }})) {
			if err != nil {
				yield(nil, err)
				return
			}
			if intent, ok := shape.IntentOf(r); ok {
				o.answered[o.sealer().digest(intent[:])] = true
			} else if r.Type != shape.TypeIntent {
				continue
			} else if id := o.sealer().digest(r.ID[:]); o.answered[id] {
				delete(o.answered, id)
			} else if o.chosen.InSession(&r.Entry) && !yield(r, chain.ParseBody(r)) {
				return
			}
		}
	}
}

// inPart returns the orphans' seqs in order. If it fails it has changed nothing.
func (o *orphanSearch) inPart(p *part) (seqs []uint64, _ error) {
	s, err := p.summary()
	if err != nil {
		return nil, err
	}
	rows, err := p.rows()
	if err != nil {
		return nil, err
	}
	var settled []digest
	for rows.next() {
		switch {
		case rows.Type != shape.TypeIntent:
		case o.answered[rows.id]:
			settled = append(settled, rows.id)
		case rows.Outcome == "" && o.chosen.InSession(&objects.Entry{SessionID: rows.Session}):
			seqs = append(seqs, rows.Seq)
		}
	}
	if rows.bad {
		return nil, errBadPart
	}
	for _, id := range settled {
		delete(o.answered, id)
	}
	for id := range s.answers {
		o.answered[id] = true
	}
	slices.Reverse(seqs)
	return seqs, nil
}
