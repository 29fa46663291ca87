package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// PutBlob stores a file of any size durably, for an event to attach. Storing it
// again takes no more room, and mends a damaged copy.
func (s *Store) PutBlob(name string, r io.Reader) (objects.Blob, error) {
	blob, _, err := s.putNamedBlob(name, r)
	return blob, err
}

func (s *Store) putNamedBlob(name string, r io.Reader) (blob objects.Blob, fresh bool, err error) {
	if err := objects.CheckLabel("attachment name", name); err != nil {
		return blob, false, err
	}
	blob, fresh, err = s.putBlob(func(w io.Writer) (objects.Blob, error) { return objects.EncodeBlob(w, r) })
	blob.Name = name
	return blob, fresh, err
}

// PutEncodedBlob is [Store.PutBlob] for what [objects.EncodeBlob] has made, with that ID.
func (s *Store) PutEncodedBlob(id objects.ID, encoded io.Reader) error {
	_, _, err := s.putBlob(func(w io.Writer) (objects.Blob, error) {
		_, err := io.Copy(w, encoded)
		return objects.Blob{ID: id}, err
	})
	return err
}

// putBlob also reports whether the repository lacked the blob.
func (s *Store) putBlob(encode func(io.Writer) (objects.Blob, error)) (blob objects.Blob, fresh bool, err error) {
	// A slow source must not hold the repository's lock, so the file's own keeps gc off it.
	var temp *disk.Temp
	err = s.Locked(Shared, "", func() (err error) {
		if temp, err = disk.NewTemp(s.fs); err == nil {
			_, err = disk.TryLock(temp, true)
		}
		return err
	})
	if temp != nil {
		defer temp.Discard()
	}
	if err != nil {
		return blob, false, err
	}
	if blob, err = encode(temp); err == nil {
		err = s.await(blob.ID)
	}
	if err != nil {
		return objects.Blob{}, false, err
	}
	err = s.Locked(Shared, "", func() error {
		_, err := s.fs.Lstat(objects.BlobPath(blob.ID))
		fresh = disk.Missing(err)
		if err := disk.MakeDir(s.fs, path.Dir(objects.BlobPath(blob.ID))); err != nil {
			return err
		}
		return temp.Keep(objects.BlobPath(blob.ID))
	})
	return blob, fresh, err
}

// blobsLock orders attaching a blob, shared, against removing one. It comes after a
// shard's lock and before the journal's.
const blobsLock = chain.LocksDir + "/blobs"

// HoldingBlobs runs work under the lock on blobs.
func (s *Store) HoldingBlobs(how access, work func() error) error {
	return Holding(s.fs, blobsLock, how, s.Patience(), work)
}

