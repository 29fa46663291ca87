package store

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Erasure is the bodies to destroy in one shard.
type Erasure struct {
	Shard   string
	Entries []verdict.Range
	// Copies recognizes them in quarantine, and Quarantined names the files there that lose something.
	Copies      *chain.Copies
	Quarantined []string
	// Records are the journal's, once it is carried out.
	Records []objects.ID
	// Override sets a least age aside. Archive has the entries, if the shard is pruned.
	Override bool
	Archive  *view.View

	// truncations guards the seqs, which a later truncation would give to other entries.
	truncations int
}

// NewErasure returns an erasure of entries as a state numbers them.
func NewErasure(state *journal.State, shard string, copies *chain.Copies, entries ...verdict.Range) *Erasure {
	return &Erasure{Shard: shard, Entries: entries, Copies: copies, truncations: state.Shard(shard).Truncations}
}

// Erase carries out erasures, on the record. After a failure, look for the bodies and
// erase again. It goes on past what damage makes it leave, and returns that as left.
func (s *Store) Erase(ctx context.Context, reason string, erasures ...*Erasure) (left, err error) {
	for _, e := range erasures {
		for step := range erasureSteps(e.Entries) {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			kept, err := s.eraseStep(e, step, reason)
			if err != nil {
				return nil, err
			}
			left = cmp.Or(left, kept)
		}
	}
	if _, err = s.RemoveOwedBlobs(); errors.Is(err, fault.ErrDamaged) {
		return errors.Join(left, err), nil
	}
	return left, err
}

// erasureSteps splits entries into runs of at most EraseSpan seqs. It yields one
// step even for none, to finish or scrub what an earlier erasure left.
func erasureSteps(entries []verdict.Range) iter.Seq[[]verdict.Range] {
	return func(yield func([]verdict.Range) bool) {
		var step []verdict.Range
		for _, r := range entries {
			for r.First <= r.Last {
				if len(step) > 0 && r.First >= step[0].First+chain.EraseSpan {
					if !yield(step) {
						return
					}
					step = nil
				}
				step = append(step, r)
				part := &step[len(step)-1]
				part.Last = min(r.Last, step[0].First+chain.EraseSpan-1)
				r.First = part.Last + 1
			}
		}
		yield(step)
	}
}

func (s *Store) eraseStep(e *Erasure, entries []verdict.Range, reason string) (left, err error) {
	err = s.AsAdmin(Exclusive, e.Shard, "erasure", func(a AdminTail) error {
		if a.State.Shard(e.Shard).Truncations != e.truncations {
			return fault.Refused("shard %q was truncated meanwhile", e.Shard).WithHint("run the erasure again")
		}
		// A rewrite that crashed may have left a copy.
		if err := s.SweepTemp(); err != nil {
			return err
		}
		// Recovering the shard may have put a torn write into quarantine since the plan.
		files, err := s.files.ScrubQuarantine(e.Shard, e.Copies, false)
		if err != nil || len(entries) == 0 && len(files) == 0 {
			return err
		}
		e.Quarantined = slices.Compact(slices.Sorted(slices.Values(append(files, e.Quarantined...))))
		if n := len(entries); n > 0 && a.PackSize > 0 && entries[n-1].Last >= a.PackFirst {
			if err := a.ClosePack(); err != nil {
				return err
			}
		}
		a.Close()
		record := &journal.Erasure{Shard: e.Shard, Mark: a.At, Entries: append([]verdict.Range{}, entries...), Reason: reason}
		ids, err := s.Record(a.Key, func(state *journal.State) ([]journal.Record, error) {
			guard, err := NewGuard(s.reader.View, e.Archive, state)
			if err == nil {
				guard.Override = e.Override
				record.Cleared, err = guard.Clear(e.Shard, entries)
			}
			return []journal.Record{record}, err
		})
		if err != nil {
			return err
		}
		id := ids[0]
		e.Records = append(e.Records, id)
		state, err := s.WritersJournal(s.reader.FullJournal)
		if err != nil {
			return err
		}
		s.rememberErasure(state, record, id)
		if left, err = s.Destroy(state, record, e.Copies); err != nil {
			return err
		}
		_, err = s.RecordOne(a.Key, &journal.Done{Shard: e.Shard, Intent: state.Shard(e.Shard).Pending.Seq})
		return err
	})
	return left, err
}

