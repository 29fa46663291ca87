//go:build unix

package local

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// fingerprintOf returns what a file keeps when its folder is renamed, and no copy has.
func fingerprintOf(name string) string {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%d %d", stat.Ino, stat.Ctim.Nano())
}
