package overlay

import (
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/readfs"
)

// scratchDirs are written through a stage, but are no part of the change.
var scratchDirs = []string{disk.TempDir, "locks", "cache"}

// Stage is a filesystem whose changes leave its base as it is. A file of the
// base can be replaced or removed, but not written to. One goroutine uses it.
type Stage struct {
	readfs.ReadOnly
	layers
}

// NewStage returns a stage over base that keeps its files in a new directory
// under parent in top.
func NewStage(base, top billy.Filesystem, parent string) *Stage {
	return &Stage{layers: layers{base, top, path.Join(parent, rand.Text()), map[string]bool{}}}
}

// Root returns the base's root.
func (s *Stage) Root() string { return s.base.Root() }

// Lstat describes a file or directory.
func (s *Stage) Lstat(name string) (fs.FileInfo, error) { return s.lstat(name) }

// Stat is Lstat.
func (s *Stage) Stat(name string) (fs.FileInfo, error) { return s.lstat(name) }

// ReadDir lists a directory. A missing one is empty.
func (s *Stage) ReadDir(dir string) ([]fs.FileInfo, error) { return s.readDir(dir) }

// MkdirAll does nothing: a directory comes with its first file.
func (s *Stage) MkdirAll(string, fs.FileMode) error { return nil }

// Open serves only to sync a directory, which Commit does once for each.
func (s *Stage) Open(string) (billy.File, error) { return unsyncedDir{}, nil }

type unsyncedDir struct{ billy.File }

func (unsyncedDir) Sync() error  { return nil }
func (unsyncedDir) Close() error { return nil }

// OpenFile reads from either layer, and writes to the top.
func (s *Stage) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	if flag == os.O_RDONLY {
		return s.open(name)
	}
	return s.top.OpenFile(s.staged(name), flag, mode)
}

// Rename moves a file that was written through the stage.
func (s *Stage) Rename(from, to string) error {
	if err := s.top.MkdirAll(path.Dir(s.staged(to)), 0o777); err != nil {
		return err
	}
	err := s.top.Rename(s.staged(from), s.staged(to))
	if err == nil {
		delete(s.removed, to)
	}
	return err
}

// Remove takes a file out of both layers.
func (s *Stage) Remove(name string) error {
	if err := s.top.Remove(s.staged(name)); err != nil && !disk.Missing(err) {
		return err
	}
	stamp, err := disk.StampOf(s.base, name)
	if stamp.Exists() {
		s.removed[name] = true
	}
	return err
}

// Changes returns the files that were written, and those that were removed.
func (s *Stage) Changes() (written, removed []string, err error) {
	err = disk.Walk(s.top, s.dir, func(name string, _ int64) error {
		name = strings.TrimPrefix(name, s.dir+"/")
		if first, _, _ := strings.Cut(name, "/"); !slices.Contains(scratchDirs, first) {
			written = append(written, name)
		}
		return nil
	})
	return written, slices.Sorted(maps.Keys(s.removed)), err
}
