package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/osfs"
)

// A tree's root decides who gets in. Under it the umask decides, unless the root
// is shared: then the group may write whatever is made, as in a shared git repository.
const (
	fileMode = 0o666
	dirMode  = 0o777

	// Private is the mode of a root that is its owner's alone.
	Private fs.FileMode = 0o700
	// Shared is the mode of a root that its group may read and write.
	Shared = 0o770 | fs.ModeSetgid
)

// Dir returns the filesystem under root. Of billy's disk filesystems only
// BoundOS lets a file be synced.
func Dir(root string) billy.Filesystem { return newBoundOS(root) }

func newBoundOS(root string) boundOS {
	if strings.Contains(root, "..") { // which billy refuses in a root
		if absolute, err := Abs(root); err == nil {
			root = absolute
		}
	}
	return boundOS{osfs.New(root, osfs.WithBoundOS(), osfs.WithDeduplicatePath(false)), sync.OnceValue(func() bool {
		info, err := os.Stat(root)
		return err == nil && info.Mode()&Shared == Shared
	})}
}

// boundOS makes directories itself, since billy gives them a fixed mode.
type boundOS struct {
	billy.Filesystem
	shared func() bool
}

// Lstat skips BoundOS's walk over every parent. A commit makes four such calls,
// and they read no file's contents.
func (b boundOS) Lstat(name string) (fs.FileInfo, error) {
	return os.Lstat(filepath.Join(b.Root(), name))
}

func (b boundOS) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	if flag&os.O_CREATE != 0 {
		if err := b.MkdirAll(filepath.Dir(name), dirMode); err != nil {
			return nil, err
		}
	}
	file, err := b.Filesystem.OpenFile(name, flag, mode)
	b.shareCreated(file, flag)
	return file, err
}

// shareCreated takes a file that may be nil, and the flags that it was opened with.
func (b boundOS) shareCreated(file billy.File, flag int) {
	if f, ok := file.(moded); ok && flag&os.O_CREATE != 0 {
		b.share(f, 0o060)
	}
}

func (b boundOS) Rename(from, to string) error {
	if err := b.MkdirAll(filepath.Dir(to), dirMode); err != nil {
		return err
	}
	return b.Filesystem.Rename(from, to)
}

func (b boundOS) MkdirAll(name string, mode fs.FileMode) error {
	if info, err := b.Lstat(name); err == nil && info.IsDir() || filepath.Dir(name) == name {
		return nil
	}
	if err := b.MkdirAll(filepath.Dir(name), mode); err != nil {
		return err
	}
	path, err := securejoin.SecureJoin(b.Root(), name)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(path, mode); err != nil || !b.shared() {
		return err
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	b.share(dir, Shared)
	return dir.Close()
}

type moded interface {
	Stat() (fs.FileInfo, error)
	Chmod(fs.FileMode) error
}

// share adds to a file's mode in a shared tree. That fails for another account's file, which has it.
func (b boundOS) share(file moded, bits fs.FileMode) {
	if !b.shared() {
		return
	}
	if info, err := file.Stat(); err == nil && info.Mode()&bits != bits {
		_ = file.Chmod(info.Mode() | bits)
	}
}

// MakePrivateRoot is [MakeRoot] that leaves the parents' modes to the umask.
func MakePrivateRoot(dir string) error {
	if err := MakeRoot(filepath.Dir(dir), dirMode); err != nil {
		return err
	}
	return MakeRoot(dir, Private)
}

// SetRootMode makes an existing root [Private] or [Shared]. One that belongs to
// another account, as a mounted volume may, stays as that account has set it.
func SetRootMode(dir string, mode fs.FileMode) error {
	err := os.Chmod(dir, mode)
	if mode == Private && (errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported)) {
		return nil
	}
	return err
}

// ReadOnly reports whether an error says that this user may not write there.
func ReadOnly(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, billy.ErrReadOnly)
}
