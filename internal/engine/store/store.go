// Package store is what writes a repository: its locks, keys, commits and recovery.
//
// A tail is the end of a shard, checked, recovered and open for writing.
// docs/architecture.md gives the order of locks and writes, and the reasons for it.
package store

import (
	"cmp"
	"context"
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
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const defaultDir = ".dsm"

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
	// Observe, if set, is told of each commit to a shard that is not reserved.
	Observe Observer
	// PackLimit is the size in bytes at which the open pack closes, and
	// FrameLimit the plain size of a full block.
	PackLimit, FrameLimit int
}

// Store is a handle on a repository. It is safe for concurrent use, and any
// number of handles and processes may share the repository.
type Store struct {
	// source is what the handle reads. In a handle from [Over] nothing else need be set.
	source  verify.Source
	reader  *verify.Reader
	files   *chain.Files
	fs      billy.Filesystem
	Options Options
	awaited awaited
	keyring *keyring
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
	// opened are the writers that may hold files.
	opened []*writer
	closed bool
}

// Open opens the repository in dir. It changes nothing.
func Open(dir string, options Options) (*Store, error) {
	dir, err := disk.Abs(dir)
	if err != nil {
		return nil, err
	}
	s, err := open(onDisk(dir), dir, options)
	if _, absent := errors.AsType[*absence](err); absent && !markedAt(dir).IsZero() {
		return nil, gone(dir)
	}
	return s, err
}

func onDisk(dir string) billy.Filesystem { return disk.Tree(dir, chain.FormatFile) }

// OpenFS opens the repository at the root of a filesystem.
func OpenFS(fsys billy.Filesystem, options Options) (*Store, error) { return open(fsys, "", options) }

func open(fsys billy.Filesystem, dir string, options Options) (*Store, error) {
	settings, err := disk.StampOf(fsys, chain.MirrorFile)
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	}
	s := newStore(fsys, dir, settings.Exists(), options)
	format, err := disk.ReadFile(s.fs, chain.FormatFile, 80)
	switch {
	case disk.Missing(err) && s.reader.MirrorFS != nil:
		return nil, fault.NotFound("%s is a copy that was never finished", fsys.Root()).WithHint("run the same dsm clone or dsm push again")
	case disk.Missing(err) || errors.Is(err, syscall.ENOTDIR):
		return nil, notARepository(fsys.Root())
	case err != nil:
		return nil, err
	case string(format) == chain.BundleFormat:
		return nil, fault.Invalid("%s is an unpacked bundle, and not a repository", fsys.Root()).
			WithHint("name the tar file itself, or pack it again with: tar -cf bundle.tar -C %s .", text.Shell(fsys.Root()))
	case strings.TrimSpace(string(format)) != strings.TrimSpace(chain.FormatText):
		return nil, fault.Unsupported("%s/%s says %q, and this version of dsm reads only format 1",
			fsys.Root(), chain.FormatFile, format).WithHint("use a newer dsm, or restore the file if it is damaged")
	}
	return s, nil
}

func newStore(fsys billy.Filesystem, dir string, isMirror bool, options Options) *Store {
	return storeOf(view.New(chain.New(fsys, options.Now, options.PackLimit, options.FrameLimit), dir, isMirror), options)
}

func storeOf(v *view.View, options Options) *Store {
	options.LockTimeout = cmp.Or(options.LockTimeout, 30*time.Second)
	reader := &verify.Reader{View: v}
	s := &Store{source: reader, reader: reader, files: v.Files, fs: v.Files.FS, Options: options, writers: map[string]*writer{}}
	s.keyring = &keyring{options: &s.Options, loaded: map[keys.Public]*keys.Private{}}
	return s
}

// As returns a handle that signs as an agent, and need not read again what this one has.
func (s *Store) As(agent string) *Store {
	options := s.Options
	options.Agent = agent
	return storeOf(s.reader.View, options)
}

// Staging returns a handle with the same options on the files that a transfer is
// changing. It reads whatever is stored, erased or not.
func (s *Store) Staging(fsys billy.Filesystem) *Store {
	return storeOf(view.New(s.files.On(fsys), "", false).Unveiled(), s.Options)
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

// Notify tells the handle's user of a recovery.
func (s *Store) Notify(format string, args ...any) {
	if s.Options.Notify != nil {
		s.Options.Notify(fmt.Sprintf(format, args...))
	}
}

// Over returns a handle on any source, for the packages that take a Store and only read.
// If the source has no Reader, the handle is good only as a [verify.Source] itself.
func Over(source verify.Source) *Store {
	if s, ours := source.(*Store); ours {
		return s
	} else if source.Reader() == nil {
		return &Store{source: source}
	}
	s := storeOf(source.Reader().View, Options{})
	s.source = source
	return s
}

// Reader returns the half of the handle that reads.
func (s *Store) Reader() *verify.Reader { return s.reader }

// Files returns the repository's files as its readers see them.
func (s *Store) Files() *chain.Files { return s.files }

// Shards implements [verify.Source].
func (s *Store) Shards() ([]view.ShardInfo, error) { return s.source.Shards() }

// Log implements [verify.Source].
func (s *Store) Log(shard string, q chain.Query) view.Records { return s.source.Log(shard, q) }

// Follow implements [verify.Source].
func (s *Store) Follow(ctx context.Context, shard string, q chain.Query) view.Records {
	return s.source.Follow(ctx, shard, q)
}

// Resolve implements [verify.Source].
func (s *Store) Resolve(rev string) (*objects.Record, error) { return s.source.Resolve(rev) }

// Verify implements [verify.Source].
func (s *Store) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	return s.source.Verify(ctx, options)
}
