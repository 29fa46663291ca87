package crashfs

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Kind is a kind of operation.
type Kind string

// Operations that change nothing.
const (
	Open    Kind = "open"
	Read    Kind = "read"
	Stat    Kind = "stat"
	ReadDir Kind = "readdir"
	Lock    Kind = "lock"
)

// Operations that can change what is visible or durable.
const (
	OpenWrite Kind = "open-write"
	Write     Kind = "write"
	Truncate  Kind = "truncate"
	Sync      Kind = "sync"
	Rename    Kind = "rename"
	Remove    Kind = "remove"
	Mkdir     Kind = "mkdir"
)

// An Op is one call on a filesystem or file. Close and Unlock always succeed,
// and are not operations.
type Op struct {
	Kind Kind
	Path string // for an open file, the name it was opened by
	To   string // the new name in a rename
}

// Changes reports whether the operation can change the filesystem.
func (op Op) Changes() bool {
	return !slices.Contains([]Kind{Open, Read, Stat, ReadDir, Lock}, op.Kind)
}

func (op Op) String() string {
	return strings.TrimSpace(string(op.Kind) + " " + op.Path + " " + op.To)
}

// A Hook runs before each operation, with no lock held, perhaps on several
// goroutines at once. If it returns an error the operation fails with it and has
// no effect, except that a Write stores half of its bytes and a Sync abandons
// the file's unsynced data. With [ErrCrashed] there is no exception.
type Hook func(Op) error

// ErrCrashed is what operations return in a process that is taken to be dead.
var ErrCrashed = errors.New("simulated crash")

// With returns a view of the same files and locks whose operations pass through
// the hook, after any hook of f.
func (f *FS) With(hook Hook) *FS {
	view := *f
	view.hooks = append(slices.Clip(f.hooks), hook)
	return &view
}

// ReadOnly returns a view that behaves as read-only media.
func (f *FS) ReadOnly() *FS {
	return f.With(func(op Op) error {
		if op.Changes() {
			return syscall.EROFS
		}
		return nil
	})
}

func (f *FS) before(op Op) error {
	for _, hook := range f.hooks {
		if err := hook(op); err != nil {
			return err
		}
	}
	return nil
}

// A Log records operations. Pass its Record method to [FS.With].
type Log struct {
	mu  sync.Mutex
	ops []Op
}

// Record is a [Hook].
func (l *Log) Record(op Op) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ops = append(l.ops, op)
	return nil
}

// Take returns the operations recorded since the last call.
func (l *Log) Take() []Op {
	l.mu.Lock()
	defer l.mu.Unlock()
	ops := l.ops
	l.ops = nil
	return ops
}
