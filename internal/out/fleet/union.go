package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// union is the copies of a repository as one source. It reads every copy and gives out
// each entry once, from any in which it verifies, so no copy can hide what another has.
// What fails in a copy is noted, and not yielded.
type union struct {
	copies  []*replica
	latest  *replica
	journal *view.Replayed
	reader  *verify.Reader
	// holdings has those of each shard, the one that leads first.
	holdings map[string][]holding
	// erased is what any copy knows to be.
	erased map[string][]verdict.Range

	mu       sync.Mutex
	problems map[[2]string]error
}

func (u *union) close() {
	for _, c := range u.copies {
		if c.release != nil {
			_ = c.release() // it was only read
		}
	}
}

// note keeps the first problem of each copy's shard, unless a later one is a fork.
func (u *union) note(c *replica, shard string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.problems == nil {
		u.problems = map[[2]string]error{}
	}
	if _, forked := errors.AsType[*fork](err); forked || u.problems[[2]string{c.name, shard}] == nil {
		u.problems[[2]string{c.name, shard}] = err
	}
}

func (u *union) noted() (problems []Problem) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(u.problems), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		problems = append(problems, Problem{key[0], u.problems[key]})
	}
	return problems
}

func (u *union) Reader() *verify.Reader { return u.reader }

func (u *union) Shards() (infos []view.ShardInfo, _ error) {
	for shard, holdings := range u.holdings {
		if info := holdings[0].shards[shard]; shard != journal.Shard {
			info.Entries, info.Lifecycle = holdings[0].size, string(u.journal.Shard(shard).Phase)
			infos = append(infos, info)
		}
	}
	for _, shard := range u.journal.Shards() {
		if known := u.journal.Shard(shard); known.Pruned && u.holdings[shard] == nil {
			infos = append(infos, view.ShardInfo{Name: shard, Entries: known.Reached.Size, Tip: known.Reached.Tip, PinStatus: verdict.PinnedOK, Lifecycle: string(known.Phase), Pruned: true})
		}
	}
	slices.SortFunc(infos, func(a, b view.ShardInfo) int { return cmp.Compare(a.Name, b.Name) })
	return infos, nil
}

// pruned returns the shards of which no copy has all.
func (u *union) pruned() []string {
	return slices.DeleteFunc(u.journal.Shards(), func(shard string) bool {
		known := u.journal.Shard(shard)
		return !known.Pruned || u.holdings[shard] != nil && u.holdings[shard][0].size >= known.Reached.Size
	})
}

// omissions says what each bundle keeps back, unless a whole copy is as far as any.
func (u *union) omissions() (notes []string) {
	for _, c := range u.copies {
		if c.omissions != "" && (c == u.latest || slices.ContainsFunc(slices.Collect(maps.Values(u.holdings)), func(all []holding) bool { return all[0].replica == c })) {
			notes = append(notes, c.name+": "+c.omissions)
		}
	}
	return notes
}

func (u *union) absence(shard string) error {
	if err := objects.CheckShardName(shard); err != nil {
		return err
	} else if u.journal.Shard(shard).Pruned {
		return view.PrunedError(shard)
	}
	return view.NoSuchShard(shard)
}

// unionBytes is what all the shards of a log may hold between them.
const unionBytes = 8 << 20

func (u *union) Log(shard string, q chain.Query) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		q, names := q, []string{shard}
		err := verify.Alias(u, &q)
		if shard == "" {
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(u.holdings)), objects.Reserved)
		} else if u.holdings[shard] == nil {
			err = u.absence(shard)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		last, backwards := q.Last, q.NewestFirst
		q.Last, q.NewestFirst = 0, backwards || last > 0
		lanes := make([]func() (*objects.Record, bool), len(names))
		for i, name := range names {
			lanes[i] = u.lane(name, q, unionBytes/len(names)).next
		}
		records := merge(lanes, func(a, b *objects.Record) bool {
			return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Shard, b.Shard)) < 0 != q.NewestFirst
		})
		if last > 0 {
			records = newest(records, last, !backwards)
		}
		for r := range records {
			if !yield(r, nil) {
				return
			}
		}
	}
}

// lane reads a shard a window of seqs at a time, from one copy after another.
type lane struct {
	*union
	shard  string
	q      chain.Query
	budget int
	left   seqs.Span
	width  uint64
	ready  []*objects.Record
	// counts gives the seq from which the latest journal no longer lets a key sign.
	counts map[string]uint64
}

