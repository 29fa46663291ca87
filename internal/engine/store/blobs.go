package store

import (
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// lockBlobs takes the lock that orders attaching a blob, shared,
// against removing one. It comes after a shard's lock and before the journal's.
func (s *Store) lockBlobs(how access) (*disk.Lock, error) {
	lock := disk.NewLock(s.fs, locksDir+"/blobs")
	if err := lock.Acquire(bool(how), s.patience()); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (s *Store) holdingBlobs(how access, work func() error) error {
	lock, err := s.lockBlobs(how)
	if err != nil {
		return err
	}
	defer lock.Close()
	return work()
}

// owedFile lists the blobs that damage kept an erasure or a prune from removing.
// The bodies that named them are gone, so nothing else leads to them.
const owedFile = unsharedDir + "/owed-blobs"

func (s *View) owedBlobs() (map[objects.ID]bool, error) {
	var ids []objects.ID
	err := s.readUnshared(owedFile, &ids)
	owed := map[objects.ID]bool{}
	for _, id := range ids {
		owed[id] = true
	}
	return owed, err
}

// RemoveOwedBlobs removes the blobs that an erasure or a prune had to leave, and
// returns how many. It fails while the damage lasts.
func (s *Store) RemoveOwedBlobs() (int, error) {
	if owed, err := s.owedBlobs(); err != nil || len(owed) == 0 || s.mirror != nil {
		return 0, err
	}
	var removed []objects.ID
	var hidden error
	err := s.locked(shared, "", func() error {
		state, err := s.writersJournal(s.fullJournal)
		if err == nil {
			removed, hidden, err = s.removeOrOwe(state, nil, "")
		}
		return err
	})
	if err == nil && hidden != nil {
		err = fault.Damaged("attachments that should go remain, since damage hides who uses them: %w", hidden).
			WithHint("see what to mend with: dsm verify; after that, dsm gc removes them")
	}
	return len(removed), err
}

// removeUnusedBlobs removes those of the blobs that no body attaches, leaving
// aside erased bodies and one whole shard. It returns the ones that are gone.
func (s *Store) removeUnusedBlobs(state *journal.State, ids []objects.ID, except string) ([]objects.ID, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	removed, hidden, err := s.removeOrOwe(state, ids, except)
	if hidden != nil {
		s.notify("attachments were kept until the damage that hides who uses them is mended: %v", hidden)
	}
	return removed, err
}

// removeOrOwe takes the owed blobs along. If damage hides who uses them, all are owed.
func (s *Store) removeOrOwe(state *journal.State, ids []objects.ID, except string) (removed []objects.ID, hidden, err error) {
	err = s.holdingBlobs(exclusive, func() error {
		all, err := s.owedBlobs()
		if err != nil && !errors.Is(err, fault.ErrDamaged) { // which must not keep an erasure pending
			return err
		}
		listed := err != nil || len(all) > 0
		for _, id := range ids {
			all[id] = true
		}
		doomed := func(r *objects.Record) bool { return r.Shard == except || state.History(r.Shard).IsErased(r.Seq) }
		if removed, err = s.unusedBlobs(state, sortedIDs(all), doomed); errors.Is(err, fault.ErrDamaged) {
			hidden = err
			return s.writeUnshared(owedFile, sortedIDs(all))
		} else if err != nil {
			return err
		}
		for _, id := range removed {
			if err := disk.Remove(s.fs, objects.BlobPath(id)); err != nil {
				return err
			}
		}
		if !listed {
			return nil
		}
		return disk.Remove(s.fs, owedFile)
	})
	return removed, hidden, err
}

// unusedBlobs returns those of the blobs that only doomed records attach. It fails
// if a block that may name one cannot be read.
func (s *View) unusedBlobs(state *journal.State, ids []objects.ID, doomed func(*objects.Record) bool) ([]objects.ID, error) {
	unused := map[objects.ID]bool{}
	for _, id := range ids {
		unused[id] = true
	}
	scopes, err := s.allScopes(state, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	q := &Query{Match: func(r *objects.Record) bool { return len(r.Blobs) > 0 }}
	for _, sc := range scopes {
		ranges := whole(sc.seqRange)
		if len(ids) <= maxIndexLookups {
			ranges = s.narrow(sc.shard, sc.seqRange, false, mentioningAny(ids))
		}
		for r, err := range s.readRanges(sc, ranges, q) {
			if errors.Is(err, fault.ErrNotFound) { // pruned meanwhile
				break
			} else if err != nil {
				return nil, err
			}
			if !doomed(r) {
				for _, blob := range r.Blobs {
					delete(unused, blob.ID)
				}
			}
		}
	}
	return sortedIDs(unused), nil
}

// maxIndexLookups is about where reading a pack becomes quicker than asking its index.
const maxIndexLookups = 2048

func mentioningAny(ids []objects.ID) spanPicker {
	return func(index *pack.Index) (all []pack.Span, err error) {
		for _, id := range ids {
			spans, err := spansMentioning(index, id, fullDigits)
			if err != nil {
				return nil, err
			}
			all = append(all, spans...)
		}
		slices.SortFunc(all, func(a, b pack.Span) int { return int(a.Offset - b.Offset) })
		return slices.Compact(all), nil
	}
}
