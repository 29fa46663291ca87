package install

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Shown returns a path for a message: from the working directory if it lies below that.
func Shown(path string) string {
	if working, err := disk.RealPath("."); err == nil {
		if name, inside := below(working, path); inside {
			return name
		}
	}
	return path
}

// below returns a path from a folder, if it is that folder or lies in it.
func below(folder, path string) (name string, inside bool) {
	name, err := filepath.Rel(folder, path)
	return name, err == nil && name != ".." && !strings.HasPrefix(name, ".."+string(filepath.Separator))
}

// realPath is the path with links followed, as far as that can be done.
func realPath(path string) string {
	if resolved, err := disk.RealPath(path); err == nil {
		return resolved
	}
	return path
}
