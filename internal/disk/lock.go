package disk

import (
	"fmt"
	"os"
	"time"

	"github.com/go-git/go-billy/v5"
)

// Locker is how a file that has no descriptor offers locks.
type Locker interface {
	TryLock(exclusive bool) (bool, error)
}

type descriptor interface{ Fd() uintptr }

// Lock is a lock on a file that is never removed. It holds between processes
// and between Locks in one process, and ends with the process. One goroutine
// uses it at a time.
type Lock struct {
	fsys billy.Filesystem
	name string
	file billy.File
}

// NewLock returns a lock that opens its file when first taken.
func NewLock(fsys billy.Filesystem, name string) *Lock { return &Lock{fsys: fsys, name: name} }

// Acquire waits up to timeout for the lock.
func (l *Lock) Acquire(exclusive bool, timeout time.Duration) (err error) {
	if l.file == nil {
		if l.file, err = Open(l.fsys, l.name, os.O_RDWR|os.O_CREATE); err != nil {
			l.file = nil
			return err
		}
	}
	held, err := TryLock(l.file, exclusive)
	if err == nil && !held {
		held, err = l.wait(exclusive, timeout)
	}
	if err == nil && !held {
		err = fmt.Errorf("another process has held it for %s: %w", timeout, os.ErrDeadlineExceeded)
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", l.name, err)
	}
	return nil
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
func LockBriefly(file *os.File) error {
	for deadline := time.Now().Add(Brief); ; time.Sleep(100 * time.Microsecond) {
		if err := lockDescriptor(file.Fd(), true, false); !busy(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// Stale reports whether the lock's file is no longer the one at its name, as after
// its directory was replaced. Holding it then keeps nobody out.
func (l *Lock) Stale() bool {
	file, ok := l.file.(moded)
	if !ok {
		return false
	}
	held, err := file.Stat()
	named, nameErr := StampOf(l.fsys, l.name)
	return err == nil && nameErr == nil && !named.SameFile(Stamp{held})
}

// Release gives the lock up. If that fails, closing the file does it.
func (l *Lock) Release() {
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
