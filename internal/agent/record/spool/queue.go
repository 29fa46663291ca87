// Package spool keeps, outside a repository, what a recorder could not write to it.
//
// A queue is a folder for one shard and one signer, since nobody else's key may
// sign what an agent did. Each failed write is one file, an item, whose name gives
// its place in the order. Adding takes no lock, so nothing can hold it up. Whoever
// delivers holds the queue's lock. What does not fit is counted as a [shape.Gap].
package spool

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
)

const (
	lockFile   = "lock"
	tempSuffix = ".tmp"
	// abandoned is the age at which an unfinished file has no writer any more.
	abandoned = time.Hour
)

// Queue holds the events that wait for one shard, to be signed by one agent.
type Queue struct {
	// Agent is "" for the user's own key.
	Shard, Agent string

	dir string
	// oldNotes is where the first release left its notes of losses.
	oldNotes string
}

// Open returns a queue of the repository in repoDir, which may be missing. It creates nothing.
func Open(repoDir, shard, agent string) (*Queue, error) {
	root, err := local.SpoolDir(repoDir)
	if err != nil {
		return nil, err
	}
	return newQueue(root, repoDir, shard, agent), nil
}

func newQueue(root, repoDir, shard, agent string) *Queue {
	q := &Queue{Shard: shard, Agent: agent, dir: filepath.Join(root, shard+"@"+hex.EncodeToString([]byte(agent)))}
	if agent == "" {
		q.oldNotes = oldNotesDir(repoDir, shard)
	}
	return q
}

// All returns every queue of a repository that has been used, and the user's own
// for the shards named.
func All(repoDir string, shards ...string) (queues []*Queue, err error) {
	root, err := local.SpoolDir(repoDir)
	if err != nil {
		return nil, nil // where there is no place for a spool, nothing waits
	}
	found, err := names(root)
	for _, shard := range shards {
		found = append(found, shard+"@")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(found))) {
		shard, digits, isQueue := strings.Cut(name, "@")
		if agent, err := hex.DecodeString(digits); isQueue && err == nil {
			queues = append(queues, newQueue(root, repoDir, shard, string(agent)))
		}
	}
	return queues, err
}

// names returns what is in a folder, sorted. A missing folder is empty.
func names(dir string) ([]string, error) {
	folder, err := os.Open(dir)
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer disk.Close(folder)
	found, err := folder.Readdirnames(0)
	slices.Sort(found)
	return found, err
}

// Listing is what a queue held at one moment.
type Listing struct {
	// Items are in the order of delivery.
	Items []Item
	// notes and temps are paths.
	notes, temps []string
}

// Empty reports whether there is nothing to deliver.
func (l Listing) Empty() bool { return len(l.Items)+len(l.notes) == 0 }

// HasNotes reports whether a gap is due.
func (l Listing) HasNotes() bool { return len(l.notes) > 0 }

// List reads no file, only names.
func (q *Queue) List() (l Listing, err error) {
	found, err := names(q.dir)
	for _, name := range found {
		path := filepath.Join(q.dir, name)
		if item, ok := parseItem(path); ok {
			l.Items = append(l.Items, item)
		} else if strings.HasSuffix(name, noteSuffix) {
			l.notes = append(l.notes, path)
		} else if strings.HasSuffix(name, tempSuffix) {
			l.temps = append(l.temps, path)
		}
	}
	if q.oldNotes != "" {
		old, _ := names(q.oldNotes) // what cannot be listed waits
		for _, name := range old {
			l.notes = append(l.notes, filepath.Join(q.oldNotes, name))
		}
	}
	return l, err
}

// Lock makes the caller the one who delivers, until it closes the lock.
func (q *Queue) Lock(wait time.Duration) (*disk.Lock, error) {
	if err := disk.MakeRoot(q.dir, 0o700); err != nil {
		return nil, err
	}
	lock := disk.NewLock(disk.Dir(q.dir), lockFile)
	if err := lock.Acquire(true, wait); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// Sweep removes what writers that died have left unfinished.
func (l Listing) Sweep() {
	for _, path := range l.temps {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > abandoned {
			_ = os.Remove(path) // the next delivery tries again
		}
	}
}

// create makes a private file, whole and durable or not at all.
func (q *Queue) create(name string, write func(io.Writer) error) error {
	if err := disk.MakeRoot(q.dir, 0o700); err != nil {
		return err
	}
	temp := filepath.Join(q.dir, rand.Text()+tempSuffix)
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(temp, filepath.Join(q.dir, name))
	}
	if err != nil {
		_ = os.Remove(temp) // or else it is swept
		return err
	}
	return disk.SyncRoot(q.dir)
}

func (q *Queue) remove(paths []string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !disk.Missing(err) {
			return err
		}
	}
	return disk.SyncRoot(q.dir)
}

// Stall is the memory, for later processes, that a long wait has run out.
type Stall struct{ path string }

// stallMemory is how long a stall is believed to last if nobody meets it again.
const stallMemory = 5 * time.Minute

// Stall returns the memory of waits for the thing named. A nil queue has none.
func (q *Queue) Stall(name string) Stall {
	if q == nil {
		return Stall{}
	}
	return Stall{filepath.Join(q.dir, name+".stall")}
}

// Lasts reports whether the last wait ran out, and not long ago.
func (s Stall) Lasts() bool { return s.Within(stallMemory) }

// Within reports whether that was less than so long ago.
func (s Stall) Within(ago time.Duration) bool {
	info, err := os.Stat(s.path)
	return err == nil && time.Since(info.ModTime()).Abs() < ago
}

// Note remembers that a wait ran out. Failing to costs only another wait.
func (s Stall) Note() {
	if s.path != "" && disk.MakeRoot(filepath.Dir(s.path), 0o700) == nil {
		_ = os.WriteFile(s.path, nil, 0o600)
	}
}

// End forgets it.
func (s Stall) End() { _ = os.Remove(s.path) }
