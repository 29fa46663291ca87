// Package seal ends a shard's life, and erases what must not be kept.
//
// A shard goes from active to draining ([Drain]), sealed and archived ([Seal]),
// and never back. Sealing journals a tombstone: the shard's count, ends and
// Merkle root. After a prune the tombstone still proves what existed, and
// [Restore] brings the same IDs back from the archive.
//
// [Erase] destroys bodies. Entries, signatures, checkpoints and seals still
// verify afterwards, and every verdict counts the erasure. A hold ([AddHold]) and a
// least age ([SetRetention]) refuse whatever would remove the entries that they cover.
//
// Whatever changes a repository here takes an admin's key and can be repeated
// after a crash.
package seal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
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
	if options.Prune {
		if err := refuseKept(s, shard); err != nil {
			return Tombstone{}, err
		}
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

// refuseKept spares a shard that cannot be pruned its seal, which could not be undone.
func refuseKept(s *store.Store, shard string) error {
	j, err := s.Reader().FullJournal()
	if err == nil && j.Err() == nil { // else sealing mends or reports it
		_, err = store.Clear(s.Reader().View, j.State, shard, 0)
	}
	return err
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

// Drain lets a shard take only results of open intents and session ends, and
// returns the ID of the journal's record. The reason may be empty.
func Drain(r *repo.Repo, shard, reason string) (id objects.ID, err error) {
	s := (*store.Store)(r)
	if err := store.CheckReason(reason); err != nil {
		return id, err
	}
	err = s.AsAdmin(store.Shared, shard, "draining", func(a store.AdminTail) error {
		id, err = recordClosing(s, a, &journal.Drain{Shard: shard, Mark: a.At, Reason: reason})
		return err
	})
	return id, err
}

// closeForGood verifies a shard and its attachments, and journals its tombstone. A shard
// that is sealed already keeps the one it has.
func closeForGood(ctx context.Context, s *store.Store, shard, reason string, progress func(done, total uint64)) error {
	if err := store.CheckReason(reason); err != nil {
		return err
	}
	return s.AsAdmin(store.Shared, shard, "sealing", func(a store.AdminTail) error {
		if sealed := a.State.Shard(shard).Phase.Reached(journal.Sealed); sealed && a.PackSize > 0 {
			return a.ClosePack() // a backup has brought it back, and an archive holds only closed ones
		} else if sealed {
			return nil
		}
		if a.At.Size == 0 {
			return fault.Refused("shard %q has no entries to seal", shard)
		}
		manifest, err := manifestOf(ctx, s, a, progress)
		if err != nil {
			return err
		}
		if manifest.Reason = reason; a.PackSize > 0 {
			if err := a.ClosePack(); err != nil {
				return err
			}
		}
		_, err = recordClosing(s, a, manifest)
		return err
	})
}

func manifestOf(ctx context.Context, s *store.Store, a store.AdminTail, progress func(done, total uint64)) (*journal.Seal, error) {
	manifest := &journal.Seal{Shard: a.Shard, Mark: a.At}
	var tree merkle.Tree
	blobs := map[objects.ID]bool{}
	hooks := chain.Hooks{Visit: func(r *objects.Record) error {
		if r.Seq == 0 {
			manifest.First, manifest.FirstTime = r.ID, r.Time
		}
		manifest.LastTime = r.Time
		tree.Add(r.ID)
		for _, blob := range r.Blobs {
			blobs[blob.ID] = true
		}
		return nil
	}}
	if done := uint64(0); progress != nil {
		hooks.Progress = func(entries uint64) { done += entries; progress(done, a.At.Size) }
	}
	// A prune would take with it the entries that show a fork from the mark.
	c, _, err := s.Reader().CheckMarkedShard(ctx, a.State, a.Shard, hooks, s.Reader().Recollect(a.Shard).Tips[a.Shard])
	if err != nil {
		return nil, err
	}
	if err := chain.AsError(c.Result); err != nil {
		return nil, err
	}
	manifest.Root, manifest.Blobs = tree.Root(), chain.SortedIDs(blobs)
	for _, id := range manifest.Blobs {
		if _, err := s.Reader().CheckBlob(id); err != nil {
			return nil, fmt.Errorf("shard %q cannot be sealed: %w", a.Shard, err)
		}
	}
	return manifest, nil
}

// recordClosing journals the record that closes a shard. If recorders write there,
// the same commit lets their keys write where they will go on.
func recordClosing(s *store.Store, a store.AdminTail, closing journal.Record) (objects.ID, error) {
	var grants []journal.Record
	ids, err := s.Record(a.Key, func(state *journal.State) (_ []journal.Record, err error) {
		grants, err = successorGrants(s, state, a.Shard)
		return append([]journal.Record{closing}, grants...), err
	})
	if err != nil {
		return objects.ID{}, err
	}
	for _, record := range grants {
		grant := record.(*journal.KeyAdd)
		s.Notify("the key of %q may now write %s, where its recorders go on", grant.Agent, grant.Shards[0])
	}
	return ids[0], nil
}

func successorGrants(s *store.Store, state *journal.State, shard string) (grants []journal.Record, err error) {
	stages, err := s.Reader().SuccessionIn(state, view.SessionShard)
	if err != nil || stages[len(stages)-1].Shard != shard {
		return nil, err
	}
	closed := len(stages)
	for state.Shard(view.Successor(closed)).Phase != "" {
		closed++
	}
	next := view.Successor(closed)
	for _, key := range state.Keys {
		if key.Status != journal.Active || !key.Covers(shard) || key.Covers(next) {
			continue
		}
		if !state.Shard(next).First.IsZero() {
			return nil, fault.Refused("recorders would go on in %q, which is in use and which the key of %q may not write", next, key.Agent).
				WithHint("let it with: dsm key add %s --agent %s --shard %s", key.Public, text.Shell(key.Agent), next)
		}
		grants = append(grants, &journal.KeyAdd{Key: key.Public, Algorithm: journal.Algorithm, Agent: key.Agent, Role: key.Role, Shards: []string{next}})
	}
	return grants, nil
}
