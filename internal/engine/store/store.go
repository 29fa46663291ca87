package store

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
)

const (
	formatFile = "format"
	formatText = "dsm repository, format 1\n"
	defaultDir = ".dsm"
)

var errClosed = errors.New("the repository is closed")

// Options configures a handle. The zero value suits most callers.
type Options struct {
	// KeyDir holds the private keys. The default is keys.DefaultRing.
	KeyDir string
	// Agent picks the key that signs, by its agent's name.
	Agent string
	// Key signs instead of any in KeyDir.
	Key *keys.Private
	Now func() time.Time
	// LockTimeout bounds the wait for another writer. The default is 30 seconds.
	LockTimeout time.Duration
	// Impatient makes that wait brief once it has run out, until a lock is had again.
	Impatient bool
	// Notify is told of each recovery after a crash.
	Notify func(string)
	// OnLoss, if set, makes the entry that is appended, once, to a shard that is found
	// to lack entries which this user wrote.
	OnLoss func(Loss) (Event, error)
	// PackLimit is the size in bytes at which the open pack closes, and
	// FrameLimit the plain size of a full block.
	PackLimit, FrameLimit int
}

// Store is a handle on a repository. It is safe for concurrent use, and any
// number of handles and processes may share the repository.
type Store struct {
	fs billy.Filesystem
	// over is set, and nothing else, in a handle from [Over].
	over Reader
	// mirror is set in a mirror. It is the directory itself, of which fs is a view.
	mirror  billy.Filesystem
	options Options
	journal journalCache
	memory  memory
	awaited awaited
	// disclosed is nil except in a bundle, where it picks the bodies that must be there.
	disclosed *Query
	// showsErased lifts the rule that erased.go owns.
	showsErased bool
	erasedBlobs erasedBlobs
	// earlier is set in a transfer's stage, whose entries are older than its journal.
	// It still has the erasures that a truncation is about to take with them.
	earlier *journal.State
	// opened counts the times that a writer has opened its files.
	opened atomic.Uint64
	// stuck says that the last wait for a lockSet ran out.
	stuck atomic.Bool
	// shielded says that the files for git have been looked for.
	shielded atomic.Bool
	// labelKeySynced says that the key for pseudonyms is known to be durable.
	labelKeySynced atomic.Bool
	// wait is what [Store.WaitAtMost] has set.
	wait atomic.Int64

	mu      sync.Mutex
	writers map[string]*writer
	private map[keys.Public]*keys.Private
	closed  bool
}

// Open opens the repository in dir. It changes nothing.
func Open(dir string, options Options) (*Store, error) {
	dir, err := disk.Abs(dir)
	if err != nil {
		return nil, err
	}
	s, err := OpenFS(onDisk(dir), options)
	if _, absent := errors.AsType[*absence](err); absent && !markedAt(dir).IsZero() {
		return nil, gone(dir)
	} else if err != nil {
		return nil, err
	}
	s.memory.dir = dir
	return s, nil
}

func onDisk(dir string) billy.Filesystem { return disk.Tree(dir, formatFile) }

// OpenFS opens the repository at the root of a filesystem.
func OpenFS(fsys billy.Filesystem, options Options) (*Store, error) {
	s := newStore(fsys, options)
	settings, err := disk.StampOf(fsys, mirrorFile)
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	} else if settings.Exists() {
		s.asMirror()
	}
	text, err := disk.ReadFile(s.fs, formatFile, 80)
	switch {
	case disk.Missing(err) && s.mirror != nil:
		return nil, fault.NotFound("%s is a copy that was never finished", fsys.Root()).WithHint("run the same dsm clone or dsm push again")
	case disk.Missing(err) || errors.Is(err, syscall.ENOTDIR):
		return nil, notARepository(fsys.Root())
	case err != nil:
		return nil, err
	case string(text) == BundleFormat:
		return nil, fault.Invalid("%s is an unpacked bundle, and not a repository", fsys.Root()).
			WithHint("check the tar file itself with: dsm verify BUNDLE --key KEY")
	case strings.TrimSpace(string(text)) != strings.TrimSpace(formatText):
		return nil, fault.Unsupported("%s/%s says %q, and this version of dsm reads only format 1",
			fsys.Root(), formatFile, text).WithHint("use a newer dsm, or restore the file if it is damaged")
	}
	return s, nil
}

func newStore(fsys billy.Filesystem, options Options) *Store {
	if options.Now == nil {
		options.Now = time.Now
	}
	options.LockTimeout = cmp.Or(options.LockTimeout, 30*time.Second)
	options.PackLimit = cmp.Or(options.PackLimit, 4<<20)
	options.FrameLimit = min(cmp.Or(options.FrameLimit, 256<<10), 512<<10)
	return &Store{fs: fsys, options: options, writers: map[string]*writer{}, private: map[keys.Public]*keys.Private{}}
}

// Dir returns the repository's directory.
func (s *Store) Dir() string { return s.fs.Root() }

// Close waits for commits under way and releases the handle's files. Whatever
// was acknowledged is durable without it.
func (s *Store) Close() error {
	s.mu.Lock()
	writers := s.writers
	s.writers, s.closed = nil, true
	s.mu.Unlock()
	for _, w := range writers {
		w.committing.Lock()
		w.release()
		w.closed = true
		w.committing.Unlock()
	}
	s.abandonBlobs()
	return nil
}

func (s *Store) now() time.Time { return s.options.Now().UTC().Truncate(time.Microsecond) }

func (s *Store) notify(format string, args ...any) {
	if s.options.Notify != nil {
		s.options.Notify(fmt.Sprintf(format, args...))
	}
}
