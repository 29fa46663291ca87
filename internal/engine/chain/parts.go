package chain

import (
	"errors"
	"io/fs"
	"path"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/verdict"
)

// This file owns one rule: what a reader derives from a pack's bodies goes when the pack
// is replaced, though readers take no lock.
//
// A reader makes an empty file in the pack's folder, checks that the pack is still the
// one that it read, and only then writes to that file. Whoever replaces a pack removes
// the folder afterwards. So the reader either finds the pack changed, or has its file removed.

const partsDir = CacheDir + "/index"

// PartDir returns the folder of what readers have derived from a pack.
func (p PackName) PartDir() string { return path.Join(partsDir, p.Shard, path.Base(p.stem())) }

// dropParts follows the replacement or removal of a pack.
func (files *Files) dropParts(p PackName) error { return files.removeTree(p.PartDir()) }

// DropStrayParts ends an erasure, a truncation or a prune, and can be repeated. It removes
// the parts that hold one of the entries, and those of packs that are gone, which a
// crash, a backup or the first release may have left.
func (files *Files) DropStrayParts(shard string, entries ...verdict.Range) error {
	dir := path.Join(partsDir, shard)
	folders, err := files.foldersOf(dir)
	if len(folders) == 0 {
		return err
	}
	l, err := files.ListPacks(shard)
	if err != nil {
		return err
	}
	spared := map[string]bool{}
	for _, p := range l.Closed {
		spared[p.PartDir()] = !seqs.Overlaps(entries, seqs.Span{From: p.First, To: p.End})
	}
	for _, folder := range folders {
		if !spared[folder] {
			err = errors.Join(err, files.removeTree(folder))
		}
	}
	return err
}

// SweepParts removes all from the index but the parts at some paths.
func (files *Files) SweepParts(kept []string) error {
	spared := map[string]bool{partsDir: true}
	for _, name := range kept {
		for at := name; len(at) > len(partsDir); at = path.Dir(at) {
			spared[at] = true
		}
	}
	for dirs := []string{partsDir}; len(dirs) > 0; dirs = dirs[1:] {
		names, err := files.foldersOf(dirs[0])
		for i := 0; i < len(names) && err == nil; i++ {
			if spared[names[i]] {
				dirs = append(dirs, names[i])
			} else {
				err = files.removeTree(names[i])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// foldersOf returns the paths of what is in dir, if that is a directory.
func (files *Files) foldersOf(dir string) ([]string, error) {
	if info, err := files.lstat(dir); info == nil || !info.IsDir() {
		return nil, err
	}
	names, err := disk.Names(files.FS, dir)
	for i := range names {
		names[i] = path.Join(dir, names[i])
	}
	return names, err
}

// lstat returns nil for a file that is not there.
func (files *Files) lstat(name string) (fs.FileInfo, error) {
	info, err := files.FS.Lstat(name)
	if disk.Missing(err) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return info, nil
}

// removeTree removes a file or a folder for good, while readers may be adding to it.
func (files *Files) removeTree(name string) error {
	for {
		if info, err := files.lstat(name); info == nil {
			return err
		}
		inside, err := files.foldersOf(name)
		for i := 0; i < len(inside) && err == nil; i++ {
			err = files.removeTree(inside[i])
		}
		if err == nil {
			err = files.FS.Remove(name)
		}
		if err == nil {
			err = disk.SyncDir(files.FS, path.Dir(name))
		}
		if !errors.Is(err, fs.ErrExist) && !disk.Missing(err) { // not empty, or gone
			return err
		}
	}
}
