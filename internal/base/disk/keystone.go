package disk

import (
	"hash/fnv"
	"os"
	"time"

	"github.com/go-git/go-billy/v5"
)

// keystoneLock is the second half of a lock in a [Tree]: one byte of the keystone.
// Whoever comes after a lock file was removed gets a new file, and waits here.
type keystoneLock struct {
	tree   *tree
	offset int64
	file   billy.File
	guard  guard
}

func newKeystoneLock(t *tree, name string) *keystoneLock {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return &keystoneLock{tree: t, offset: int64(hash.Sum64() >> 2)}
}

// open does without a keystone that is yet to be written or may not be, but not
// without one that has vanished: then the tree is away, or half copied.
func (k *keystoneLock) open() error {
	if k == nil || k.file != nil {
		return nil
	}
	file, g, err := openGuarded(k.tree, k.tree.keystone, os.O_RDWR)
	if err == nil {
		k.file, k.guard = file, g
	} else if Missing(err) && k.guard.stamp.Exists() {
		return err
	}
	return nil
}

// acquire polls, since the lock file has kept the queue. It does without on a
// filesystem that has no such locks.
func (k *keystoneLock) acquire(exclusive bool, deadline time.Time) (free bool) {
	for k.isOpen() {
		err := lockByte(k.fd(), k.offset, exclusive)
		switch {
		case err == nil:
			return true
		case !busy(err):
			k.close()
		case time.Now().After(deadline):
			return false
		default:
			time.Sleep(time.Millisecond)
		}
	}
	return true
}

func (k *keystoneLock) isOpen() bool { return k != nil && k.file != nil }

func (k *keystoneLock) fd() uintptr {
	file, _ := k.file.(descriptor) // a tree's files all are
	return file.Fd()
}

func (k *keystoneLock) release() {
	if k.isOpen() && unlockBytes(k.fd()) != nil {
		k.close()
	}
}

func (k *keystoneLock) close() {
	if k.isOpen() {
		Close(k.file)
		k.file = nil
	}
}
