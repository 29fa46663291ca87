//go:build unix

package disk

import (
	"io/fs"
	"syscall"
)

func accountOf(info fs.FileInfo) (a account, known bool) {
	stat, known := info.Sys().(*syscall.Stat_t)
	if !known {
		return a, false
	}
	return account{int(stat.Uid), int(stat.Gid), info.Mode().Perm()}, true
}

// linked reports whether a file has a second name.
func linked(info fs.FileInfo) bool {
	stat, known := info.Sys().(*syscall.Stat_t)
	return known && !info.IsDir() && stat.Nlink > 1
}