// RemoveOwedBlobs removes the blobs that an erasure or a prune had to leave, and
// returns how many. It fails while the damage lasts.
func (s *Store) RemoveOwedBlobs() (int, error) {
	if owed, err := view.OwedBlobs(s.files); err != nil || len(owed) == 0 || s.reader.MirrorFS != nil {
		return 0, err
	}
	var removed []objects.ID
	var hidden error
	err := s.Locked(Shared, "", func() error {
		state, err := s.WritersJournal(s.reader.FullJournal)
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

// RemoveUnusedBlobs removes those of the blobs that no body attaches, leaving
// aside erased bodies and one whole shard. It returns the ones that are gone.
func (s *Store) RemoveUnusedBlobs(state *journal.State, ids []objects.ID, except string) ([]objects.ID, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	removed, hidden, err := s.removeOrOwe(state, ids, except)
	if hidden != nil {
		s.Notify("attachments were kept until the damage that hides who uses them is mended: %v", hidden)
	}
	return removed, err
}

// removeOrOwe takes the owed blobs along. If damage hides who uses them, all are owed.
func (s *Store) removeOrOwe(state *journal.State, ids []objects.ID, except string) (removed []objects.ID, hidden, err error) {
	err = s.HoldingBlobs(Exclusive, func() error {
		all, err := view.OwedBlobs(s.files)
		if err != nil && !errors.Is(err, fault.ErrDamaged) { // which must not keep an erasure pending
			return err
		}
		listed := err != nil || len(all) > 0
		for _, id := range ids {
			all[id] = true
		}
		doomed := func(r *objects.Record) bool { return r.Shard == except || state.History(r.Shard).IsErased(r.Seq) }
		if removed, err = s.reader.UnusedBlobs(state, chain.SortedIDs(all), doomed); errors.Is(err, fault.ErrDamaged) {
			hidden = err
			return s.files.WriteUnshared(view.OwedFile, chain.SortedIDs(all))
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
		return disk.Remove(s.fs, view.OwedFile)
	})
	return removed, hidden, err
}

// RemoveUnattached goes by a verification and asks no index: entries that are lost
// or damaged may come back from a backup, and need their blobs then.
func (s *Store) RemoveUnattached(ctx context.Context, ids map[objects.ID]bool, wait time.Duration) (removed int, err error) {
	lock := disk.NewLock(s.fs, attachingLock)
	defer lock.Close()
	if err := lock.Acquire(true, wait); err != nil {
		return 0, err
	}
	err = s.HoldingBlobs(Exclusive, func() error {
		report, err := s.reader.Judge(ctx, verify.Options{SkipAttachments: true, Visit: func(r *objects.Record) error {
			for _, blob := range r.Blobs {
				delete(ids, blob.ID)
			}
			return nil
		}})
		if err != nil {
			return err
		}
		if !report.OK() {
			return fault.Damaged("no attachment was removed, since damage may hide who uses it: %s", report.AllFindings()[0].Message).
				WithHint("see what to mend with: dsm verify")
		}
		if err := s.files.SpareQuarantined(ids); err != nil {
			return err
		}
		for _, id := range chain.SortedIDs(ids) {
			if err := disk.Remove(s.fs, objects.BlobPath(id)); err != nil {
				return err
			}
			removed++
		}
		return nil
	})
	return removed, err
}

// attachingLock is shared by the handles that have stored a blob for an entry which
// is yet to come, and exclusive while unattached blobs are removed.
const attachingLock = chain.LocksDir + "/attaching"

// maxAwait is how long after its last blob a handle expects the entry.
const maxAwait = 2 * time.Minute

// awaited is the blobs that a handle has stored and not yet attached.
type awaited struct {
	mu     sync.Mutex
	lock   *disk.Lock
	expiry *time.Timer
	ids    map[objects.ID]bool
	// fresh are those that [Store.Attach] brought into the repository.
	fresh map[objects.ID]bool
}

// Attach stores a file as a blob under its base name. If no entry has attached it
// when the handle closes, as after a refusal, it is removed again.
func (s *Store) Attach(path string) (objects.Blob, error) {
	file, err := os.Open(path)
	if err != nil {
		return objects.Blob{}, fmt.Errorf("cannot attach: %w", err)
	}
	defer file.Close()
	blob, fresh, err := s.putNamedBlob(filepath.Base(path), file)
	if a := &s.awaited; err == nil && fresh {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.fresh == nil {
			a.fresh = map[objects.ID]bool{}
		}
		a.fresh[blob.ID] = true
	}
	return blob, err
}

// await keeps a blob that is about to be stored from counting as unattached.
func (s *Store) await(id objects.ID) error {
	a := &s.awaited
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lock == nil {
		lock, err := acquire(s.fs, attachingLock, Shared, s.Patience())
		if err != nil {
			return err
		}
		a.lock, a.ids, a.expiry = lock, map[objects.ID]bool{}, time.AfterFunc(maxAwait, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.release()
		})
	}
	a.ids[id] = true
	a.expiry.Reset(maxAwait)
	return nil
}

// attached is told of a blob by a commit, whose own lock keeps it safe from then on.
func (a *awaited) attached(id objects.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.fresh, id)
	if delete(a.ids, id); len(a.ids) == 0 {
		a.release()
	}
}

func (a *awaited) release() {
	if a.lock != nil {
		a.expiry.Stop()
		a.lock.Close()
		a.lock, a.ids = nil, nil
	}
}

// abandonBlobs takes back what Attach stored in vain. What it cannot, fsck notes.
func (s *Store) abandonBlobs() {
	a := &s.awaited
	a.mu.Lock()
	fresh := a.fresh
	a.fresh = nil
	a.release()
	a.mu.Unlock()
	if len(fresh) > 0 {
		_, _ = s.RemoveUnattached(context.Background(), fresh, disk.Brief)
	}
}
