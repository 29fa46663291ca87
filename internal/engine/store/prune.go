package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// prunedAway reports whether a shard stands on its tombstone alone. The pack with
// its first entry decides, so a restore puts that one in place last.
func (s *View) prunedAway(known journal.ShardState) (bool, error) {
	if known.Pruned && s.mirror != nil {
		kept, err := s.keptShard(known.Name)
		return err == nil && !kept, err
	}
	if !known.Pruned || known.Pruning() {
		return known.Pruned, nil
	}
	// Over HTTP or S3 nothing shows that this is a mirror, so a part counts for nothing.
	if !s.keepsParts() && !s.IsHome() {
		if part, err := s.pinnedPart(known); err != nil || part > 0 {
			return err == nil, err
		}
	}
	started, err := s.hasFirstPack(known.Name)
	return err == nil && !started, err
}

// keptShard reports whether a mirror has declined a shard's prune, and so must still
// hold what it had. The first release made no list, so any pack says so too.
func (s *View) keptShard(shard string) (bool, error) {
	l, err := s.listPacks(shard)
	if err != nil || len(l.closed) > 0 {
		return err == nil, err
	}
	settings, err := readMirror(s.FS)
	return slices.Contains(settings.KeptShards, shard), err
}

// isPruned is for a reader that misses something: a prune may have overtaken it.
// If that cannot be told, the reader's own finding stands.
func (s *View) isPruned(shard string) bool {
	r, err := s.fullJournal()
	if err != nil {
		return false
	}
	gone, _ := s.prunedAway(r.Shard(shard))
	return gone
}

func prunedError(shard string) error {
	return fault.NotFound("%w", prunedShard(shard)).
		WithHint("find its archive with: dsm sealed, and bring it back with: dsm restore ARCHIVE")
}

func tombstoneVerdict(r *verdict.Shard, known journal.ShardState) {
	r.Total, r.Tip, r.PinStatus, r.Pruned = known.Reached.Size, known.Reached.Tip, verdict.PinnedOK, true
	r.Note(verdict.Finding{Code: "pruned", Hint: "dsm seal-verify --shard " + r.ID, Message: fmt.Sprintf(
		"an admin pruned the shard: its tombstone shows that %d entries existed, and none of them was checked here", r.Total)})
}

// Prune removes an archived shard's packs, and the blobs that nothing else uses.
// Its pin, its ref and its quarantine stay.
func (s *Store) Prune(shard string) error {
	return s.asAdmin(shared, shard, "pruning", func(a adminTail) error {
		if gone, err := s.prunedAway(a.state.Shard(shard)); err != nil || gone {
			return err
		}
		a.close()
		if _, err := s.recordOne(a.key, &journal.Prune{Shard: shard}); err != nil {
			return err
		}
		_, err := s.finishIntent(shard)
		return err
	})
}

// prune does the work of a journaled prune. It can be repeated from any point.
func (s *Store) prune(state *journal.State, shard string) error {
	if _, err := s.removeUnusedBlobs(state, state.History(shard).Tombstone.Blobs, shard); err != nil {
		return err
	}
	defer s.relist(packDir(shard))
	return disk.Walk(s.fs, packDir(shard), func(name string, _ int64) error { return disk.Remove(s.fs, name) })
}

// Restore brings a sealed shard back from a verified archive of it, without the
// bodies that have been erased since. What is left of a damaged live copy goes
// to quarantine. It reports whether there was anything to restore.
func (s *Store) Restore(ctx context.Context, archive *Store, shard string) (restored bool, err error) {
	err = s.locked(shared, shard, func() error {
		state, key, err := s.settleAsAdmin(shard, "restoring")
		if err != nil {
			return err
		}
		blobs, refusal := archive.restorable(state, shard)
		if refusal != nil && !errors.Is(refusal, errErasureLost) {
			return refusal
		}
		c, _, err := s.checkShard(ctx, state, shard, Hooks{})
		if err != nil {
			return err
		}
		if refusal != nil {
			if c.result.Status != verdict.OK && state.Shard(shard).Phase == journal.Archived {
				err = s.setAsideForArchive(state, key, shard)
			}
			return cmp.Or(err, refusal)
		}
		// Blobs come first, and stay safe from another shard's erasure until the entries are back.
		return s.holdingBlobs(shared, func() error {
			if restored, err = s.copyBlobs(archive, blobs); err != nil {
				return err
			}
			if c.result.Status != verdict.OK || c.result.Pruned {
				if restored, err = true, s.restorePacks(ctx, state, archive, c); err != nil {
					return err
				}
			}
			if restored = restored || state.Shard(shard).Pruned; restored {
				_, err = s.recordOne(key, &journal.Restore{Shard: shard})
			}
			return err
		})
	})
	return restored, err
}

