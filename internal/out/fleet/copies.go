package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// This file owns one rule: how the copies of a repository stand to one another. The
// latest journal that verifies speaks for all. A copy counts as far as no truncation
// that it has missed cuts it, and up to there it must hold the same entries as the others.

// keptOpen is how many copies of a repository stay open during a visit. The rest are opened for each read.
const keptOpen = 8

// replica is a copy as it was when the visit began.
type replica struct {
	*place
	kept    verify.Source
	release func() error

	// sound says that its journal verifies, and trusted that a key which was given is in its lineage.
	sound, trusted bool
	// home says that it is neither a mirror nor a tar file.
	home bool
	// shards has the journal too.
	shards    map[string]view.ShardInfo
	cuts      map[string][]journal.Cut
	erased    map[string][]verdict.Range
	omissions string
}

func (c *replica) with(work func(verify.Source) error) error {
	if c.kept != nil {
		return work(c.kept)
	}
	return c.read(asItIs, work)
}

// survey returns the copy's journal. That is read last, so that it knows the keys of all the entries.
func (c *replica) survey(src verify.Source) (*view.Replayed, error) {
	infos, err := src.Shards()
	if err != nil {
		return nil, err
	}
	known, err := src.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	c.cuts, c.erased = map[string][]journal.Cut{}, map[string][]verdict.Range{}
	c.shards = map[string]view.ShardInfo{journal.Shard: {Name: journal.Shard, Entries: known.At.Size}}
	for _, info := range infos {
		c.shards[info.Name] = info
	}
	for _, shard := range append(known.Shards(), journal.Shard) {
		c.cuts[shard] = known.History(shard).Cuts
		if c.erased[shard], err = src.Reader().Withheld(known.State, shard); err != nil {
			return nil, err
		}
	}
	c.sound, c.omissions, c.home = known.Err() == nil, source.Omissions(src), !c.packed && c.far == nil && src.Reader().MirrorFS == nil
	return known, known.Err()
}

// outranks compares journals. One that was cut may be the shorter and still the later. One
// that lacks the trusted key is from before a rotation, or the work of the old key's thief.
func (c *replica) outranks(other *replica) bool {
	if c.trusted != other.trusted {
		return c.trusted
	}
	lastCut := func(c *replica) (at time.Time) {
		if cuts := c.cuts[journal.Shard]; len(cuts) > 0 {
			at = cuts[len(cuts)-1].Time
		}
		return at
	}
	return cmp.Or(lastCut(c).Compare(lastCut(other)), cmp.Compare(c.shards[journal.Shard].Entries, other.shards[journal.Shard].Entries)) > 0
}

// entryAt returns an entry without its body, if it verifies.
func (c *replica) entryAt(shard string, seq uint64) (entry objects.Record, err error) {
	err = c.with(func(src verify.Source) error {
		for r, err := range src.Log(shard, chain.Query{From: seq, To: seq + 1}) {
			if err == nil {
				entry.ID, entry.Entry = r.ID, r.Entry
			}
			return err
		}
		return fault.Damaged("shard %q has lost entry %d", shard, seq)
	})
	return entry, err
}

// holding is the start of a shard that a copy has, and that still counts.
type holding struct {
	*replica
	size uint64
	// doubtful says that its ends do not verify, by its own journal or by the latest.
	doubtful bool
}

// The codes of the findings on two copies that have forked, a place that could not be read, and a key that leads to none.
const (
	CodeForked  = "copies_forked"
	CodeUnread  = "copy_unread"
	CodeMissing = "repository_missing"
)

// fork is the error for two copies that hold different entries, each validly signed.
type fork struct {
	places [2]string
	shard  string
	seq    uint64
}

func (f *fork) Unwrap() error { return fault.Damaged("").WithHint("%s", f.finding().Hint) }

func (f *fork) Error() string {
	return fmt.Sprintf("%s and %s have forked: they are copies of one repository, and hold two histories of shard %q, which differ at or before entry %d",
		slices.Min(f.places[:]), slices.Max(f.places[:]), f.shard, f.seq)
}

