package install

import (
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
)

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
