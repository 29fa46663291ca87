package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
)

// Owned is an open file of the real disk.
type Owned interface {
	moded
	Chown(uid, gid int) error
}

// Inherit gives a file that this process has made the owner and group of another, and
// a mode. Only root can change the owner. A group that cannot be kept gets no more than others do.
func Inherit(file Owned, from fs.FileInfo, mode fs.FileMode) {
	// Root must not be a way to own a file that was linked here.
	if info, err := file.Stat(); err != nil || linked(info) {
		return
	}
	if a, known := accountOf(from); known && file.Chown(a.uid, a.gid) != nil && file.Chown(-1, a.gid) != nil {
		mode &^= 0o070 &^ (mode & 0o007 << 3)
	}
	_ = file.Chmod(mode) // or it stays private
}

// Replaced returns the file at a path from which a new one should [Inherit], or nil.
// Where anyone may leave a file, as in /tmp, that must not make them the owner of an output.
func Replaced(path string) fs.FileInfo {
	old, err := os.Stat(path)
	dir, dirErr := os.Stat(filepath.Dir(path))
	if err != nil || dirErr != nil {
		return nil
	}
	const public = fs.ModeSticky | 0o002
	uid, foreign := Foreign(old)
	if host, _ := Foreign(dir); foreign && dir.Mode()&public == public && uid != host {
		return nil
	}
	return old
}

// HostOfRoot returns a directory's details if root is at work there for another account, or else nil.
func HostOfRoot(dir string) fs.FileInfo {
	if info, err := os.Stat(dir); err == nil && os.Geteuid() == 0 {
		if _, foreign := Foreign(info); foreign {
			return info
		}
	}
	return nil
}

// MakePrivateRootFor is [MakePrivateRoot] that gives the directories which it makes to host, unless that is nil.
func MakePrivateRootFor(dir string, host fs.FileInfo) error {
	var made []string
	for name := dir; host != nil && filepath.Dir(name) != name; name = filepath.Dir(name) {
		if _, err := os.Lstat(name); Missing(err) {
			made = append(made, name)
		}
	}
	if err := MakePrivateRoot(dir); err != nil {
		return err
	}
	for _, name := range made {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		opened, _ := file.Stat() // nil is the same as no file
		if info, err := os.Lstat(name); err == nil && info.IsDir() && os.SameFile(info, opened) {
			Inherit(file, host, info.Mode())
		}
		Close(file)
	}
	return nil
}

// ExplainUnreadable adds to a refusal to read a file whose it is, and the remedy.
func ExplainUnreadable(name string, err error) error {
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	info, statErr := os.Stat(name)
	for statErr != nil && filepath.Dir(name) != name { // a directory is in the way
		name = filepath.Dir(name)
		info, statErr = os.Stat(name)
	}
	if statErr != nil {
		return err
	}
	if uid, foreign := Foreign(info); foreign {
		return fault.Blocked("%w: %s belongs to the account %s", err, name, AccountName(uid)).
			WithHint("run dsm as that account or, if it should be yours, as root: chown -R %s %s", AccountName(os.Geteuid()), text.Shell(name))
	}
	return fault.Blocked("%w", err).WithHint("let yourself read it with: chmod u+rX %s", text.Shell(name))
}
