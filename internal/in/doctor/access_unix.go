//go:build unix

package doctor

import (
	"os"

	"golang.org/x/sys/unix"
)

func mayWrite(path string) error { return unix.Access(path, unix.W_OK) }

func owns(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && int(stat.Uid) == os.Getuid()
}
