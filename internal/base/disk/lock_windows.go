package disk

import (
	"errors"

	"golang.org/x/sys/windows"
)

// Windows locks keep other handles from reading, so lock a byte past any data.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

func lockDescriptor(fd uintptr, exclusive, wait bool) error {
	var flags uint32
	if exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	if !wait {
		flags |= windows.LOCKFILE_FAIL_IMMEDIATELY
	}
	return windows.LockFileEx(windows.Handle(fd), flags, 0, 1, 0, lockedByte())
}

func unlockDescriptor(fd uintptr) error {
	return windows.UnlockFileEx(windows.Handle(fd), 0, 1, 0, lockedByte())
}

func busy(err error) bool { return errors.Is(err, windows.ERROR_LOCK_VIOLATION) }
