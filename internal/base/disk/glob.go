package disk

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Glob is [filepath.Glob] below a folder whose own name is no pattern. A malformed pattern matches nothing.
func Glob(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}
