package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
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

// GC closes open packs, merges small ones, rebuilds indexes, thins pins and
// removes what crashes left. It destroys no entry, and no blob but those that an
// erasure or a prune had to leave. It passes over a shard that does not verify, returning that as its error.
func (s *Store) GC(ctx context.Context, progress func(done, total uint64)) (stats GCStats, err error) {
	before, err := s.CountObjects()
	if err != nil {
		return stats, err
	}
	tidy := func(shard string, locked func(func() error) error) error {
		if s.mirror != nil {
			return s.tidyMirror(shard)
		}
		return s.tidy(ctx, shard, locked)
	}
	var failures []error
	// Verifying takes long and needs no lock, so writers wait only for the rewriting.
	err = s.JudgeEach(ctx, progress, before.Entries, func(name string, err error) error {
		if err == nil {
			err = tidy(name, func(work func() error) error { return s.locked(shared, name, work) })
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
	alone := func(work func() error) error { return s.locked(exclusive, "", work) }
	if s.mirror != nil {
		alone = s.mirrorLocked
	}
	if err := tidy(journal.Shard, alone); err != nil {
		return stats, err
	}
	if err := alone(func() error { s.relist(anchorsDir); return errors.Join(s.sweepTemp(), s.rebuildSnapshot()) }); err != nil {
		return stats, err
	}
	removed, err := s.RemoveOwedBlobs()
	failures = append(failures, err)
	after, err := s.CountObjects()
	stats = GCStats{before.Packs, after.Packs, before.PackBytes + before.IndexBytes, after.PackBytes + after.IndexBytes, removed}
	return stats, errors.Join(append(failures, err)...)
}

// tidy takes the lock anew for each pack, so that no append waits for them all.
func (s *Store) tidy(ctx context.Context, shard string, locked func(func() error) error) error {
	if err := locked(func() error { return s.closeAndThin(shard) }); err != nil {
		return err
	}
	for next, more := uint64(0), true; more; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := locked(func() (err error) { next, more, err = s.tidyFrom(shard, next); return err }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) settledTail(shard string) (*tail, error) {
	state, err := s.writersJournal(s.quickJournal)
	if err != nil {
		return nil, err
	}
	return s.loadTail(state, shard)
}

func (s *Store) closeAndThin(shard string) error {
	t, err := s.settledTail(shard)
	if err != nil {
		return err
	}
	if t.packSize > 0 {
		err = t.closePack()
	}
	pruned := t.pin == nil // its pin is not read again
	if t.close(); err != nil || pruned {
		return err
	}
	if err := pin.Thin(s.fs, shard); err != nil {
		return err
	}
	defer s.relist(packDir(shard))
	return s.removeLeftovers(shard)
}

// removeLeftovers removes the packs that a larger, sound one has replaced, and
// indexes without a pack.
func (s *Store) removeLeftovers(shard string) error {
	l, err := s.listPacks(shard)
	if err != nil {
		return err
	}
	// The larger pack's name may not be durable yet.
	if err := disk.SyncDir(s.fs, packDir(shard)); err != nil && !disk.Missing(err) {
		return err
	}
	for _, p := range l.leftover {
		if err := s.dropErasedBlobsOf(p, p.path()); err != nil {
			return err
		}
		if err := s.removePack(p); err != nil {
			return err
		}
	}
	for _, name := range l.strays() {
		if strings.HasSuffix(name, ".idx") {
			if err := disk.Remove(s.fs, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// tidyFrom merges the run of small packs that starts at seq, or else mends that
// one pack's index. It returns where to go on.
func (s *Store) tidyFrom(shard string, seq uint64) (next uint64, more bool, err error) {
	t, err := s.settledTail(shard)
	if err != nil {
		return 0, false, err
	}
	t.close()
	l, err := s.listPacks(shard)
	if err != nil || len(l.from(seq)) == 0 {
		return 0, false, err
	}
	packs, n := l.from(seq), 1
	for size := packs[0].size; n < len(packs) && size+packs[n].size <= 2*int64(s.PackLimit); n++ {
		size += packs[n].size
	}
	next = packs[n-1].end
	if n == 1 {
		if sound, err := s.indexIsSound(packs[0]); err != nil || sound {
			return next, true, err
		}
	}
	return next, true, s.repack(packs[:n], next)
}

// indexIsSound reports whether a pack has exactly the index that its blocks give.
func (s *Files) indexIsSound(p closedPack) (bool, error) {
	want, err := s.buildIndex(p)
	if err != nil {
		return false, err
	}
	got, err := disk.ReadFile(s.FS, p.indexPath(), int64(len(want))+1)
	if disk.Missing(err) {
		return false, nil
	}
	return bytes.Equal(got, want), err
}

// sweepTemp removes the temporary files that nobody is writing. The caller holds
// the repository's lock exclusively.
func (s *Store) sweepTemp() error {
	if err := s.sweepOutgoing(); err != nil {
		return err
	}
	entries, err := disk.List(s.fs, disk.TempDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !disk.IsTempName(entry.Name()) {
			continue
		}
		name := path.Join(disk.TempDir, entry.Name())
		file, err := disk.Open(s.fs, name, os.O_RDWR) // on NFS an exclusive lock takes that
		if disk.ReadOnly(err) {                       // another account's, which a local disk still lets us lock
			file, err = disk.Open(s.fs, name, os.O_RDONLY)
		}
		if disk.Missing(err) {
			continue
		} else if err != nil {
			return err
		}
		idle, err := disk.TryLock(file, true)
		if disk.Close(file); idle {
			err = disk.Remove(s.fs, name)
		}
		if err != nil {
			return fmt.Errorf("sweeping %s: %w", name, err)
		}
	}
	return nil
}
