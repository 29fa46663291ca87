package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// placesDir has the paths at which archives were written. The journal goes into every
// bundle, so it gets only their names. Each path has a file of its own, so that an
// older copy which is put over the repository hides none from an erasure.
const placesDir = unsharedDir + "/archives"

// place is where an archive was written, and by the repository in which directory.
type place struct {
	Path string `json:"path"`
	Home string `json:"home"`
}

func (p place) file() string { return placesDir + "/" + objects.Sum([]byte(p.Path)).String() }

// places returns them in order of path.
func (s *Store) places() (places []place, err error) {
	err = disk.Walk(s.fs, placesDir, func(name string, _ int64) error {
		var p place
		err := s.readUnshared(name, &p)
		places = append(places, p)
		return err
	})
	slices.SortFunc(places, func(a, b place) int { return strings.Compare(a.Path, b.Path) })
	return places, err
}

// borrowed returns the archives of another directory that this one is a copy of.
func (s *Store) borrowed(places []place) (paths []string) {
	own, _ := os.Stat(s.Dir()) // nil is the same as no file
	for _, p := range places {
		if home, err := os.Stat(p.Home); err == nil && !os.SameFile(own, home) && local.IdentityOf(p.Home) == local.IdentityOf(s.Dir()) {
			paths = append(paths, p.Path)
		}
	}
	return paths
}

// HoldingArchives runs work as the only one who writes this repository's
// archives. Its lock comes before all others.
func (s *Store) HoldingArchives(work func() error) error {
	if err := s.refuseMirror(); err != nil {
		return err
	}
	lock := disk.NewLock(s.fs, locksDir+"/archives")
	defer lock.Close()
	if err := lock.Acquire(true, s.patience()); err != nil {
		return err
	}
	return work()
}

// RecordArchive journals a sealed shard's archive, which the caller has read back.
// The caller holds the archives.
func (s *Store) RecordArchive(shard, path string) error {
	return s.asAdmin(shared, shard, "archiving", func(a adminTail) error {
		written := place{path, s.Dir()}
		if err := s.writeUnshared(written.file(), written); err != nil {
			return err
		}
		name := filepath.Base(path)
		if slices.Contains(a.state.History(shard).Archives, name) {
			return nil
		}
		_, err := s.recordOne(a.key, &journal.Archive{Shard: shard, File: name})
		return err
	})
}

// placesOf returns the paths of the archives that a journal names, and the bare
// name of one whose place is not known. The first release journaled whole paths.
func placesOf(journaled []string, places []place) (paths []string) {
	for _, file := range journaled {
		var found []string
		for _, p := range places {
			if filepath.Base(p.Path) == file {
				found = append(found, p.Path)
			}
		}
		if len(found) == 0 || strings.ContainsAny(file, `/\`) {
			found = []string{file}
		}
		for _, path := range found {
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// CountBodies returns how many of the given entries have their bodies stored,
// whatever the journal says of them. Verification judges the blocks that it cannot read.
func (s *Files) CountBodies(ctx context.Context, shard string, entries []verdict.Range) (n uint64, err error) {
	if len(entries) == 0 {
		return 0, nil
	}
	span := seqRange{entries[0].First, entries[len(entries)-1].Last + 1}
	for pc := range s.walk(shard, span, span.to) {
		if err := ctx.Err(); err != nil {
			return 0, err
		} else if pc.err != nil {
			return 0, pc.err
		}
		if pc.block != nil && overlaps(entries, seqRange{pc.block.First, pc.block.End()}) {
			pc.without(func(seq uint64, _, _ []byte) bool {
				if has(entries, seq) {
					n++
				}
				return false
			})
		}
	}
	return n, nil
}

// CopyArchived is [Store.CopySealed] that takes the shard from an archive of it,
// without the bodies that have been erased and what only they attach.
func (s *Store) CopyArchived(ctx context.Context, archive *Store, shard string, write FileWriter) error {
	c := &heldCopy{s: s}
	defer c.close()
	c.addBytes(formatFile, []byte(formatText))
	var state *journal.State
	err := s.asAdmin(shared, shard, "erasing from an archive", func(a adminTail) error {
		if state = a.state; state.History(shard).Tombstone == nil {
			return fault.Refused("shard %q is not sealed", shard)
		}
		return c.addJournal()
	})
	if err != nil {
		return err
	}
	if _, err := archive.restorable(state, shard); err != nil {
		return err
	}
	if err := c.writeTo(write); err != nil {
		return err
	}
	sealed := state.History(shard).Tombstone
	blobs := map[objects.ID]bool{}
	if _, err := archive.CopyShard(ctx, state, shard, pin.Line{Size: sealed.Size, Time: sealed.Time}, Query{}, blobs, write); err != nil {
		return err
	}
	return archive.writeBlobs(blobs, write)
}
