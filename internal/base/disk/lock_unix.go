//go:build unix

package disk

import (
	"errors"
	"syscall"
)

func lockDescriptor(fd uintptr, exclusive, wait bool) error {
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	if !wait {
		how |= syscall.LOCK_NB
	}
	for {
		if err := syscall.Flock(int(fd), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func unlockDescriptor(fd uintptr) error { return syscall.Flock(int(fd), syscall.LOCK_UN) }

func busy(err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) }