var errErasureLost = errors.New("whose erasure this journal does not record")

// setAsideForArchive turns a damaged shard into a pruned one. Only then can an erasure
// be recorded, without which its archive cannot be restored.
func (s *Store) setAsideForArchive(state *journal.State, key *keys.Private, shard string) error {
	if err := s.cutPacks(shard, 0, s.cutLabel()); err != nil {
		return err
	}
	if err := s.resetPin(shard, state.History(shard).Tombstone.Mark, "restore", ""); err != nil {
		return err
	}
	if _, err := s.recordOne(key, &journal.Prune{Shard: shard}); err != nil {
		return err
	}
	s.notify("shard %s: moved its damaged copy to quarantine; it stays pruned until it is restored", shard)
	_, err := s.finishIntent(shard)
	return err
}

// restorable checks an archive against the live journal, and returns the blobs
// that its surviving bodies attach.
func (s *Store) restorable(live *journal.State, shard string) ([]objects.ID, error) {
	own, err := s.fullJournal()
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
	for r, err := range s.Log(shard, Query{Match: func(r *objects.Record) bool { return r.Erased || len(r.Blobs) > 0 }}) {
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
	return sortedIDs(blobs), nil
}

// copyBlobs copies those of the blobs that are missing or damaged here.
func (s *Store) copyBlobs(from *Store, ids []objects.ID) (copied bool, err error) {
	for _, id := range ids {
		name := objects.BlobPath(id)
		_, err := s.checkBlob(id)
		if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) {
			copied, err = true, s.copyBlob(from, id)
		} else if err == nil { // an earlier restore may have died before syncing it
			err = disk.SyncDir(s.fs, path.Dir(name))
		}
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}

func (s *Store) copyBlob(from *Store, id objects.ID) error {
	plain, _, err := objects.OpenBlob(from.fs, id)
	if err != nil {
		return err
	}
	defer disk.Close(plain)
	return s.writeBlob(id, plain)
}

// writeBlob stores what a reader from objects.OpenBlob gives, which checks the ID.
func (s *Files) writeBlob(id objects.ID, plain io.Reader) error {
	if err := disk.MakeDir(s.FS, path.Dir(objects.BlobPath(id))); err != nil {
		return err
	}
	return disk.Replace(s.FS, objects.BlobPath(id), func(w io.Writer) error {
		_, err := objects.EncodeBlob(w, plain)
		return err
	})
}

func (s *Store) restorePacks(ctx context.Context, state *journal.State, archive *Store, old *check) error {
	shard, history := old.shard, state.History(old.shard)
	l, err := archive.listPacks(shard)
	if err != nil {
		return err
	}
	// What an interrupted restore left beside a tombstone is simply written again.
	if old.result.Pruned {
		err = disk.Walk(s.fs, packDir(shard), func(name string, _ int64) error { return disk.Remove(s.fs, name) })
	} else {
		err = s.cutPacks(shard, 0, s.cutLabel())
	}
	if err = errors.Join(err, disk.MakeDir(s.fs, packDir(shard))); err != nil {
		return err
	}
	if err := s.resetPin(shard, history.Tombstone.Mark, "restore", ""); err != nil {
		return err
	}
	for _, p := range slices.Backward(l.closed) {
		frames := archive.soundFrames([]closedPack{p}, p.end, true, blanker(history.Erased))
		if err := errors.Join(s.writePack(p, frames), ctx.Err()); err != nil {
			return err
		}
	}
	s.relist(packDir(shard))
	c, _, err := s.checkShard(ctx, state, shard, Hooks{})
	if err != nil {
		return err
	}
	if c.result.Pruned {
		return fault.Damaged("the archive holds no closed pack of %q", shard)
	}
	return asError(c.result)
}
