package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
)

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
