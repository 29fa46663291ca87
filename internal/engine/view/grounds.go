package view

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// This file owns one rule: a reader believes an entry only if links lead from it to a
// valid signature in its block, by a key that the journal lets sign it.

// ErrUnverified is in the error that comes with a record whose Unverified is set.
// That error is of class ErrDamaged too.
var ErrUnverified = errors.New("not verified")

// verified returns a record with the error that keeps a careless caller from using it.
func verified(r *objects.Record) (*objects.Record, error) {
	if r == nil || r.Unverified == "" {
		return r, nil
	}
	return r, fault.Damaged("shard %q: entry %d is %w: %s", r.Shard, r.Seq, ErrUnverified, r.Unverified).
		WithHint("see what still stands with: dsm verify --shard %s", r.Shard)
}

// Records is what [store.Store.Log] yields.
type Records = iter.Seq2[*objects.Record, error]

// Doubts lets a caller read on past unverified records, and keeps count of them.
type Doubts struct {
	Count int
	first error
}

// Note takes what a reader gave, and returns the error unless that is only for the mark.
func (d *Doubts) Note(r *objects.Record, err error) error {
	if err == nil || r == nil || r.Unverified == "" {
		return err
	}
	d.Count, d.first = d.Count+1, cmp.Or(d.first, err)
	return nil
}

// Join adds what another reader has noted.
func (d *Doubts) Join(other Doubts) {
	d.Count, d.first = d.Count+other.Count, cmp.Or(d.first, other.first)
}

// Marked yields unverified records as it does others, for a caller that shows the mark.
func (d *Doubts) Marked(records Records) Records {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range records {
			if !yield(r, d.Note(r, err)) {
				return
			}
		}
	}
}

// Withheld leaves unverified records out.
func (d *Doubts) Withheld(records Records) Records {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range d.Marked(records) {
			if (r == nil || r.Unverified == "") && !yield(r, err) {
				return
			}
		}
	}
}

// Err returns one error for all the unverified records, or nil if there was none.
func (d *Doubts) Err() error {
	if d.Count > 1 {
		return fmt.Errorf("%w (and %d more)", d.first, d.Count-1)
	}
	return d.first
}

// grounds is what a read holds one shard's entries to.
type grounds struct {
	s       *View
	journal *Replayed
	// atStart is the shard as the journal had it when the read began, and shard as it has it now.
	atStart, shard journal.ShardState
	// key was asked about last. It counts below limit, and beyond says why not further.
	key    string
	limit  uint64
	beyond error
}

// checking returns a scope whose records are held to their signatures.
func (v *View) checking(known *Replayed, sc Scope) Scope {
	shard := known.Shard(sc.Shard)
	sc.grounds = &grounds{s: v, journal: known, atStart: shard, shard: shard}
	return sc
}

// decodingOf returns how to decode a scope for a query.
func (v *View) decodingOf(sc Scope, q *chain.Query) *chain.Decoding {
	var identity objects.ID
	if sc.grounds != nil && sc.Shard != journal.Shard && sc.grounds.journal.Identity.Signed {
		identity = sc.grounds.journal.Identity.ID
	}
	return v.Files.Reading(sc.Shard, q, sc.grounds != nil, identity)
}

// refresh reports whether the journal has moved since it was read, and reads it again if so.
func (g *grounds) refresh() (bool, error) {
	stamps, err := JournalStamps(g.s.Files)
	if err != nil || g.journal.Current(stamps) {
		return false, err
	}
	known, err := g.s.provenJournal()
	if err == nil {
		g.journal, g.shard, g.key = known, known.Shard(g.atStart.Name), ""
	}
	return true, err
}

// mark sets Unverified on those of a frame's records that fail.
func (g *grounds) mark(f *chain.Frame) error {
	for looks := 1; len(f.Records) > 0; looks++ {
		failed, err := g.judge(f)
		if err != nil || !failed || looks == MaxLooks {
			return err
		}
		// The key may be newer than the journal that was read.
		if moved, err := g.refresh(); err != nil || !moved {
			return err
		}
		if err := g.overtaken(); err != nil {
			return err
		}
	}
	return nil
}

func (g *grounds) judge(f *chain.Frame) (failed bool, err error) {
	if g.shard.Name == journal.Shard {
		return g.judgeJournal(f)
	}
	sound, contradicted, signatures := g.journal.Err() == nil, g.contradicted(f), f.Signed
	var vouched seqs.Span
	for _, r := range f.Records {
		for len(signatures) > 0 && signatures[0].To <= r.Seq {
			signatures = signatures[1:]
		}
		reached := len(signatures) > 0 && signatures[0].From <= r.Seq
		switch r.Unverified = ""; {
		case !sound:
			r.Unverified = "the journal does not verify, so its signer is in doubt"
		case !g.journal.Identity.Signed && r.Key != "":
			r.Unverified = "it names a key, in an unsigned repository"
		case g.journal.Identity.Signed && r.Seq >= g.authority(r.Key):
			r.Unverified = g.beyond.Error()
		case g.journal.Identity.Signed && reached && !signatures[0].Valid:
			r.Unverified = "its signature is not valid"
		case r.Seq < contradicted:
			r.Unverified = "the journal records another entry here"
		case g.journal.Identity.Signed && !reached:
			if r.Seq >= vouched.To {
				if vouched, err = g.vouchedAfter(f, r.Seq); err != nil {
					return false, err
				}
			}
			if r.Seq < vouched.From {
				r.Unverified = "no signature covers it"
			}
		}
		failed = failed || r.Unverified != ""
	}
	return failed, nil
}

