package disk

import "golang.org/x/sys/unix"

const haveByteLocks = true

// lockByte does not wait. Like flock, it belongs to the open file and not to the process.
func lockByte(fd uintptr, offset int64, exclusive bool) error {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: offset, Len: 1}
	if exclusive {
		lock.Type = unix.F_WRLCK
	}
	return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &lock)
}

func unlockBytes(fd uintptr) error {
	return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}
