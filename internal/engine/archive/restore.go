package archive

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Prune removes an archived shard's packs, and the blobs that nothing else uses.
// Its pin, its ref and its quarantine stay.
func Prune(s *store.Store, shard string) error {
	return s.AsAdmin(store.Shared, shard, "pruning", func(a store.AdminTail) error {
		if gone, err := s.Reader().PrunedAway(a.State.Shard(shard)); err != nil || gone {
			return err
		}
		a.Close()
		if err := recordPrune(s, a.Key, shard); err != nil {
			return err
		}
		_, err := s.FinishIntent(shard)
		return err
	})
}

func recordPrune(s *store.Store, key *keys.Private, shard string) error {
	_, err := s.Record(key, func(state *journal.State) ([]journal.Record, error) {
		cleared, err := store.Clear(s.Reader().View, state, shard, 0)
		return []journal.Record{&journal.Prune{Shard: shard, Cleared: cleared}}, err
	})
	return err
}

// Restore brings a sealed shard back from a verified archive of it, without the
// bodies that have been erased since. What is left of a damaged live copy goes
// to quarantine. It reports whether there was anything to restore.
func Restore(ctx context.Context, s *store.Store, archive *store.Store, shard string) (restored bool, err error) {
	err = s.Locked(store.Shared, shard, func() error {
		state, key, err := s.SettleAsAdmin(shard, "restoring")
		if err != nil {
			return err
		}
		blobs, refusal := restorable(archive, state, shard)
		if refusal != nil && !errors.Is(refusal, errErasureLost) {
			return refusal
		}
		c, _, err := s.Reader().CheckShard(ctx, state, shard, chain.Hooks{})
		if err != nil {
			return err
		}
		if refusal != nil {
			if c.Result.Status != verdict.OK && state.Shard(shard).Phase == journal.Archived {
				err = setAsideForArchive(s, state, key, shard)
			}
			return cmp.Or(err, refusal)
		}
		// Blobs come first, and stay safe from another shard's erasure until the entries are back.
		return s.HoldingBlobs(store.Shared, func() error {
			if restored, err = copyBlobs(s, archive, blobs); err != nil {
				return err
			}
			if c.Result.Status != verdict.OK || c.Result.Pruned {
				if restored, err = true, restorePacks(ctx, s, state, archive, c); err != nil {
					return err
				}
			}
			if restored = restored || state.Shard(shard).Pruned; restored {
				_, err = s.RecordOne(key, &journal.Restore{Shard: shard})
			}
			return err
		})
	})
	return restored, err
}

var errErasureLost = errors.New("whose erasure this journal does not record")

// setAsideForArchive turns a damaged shard into a pruned one. Only then can an erasure
// be recorded, without which its archive cannot be restored.
func setAsideForArchive(s *store.Store, state *journal.State, key *keys.Private, shard string) error {
	if _, err := store.Clear(s.Reader().View, state, shard, 0); err != nil {
		return err
	}
	if err := s.Files().CutPacks(shard, 0, s.Files().CutLabel()); err != nil {
		return err
	}
	if err := s.Files().ResetPin(shard, state.History(shard).Tombstone.Mark, "restore", ""); err != nil {
		return err
	}
	if err := recordPrune(s, key, shard); err != nil {
		return err
	}
	s.Notify("shard %s: moved its damaged copy to quarantine; it stays pruned until it is restored", shard)
	_, err := s.FinishIntent(shard)
	return err
}

// restorable checks an archive against the live journal, and returns the blobs
// that its surviving bodies attach.
func restorable(s *store.Store, live *journal.State, shard string) ([]objects.ID, error) {
	own, err := s.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	history, mine := live.History(shard), own.History(shard).Tombstone
	switch {
	case own.Identity.ID != live.Identity.ID:
		return nil, fault.Refused("the archive is of another repository, %s", own.Identity.Origin)
	case history.Tombstone == nil || mine == nil || history.Tombstone.ID != mine.ID:
		return nil, fault.Refused("this repository's journal does not hold the archive's seal of %q", shard)
	case live.Shard(shard).Final != mine.Size:
		return nil, fault.Refused("shard %q has been truncated since it was sealed, so the archive contradicts the journal", shard)
	}
	blobs := map[objects.ID]bool{}
	for r, err := range s.Log(shard, chain.Query{Match: func(r *objects.Record) bool { return r.Erased || len(r.Blobs) > 0 }}) {
		switch {
		case err != nil:
			return nil, err
		case history.IsErased(r.Seq):
		case r.Erased:
			return nil, fault.Refused("the archive lacks the body of entry %d, %w", r.Seq, errErasureLost).
				WithHint("if the repository is from an older backup, repeat it with: dsm erase %s@%d --reason TEXT", shard, r.Seq)
		default:
			for _, blob := range r.Blobs {
				blobs[blob.ID] = true
			}
		}
	}
	return chain.SortedIDs(blobs), nil
}

// copyBlobs copies those of the blobs that are missing or damaged here.
func copyBlobs(s *store.Store, from *store.Store, ids []objects.ID) (copied bool, err error) {
	for _, id := range ids {
		name := objects.BlobPath(id)
		_, err := s.Reader().CheckBlob(id)
		if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) {
			copied, err = true, copyBlob(s, from, id)
		} else if err == nil { // an earlier restore may have died before syncing it
			err = disk.SyncDir(s.Files().FS, path.Dir(name))
		}
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}

func copyBlob(s *store.Store, from *store.Store, id objects.ID) error {
	plain, _, err := objects.OpenBlob(from.Files().FS, id)
	if err != nil {
		return err
	}
	defer disk.Close(plain)
	return s.Files().WriteBlob(id, plain)
}

func restorePacks(ctx context.Context, s *store.Store, state *journal.State, archive *store.Store, old *chain.Check) error {
	shard, history := old.Shard, state.History(old.Shard)
	l, err := archive.Files().ListPacks(shard)
	if err != nil {
		return err
	}
	// What an interrupted restore left beside a tombstone is simply written again.
	if old.Result.Pruned {
		err = disk.Walk(s.Files().FS, chain.PackDir(shard), func(name string, _ int64) error { return disk.Remove(s.Files().FS, name) })
	} else {
		err = s.Files().CutPacks(shard, 0, s.Files().CutLabel())
	}
	if err = errors.Join(err, disk.MakeDir(s.Files().FS, chain.PackDir(shard))); err != nil {
		return err
	}
	if err := s.Files().ResetPin(shard, history.Tombstone.Mark, "restore", ""); err != nil {
		return err
	}
	for _, p := range slices.Backward(l.Closed) {
		frames := archive.Files().SoundFrames([]chain.PackName{p}, p.End, true, chain.Blanker(history.Erased))
		if err := errors.Join(s.Files().WritePack(p, frames), ctx.Err()); err != nil {
			return err
		}
	}
	s.Files().Relist(chain.PackDir(shard))
	c, _, err := s.Reader().CheckShard(ctx, state, shard, chain.Hooks{})
	if err != nil {
		return err
	}
	if c.Result.Pruned {
		return fault.Damaged("the archive holds no closed pack of %q", shard)
	}
	return chain.AsError(c.Result)
}
