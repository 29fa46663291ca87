package store

import (
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/journal"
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

// removeUnusedBlobs removes those of the blobs that no body attaches, leaving
// aside erased bodies and one whole shard. It returns the ones that are gone.
func (s *Store) removeUnusedBlobs(state *journal.State, ids []objects.ID, except string) (removed []objects.ID, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	err = s.holdingBlobs(exclusive, func() error {
		doomed := func(r *objects.Record) bool { return r.Shard == except || state.History(r.Shard).IsErased(r.Seq) }
		if removed, err = s.unusedBlobs(state, ids, doomed); err != nil {
			return err
		}
		for _, id := range removed {
			if err := disk.Remove(s.fs, objects.BlobPath(id)); err != nil {
				return err
			}
		}
		return nil
	})
	return removed, err
}

// unusedBlobs returns those of the blobs that only doomed records attach. If a
// block that may name one cannot be read, it returns none: they may be in use.
func (s *Store) unusedBlobs(state *journal.State, ids []objects.ID, doomed func(*objects.Record) bool) ([]objects.ID, error) {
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
			if errors.Is(err, fault.ErrDamaged) {
				s.notify("attachments were kept, since damage hides who uses them: %v", err)
				return nil, nil
			} else if errors.Is(err, fault.ErrNotFound) { // pruned meanwhile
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