// Destroy does the work of a journaled erasure, and can be repeated from any
// point. Quarantine and blobs go before the bodies by which they are found. It
// passes over a damaged pack and returns that as left, since an erasure that
// stayed pending would stop the shard for good.
//
// planned, if at hand, has the selection: that cannot be journaled, for it may be the secret.
func (s *Store) Destroy(state *journal.State, r *journal.Erasure, planned *chain.Copies) (left, err error) {
	c := chain.NewCopies(nil, map[objects.ID]bool{})
	if planned != nil {
		c.Query, c.Spares, c.Places = planned.Query, planned.Spares, maps.Clone(planned.Places)
	}
	sc, err := s.reader.ScopeOf(state, r.Shard)
	if errors.Is(err, fault.ErrNotFound) { // pruned
		for _, entries := range r.Entries {
			for seq := entries.First; seq <= entries.Last && len(c.Places) < chain.EraseSpan; seq++ {
				c.Places[seq] = objects.ID{}
			}
		}
	} else if err != nil {
		return nil, err
	}
	ranges := func(yield func(seqs.Span, error) bool) {
		for i := 0; i < len(r.Entries) && r.Entries[i].First < sc.To; i++ {
			// Near neighbours are read together, so that no block is decoded twice.
			span := seqs.Span{From: r.Entries[i].First, To: r.Entries[i].Last + 1}
			for ; i+1 < len(r.Entries) && r.Entries[i+1].First < span.To+512; i++ {
				span.To = r.Entries[i+1].Last + 1
			}
			if !yield(span, nil) {
				return
			}
		}
	}

	for record, err := range s.reader.Unveiled().ReadRanges(sc, ranges, &chain.Query{Match: func(e *objects.Record) bool { return seqs.Has(r.Entries, e.Seq) }}) {
		if err == nil {
			c.Note(record)
		} else if !errors.Is(err, fault.ErrDamaged) {
			return nil, err
		}
	}
	// The first pass only gathers the blobs that quarantined bodies attach.
	if _, err := s.files.ScrubQuarantine(r.Shard, c, false); err != nil {
		return nil, err
	}
	if _, err := s.RemoveUnusedBlobs(state, chain.SortedIDs(c.Blobs), ""); err != nil {
		return nil, err
	}
	if err := s.files.RemoveQuarantinedBlobs(c.Blobs); err != nil {
		return nil, err
	}
	if _, err := s.files.ScrubQuarantine(r.Shard, c, true); err != nil {
		return nil, err
	}
	return s.blankPacks(r.Shard, r.Entries)
}

func (s *Store) blankPacks(shard string, entries []verdict.Range) (left, err error) {
	if err := s.RemoveLeftovers(shard); err != nil {
		return nil, err
	}
	l, err := s.files.ListPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range l.Closed {
		if !seqs.Overlaps(entries, seqs.Span{From: p.First, To: p.End}) {
			continue
		}
		err := s.files.WritePack(p, s.files.SoundFrames([]chain.PackName{p}, p.End, true, chain.Blanker(entries)))
		if errors.Is(err, fault.ErrDamaged) {
			left = fault.Damaged("the erasure is on record, but some bodies remain: %w", err).
				WithHint("%s; then erase again, by --grep if the entries were cut", chain.RepairHint(shard))
		} else if err != nil {
			return nil, err
		}
	}
	return left, s.files.DropStrayParts(shard, entries...)
}

// rememberErasure follows the journal's record. Failing to do so fails nothing.
func (s *Store) rememberErasure(state *journal.State, r *journal.Erasure, record objects.ID) {
	if err := local.EmptyWatches(s.Dir()); err != nil {
		s.Notify("the copies of files that running calls keep were not destroyed: %v", err)
	}
	mark := s.reader.Memory.Claim(state.Identity.ID)
	if mark == nil {
		return
	}
	var runs []local.Erased
	var seqs []uint64
	known := state.Shard(r.Shard)
	for _, e := range r.Entries {
		for seq := e.First; seq <= e.Last; seq++ {
			seqs = append(seqs, seq)
		}
		// A pruned shard has no ID to show but its tip's.
		if known.Phase.Reached(journal.Sealed) {
			runs = append(runs, local.Erased{First: e.First, Last: e.Last, At: r.Size - 1, ID: local.Short(r.Tip), Record: local.Short(record)})
		}
	}
	ids, err := s.reader.ShortIDs(state, r.Shard, seqs)
	for _, seq := range seqs {
		if id, found := ids[seq]; found {
			runs = append(runs, local.Erased{First: seq, Last: seq, At: seq, ID: id, Record: local.Short(record)})
		}
	}
	if err = errors.Join(err, mark.RememberErasure(r.Shard, runs)); err != nil {
		s.Notify("shard %s: this machine cannot remember the erasure, so restoring a backup would undo it: %v", r.Shard, err)
	}
}

// dropErasedBlobsOf comes before a spare pack is removed. Its bodies may be the last
// that lead to the erased attachments which came back with it.
func (s *Store) dropErasedBlobsOf(p chain.PackName, name string) error {
	if p.Shard == journal.Shard {
		return nil
	}
	known, err := s.reader.QuickJournal()
	if err != nil || max(known.Shard(p.Shard).ErasedBelow, s.reader.ErasersMark(p.Shard).ErasedBelow(p.Shard)) <= p.First {
		return err
	}
	if known, err = s.reader.FullJournal(); err != nil {
		return err
	}
	erased, err := s.reader.Withheld(known.State, p.Shard)
	if err != nil {
		return err
	}
	c := chain.NewCopies(nil, map[objects.ID]bool{})
	err = s.files.EachRecordIn(p.Shard, name, func(r *objects.Record) {
		if seqs.Has(erased, r.Seq) {
			c.Note(r)
		}
	})
	if err == nil {
		_, err = s.RemoveUnusedBlobs(known.State, chain.SortedIDs(c.Blobs), "")
	}
	return err
}
