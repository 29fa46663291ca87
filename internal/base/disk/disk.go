// Package disk holds the few durable file operations that everything stored
// goes through. Each says what it makes atomic and what it syncs.
package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// TempDir holds unfinished files, apart from the directories that readers list.
const TempDir = "tmp"

// Missing reports whether err means that a file is not there.
func Missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// Sync flushes a file's data and size.
func Sync(f billy.File) error {
	syncer, ok := f.(interface{ Sync() error })
	if !ok {
		return fmt.Errorf("%s is on a filesystem that cannot sync", f.Name())
	}
	return syncer.Sync()
}

// SyncDir flushes a directory's entries. Windows cannot, and journals them itself.
func SyncDir(fsys billy.Filesystem, dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := fsys.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(Sync(f), f.Close())
}

// MakeDir makes a directory and syncs each parent. It syncs even if the
// directory exists, since whoever made it may have died before doing so.
func MakeDir(fsys billy.Filesystem, dir string) error {
	if err := fsys.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	for ; dir != "."; dir = path.Dir(dir) {
		if err := SyncDir(fsys, path.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// Open opens a regular file. A link would be followed, and a named pipe would
// block for ever, so both are refused.
func Open(fsys billy.Filesystem, name string, flag int) (billy.File, error) {
	return open(fsys, name, flag, fileMode)
}

// OpenPrivate is [Open] for a file that no private root guards.
func OpenPrivate(fsys billy.Filesystem, name string, flag int) (billy.File, error) {
	return open(fsys, name, flag, 0o600)
}

func open(fsys billy.Filesystem, name string, flag int, mode fs.FileMode) (billy.File, error) {
	if own, ok := fsys.(interface {
		OpenToRead(string) (billy.File, error)
	}); ok && flag == os.O_RDONLY {
		return own.OpenToRead(name)
	}
	if err := regular(fsys, name); err != nil && (!Missing(err) || flag&os.O_CREATE == 0) {
		return nil, err
	}
	return fsys.OpenFile(name, flag, mode)
}

func regular(fsys billy.Filesystem, name string) error {
	info, err := fsys.Lstat(name)
	if err == nil && !info.Mode().IsRegular() {
		return fault.Damaged("%s is not a regular file", name)
	}
	return err
}

// OpenSized opens a regular file for reading and returns its size.
func OpenSized(fsys billy.Filesystem, name string) (billy.File, int64, error) {
	f, err := Open(fsys, name, os.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, size, nil
}

// ReadFile returns at most limit bytes from the start of a file.
func ReadFile(fsys billy.Filesystem, name string, limit int64) ([]byte, error) {
	f, size, err := OpenSized(fsys, name)
	if err != nil {
		return nil, err
	}
	defer Close(f)
	data := make([]byte, min(size, limit))
	n, err := f.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// Close closes a file that was only read, or whose writes are already synced.
func Close(f io.Closer) { _ = f.Close() }

// WriteAt writes all of data at an offset, without syncing.
func WriteAt(f billy.File, data []byte, offset int64) error {
	if at, ok := f.(io.WriterAt); ok {
		_, err := at.WriteAt(data, offset)
		return err
	}
	if _, err := f.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err := f.Write(data)
	return err
}

// List returns a directory's entries by name; a missing directory has none.
// billy fails a listing when a file vanishes under it, which must never pass
// for an empty directory, so that is tried again.
func List(fsys billy.Filesystem, dir string) (entries []fs.FileInfo, err error) {
	for range 100 {
		if entries, err = fsys.ReadDir(dir); !Missing(err) {
			slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
			return entries, err
		}
		if _, statErr := fsys.Lstat(dir); Missing(statErr) {
			return nil, nil
		}
	}
	return nil, fmt.Errorf("listing %s: its files keep changing", dir)
}

// Names is [List] for a caller that needs only names, which the real disk gives far sooner.
func Names(fsys billy.Filesystem, dir string) ([]string, error) {
	if t, ok := fsys.(interface {
		Names(string) ([]string, error)
	}); ok {
		names, err := t.Names(dir)
		if Missing(err) {
			return nil, nil
		}
		return names, err
	}
	return NamesOf(List(fsys, dir))
}

// NamesOf takes the result of a listing.
func NamesOf(entries []fs.FileInfo, err error) ([]string, error) {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Remove deletes a file if it is there, and syncs its directory.
func Remove(fsys billy.Filesystem, name string) error {
	err := regular(fsys, name)
	if err == nil {
		err = fsys.Remove(name)
	}
	if err != nil && !Missing(err) {
		return err
	}
	if err := SyncDir(fsys, path.Dir(name)); !Missing(err) {
		return err
	}
	return nil
}

// Rename moves a file atomically, over any other, and syncs both directories.
func Rename(fsys billy.Filesystem, from, to string) error {
	if err := regular(fsys, to); err != nil && !Missing(err) {
		return err
	}
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	if err := SyncDir(fsys, path.Dir(to)); err != nil {
		return err
	}
	if source := path.Dir(from); source != path.Dir(to) && source != TempDir {
		return SyncDir(fsys, source)
	}
	return nil
}

// Temp is a file that nobody sees until it is whole and synced.
type Temp struct {
	billy.File
	fsys billy.Filesystem
	name string
}

// NewTemp creates a file in [TempDir]. The caller defers Discard.
func NewTemp(fsys billy.Filesystem) (*Temp, error) {
	name := path.Join(TempDir, rand.Text())
	f, err := fsys.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, err
	}
	return &Temp{File: f, fsys: fsys, name: name}, nil
}

// Keep syncs the file and moves it into place, over any other.
func (t *Temp) Keep(name string) error {
	if err := Sync(t.File); err != nil {
		return err
	}
	if err := t.Close(); err != nil {
		return err
	}
	if err := Rename(t.fsys, t.name, name); err != nil {
		return err
	}
	t.name = ""
	return nil
}

// Discard removes the file unless it was kept.
func (t *Temp) Discard() {
	if t.name != "" {
		Close(t)
		_ = t.fsys.Remove(t.name) // gc sweeps up what stays
	}
}

// Replace gives a file new contents, atomically and durably.
func Replace(fsys billy.Filesystem, name string, write func(io.Writer) error) error {
	temp, err := NewTemp(fsys)
	if err != nil {
		return err
	}
	defer temp.Discard()
	if err := write(temp); err != nil {
		return err
	}
	return temp.Keep(name)
}

// WriteFile is [Replace] for contents that are at hand.
func WriteFile(fsys billy.Filesystem, name string, data []byte) error {
	return Replace(fsys, name, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteCache replaces a file atomically but syncs nothing. It suits a file that
// carries its own checksum and can be made again.
func WriteCache(fsys billy.Filesystem, name string, data []byte) error {
	temp, err := NewTemp(fsys)
	if err != nil {
		return err
	}
	defer temp.Discard()
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Close()); err != nil {
		return err
	}
	if err := regular(fsys, name); err != nil && !Missing(err) {
		return err
	}
	return fsys.Rename(temp.name, name)
}

// IsTempName reports whether [NewTemp] could have chosen a name.
func IsTempName(name string) bool {
	return len(name) >= 26 && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// Walk calls visit with the path and size of everything under dir that is not a directory.
func Walk(fsys billy.Filesystem, dir string, visit func(name string, size int64) error) error {
	entries, err := List(fsys, dir)
	for i := 0; i < len(entries) && err == nil; i++ {
		if name := path.Join(dir, entries[i].Name()); entries[i].IsDir() {
			err = Walk(fsys, name, visit)
		} else {
			err = visit(name, entries[i].Size())
		}
	}
	return err
}