func (u *union) lane(shard string, q chain.Query, budget int) *lane {
	end := slices.MaxFunc(u.holdings[shard], func(a, b holding) int { return cmp.Compare(a.size, b.size) }).size
	return &lane{union: u, shard: shard, q: q, budget: budget, left: seqs.Span{From: q.From, To: min(end, cmp.Or(q.To, end))}, width: 32, counts: map[string]uint64{}}
}

func (l *lane) next() (r *objects.Record, ok bool) {
	for len(l.ready) == 0 && l.left.From < l.left.To {
		l.refill()
	}
	if len(l.ready) == 0 {
		return nil, false
	}
	r, l.ready[0], l.ready = l.ready[0], nil, l.ready[1:]
	return r, true
}

func (l *lane) refill() {
	window, width := l.left, min(l.width, l.left.To-l.left.From)
	if l.q.NewestFirst {
		window.From = window.To - width
	} else {
		window.To = window.From + width
	}
	best := map[uint64]*objects.Record{}
	for _, h := range l.holdings[l.shard] {
		if err := h.with(func(src verify.Source) error { l.gather(h, src, &window, best); return nil }); err != nil {
			l.note(h.replica, l.shard, err)
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(best)) {
		// A body that is erased must not show through a filter either.
		if r := l.veiled(best[seq]); seq >= window.From && seq < window.To && (r == best[seq] || l.q.Matches(r)) {
			l.ready = append(l.ready, r)
		}
	}
	if l.width = window.To - window.From; l.width == width {
		l.width = min(4*width, 1<<40)
	}
	if l.q.NewestFirst {
		l.left.To = window.From
		slices.Reverse(l.ready)
	} else {
		l.left.From = window.To
	}
}

// gather adds what one copy has of the window, which it narrows to what the budget holds.
func (l *lane) gather(h holding, src verify.Source, window *seqs.Span, best map[uint64]*objects.Record) {
	const recordBytes = 512
	q, held := l.q, 0
	if q.From, q.To = window.From, min(window.To, h.size); q.From >= q.To {
		return
	}
	for r, err := range src.Log(l.shard, q) {
		if err = cmp.Or(err, l.revoked(h, r)); err != nil {
			l.note(h.replica, l.shard, err)
			continue
		}
		if other := best[r.Seq]; other == nil || other.ID == r.ID && other.Withheld && !r.Withheld {
			best[r.Seq] = chain.Detach(r)
		}
		if held += recordBytes + 2*len(r.RawBody); held > l.budget {
			if q.NewestFirst {
				window.From = r.Seq
			} else {
				window.To = r.Seq + 1
			}
			return
		}
	}
}

// revoked refuses an entry of an older copy whose key has since lost the right to it.
func (l *lane) revoked(h holding, r *objects.Record) error {
	if r == nil || h.replica == l.latest || r.Seq < l.counts[r.Key] {
		return nil
	}
	limit, err := l.authority(r)
	l.counts[strings.Clone(r.Key)] = limit
	return err
}

// veiled returns a record itself, unless it must lose its body.
func (u *union) veiled(r *objects.Record) *objects.Record {
	if r.Erased && !r.Withheld || !seqs.Has(u.erased[r.Shard], r.Seq) {
		return r
	}
	return &objects.Record{ID: r.ID, Entry: r.Entry, Erased: true}
}

func (u *union) Follow(context.Context, string, chain.Query) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		yield(nil, fault.Invalid("several copies of a repository cannot be followed at once"))
	}
}

// Resolve takes the furthest entry that a copy gives, since a REV may count from a shard's end.
func (u *union) Resolve(rev string) (*objects.Record, error) {
	var found *objects.Record
	var failure error
	for _, c := range u.copies {
		err := c.with(func(src verify.Source) error {
			r, err := src.Resolve(rev)
			if err == nil && slices.ContainsFunc(u.holdings[r.Shard], func(h holding) bool { return h.replica == c && r.Seq < h.size }) && (found == nil || r.Seq > found.Seq) {
				found = r
			}
			return err
		})
		if c == u.latest {
			failure = err
		}
	}
	if found != nil {
		for r, err := range u.Log(found.Shard, chain.Query{From: found.Seq, To: found.Seq + 1}) {
			return r, err
		}
	}
	return nil, cmp.Or[error](failure, fault.NotFound("no copy holds a sound entry %.80q", rev))
}
