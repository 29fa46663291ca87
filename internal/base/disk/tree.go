package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// ErrReplaced says that what a lock guards was swapped while the lock was held.
var ErrReplaced = errors.New("the directory was moved or replaced during the work")

// Tree is [Dir] for a directory that several processes and accounts change. Its
// keystone is a file that is written once, and so stands for the tree itself:
//
//   - Each [Lock] also holds a byte of it, so that a lock outlasts its own file.
//   - Nothing is changed by name while a lock is held on a tree that was swapped.
//   - What another account makes gets its owner, group and access.
//
// A Tree never makes its root, and refuses a link in a directory's place.
func Tree(root, keystone string) billy.Filesystem {
	t := &tree{boundOS: newBoundOS(root), keystone: keystone, held: map[*Lock]guard{}}
	t.host = sync.OnceValue(t.findHost)
	return t
}

type tree struct {
	boundOS
	keystone string
	// host is nil if the tree is this account's own.
	host func() *account

	mu   sync.Mutex
	held map[*Lock]guard
}

// guard is the file on which a held lock rests.
type guard struct {
	name  string
	stamp Stamp
}

func (g guard) stands(fsys billy.Filesystem) bool {
	now, err := StampOf(fsys, g.name)
	return err == nil && now.SameFile(g.stamp)
}

func (t *tree) hold(l *Lock, g guard) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held[l] = g
}

func (t *tree) release(l *Lock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.held, l)
}

// fence fails once a lock that is held keeps nobody out.
func (t *tree) fence() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var checked guard
	for _, g := range t.held {
		if !g.stamp.SameFile(checked.stamp) && !g.stands(t) {
			return &fs.PathError{Op: "writing to", Path: t.Root(), Err: ErrReplaced}
		}
		checked = g
	}
	return nil
}

// refuseLinks checks each part of a directory's name. billy would follow a link
// as if the tree's root were the system's.
func (t *tree) refuseLinks(dir string) error {
	var at string
	for part := range strings.SplitSeq(filepath.ToSlash(filepath.Clean(dir)), "/") {
		if part == "." {
			continue
		}
		at = filepath.Join(at, part)
		if info, err := t.boundOS.Lstat(at); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fault.Blocked("%s is a link, which dsm does not follow inside a repository", filepath.Join(t.Root(), at)).
				WithHint("put the directory itself there, or mount it there; a link to the whole repository works")
		}
	}
	return nil
}

// prepare comes before a name is given to a file or taken from one.
func (t *tree) prepare(name string, create bool) error {
	err := t.refuseLinks(filepath.Dir(name))
	if err == nil {
		err = t.fence()
	}
	if err == nil && create {
		err = t.makeDirs(filepath.Dir(name))
	}
	return err
}

func (t *tree) Lstat(name string) (fs.FileInfo, error) {
	info, err := t.boundOS.Lstat(name)
	return info, t.explain(name, err)
}

func (t *tree) Open(name string) (billy.File, error) { return t.OpenFile(name, os.O_RDONLY, 0) }

func (t *tree) OpenFile(name string, flag int, mode fs.FileMode) (file billy.File, err error) {
	if flag&(os.O_CREATE|os.O_TRUNC) == 0 {
		err = t.refuseLinks(filepath.Dir(name))
	} else {
		err = t.prepare(name, flag&os.O_CREATE != 0)
	}
	if err == nil && flag&os.O_CREATE != 0 && t.host() != nil {
		if err = t.createForHost(name, mode); errors.Is(err, fs.ErrExist) && flag&os.O_EXCL == 0 {
			err = nil
		}
		flag &^= os.O_CREATE | os.O_EXCL
	}
	if err == nil {
		file, err = t.openChecked(name, flag, mode)
		t.shareCreated(file, flag)
	}
	if err != nil || flag == os.O_RDONLY {
		return file, t.explain(name, err)
	}
	if err := t.fence(); err != nil { // only now is it known whose file this is
		Close(file)
		return nil, err
	}
	return file, nil
}

func (t *tree) entries(dir string) ([]fs.DirEntry, error) {
	if err := t.refuseLinks(dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(t.Root(), filepath.Join("/", dir)))
	return entries, t.explain(dir, err)
}

func (t *tree) ReadDir(dir string) ([]fs.FileInfo, error) {
	entries, err := t.entries(dir)
	infos := make([]fs.FileInfo, len(entries))
	for i := 0; i < len(entries) && err == nil; i++ {
		infos[i], err = entries[i].Info()
	}
	if err != nil {
		return nil, t.explain(dir, err)
	}
	return infos, nil
}

func (t *tree) Names(dir string) ([]string, error) {
	entries, err := t.entries(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (t *tree) Rename(from, to string) error {
	err := t.refuseLinks(filepath.Dir(from))
	if err == nil {
		err = t.prepare(to, true)
	}
	if err == nil {
		err = t.Filesystem.Rename(from, to)
	}
	if err == nil && to == t.keystone { // as when an interrupted start is repeated
		t.mu.Lock()
		defer t.mu.Unlock()
		for l, g := range t.held {
			if g.name == to {
				delete(t.held, l)
			}
		}
	}
	return t.explain(filepath.Dir(to), err)
}

func (t *tree) Remove(name string) error {
	err := t.prepare(name, false)
	if err == nil {
		err = t.Filesystem.Remove(name)
	}
	return t.explain(filepath.Dir(name), err)
}

func (t *tree) MkdirAll(dir string, _ fs.FileMode) error {
	return t.explain(dir, t.prepare(filepath.Join(dir, "*"), true))
}

func (t *tree) makeDirs(dir string) error {
	info, err := t.boundOS.Lstat(dir)
	if err == nil && info.IsDir() || filepath.Dir(dir) == dir {
		return err
	}
	if err := t.makeDirs(filepath.Dir(dir)); err != nil {
		return err
	}
	root, err := os.OpenRoot(t.Root())
	if err != nil {
		return err
	}
	defer Close(root)
	if err := root.Mkdir(dir, dirMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	made, err := root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer Close(made)
	file, err := made.Open(".")
	if err != nil {
		return err
	}
	defer Close(file)
	t.share(file, Shared)
	t.host().give(file)
	return nil
}
