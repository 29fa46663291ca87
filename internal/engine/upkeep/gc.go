package upkeep

import (
	"cmp"
	"context"
	"errors"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// GCStats counts the packs, and the bytes of packs and indexes, around a gc.
type GCStats struct {
	PacksBefore  int   `json:"packs_before"`
	PacksAfter   int   `json:"packs_after"`
	BytesBefore  int64 `json:"bytes_before"`
	BytesAfter   int64 `json:"bytes_after"`
	BlobsRemoved int   `json:"blobs_removed"`
}

// GC closes open packs, merges small ones, joins blocks that repeat each other, rebuilds indexes, thins pins and
// removes what crashes left. It destroys no entry, and no blob but those that an
// erasure or a prune had to leave. It passes over a shard that does not verify, returning that as its error.
func GC(ctx context.Context, s *store.Store, progress func(done, total uint64)) (stats GCStats, err error) {
	before, err := s.Reader().CountObjects()
	if err != nil {
		return stats, err
	}
	tidy := func(shard string, locked func(func() error) error) error {
		if s.Reader().MirrorFS != nil {
			return tidyMirror(ctx, s, shard)
		}
		return tidy(ctx, s, shard, locked)
	}
	var failures []error
	// Verifying takes long and needs no lock, so writers wait only for the rewriting.
	err = s.Reader().JudgeEach(ctx, progress, before.Entries, func(name string, err error) error {
		if err == nil {
			err = tidy(name, func(work func() error) error { return s.Locked(store.Shared, name, work) })
		}
		if errors.Is(err, fault.ErrDamaged) {
			failures = append(failures, err)
		} else if !errors.Is(err, fault.ErrNotFound) {
			return err
		}
		return nil
	})
	if err != nil {
		return stats, err
	}
	alone := func(work func() error) error { return s.Locked(store.Exclusive, "", work) }
	if s.Reader().MirrorFS != nil {
		alone = s.MirrorLocked
	}
	if err := tidy(journal.Shard, alone); err != nil {
		return stats, err
	}
	if err := alone(func() error {
		s.Files().Relist(chain.AnchorsDir)
		s.Files().Relist(chain.ConflictsDir)
		return errors.Join(s.SweepTemp(), s.Reader().RebuildSnapshot())
	}); err != nil {
		return stats, err
	}
	failures = append(failures, rollAnchors(s))
	removed, err := s.RemoveOwedBlobs()
	failures = append(failures, err)
	after, err := s.Reader().CountObjects()
	stats = GCStats{before.Packs, after.Packs, before.PackBytes + before.IndexBytes, after.PackBytes + after.IndexBytes, removed}
	return stats, errors.Join(append(failures, err)...)
}

// rollAnchors leaves a mirror alone, which takes its origin's rolls.
func rollAnchors(s *store.Store) error {
	if s.Reader().IsMirror() {
		return nil
	}
	list, proven, err := s.Reader().AnchorsAndJournal(s.Reader().ResumedJournal)
	if err != nil {
		return err
	}
	return proven.Roll(list)
}

// tidy takes the lock anew for each pack, so that no append waits for them all.
func tidy(ctx context.Context, s *store.Store, shard string, locked func(func() error) error) error {
	if err := locked(func() error { return closeAndThin(s, shard) }); err != nil {
		return err
	}
	for next, more := uint64(0), true; more; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := locked(func() (err error) { next, more, err = tidyFrom(s, shard, next); return err }); err != nil {
			return err
		}
	}
	return nil
}

func settledTail(s *store.Store, shard string) (*store.Tail, error) {
	state, err := s.WritersJournal(s.Reader().QuickJournal)
	if err != nil {
		return nil, err
	}
	return s.LoadTail(state, shard)
}

func closeAndThin(s *store.Store, shard string) error {
	t, err := settledTail(s, shard)
	if err != nil {
		return err
	}
	if t.PackSize > 0 {
		err = t.ClosePack()
	}
	pruned := t.Pin == nil // its pin is not read again
	if t.Close(); err != nil || pruned {
		return err
	}
	if err := pin.Thin(s.Files().FS, shard); err != nil {
		return err
	}
	defer s.Files().Relist(chain.PackDir(shard))
	return s.RemoveLeftovers(shard)
}

func tidyFrom(s *store.Store, shard string, seq uint64) (next uint64, more bool, err error) {
	t, err := settledTail(s, shard)
	if err != nil {
		return 0, false, err
	}
	t.Close()
	return repackFrom(s.Files(), shard, seq)
}

// repackFrom does one thing for the pack that holds seq: it merges it with small ones
// after it, or joins its blocks, or mends its index. It returns where to go on.
func repackFrom(files *chain.Files, shard string, seq uint64) (next uint64, more bool, err error) {
	l, err := files.ListPacks(shard)
	if err != nil || len(l.From(seq)) == 0 {
		return 0, false, err
	}
	packs := l.From(seq)
	p := packs[0]
	if run, err := mergeable(files, packs); err != nil {
		return 0, false, err
	} else if len(run) > 1 {
		return p.First, true, files.Repack(run, run[len(run)-1].End)
	}
	if joins, err := findJoins(files, p, len(packs) == 1); err != nil {
		return 0, false, err
	} else if len(joins) > 0 { // then it may be small enough for the pack before
		return max(p.First, 1) - 1, true, files.WritePack(p, files.SoundFrames(packs[:1], p.End, true, nil), joins...)
	}
	if sound, err := files.IndexIsSound(p); err != nil || sound {
		return p.End, true, err
	}
	return p.End, true, files.Repack(packs[:1], p.End)
}

// mergeable returns as many of the first packs as one can hold, which may be none.
func mergeable(files *chain.Files, packs []chain.PackName) ([]chain.PackName, error) {
	n, stored := 0, int64(0)
	for ; n < len(packs) && stored+packs[n].Bytes <= 2*int64(files.PackLimit); n++ {
		stored += packs[n].Bytes
	}
	plain := 0
	for i := 0; i < n && n > 1; i++ {
		for pc := range files.WalkFile(packs[i].Path(), packs[i], packs[i].End) {
			if plain += pc.PlainSize(); pc.Err != nil || plain > files.PlainLimit() {
				return packs[:i], pc.Err
			}
		}
	}
	return packs[:n], nil
}

// tidyMirror is tidy for a mirror, where all of a shard's changes are committed at once.
func tidyMirror(ctx context.Context, s *store.Store, shard string) error {
	return s.MirrorLocked(func() (err error) {
		defer s.Files().Relist(chain.PackDir(shard))
		stage := overlay.NewStage(s.Reader().MirrorFS, s.Reader().MirrorFS, overlay.Dir)
		staged := s.Files().On(stage)
		for next, more := uint64(0), true; more; {
			if next, more, err = repackFrom(staged, shard, next); cmp.Or(err, ctx.Err()) != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		return s.Commit(stage)
	})
}

// DropUnattached removes the blobs that no entry attaches, not even one in
// quarantine, and returns how many. It waits for the appends that are under way.
func DropUnattached(ctx context.Context, s *store.Store) (int, error) {
	if err := cmp.Or(s.Reader().RefuseMirror(), s.Reader().RefuseSwapped()); err != nil {
		return 0, err
	}
	stored := map[objects.ID]bool{}
	err := disk.Walk(s.Files().FS, chain.BlobsDir, func(name string, _ int64) error {
		if id, ok := chain.BlobID(name); ok {
			stored[id] = true
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return s.RemoveUnattached(ctx, stored, s.Patience())
}