func (f *fork) finding() verdict.Finding {
	return verdict.Finding{Code: CodeForked, Message: f.Error(),
		Hint: "keep both as evidence; once you know which is right, move the other out of the fleet"}
}

// unite opens the copies and compares them. If no journal verifies, the union has only its problems.
func (r *Repository) unite() *union {
	u := &union{holdings: map[string][]holding{}, erased: map[string][]verdict.Range{}}
	for _, p := range r.copies {
		u.admit(&replica{place: p}, r.keys)
	}
	if u.latest == nil {
		return u
	}
	if err := u.openLatest(); err != nil {
		u.note(u.latest, "", err)
		return u
	}
	for _, c := range u.copies {
		// An erasure is an admin's signed word, whatever else is wrong with the copy that has it.
		if u.latest.trusted && !c.trusted {
			continue
		}
		for shard, erased := range c.erased {
			limit, _ := u.cutFrom(c, shard)
			u.erased[shard] = seqs.Union(u.erased[shard], seqs.Without(erased, seqs.Span{From: limit, To: seqs.Unbounded}))
		}
	}
	u.offer(u.latest, journal.Shard)
	for _, c := range u.copies {
		if !c.sound || c != u.latest && !u.agrees(u.holdings[journal.Shard][0], u.holdingOf(c, journal.Shard), journal.Shard) {
			continue
		}
		for shard, info := range c.shards {
			if shard != journal.Shard && !info.Pruned {
				u.offer(c, shard)
			}
		}
	}
	for shard := range u.holdings {
		u.settle(shard)
	}
	return u
}

func (u *union) admit(c *replica, trusted Keys) {
	var known *view.Replayed
	survey := func(src verify.Source) (err error) { known, err = c.survey(src); return err }
	var err error
	if u.copies = append(u.copies, c); len(u.copies) > keptOpen {
		err = c.read(unaltered, survey)
	} else if c.kept, c.release, err = hold(func(work func(verify.Source) error) error { return c.read(unaltered, work) }); err == nil {
		err = survey(c.kept)
	}
	if known != nil {
		trust, _ := view.TrustIn(known.State, trusted.Publics())
		c.trusted = trust == verdict.TrustPinned
	}
	if err != nil {
		u.note(c, "", err)
	} else if u.latest == nil || c.outranks(u.latest) {
		u.latest, u.journal = c, known
	}
}

// openLatest makes the union's reader. It is of no directory, so that no index of
// that one copy can stand in for the entries of all.
func (u *union) openLatest() (err error) {
	c := u.latest
	if c.kept == nil {
		if c.kept, c.release, err = hold(c.with); err != nil {
			return err
		}
	}
	u.reader = &verify.Reader{View: view.New(c.kept.Reader().Files, "", false)}
	u.reader.MirrorFS = c.kept.Reader().MirrorFS
	return nil
}

// missedCuts returns the truncations of a shard that a copy does not know of, oldest first.
func (u *union) missedCuts(c *replica, shard string) []journal.Cut {
	return slices.DeleteFunc(slices.Clone(u.latest.cuts[shard]), func(cut journal.Cut) bool {
		return slices.ContainsFunc(c.cuts[shard], func(own journal.Cut) bool { return own.Left == cut.Left && own.Time.Equal(cut.Time) })
	})
}

// cutFrom returns the seq from which truncations that a copy has missed cut a shard, and
// the most entries that any of them says the shard had.
func (u *union) cutFrom(c *replica, shard string) (limit, had uint64) {
	limit = seqs.Unbounded
	for _, cut := range u.missedCuts(c, shard) {
		limit, had = min(limit, cut.NewSize), max(had, cut.OldSize)
	}
	return limit, had
}

