package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// maxOpenWriters bounds the files that a handle keeps open between commits.
const maxOpenWriters = 64

// Append records events in one durable commit and returns their IDs. Callers
// that append to a shard at the same time share an fsync.
func (s *Store) Append(shard string, events ...Event) ([]objects.ID, error) {
	w, err := s.writerOf(shard)
	if err != nil {
		return nil, err
	}
	drafts, err := prepareAll(events)
	if err != nil || len(drafts) == 0 {
		return nil, err
	}
	return w.submit(drafts)
}

// Position is where and when a commit is about to be made.
type Position struct {
	journal.Mark
	Now    time.Time
	writer *writer
}

// Transact appends what decide returns. decide runs under the shard's lock, so what it
// reads of the shard still holds when the events are appended, and a caller that
// remembers its own last commit need read only what came since. It must not write.
func (s *Store) Transact(shard string, decide func(Position) ([]Event, error)) (ids []objects.ID, err error) {
	w, err := s.writerOf(shard)
	if err != nil {
		return nil, err
	}
	return w.transact(Shared, decide)
}

// writer is a handle's way into one shard.
type writer struct {
	s     *Store
	shard string
	group

	// committing guards the rest.
	committing sync.Mutex
	locks      *lockSet
	tail       *Tail
	// state is what the tail was checked against and the key chosen from.
	state    *journal.State
	key      *keys.Private
	agents   map[string]*keys.Private
	draining bool
	closed   bool

	// These two last for one commit: the lock on blobs, once a draft attaches
	// one, and the intents that drafts have closed in a draining shard.
	blobs    *disk.Lock
	answered map[objects.ID]bool
}

func (s *Store) writerOf(shard string) (*writer, error) {
	if objects.Reserved(shard) {
		return nil, fault.Invalid("illegal shard name %q: names that start with '_' are reserved for dsm", shard)
	}
	return s.anyWriterOf(shard)
}

func (s *Store) anyWriterOf(shard string) (*writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.writers[shard]; w != nil {
		return w, nil
	}
	if s.closed {
		return nil, errClosed
	}
	if err := objects.CheckShardName(shard); err != nil {
		return nil, err
	}
	if runtime.GOOS == "windows" && (!filepath.IsLocal(shard) || strings.HasSuffix(shard, ".")) {
		return nil, fault.Invalid("illegal shard name %q: Windows cannot give a file that name", shard)
	}
	w := &writer{s: s, shard: shard, locks: s.newLockSet(shard)}
	s.writers[shard] = w
	return w, nil
}

// trimWriters notes a writer that is opening its files, and releases those of idle
// writers once too many hold some.
func (s *Store) trimWriters(opening *writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.opened) >= maxOpenWriters {
		s.opened = slices.DeleteFunc(s.opened, func(w *writer) bool {
			idle := w.committing.TryLock()
			if idle {
				w.release()
				w.committing.Unlock()
			}
			return idle
		})
	}
	if !slices.Contains(s.opened, opening) {
		s.opened = append(s.opened, opening)
	}
}

func (w *writer) dropTail() {
	if w.tail != nil {
		w.tail.Close()
		w.tail = nil
	}
}

func (w *writer) release() {
	w.dropTail()
	w.locks.close()
	w.state, w.agents = nil, nil
}

// withTail runs work under the locks, with a tail and a key that are known to be
// good under them.
func (w *writer) withTail(work func() error) error { return w.holding(Shared, work) }

func (w *writer) holding(how access, work func() error) error {
	w.committing.Lock()
	defer w.committing.Unlock()
	if w.closed {
		return errClosed
	}
	return w.locks.hold(how, func() error {
		err := w.refresh()
		if err == nil {
			err = work()
		}
		if w.answered = nil; w.blobs != nil {
			w.blobs.Close()
			w.blobs = nil
		}
		// On Windows an open file cannot be renamed by whoever closes the pack.
		if err != nil || runtime.GOOS == "windows" {
			w.dropTail()
		}
		return err
	})
}

func (w *writer) refresh() error {
	if w.tail == nil {
		w.s.trimWriters(w)
	}
	state, err := w.s.WritersJournal(w.s.reader.QuickJournal)
	if err != nil {
		return err
	}
	if w.tail != nil && state == w.state && w.tail.current() {
		return nil
	}
	earlier := w.tail
	unchanged := earlier != nil && earlier.current()
	w.dropTail()
	if err := state.CheckName(w.shard); err != nil {
		return err
	}
	if err := w.s.files.RefuseNewName(w.shard); err != nil && state.Shard(w.shard).First.IsZero() {
		return err
	}
	known := state.Shard(w.shard)
	if err := refuseIfSealed(known); err != nil {
		return err
	}
	w.draining = known.Phase == journal.Draining
	if w.key, err = w.s.signer(state, w.shard); err != nil {
		return err
	}
	w.state, w.agents = state, map[string]*keys.Private{}
	if w.tail, err = w.s.LoadTail(state, w.shard); err != nil {
		return err
	}
	// Only the journal has moved, as it does for a new shard. The pack need not be read again to index it.
	if unchanged && w.tail.At == earlier.At && w.tail.PackSize == earlier.PackSize {
		w.tail.index = earlier.index
	}
	if w.s.Options.OnLoss == nil || w.draining || objects.Reserved(w.shard) { // those take only their own kinds of entry
		return nil
	}
	return w.reportLoss()
}

