package store

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// Log yields a shard's records, or with shard "" those of all ordinary shards
// merged by time. It checks checksums, hashes, links, the pin, and each record's
// signature and signer. A record that fails only the last two comes with Unverified
// set, and with an error. After an error of class ErrDamaged it goes on with what
// can still be read. Records stay valid after the loop, but each keeps its whole
// block in memory.
func (s *View) Log(shard string, q Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		scopes, err := s.scopes(shard, &q)
		if err != nil {
			yield(nil, err)
			return
		}
		s.logScopes(scopes, q)(yield)
	}
}

func (s *View) logScopes(scopes []scope, q Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range s.lastMatches(scopes, q) {
			if err == nil && r.Unverified != "" {
				r, err = verified(r)
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (s *View) lastMatches(scopes []scope, q Query) iter.Seq2[*objects.Record, error] {
	if q.Last <= 0 {
		return s.merge(scopes, &q)
	}
	if !q.filters() { // so that no signature is checked for nothing
		scopes = slices.Clone(scopes)
		for i := range scopes {
			sc := &scopes[i]
			sc.from = max(sc.from, sc.to-min(sc.to, uint64(q.Last)))
		}
		if len(scopes) == 1 {
			return s.merge(scopes, &q)
		}
	}
	return func(yield func(*objects.Record, error) bool) {
		// To go forwards, first find where the last matches start.
		backwards, left, starts := q, q.Last, map[string]uint64{}
		backwards.NewestFirst = true
		for r, err := range s.merge(scopes, &backwards) {
			if (q.NewestFirst || err != nil) && !yield(r, err) {
				return
			}
			if err == nil {
				if starts[r.Shard], left = r.Seq, left-1; left == 0 {
					break
				}
			}
		}
		if q.NewestFirst {
			return
		}
		var narrowed []scope
		for _, sc := range scopes {
			if start, found := starts[sc.shard]; found {
				sc.from = start
				narrowed = append(narrowed, sc)
			}
		}
		for r, err := range s.merge(narrowed, &q) {
			// The first pass has reported any damage.
			if !errors.Is(err, fault.ErrDamaged) && !yield(r, err) {
				return
			}
		}
	}
}

// fewEntries are read sooner than a shard's packs are listed and their indexes asked.
const fewEntries = 64

// readScope yields the records of one shard that match the query.
func (s *View) readScope(sc scope, q *Query) iter.Seq2[*objects.Record, error] {
	ranges := whole(sc.seqRange)
	if pick := q.picker(); pick != nil && sc.to > sc.from+fewEntries {
		ranges = s.narrow(sc.shard, sc.seqRange, q.NewestFirst, pick)
	}
	return s.readRanges(sc, ranges, q)
}

func (s *View) readRanges(sc scope, ranges iter.Seq2[seqRange, error], q *Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		d := s.decodingOf(sc, q)
		var neighbour *frame
		for f := range d.frames(s.veiled(sc, q.picked(s.fetch(sc.shard, ranges, q.NewestFirst)))) {
			if f.err != nil {
				yield(nil, f.err)
				return
			}
			if f.block == nil && sc.grounds == nil && sc.shard != journal.Shard && s.isPruned(sc.shard) {
				yield(nil, prunedError(sc.shard))
				return
			}
			records, damage := s.sift(sc, f, neighbour)
			if neighbour = f; q.NewestFirst {
				slices.Reverse(records)
			}
			if damage != nil && (!yield(nil, damage) || errors.Is(damage, ErrOvertaken)) {
				return
			}
			for _, r := range records {
				if !yield(r, nil) {
					return
				}
			}
		}
	}
}

// sift returns the records of a frame that can be handed out, and the first
// reason why others cannot. neighbour is the frame that was read before.
func (s *View) sift(sc scope, f, neighbour *frame) (records []*objects.Record, damage error) {
	if f.records, damage = f.intact(sc.shard, sc.pin, neighbour, s.isErased); sc.grounds == nil {
		return f.records, damage
	}
	if err := sc.grounds.mark(f); err != nil {
		return nil, err
	}
	return f.records, sc.grounds.explain(damage)
}

func (s *View) isErased(shard string, seq uint64) (bool, error) {
	if s.earlier != nil && s.earlier.History(shard).IsErased(seq) {
		return true, nil
	}
	s.journal.mu.Lock()
	known := s.journal.full
	s.journal.mu.Unlock()
	if known != nil && known.History(shard).IsErased(seq) {
		return true, nil
	}
	known, err := s.fullJournal()
	return err == nil && known.History(shard).IsErased(seq), err
}

func damaged(shard, file, problem string) error {
	return fault.Damaged("shard %q: %s (%s)", shard, problem, file).WithHint("see what still stands with: dsm verify --shard %s", shard)
}

// idAt returns the hash of the entry that is stored at seq.
func (s *Files) idAt(shard string, seq uint64) (objects.ID, error) {
	ids, err := s.idsOf(shard, seqRange{seq, seq + 1})
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}

// intact returns the records whose hashes and links hold, and the first reason why
// others are left out. neighbour is the frame that was read before.
func (f *frame) intact(shard string, pinned pin.Line, neighbour *frame, isErased func(shard string, seq uint64) (bool, error)) (records []*objects.Record, damage error) {
	if f.damage != "" {
		return nil, damaged(shard, f.file, describe(f.want)+" cannot be read: "+f.damage)
	}
	var bad []uint64
	reject := func(seq uint64, problem string) {
		if bad = append(bad, seq); damage == nil {
			damage = damaged(shard, f.file, fmt.Sprintf("entry %d %s", seq, problem))
		}
	}
	sound := neighbour != nil && neighbour.damage == ""
	if sound && neighbour.end() == f.first && f.links[0].defects&malformed == 0 && f.prev != neighbour.links[len(neighbour.links)-1].id {
		damage = damaged(shard, f.file, fmt.Sprintf("entry %d does not follow entry %d", f.first, f.first-1))
	}
	for i, l := range f.links {
		switch seq := f.first + uint64(i); {
		case l.defects&^(unlinked|bodyAbsent) != 0:
			reject(seq, "or its body does not match its hash")
		case i+1 < len(f.links) && f.links[i+1].defects&unlinked != 0,
			sound && neighbour.first == seq+1 && !neighbour.prev.IsZero() && neighbour.prev != l.id:
			reject(seq, "is not the one that the next entry names")
		case seq+1 == pinned.Size && l.id != pinned.Tip:
			reject(seq, "is not the one that the pin names")
		case l.defects&bodyAbsent != 0 && !l.withheld:
			if erased, err := isErased(shard, seq); err != nil {
				return nil, err
			} else if !erased {
				reject(seq, "has lost its body, and no admin has recorded its erasure")
			}
		}
	}
	return slices.DeleteFunc(f.records, func(r *objects.Record) bool { return slices.Contains(bad, r.Seq) }), damage
}
