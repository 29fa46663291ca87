// Package overlay changes many files of a directory in one atomic step.
//
// A [Stage] looks like the directory, but keeps what is written to it under
// incoming/NAME and only notes what is removed. [Stage.Commit] writes the file
// incoming/plan, which is the step. [Finish] then moves the files into place,
// and can be repeated from any point. [Committed] shows a reader the directory
// as it will be once that is done.
package overlay

import (
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// layers is a base, less some files, under a directory of newer ones.
type layers struct {
	base, top billy.Filesystem
	dir       string
	removed   map[string]bool
}

func (l *layers) staged(name string) string { return path.Join(l.dir, name) }

// lookUp tries the top first. Files only move down, so none is missed.
func lookUp[T any](l *layers, name string, get func(billy.Filesystem, string) (T, error)) (T, error) {
	found, err := get(l.top, l.staged(name))
	if !disk.Missing(err) || l.removed[name] {
		return found, err
	}
	return get(l.base, name)
}

func (l *layers) lstat(name string) (fs.FileInfo, error) {
	return lookUp(l, name, billy.Filesystem.Lstat)
}

func (l *layers) open(name string) (billy.File, error) {
	return lookUp(l, name, func(fsys billy.Filesystem, name string) (billy.File, error) {
		return fsys.OpenFile(name, os.O_RDONLY, 0)
	})
}

func (l *layers) readDir(dir string) ([]fs.FileInfo, error) {
	upper, err := disk.List(l.top, l.staged(dir))
	if err != nil {
		return nil, err
	}
	lower, err := disk.List(l.base, dir)
	if err != nil {
		return nil, err
	}
	covered := map[string]bool{}
	for _, info := range upper {
		covered[info.Name()] = true
	}
	return append(upper, slices.DeleteFunc(lower, func(info fs.FileInfo) bool {
		return covered[info.Name()] || l.removed[path.Join(dir, info.Name())]
	})...), nil
}

// RemoveTree deletes a directory and all in it. It syncs only the directory's parent.
func RemoveTree(fsys billy.Filesystem, dir string) error {
	if err := removeTree(fsys, dir); err != nil {
		return err
	}
	if err := disk.SyncDir(fsys, path.Dir(dir)); !disk.Missing(err) {
		return err
	}
	return nil
}

func removeTree(fsys billy.Filesystem, dir string) error {
	info, err := fsys.Lstat(dir)
	if disk.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if !info.IsDir() {
		return disk.Remove(fsys, dir) // which refuses a link
	}
	entries, err := disk.List(fsys, dir)
	for i := 0; i < len(entries) && err == nil; i++ {
		if name := path.Join(dir, entries[i].Name()); entries[i].Mode().IsRegular() {
			err = fsys.Remove(name)
		} else {
			err = removeTree(fsys, name)
		}
	}
	if err != nil {
		return err
	}
	return fsys.Remove(dir)
}

// eachDir visits dir, if it exists, and the directories under it, deepest first.
func eachDir(fsys billy.Filesystem, dir string, visit func(dir string, files []string) error) error {
	if _, err := fsys.Lstat(dir); disk.Missing(err) {
		return nil
	}
	entries, err := disk.List(fsys, dir)
	var files []string
	for i := 0; i < len(entries) && err == nil; i++ {
		if name := path.Join(dir, entries[i].Name()); entries[i].IsDir() {
			err = eachDir(fsys, name, visit)
		} else {
			files = append(files, name)
		}
	}
	if err != nil {
		return err
	}
	return visit(dir, files)
}
