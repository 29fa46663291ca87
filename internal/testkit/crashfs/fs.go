package crashfs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-git/go-billy/v5"
)

// FS is a view of an in-memory filesystem. It is safe for concurrent use.
// Like billy's BoundOS, it makes missing parent directories without syncing.
type FS struct {
	volume *volume
	base   string
	hooks  []Hook
}

var _ billy.Filesystem = (*FS)(nil)

// New returns an empty filesystem.
func New() *FS {
	v := newVolume(time.Now(), 0)
	v.root = v.newNode(fs.ModeDir | 0o755)
	return &FS{volume: v, base: "."}
}

// resolve turns a name into a clean path from the volume's root.
func (f *FS) resolve(name string) string {
	return path.Join(f.base, path.Clean("/"+filepath.ToSlash(name)))
}

// do runs one operation, under the volume's lock, unless a hook fails it.
func (f *FS) do(op Op, operation func(*volume) error) error {
	err := f.before(op)
	if err == nil {
		f.volume.mu.Lock()
		defer f.volume.mu.Unlock()
		err = operation(f.volume)
	}
	return op.wrap(err)
}

func (op Op) wrap(err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
}

func (v *volume) find(name string) (*node, error) {
	if name == "." {
		return v.root, nil
	}
	n := v.root
	for part := range strings.SplitSeq(name, "/") {
		if !n.mode.IsDir() {
			return nil, syscall.ENOTDIR
		}
		if n = n.children[part]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func (v *volume) mkdirAll(name string, perm fs.FileMode) (*node, error) {
	if name == "." {
		return v.root, nil
	}
	parent, err := v.mkdirAll(path.Dir(name), perm)
	if err != nil {
		return nil, err
	}
	dir := parent.children[path.Base(name)]
	if dir == nil {
		dir = v.newNode(fs.ModeDir | perm.Perm())
		v.relink(link{dir: parent, name: path.Base(name), target: dir})
	}
	if !dir.mode.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return dir, nil
}

func (v *volume) create(name string, perm fs.FileMode) (*node, error) {
	parent, err := v.mkdirAll(path.Dir(name), 0o755)
	if err != nil {
		return nil, err
	}
	n := v.newNode(perm.Perm())
	v.relink(link{dir: parent, name: path.Base(name), target: n})
	return n, nil
}

func (v *volume) open(name string, flag int, perm fs.FileMode) (*node, error) {
	n, err := v.find(name)
	switch {
	case os.IsNotExist(err) && flag&os.O_CREATE != 0:
		return v.create(name, perm)
	case err != nil:
		return nil, err
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, syscall.EEXIST
	case n.mode.IsDir() && flag != os.O_RDONLY:
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		n.truncate(0)
		v.touch(n)
	}
	return n, nil
}

// OpenFile opens a file, or with os.O_RDONLY a directory.
func (f *FS) OpenFile(name string, flag int, perm fs.FileMode) (billy.File, error) {
	op := Op{Kind: Open, Path: f.resolve(name)}
	if flag&(os.O_WRONLY|os.O_RDWR|os.O_CREATE|os.O_TRUNC) != 0 {
		op.Kind = OpenWrite
	}
	opened := &file{fs: f, name: name, path: op.Path, flag: flag}
	err := f.do(op, func(v *volume) (err error) {
		opened.node, err = v.open(op.Path, flag, perm)
		return err
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// Open opens a file or directory for reading.
func (f *FS) Open(name string) (billy.File, error) { return f.OpenFile(name, os.O_RDONLY, 0) }

// Create creates or empties a file.
func (f *FS) Create(name string) (billy.File, error) {
	return f.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// TempFile creates a file with a new name in dir.
func (f *FS) TempFile(dir, prefix string) (billy.File, error) {
	for i := 0; ; i++ {
		temp, err := f.OpenFile(path.Join(dir, fmt.Sprint(prefix, i)), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if !os.IsExist(err) {
			return temp, err
		}
	}
}

// Stat describes a file. Its Sys method returns an inode number.
func (f *FS) Stat(name string) (info fs.FileInfo, err error) {
	name = f.resolve(name)
	err = f.do(Op{Kind: Stat, Path: name}, func(v *volume) error {
		n, err := v.find(name)
		if err == nil {
			info = n.info(path.Base(name))
		}
		return err
	})
	return info, err
}

// Lstat is Stat.
func (f *FS) Lstat(name string) (fs.FileInfo, error) { return f.Stat(name) }

// ReadDir lists a directory by name.
func (f *FS) ReadDir(name string) (infos []fs.FileInfo, err error) {
	name = f.resolve(name)
	err = f.do(Op{Kind: ReadDir, Path: name}, func(v *volume) error {
		dir, err := v.find(name)
		if err != nil {
			return err
		}
		if !dir.mode.IsDir() {
			return syscall.ENOTDIR
		}
		for _, child := range slices.Sorted(maps.Keys(dir.children)) {
			infos = append(infos, dir.children[child].info(child))
		}
		return nil
	})
	return infos, err
}

// MkdirAll makes a directory and its parents.
func (f *FS) MkdirAll(name string, perm fs.FileMode) error {
	name = f.resolve(name)
	return f.do(Op{Kind: Mkdir, Path: name}, func(v *volume) error {
		_, err := v.mkdirAll(name, perm)
		return err
	})
}

// Remove removes a file or an empty directory. Open handles keep working.
func (f *FS) Remove(name string) error {
	name = f.resolve(name)
	return f.do(Op{Kind: Remove, Path: name}, func(v *volume) error {
		n, err := v.find(name)
		if err != nil {
			return err
		}
		if len(n.children) > 0 || n == v.root {
			return syscall.ENOTEMPTY
		}
		parent, _ := v.find(path.Dir(name))
		v.relink(link{dir: parent, name: path.Base(name)})
		return nil
	})
}

// Rename moves a file or directory, replacing a file at the new name.
func (f *FS) Rename(from, to string) error {
	from, to = f.resolve(from), f.resolve(to)
	return f.do(Op{Kind: Rename, Path: from, To: to}, func(v *volume) error {
		target, err := v.mkdirAll(path.Dir(to), 0o755)
		if err != nil {
			return err
		}
		n, err := v.find(from)
		switch replaced := target.children[path.Base(to)]; {
		case err != nil:
			return err
		case n == v.root || strings.HasPrefix(to, from+"/"):
			return syscall.EINVAL
		case replaced != nil && replaced.mode.IsDir():
			return syscall.EEXIST
		case replaced != nil && n.mode.IsDir():
			return syscall.ENOTDIR
		case replaced == n:
			return nil
		}
		source, _ := v.find(path.Dir(from))
		v.relink(link{dir: target, name: path.Base(to), target: n}, link{dir: source, name: path.Base(from)})
		return nil
	})
}

// Chroot returns a view of a directory, with the same hooks.
func (f *FS) Chroot(name string) (billy.Filesystem, error) {
	view := *f
	view.base = f.resolve(name)
	return &view, nil
}

// Root returns the view's directory.
func (f *FS) Root() string { return path.Join("/", f.base) }

// Join joins the parts of a path.
func (f *FS) Join(elem ...string) string { return path.Join(elem...) }

// Symlink is not supported.
func (f *FS) Symlink(_, _ string) error { return billy.ErrNotSupported }

// Readlink is not supported.
func (f *FS) Readlink(string) (string, error) { return "", billy.ErrNotSupported }
