package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"github.com/dsmlog/dsm/keys"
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
	if r == nil || h.replica == l.latest || !l.journal.Identity.Signed {
		return nil
	}
	if r.Seq < l.counts[r.Key] {
		return nil
	}
	public, _ := keys.ParsePublic(r.Key)
	limit, beyond := l.journal.Authority(public, l.shard)
	if l.counts[strings.Clone(r.Key)] = limit; r.Seq < limit {
		return nil
	}
	return fault.Damaged("shard %q: entry %d does not count by the later journal of %s: %v", l.shard, r.Seq, l.latest.name, beyond)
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

// Verify gives each shard the verdict of the copy that leads it, and fails if any copy does.
func (u *union) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	reports, err := u.verifyCopies(ctx, options)
	if err != nil {
		return nil, err
	}
	base := reports[u.latest]
	report := *base
	report.Status, report.Shards, report.LostEvents = base.Journal.Status, []*verdict.Shard{}, 0
	if base.Bundle != nil {
		report.Bundle = new(*base.Bundle)
		report.Bundle.LeftOut = slices.DeleteFunc(slices.Clone(base.Bundle.LeftOut), func(shard string) bool { return u.holdings[shard] != nil })
	}
	report.Findings, report.Unchecked = []verdict.Finding{}, slices.DeleteFunc(slices.Clone(base.Unchecked), func(s verdict.Subject) bool { return s != verdict.Signer && s != verdict.Attachments })
	names := slices.Clone(options.Shards)
	if len(names) == 0 {
		infos, _ := u.Shards()
		for _, info := range infos {
			names = append(names, info.Name)
		}
	}
	slices.SortFunc(names, view.CompareShards)
	for _, shard := range slices.Compact(names) {
		s := u.shardVerdict(shard, reports)
		if report.Add(s); s.Pruned || verify.Absent(s) || shard == journal.Shard {
			continue
		}
		if err := u.visit(shard, s.Total, options); err != nil {
			return nil, err
		}
	}
	if options.VisitJournal || slices.Contains(names, journal.Shard) {
		if err := u.visit(journal.Shard, u.journal.At.Size, options); err != nil {
			return nil, err
		}
	}
	for _, c := range u.copies {
		if own := reports[c]; own != nil && !own.OK() {
			f := own.AllFindings()[0]
			f.Message = fmt.Sprintf("%s: %s", c.name, f.Message)
			report.Fail(own.Status, f)
		}
	}
	for _, p := range u.noted() {
		if forked, is := errors.AsType[*fork](p.Err); is {
			report.Fail(verdict.Tampered, forked.finding())
		} else {
			report.Fail(verdict.Tampered, verdict.Finding{Code: "copy_unread", Message: p.String(), Hint: fault.Hint(p.Err)})
		}
	}
	return &report, ctx.Err()
}

func (u *union) verifyCopies(ctx context.Context, options verify.Options) (map[*replica]*verdict.Report, error) {
	if trust, _ := view.TrustIn(u.journal.State, options.Keys); trust == verdict.TrustPinned {
		options.Keys = []keys.Public{u.journal.Identity.Key} // which a copy from before a rotation knows too
	}
	named := options.Shards
	options.Visit, options.Progress = nil, nil
	reports := map[*replica]*verdict.Report{}
	for _, c := range u.copies {
		if len(named) > 0 {
			held := slices.DeleteFunc(slices.Clone(named), func(shard string) bool { return c.shards[shard].Name == "" })
			if options.Shards = append(held, journal.Shard); len(held) == 0 && c != u.latest {
				continue
			}
		}
		report, err := c.verify(ctx, options)
		switch {
		case c == u.latest && err != nil:
			return nil, err
		case c == u.latest && report.Journal == nil:
			return nil, fault.Damaged("%s changed while it was read", c.name)
		case err != nil:
			u.note(c, "", err)
		}
		reports[c] = report
	}
	return reports, nil
}

func (u *union) shardVerdict(shard string, reports map[*replica]*verdict.Report) *verdict.Shard {
	var best *verdict.Shard
	holdings := u.holdings[shard]
	if holdings == nil {
		holdings = []holding{{u.latest, 0}}
	}
	for _, h := range holdings {
		for _, s := range cmp.Or(reports[h.replica], new(verdict.Report)).AllShards() {
			if s.ID == shard && (best == nil || best.Status != verdict.OK && s.Status == verdict.OK) {
				if best = new(*s); s.Status == verdict.OK && !s.Pruned && h.size < s.Total { // the rest is cut, or newer than the visit
					best.Total, best.Verified, best.Standing = h.size, h.size, seqs.Without(slices.Clone(s.Standing), seqs.Span{From: h.size, To: seqs.Unbounded})
					best.Tip, _ = h.idAt(shard, max(h.size, 1)-1)
				}
			}
		}
	}
	if best == nil {
		best = verdict.NewShard(shard, reports[u.latest].Trust)
		best.Fail(verdict.Unpinned, verdict.Finding{Code: "shard_not_found", Message: u.absence(shard).Error()})
		return best
	}
	best.Truncations, best.Cuts = len(u.latest.cuts[shard]), nil
	for _, cut := range u.latest.cuts[shard] {
		best.Cuts = append(best.Cuts, cut.Cut)
	}
	if known := u.journal.Shard(shard); known.Pruned && best.Total < known.Reached.Size {
		best.PrunedRest = known.Reached.Size - best.Total
	}
	return best
}

func (u *union) visit(shard string, size uint64, options verify.Options) error {
	if options.Visit == nil || size == 0 {
		return nil
	}
	for r, err := range u.Log(shard, chain.Query{To: size, NeedsBody: options.NeedsBody}) {
		if err == nil {
			err = options.Visit(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
