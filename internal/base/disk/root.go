package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// MakeRoot makes a directory on the real disk, and syncs the parent of each
// directory that it makes.
func MakeRoot(dir string, mode fs.FileMode) error {
	dir = filepath.Clean(dir)
	if _, err := os.Stat(dir); !Missing(err) || filepath.Dir(dir) == dir {
		return err
	}
	if err := MakeRoot(filepath.Dir(dir), mode); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncRoot(filepath.Dir(dir))
}

// RealPath returns the absolute path, with links followed, at which a file is or
// would be made.
func RealPath(name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(name)
	// Split does not clean, which would take "link/.." for ".".
	dir, base := filepath.Split(strings.TrimRight(filepath.ToSlash(name), "/"))
	if Missing(err) && base != "" && base != "." {
		resolved, err = RealPath(cmp.Or(dir, "."))
		return filepath.Join(resolved, base), err
	}
	if err != nil || filepath.IsAbs(resolved) {
		return resolved, err
	}
	working, err := os.Getwd()
	if err == nil {
		working, err = filepath.EvalSymlinks(working)
	}
	return filepath.Join(working, resolved), err
}

// Resolved is [RealPath], or the path as it is if that fails.
func Resolved(path string) string {
	if resolved, err := RealPath(path); err == nil {
		return resolved
	}
	return path
}

// SyncRoot is [SyncDir] for a directory on the real disk.
func SyncRoot(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
