// Package index lists sessions, sums up entries, and finds files and words, without
// reading a whole trail.
//
// It keeps a part for each closed pack. A part holds the [trail.Fact] of each entry,
// and which entries have each name and word. What has no part is scanned, so an
// answer never depends on the index, and an entry that is shown is read and checked.
//
// Nobody can check a total, or that nothing was left out, by reading a few entries.
// So a part is believed only as far as this user's own reading of the pack would be:
//
//   - It is made only from entries that were all read and verified.
//   - It is sealed with a key of this user's, which is kept outside the repository.
//     Whoever lacks that can neither make one nor read a word of it.
//   - It holds a stamp of the pack's file and of what the journal said about the
//     entries, and names its signers. It is used only while all that stands.
//
// [Fsck] makes each part again and compares.
package index

import (
	"context"
	"sync"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// Index reads one source. It is safe for concurrent use.
type Index struct {
	source verify.Source
	builds bool
	sealer func() *sealer
}

// Using returns an index that uses the parts which are there, and writes nothing.
func Using(source verify.Source) *Index { return newIndex(source, false) }

// Building returns an index that also keeps the parts which it lacks, where it can write.
func Building(source verify.Source) *Index { return newIndex(source, true) }

func newIndex(source verify.Source, builds bool) *Index {
	return &Index{source: source, builds: builds, sealer: sync.OnceValue(func() *sealer { return newSealer(builds && source.Reader() != nil && source.Reader().HasParts()) })}
}

func (x *Index) stretches(shard string) ([]*view.Stretch, error) {
	if r := x.source.Reader(); r != nil {
		return r.Stretches(shard)
	}
	return []*view.Stretch{{Shard: shard}}, nil
}

// keeps reports whether a stretch can have a part on disk.
func (x *Index) keeps(st *view.Stretch) bool { return !st.Stamp.IsZero() && x.sealer().name != "" }

// buildWeight lets two or three parts be made at once, each of which reads on all cores.
const buildWeight = 5 << 20

func weigh(*view.Stretch) int { return buildWeight }

// open returns a stretch's part if that is on disk, and stands.
func (x *Index) open(st *view.Stretch) *part {
	if !x.keeps(st) {
		return nil
	}
	if p, err := x.sealer().open(st); err == nil && p.stands() {
		return p
	}
	return nil
}

// draft returns a place for a new part, or nil if none can be kept.
func (x *Index) draft(st *view.Stretch) *view.Draft {
	if !x.builds || !x.keeps(st) {
		return nil
	}
	draft, _ := st.NewDraft() // whoever cannot write scans
	return draft
}

// remake builds a part, and keeps it in the draft if there is one and every entry verified.
func (x *Index) remake(ctx context.Context, st *view.Stretch, draft *view.Draft, withWords bool) (*part, error) {
	defer draft.Discard()
	p, err := x.build(ctx, st, withWords)
	if err == nil && draft != nil && p.whole {
		_ = draft.Keep(x.sealer().name, x.sealer().seal(p)) // which costs only time
	}
	return p, err
}

// consult calls use with a stretch's part, which it makes if that can be kept. It
// reports false if the stretch must be scanned, which also tells of any damage.
func (x *Index) consult(ctx context.Context, st *view.Stretch, withWords bool, use func(*part) error) bool {
	if p := x.open(st); p != nil && (p.hasWords || !withWords) && use(p) == nil {
		return true
	}
	draft := x.draft(st)
	if draft == nil {
		return false
	}
	p, err := x.remake(ctx, st, draft, withWords)
	return err == nil && p.whole && use(p) == nil
}

// overlapping returns a query for a stretch and the entry before it, so that the link
// between two stretches is checked as any other. The caller passes over that entry.
func overlapping(st *view.Stretch, q chain.Query) chain.Query {
	q.From, q.To = max(st.From, 1)-1, st.To
	return q
}

// scan yields the records of a stretch that match.
func (x *Index) scan(st *view.Stretch, q chain.Query) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range x.source.Log(st.Shard, overlapping(st, q)) {
			if (r == nil || r.Seq >= st.From) && !yield(r, err) {
				return
			}
		}
	}
}
