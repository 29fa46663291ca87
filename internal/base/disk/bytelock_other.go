//go:build !linux

package disk

import "errors"

// Windows does not let an open lock file be removed. Elsewhere a lock whose file
// is removed stops its holder at the next change by name.
const haveByteLocks = false

func lockByte(uintptr, int64, bool) error { return errors.ErrUnsupported }

func unlockBytes(uintptr) error { return nil }