// admit refuses drafts that the shard cannot take as things stand under the lock.
func (w *writer) admit(drafts []draft) (err error) {
	for i := range drafts {
		if drafts[i].as != "" {
			if drafts[i].key, err = w.keyOf(drafts[i].as); err != nil {
				return err
			}
		}
		for _, blob := range drafts[i].blobs {
			if err := w.admitBlob(blob); err != nil {
				return err
			}
		}
		if !w.draining {
			continue
		}
		if w.answered == nil {
			w.answered = map[objects.ID]bool{}
		}
		if err := w.s.admitDraining(w.shard, &drafts[i], w.answered); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) admitBlob(blob objects.Blob) (err error) {
	if w.blobs == nil {
		if w.blobs, err = acquire(w.s.fs, blobsLock, Shared, w.s.Patience()); err != nil {
			return err
		}
	}
	stored, size, err := objects.OpenBlob(w.s.fs, blob.ID)
	if errors.Is(err, fault.ErrNotFound) {
		return fault.NotFound("the attachment %q (%s) is not in the repository", blob.Name, blob.ID)
	} else if err != nil {
		return err
	}
	if disk.Close(stored); size != blob.Size { // no mirror would take it
		return fault.Invalid("the attachment %q has %d bytes, not %d", blob.Name, size, blob.Size)
	}
	w.s.awaited.attached(blob.ID)
	return nil
}

func (w *writer) commit(drafts []draft) ([]objects.ID, error) {
	return w.store(w.s.encode(w.tail.footing(w.key), drafts), drafts, false)
}

func (w *writer) store(c *encoded, drafts []draft, busy bool) ([]objects.ID, error) {
	ids, err := w.tail.store(c, drafts, busy)
	if err != nil {
		return nil, fmt.Errorf("appending to shard %q: %w", w.shard, err)
	}
	return ids, nil
}

func (w *writer) transact(how access, decide func(Position) ([]Event, error)) (ids []objects.ID, err error) {
	var refusal error
	err = w.holding(how, func() (err error) {
		var events []Event
		var drafts []draft
		if events, refusal = decide(Position{w.tail.At, w.s.files.Now(), w}); refusal == nil {
			drafts, refusal = prepareAll(events)
		}
		if refusal == nil {
			refusal = w.admit(drafts)
		}
		if refusal == nil && len(drafts) > 0 {
			ids, err = w.commit(drafts)
		}
		return err
	})
	if err == nil {
		err = refusal
	}
	return ids, err
}

// TransactReserved is [Store.Transact] for a reserved shard other than the
// journal. decide is told which key will sign. If alone is set, the writers of
// all other shards wait too, so what decide reads of them still holds.
func (s *Store) TransactReserved(shard string, alone bool, decide func(signer *keys.Private) ([]Event, error)) ([]objects.ID, error) {
	if shard == journal.Shard || !objects.Reserved(shard) {
		return nil, fault.Invalid("%q is not a reserved shard that takes events", shard)
	}
	w, err := s.anyWriterOf(shard)
	if err != nil {
		return nil, err
	}
	return w.transact(access(alone), func(Position) ([]Event, error) {
		if w.key == nil {
			return nil, view.ErrUnsigned
		}
		return decide(w.key)
	})
}

// group gathers the callers that wait on one shard. One of them, the leader,
// commits for all and then hands the lead to whoever came meanwhile.
type group struct {
	mu      sync.Mutex
	queue   []*request
	leading bool
	// crowd is how many callers were about at the last commit, and took how long it was.
	crowd int
	took  time.Duration
}

type request struct {
	drafts []draft
	ids    []objects.ID
	err    error
	// wake gets true when the request is done, and false when it must lead.
	wake chan bool
}

func (w *writer) submit(drafts []draft) ([]objects.ID, error) {
	r := &request{drafts: drafts}
	w.mu.Lock()
	if w.leading {
		r.wake = make(chan bool, 1)
	}
	w.queue, w.leading = append(w.queue, r), true
	w.mu.Unlock()
	if r.wake == nil || !<-r.wake {
		w.lead(r)
	}
	return r.ids, r.err
}

func (w *writer) lead(own *request) {
	batch := w.gather()
	start := time.Now()
	w.commitBatch(batch)
	for _, r := range batch {
		if r != own {
			r.wake <- true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.crowd, w.took = len(batch)+len(w.queue), time.Since(start)
	if w.leading = len(w.queue) > 0; w.leading {
		w.queue[0].wake <- false
	}
}

// gather gives the callers just answered a moment to come back, for less than
// the fsync that they would otherwise need. A lone caller never waits.
func (g *group) gather() []*request {
	g.mu.Lock()
	defer g.mu.Unlock()
	for start := time.Now(); len(g.queue) < g.crowd && time.Since(start) < min(g.took/2, 250*time.Microsecond); {
		g.mu.Unlock()
		runtime.Gosched()
		g.mu.Lock()
	}
	batch := g.queue
	g.queue = nil
	return batch
}

func (w *writer) commitBatch(batch []*request) {
	var ids []objects.ID
	err := w.withTail(func() (err error) {
		var drafts []draft
		for _, r := range batch {
			if r.err = w.admit(r.drafts); r.err == nil && drafts == nil {
				drafts = r.drafts
			} else if r.err == nil {
				drafts = append(drafts, r.drafts...)
			}
		}
		if len(drafts) > 0 {
			ids, err = w.commit(drafts)
		}
		return err
	})
	for _, r := range batch {
		if err != nil {
			r.err = err
		} else if n := len(r.drafts); r.err == nil {
			r.ids, ids = ids[:n:n], ids[n:]
		}
	}
}