func (g *grounds) authority(key string) (limit uint64) {
	if key == "" {
		g.key, g.limit, g.beyond = "", 0, errors.New("it names no key, in a signed repository")
	} else if key != g.key {
		public, _ := keys.ParsePublic(key)
		g.key = key
		g.limit, g.beyond = g.journal.Authority(public, g.shard.Name)
	}
	return g.limit
}

// contradicted returns the seq below which a frame is not what the journal recorded.
func (g *grounds) contradicted(f *chain.Frame) (end uint64) {
	for _, claim := range [...]journal.Mark{{Size: 1, Tip: g.shard.First}, g.shard.Reached} {
		if id, held := f.IDBefore(claim.Size); held && !claim.Tip.IsZero() && id != claim.Tip {
			end = max(end, claim.Size)
		}
	}
	return end
}

// vouchedAfter returns the first run that ends after seq and that a truncation left
// without its signature, for which the record then stands in.
func (g *grounds) vouchedAfter(f *chain.Frame, seq uint64) (seqs.Span, error) {
	vouches := func(left journal.Mark) bool {
		id, held := f.IDBefore(left.Size)
		return held && id == left.Tip && left.Size > seq
	}
	if vouches(g.shard.Vouched) {
		if run := f.RunBefore(g.shard.Vouched.Size, 0); run.From <= seq || g.shard.Truncations == 1 {
			return run, nil
		}
	}
	if g.shard.Truncations > 1 {
		known, err := g.s.RecentJournal()
		if err != nil {
			return seqs.Span{}, err
		}
		for _, claim := range known.History(g.shard.Name).Claims {
			if claim.Vouches && vouches(claim.Mark) {
				return f.RunBefore(claim.Size, 0), nil
			}
		}
	}
	return seqs.Span{From: seqs.Unbounded, To: seqs.Unbounded}, nil
}

// judgeJournal asks a replay, since who may sign a record depends on all before it.
func (g *grounds) judgeJournal(f *chain.Frame) (failed bool, err error) {
	if g.journal.IDs == nil {
		known, err := g.s.FullJournal()
		if err != nil {
			return false, err
		}
		g.journal = known
	}
	c, ids := g.journal.Check, g.journal.IDs
	for _, r := range f.Records {
		if r.Unverified = ""; !c.Result.Stands(r.Seq) || uint64(len(ids)) == c.Next && ids[r.Seq] != r.ID {
			r.Unverified, failed = "it is not among the journal's records that stand", true
		}
	}
	return failed, nil
}

// ErrOvertaken is in the error of a read that an admin's act got in the way of. It
// has no class, since it says nothing of the evidence.
var ErrOvertaken = errors.New("while it was read; run it again")

func overtakenBy(act, shard string) error {
	return fmt.Errorf("shard %q was %s %w", shard, act, ErrOvertaken)
}

// overtaken fails if the journal, as last read, has removed entries since the read began.
func (g *grounds) overtaken() error {
	switch {
	case g.shard.Truncations != g.atStart.Truncations:
		return overtakenBy("truncated", g.shard.Name)
	case g.shard.Pruned && (!g.atStart.Pruned || g.s.isPruned(g.shard.Name)):
		return overtakenBy("pruned", g.shard.Name)
	}
	return nil
}

// explain returns what a reader should make of damage that it has met.
func (g *grounds) explain(damage error) error {
	if !errors.Is(damage, fault.ErrDamaged) {
		return damage
	}
	if _, err := g.refresh(); err != nil {
		return err
	}
	if err := g.overtaken(); err != nil {
		return err
	}
	return damage
}

// Watcher serves a reader that goes over shards more than once.
type Watcher []*grounds

// Watch notes how some shards stand now.
func (v *View) Watch(shards ...string) (w Watcher, err error) {
	known, err := v.provenJournal()
	if err != nil {
		return nil, err
	}
	for _, shard := range shards {
		w = append(w, v.checking(known, Scope{Shard: shard}).grounds)
	}
	return w, nil
}

// Explain returns the damage, unless a truncation or a prune since [View.Watch] accounts for it.
func (w Watcher) Explain(damage error) error {
	for _, g := range w {
		damage = g.explain(damage)
	}
	return damage
}

// Listed rewords an error from a shard that was at hand a moment ago: if that is
// pruned now, the prune has overtaken the reader.
func Listed(err error) error {
	if shard, pruned := errors.AsType[prunedShard](err); pruned {
		return overtakenBy("pruned", string(shard))
	}
	return err
}

// PrunedShards returns the shards that a search of all passes over, wholly or in part.
func (v *View) PrunedShards() (names []string, err error) {
	known, err := v.provenJournal()
	if err != nil {
		return nil, err
	}
	names = known.Shards()
	err = eachShard(v, len(names), func(i int) error {
		shard := known.Shard(names[i])
		gone, err := v.PrunedAway(shard)
		part, partErr := v.keptPart(shard)
		if !gone && part == 0 || v.Files.LeavesOut(shard.Name) {
			names[i] = ""
		}
		return errors.Join(err, partErr)
	})
	if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); err != nil || len(names) == 0 {
		return nil, err
	}
	return names, nil
}