// holdingOf also notes a copy that has lost more to a truncation than that puts on record.
func (u *union) holdingOf(c *replica, shard string) holding {
	info := c.shards[shard]
	limit, had := u.cutFrom(c, shard)
	if info.Problem != "" {
		u.note(c, shard, fault.Damaged("%s", info.Problem))
	} else if info.Entries > max(limit, had) {
		u.note(c, shard, &fork{[2]string{u.latest.name, c.name}, shard, had})
	}
	h := holding{c, min(info.Entries, limit), info.Problem != ""}
	if c != u.latest && shard != journal.Shard && !h.doubtful && h.size > 0 {
		tip, err := c.entryAt(shard, h.size-1)
		if err == nil {
			_, err = u.authority(&tip)
		}
		if h.doubtful = err != nil; h.doubtful {
			u.note(c, shard, err)
		}
	}
	return h
}

// authority returns the seq from which the latest journal no longer lets an entry's key sign, and fails if the entry is past that.
func (u *union) authority(r *objects.Record) (limit uint64, _ error) {
	if !u.journal.Identity.Signed {
		return seqs.Unbounded, nil
	}
	public, _ := keys.ParsePublic(r.Key)
	limit, beyond := u.journal.Authority(public, r.Shard)
	if r.Seq < limit {
		return limit, nil
	}
	return limit, fault.Damaged("shard %q: entry %d does not count by the later journal of %s: %s", r.Shard, r.Seq, u.latest.name, beyond.Error())
}

func (u *union) offer(c *replica, shard string) {
	u.holdings[shard] = append(u.holdings[shard], u.holdingOf(c, shard))
}

// settle puts first the longest holding of a shard whose ends verify and that the journal
// bears out, and drops those that have forked from it.
func (u *union) settle(shard string) {
	doubt := func(h holding) int {
		if h.doubtful {
			return 1
		}
		return 0
	}
	all := slices.DeleteFunc(u.holdings[shard], func(h holding) bool { return !u.borneOut(h, shard) })
	slices.SortStableFunc(all, func(a, b holding) int {
		return cmp.Or(cmp.Compare(doubt(a), doubt(b)), cmp.Compare(b.size, a.size))
	})
	if len(all) == 0 {
		delete(u.holdings, shard)
		return
	}
	u.holdings[shard] = append(all[:1], slices.DeleteFunc(all[1:], func(h holding) bool { return !u.agrees(all[0], h, shard) })...)
}

// borneOut holds an older copy to the latest journal, which may be all that is left of a shard.
func (u *union) borneOut(h holding, shard string) bool {
	if h.replica == u.latest {
		return true
	}
	claims := u.journal.History(shard).Claims
	at, _ := slices.BinarySearchFunc(claims, h.size+1, func(c journal.Claim, size uint64) int { return cmp.Compare(c.Size, size) })
	if known := u.journal.Shard(shard); known.Phase.Reached(journal.Sealed) && h.size > known.Final && !h.doubtful {
		u.note(h.replica, shard, &fork{[2]string{u.latest.name, h.name}, shard, known.Final})
		return false
	}
	return at == 0 || u.holds(h, shard, claims[at-1].Mark, u.latest)
}

// agrees reports false only for a fork. What does not verify is noted, and proves none.
func (u *union) agrees(first, h holding, shard string) bool {
	size := min(first.size, h.size)
	if size == 0 {
		return true
	}
	entry, err := first.entryAt(shard, size-1)
	if err != nil {
		u.note(first.replica, shard, err)
		return true
	}
	return u.holds(h, shard, journal.Mark{Size: size, Tip: entry.ID}, first.replica)
}

func (u *union) holds(h holding, shard string, mark journal.Mark, says *replica) bool {
	entry, err := h.entryAt(shard, mark.Size-1)
	if err == nil && entry.ID != mark.Tip {
		u.note(h.replica, shard, &fork{[2]string{says.name, h.name}, shard, mark.Size - 1})
		return false
	} else if err != nil {
		u.note(h.replica, shard, err)
	}
	return true
}
