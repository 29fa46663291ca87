package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/go-git/go-billy/v5"
)

// Locker is how a file that has no descriptor offers locks.
type Locker interface {
	TryLock(exclusive bool) (bool, error)
}

type descriptor interface{ Fd() uintptr }

// Lock is a lock on a name. It holds between processes and between Locks in one
// process, and ends with the process. One goroutine uses it at a time.
type Lock struct {
	fsys  billy.Filesystem
	name  string
	file  billy.File
	guard guard
	// These two are set only in a [Tree].
	tree     *tree
	keystone *keystoneLock
}

// NewLock returns a lock that opens its file when first taken, and again if that
// has been removed or replaced.
func NewLock(fsys billy.Filesystem, name string) *Lock {
	l := NewGate(fsys, name)
	if l.tree, _ = fsys.(*tree); l.tree != nil && haveByteLocks {
		l.keystone = newKeystoneLock(l.tree, name)
	}
	return l
}

// NewGate returns a cheaper lock, for taking turns: it lets a second holder in if
// its file is removed meanwhile.
func NewGate(fsys billy.Filesystem, name string) *Lock { return &Lock{fsys: fsys, name: name} }

// maxReopens bounds how often files that keep vanishing are opened again.
const maxReopens = 100

// Acquire waits up to timeout for the lock.
func (l *Lock) Acquire(exclusive bool, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for left, tries := timeout, 0; ; left, tries = time.Until(deadline), tries+1 {
		if err := l.keystone.open(); err != nil {
			return err
		}
		// A folder that one process makes and another removes, while a third makes it, "exists".
		if err := l.open(); (Missing(err) || errors.Is(err, fs.ErrExist)) && tries < maxReopens {
			continue
		} else if err != nil {
			return err
		}
		held, err := TryLock(l.file, exclusive)
		if err == nil && !held {
			held, err = l.wait(exclusive, left)
		}
		switch {
		case err != nil:
		case !held || !l.keystone.acquire(exclusive, deadline):
			err = fmt.Errorf("another process has held it for %s: %w", timeout, os.ErrDeadlineExceeded)
		case l.settle():
			return nil
		case tries >= maxReopens:
			err = ErrReplaced
		}
		if l.Close(); err != nil {
			return fmt.Errorf("locking %s: %w", l.name, err)
		}
	}
}

func (l *Lock) open() (err error) {
	if l.file == nil {
		l.file, l.guard, err = openGuarded(l.fsys, l.name, os.O_RDWR|os.O_CREATE)
	}
	return err
}

// openGuarded leaves the guard empty for a file that cannot say which it is.
func openGuarded(fsys billy.Filesystem, name string, flag int) (billy.File, guard, error) {
	file, err := Open(fsys, name, flag)
	if err != nil {
		return nil, guard{}, err
	}
	f, ok := file.(moded)
	if !ok {
		return file, guard{}, nil
	}
	info, err := f.Stat()
	if err != nil {
		Close(file)
		return nil, guard{}, err
	}
	return file, guard{name, Stamp{info}}, nil
}

// settle reports whether the files that were locked are still the ones at their names.
func (l *Lock) settle() bool {
	g := l.guard
	if g.name != "" && !g.stands(l.fsys) {
		return false
	}
	if l.keystone.isOpen() {
		if g = l.keystone.guard; !g.stands(l.fsys) {
			return false
		}
	}
	if l.tree != nil {
		l.tree.hold(l, g)
	}
	return true
}

// Brief is a timeout that may run out any number of times. A longer wait that is
// given up keeps a thread until the lock is free.
const Brief = 100 * time.Millisecond

// wait queues in the kernel, since polling would starve behind a busy writer.
func (l *Lock) wait(exclusive bool, timeout time.Duration) (bool, error) {
	file := l.file
	fd, ok := file.(descriptor)
	if !ok || timeout <= Brief {
		return poll(file, exclusive, timeout)
	}
	var err error
	done := make(chan struct{})
	go func() { err = lockDescriptor(fd.Fd(), exclusive, true); close(done) }()
	select {
	case <-done:
		return err == nil, err
	case <-time.After(timeout):
		// The call cannot be interrupted. Give the lock back when it comes.
		l.file = nil
		go func() { <-done; Close(file) }()
		return false, nil
	}
}

func poll(file billy.File, exclusive bool, timeout time.Duration) (held bool, err error) {
	for deadline := time.Now().Add(timeout); !held && err == nil && time.Now().Before(deadline); {
		time.Sleep(100 * time.Microsecond)
		held, err = TryLock(file, exclusive)
	}
	return held, err
}

// LockBriefly locks a file until it is closed, and waits at most [Brief] for that.
func LockBriefly(file *os.File) error { return LockWithin(file, Brief) }

// LockWithin is [LockBriefly] with another timeout.
func LockWithin(file *os.File, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Microsecond) {
		if err := lockDescriptor(file.Fd(), true, false); !busy(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// Release gives the lock up. If that fails, closing the file does it.
func (l *Lock) Release() {
	if l.tree != nil {
		l.tree.release(l)
	}
	l.keystone.release()
	var err error
	if fd, ok := l.file.(descriptor); ok {
		err = unlockDescriptor(fd.Fd())
	} else if l.file != nil {
		err = l.file.Unlock()
	}
	if err != nil {
		l.Close()
	}
}

// Close releases the lock and its file.
func (l *Lock) Close() {
	if l.tree != nil {
		l.tree.release(l)
	}
	l.keystone.close()
	if l.file != nil {
		Close(l.file)
		l.file = nil
	}
}

// TryLock locks an open file if it can without waiting.
func TryLock(file billy.File, exclusive bool) (bool, error) {
	switch f := file.(type) {
	case *Temp:
		return TryLock(f.File, exclusive)
	case descriptor:
		err := lockDescriptor(f.Fd(), exclusive, false)
		if busy(err) {
			return false, nil
		}
		return err == nil, err
	case Locker:
		return f.TryLock(exclusive)
	}
	return false, fmt.Errorf("%s is on a filesystem that cannot lock", file.Name())
}
