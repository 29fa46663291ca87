// Package seal ends a shard's life, and erases what must not be kept.
//
// A shard goes from active to draining ([Drain]), sealed and archived ([Seal]),
// and never back. Sealing journals a tombstone: the shard's count, ends and
// Merkle root. After a prune the tombstone still proves what existed, and
// [Restore] brings the same IDs back from the archive.
//
// [Erase] destroys bodies. Entries, signatures, checkpoints and seals still
// verify afterwards, and every verdict counts the erasure.
//
// Whatever changes a repository here takes an admin's key and can be repeated
// after a crash.
package seal

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Tombstone is what the journal says of a sealed shard.
type Tombstone struct {
	// ID is the journal entry that holds the seal.
	ID        objects.ID `json:"id"`
	Shard     string     `json:"shard_id"`
	Entries   uint64     `json:"entry_count"`
	First     objects.ID `json:"first_hash"`
	Last      objects.ID `json:"last_hash"`
	FirstTime time.Time  `json:"first_timestamp"`
	LastTime  time.Time  `json:"last_timestamp"`
	// Root is the RFC 6962 root over the entries' IDs.
	Root     objects.ID   `json:"root"`
	Blobs    []objects.ID `json:"blobs"`
	SealedAt time.Time    `json:"sealed_at"`
	Reason   string       `json:"reason,omitempty"`
	// Lifecycle is "sealed" or "archived".
	Lifecycle string `json:"lifecycle"`
	// Archives are the paths at which archives were written, oldest first. A copy of
	// the repository knows only their names.
	Archives []string `json:"archives"`
	Pruned   bool     `json:"pruned"`
}

func tombstoneOf(l archive.Lifecycle) Tombstone {
	return Tombstone{
		ID: l.ID, Shard: l.Shard, Entries: l.Size, First: l.First, Last: l.Tip, FirstTime: l.FirstTime, LastTime: l.LastTime,
		Root: l.Root, Blobs: append([]objects.ID{}, l.Blobs...), SealedAt: l.Time, Reason: l.Reason,
		Lifecycle: l.Phase.String(), Archives: append([]string{}, l.Archives...), Pruned: l.Pruned,
	}
}

// List returns the tombstone of every sealed shard, by name.
func List(r *repo.Repo) ([]Tombstone, error) {
	sealed, err := archive.Sealed((*store.Store)(r))
	if err != nil {
		return nil, err
	}
	tombstones := make([]Tombstone, len(sealed))
	for i, l := range sealed {
		tombstones[i] = tombstoneOf(l)
	}
	return tombstones, nil
}

func lifecycleOf(s *store.Store, shard string) (archive.Lifecycle, error) {
	sealed, err := archive.Sealed(s)
	if err != nil {
		return archive.Lifecycle{}, err
	}
	l, found := find(sealed, shard)
	if !found {
		return l, fault.NotFound("shard %q is not sealed", shard).WithHint("list the sealed shards with: dsm sealed")
	}
	return l, nil
}

func find(sealed []archive.Lifecycle, shard string) (archive.Lifecycle, bool) {
	if i := slices.IndexFunc(sealed, func(l archive.Lifecycle) bool { return l.Shard == shard }); i >= 0 {
		return sealed[i], true
	}
	return archive.Lifecycle{}, false
}

// Options says how far [Seal] goes.
type Options struct {
	// ArchiveDir, if set, gets the shard's archive: one tar file that verifies on its own.
	ArchiveDir string
	// Prune removes the live data once the archive has been read back.
	Prune bool
	// Reason stays in the journal for ever.
	Reason   string
	Progress func(done, total uint64)
}

// Seal verifies a shard and closes it for good. On a shard that is sealed
// already it only archives and prunes, as options ask.
func Seal(ctx context.Context, r *repo.Repo, shard string, options Options) (Tombstone, error) {
	s := (*store.Store)(r)
	dir, err := archiveDir(s, options)
	if err != nil {
		return Tombstone{}, err
	}
	if err := closeForGood(ctx, s, shard, options.Reason, options.Progress); err != nil {
		return Tombstone{}, err
	}
	l, err := lifecycleOf(s, shard)
	if err == nil && dir != "" && (!l.Pruned || !options.Prune) {
		if err = archiveShard(ctx, s, l, dir, options); err == nil {
			l, err = lifecycleOf(s, shard)
		}
	}
	return tombstoneOf(l), err
}

// archiveDir checks the options before anything that cannot be undone.
func archiveDir(s *store.Store, options Options) (string, error) {
	if options.ArchiveDir == "" {
		if options.Prune {
			return "", fault.Invalid("pruning needs an archive to read back first").WithHint("add --archive DIR")
		}
		return "", nil
	}
	dir, err := disk.Abs(options.ArchiveDir)
	if err != nil {
		return "", err
	}
	if err := chain.RefuseInside(dir); err != nil {
		return "", err
	}
	return dir, disk.MakePrivateRootFor(dir, disk.HostOfRoot(s.Dir()))
}

func archiveShard(ctx context.Context, s *store.Store, l archive.Lifecycle, dir string, options Options) error {
	path := filepath.Join(dir, archive.Name(l.Tombstone))
	err := archive.Holding(s, func() error {
		if _, err := archive.Write(ctx, s, l.Tombstone, disk.Dir(dir), options.Progress); err != nil {
			return err
		}
		if err := archive.Record(s, l.Shard, path); err != nil {
			return err
		}
		// An erasure that came meanwhile could not know of this file.
		now, err := lifecycleOf(s, l.Shard)
		if err == nil && !slices.Equal(now.Erased, l.Erased) {
			_, err = scrubArchive(ctx, s, now, path)
		}
		return err
	})
	if err != nil || !options.Prune {
		return err
	}
	return archive.Prune(s, l.Shard)
}

// Restore brings a pruned or damaged shard back from its archive, with the same
// IDs and without the bodies erased since. The shard stays sealed. changed is
// false if the live copy was whole already.
func Restore(ctx context.Context, r *repo.Repo, archivePath string) (t Tombstone, changed bool, err error) {
	s := (*store.Store)(r)
	a, err := archive.Open(archivePath)
	if err != nil {
		return t, false, err
	}
	defer func() { err = errors.Join(err, a.Close()) }()
	if err := a.Check(ctx, verify.Options{}); err != nil {
		return t, false, err
	}
	if changed, err = archive.Restore(ctx, s, a.Store, a.Shard); err != nil {
		return t, false, err
	}
	l, err := lifecycleOf(s, a.Shard)
	return tombstoneOf(l), changed, err
}
