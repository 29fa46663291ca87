package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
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
