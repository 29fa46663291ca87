package crashfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// A file is an open handle. The volume's lock guards it.
type file struct {
	fs         *FS
	node       *node
	name, path string
	flag       int
	offset     int64
	closed     bool
}

// do runs one operation on an open handle. When a hook fails the operation,
// damage runs in its place.
func (f *file) do(kind Kind, operation func() error, damage func()) error {
	op := Op{Kind: kind, Path: f.path}
	err := f.fs.before(op)
	f.fs.volume.mu.Lock()
	defer f.fs.volume.mu.Unlock()
	switch {
	case f.closed:
		err = fs.ErrClosed
	case !f.permits(kind):
		err = syscall.EBADF
	case err == nil:
		err = operation()
	case damage != nil && !errors.Is(err, ErrCrashed):
		damage()
	}
	return op.wrap(err)
}

func (f *file) permits(kind Kind) bool {
	switch kind {
	case Read:
		return f.flag&os.O_WRONLY == 0 && !f.node.mode.IsDir()
	case Write, Truncate:
		return f.flag&(os.O_WRONLY|os.O_RDWR) != 0
	}
	return true
}

func (f *file) Name() string { return f.name }

func (f *file) Read(p []byte) (n int, err error) {
	err = f.do(Read, func() error {
		n = f.copyOut(p, f.offset)
		f.offset += int64(n)
		return nil
	}, nil)
	if err == nil && n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do(Read, func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		n = f.copyOut(p, offset)
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) copyOut(p []byte, offset int64) int {
	return copy(p, f.node.data[min(offset, int64(len(f.node.data))):])
}

func (f *file) Write(p []byte) (int, error) { return f.write(p, &f.offset) }

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || f.flag&os.O_APPEND != 0 {
		return 0, Op{Kind: Write, Path: f.path}.wrap(syscall.EINVAL)
	}
	return f.write(p, &offset)
}

func (f *file) write(p []byte, offset *int64) (n int, err error) {
	store := func(p []byte) {
		if f.flag&os.O_APPEND != 0 {
			*offset = int64(len(f.node.data))
		}
		f.node.write(p, int(*offset))
		f.fs.volume.touch(f.node)
		n = len(p)
		*offset += int64(n)
	}
	err = f.do(Write, func() error { store(p); return nil }, func() { store(p[:len(p)/2]) })
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do(Truncate, func() error {
		if size < 0 {
			return syscall.EINVAL
		}
		f.node.truncate(int(size))
		f.fs.volume.touch(f.node)
		return nil
	}, nil)
}

func (f *file) Sync() error {
	return f.do(Sync, func() error {
		if f.node.mode.IsDir() {
			f.fs.volume.syncDir(f.node)
		} else {
			f.node.syncData()
		}
		return nil
	}, f.node.abandonWrites)
}

func (f *file) Stat() (info fs.FileInfo, err error) {
	err = f.do(Stat, func() error { info = f.node.info(path.Base(f.path)); return nil }, nil)
	return info, err
}

func (f *file) Seek(offset int64, whence int) (int64, error) {
	f.fs.volume.mu.Lock()
	defer f.fs.volume.mu.Unlock()
	switch whence {
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += int64(len(f.node.data))
	}
	switch {
	case f.closed:
		return 0, fs.ErrClosed
	case offset < 0:
		return 0, syscall.EINVAL
	}
	f.offset = offset
	return offset, nil
}

// Lock waits for an exclusive lock.
func (f *file) Lock() error {
	return f.do(Lock, func() error {
		for !f.acquire(true) {
			f.fs.volume.unlocked.Wait()
		}
		return nil
	}, nil)
}

// TryLock takes a shared or exclusive lock if it can do so at once.
func (f *file) TryLock(exclusive bool) (locked bool, err error) {
	if exclusive && !f.permits(Write) { // as on NFS
		return false, syscall.EBADF
	}
	err = f.do(Lock, func() error { locked = f.acquire(exclusive); return nil }, nil)
	return locked, err
}

// acquire first drops the handle's own lock, as flock does.
func (f *file) acquire(exclusive bool) bool {
	f.release()
	for _, heldExclusively := range f.node.holders {
		if exclusive || heldExclusively {
			return false
		}
	}
	if f.node.holders == nil {
		f.node.holders = map[*file]bool{}
	}
	f.node.holders[f] = exclusive
	return true
}

func (f *file) release() {
	if _, held := f.node.holders[f]; held {
		delete(f.node.holders, f)
		f.fs.volume.unlocked.Broadcast()
	}
}

func (f *file) Unlock() error {
	f.fs.volume.mu.Lock()
	defer f.fs.volume.mu.Unlock()
	f.release()
	return nil
}

func (f *file) Close() error {
	f.fs.volume.mu.Lock()
	defer f.fs.volume.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.release()
	f.closed = true
	return nil
}
