package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

func newTreeRoot(t *testing.T) string {
	needUnix(t)
	root := filepath.Join(t.TempDir(), "root")
	check(t, errors.Join(os.Mkdir(root, 0o700), os.WriteFile(filepath.Join(root, "key"), nil, 0o600)))
	return root
}

func keptOut(t *testing.T, l *Lock, exclusive bool) bool {
	t.Helper()
	defer l.Close()
	err := l.Acquire(exclusive, 5*time.Millisecond)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		check(t, err)
	}
	return err != nil
}

func TestALockOpensItsFileAgainOnceThatIsGone(t *testing.T) {
	root := newTreeRoot(t)
	idle := NewLock(Dir(root), "locks/a")
	defer idle.Close()
	check(t, idle.Acquire(true, 0))
	idle.Release()
	check(t, os.RemoveAll(filepath.Join(root, "locks")))
	check(t, idle.Acquire(true, 0))
	if !keptOut(t, NewLock(Dir(root), "locks/a"), true) {
		t.Error("two hold the lock")
	}
}

func TestAHeldLockOutlastsItsFile(t *testing.T) {
	if !haveByteLocks {
		t.Skip("needs byte locks that belong to an open file")
	}
	for _, c := range []struct {
		first, second bool
		name          string
		out           bool
	}{
		{true, true, "a", true}, {true, false, "a", true}, {false, true, "a", true}, {false, false, "a", false}, {true, true, "b", false},
	} {
		root := newTreeRoot(t)
		fsys := Tree(root, "key")
		holder := NewLock(fsys, "locks/a")
		check(t, holder.Acquire(c.first, 0))
		check(t, os.RemoveAll(filepath.Join(root, "locks")))
		if keptOut(t, NewLock(Tree(root, "key"), "locks/"+c.name), c.second) != c.out {
			t.Errorf("%+v: got the opposite", c)
		}
		check(t, WriteFile(fsys, "work", nil))
		holder.Release()
		if keptOut(t, NewLock(Tree(root, "key"), "locks/a"), true) {
			t.Errorf("%+v: still held after its release", c)
		}
		holder.Close()
	}
}

func TestAHolderChangesNothingInATreeThatWasSwapped(t *testing.T) {
	root := newTreeRoot(t)
	fsys := Tree(root, "key")
	holder := NewLock(fsys, "locks/a")
	defer holder.Close()
	check(t, errors.Join(WriteFile(fsys, "file", nil), holder.Acquire(true, 0), os.Rename(root, root+".old"), os.CopyFS(root, os.DirFS(root+".old"))))
	_, openErr := Open(fsys, "file", os.O_RDWR)
	for i, err := range []error{openErr, WriteFile(fsys, "new", nil), Rename(fsys, "file", "new"), Remove(fsys, "file"), MakeDir(fsys, "dir")} {
		if !errors.Is(err, ErrReplaced) {
			t.Errorf("operation %d: got %v", i, err)
		}
	}
	holder.Release()
	check(t, errors.Join(holder.Acquire(true, 0), Remove(fsys, "file")))
}

func TestATreeThatIsAwayIsNotMadeAgain(t *testing.T) {
	root := newTreeRoot(t)
	fsys := Tree(root, "key")
	check(t, os.RemoveAll(root))
	for _, err := range []error{NewLock(fsys, "locks/a").Acquire(true, 0), WriteFile(fsys, "a", nil)} {
		if _, statErr := os.Stat(root); !Missing(err) || statErr == nil {
			t.Errorf("got %v, and of the root %v", err, statErr)
		}
	}
}

func TestALinkInADirectorysPlaceIsRefused(t *testing.T) {
	for _, link := range []string{"a", "a/b"} {
		root, outside := newTreeRoot(t), filepath.Join(t.TempDir(), "moved")
		fsys := Tree(root, "key")
		check(t, errors.Join(WriteFile(fsys, "a/b/file", nil), os.Rename(filepath.Join(root, link), outside), os.Symlink(outside, filepath.Join(root, link))))
		_, readErr := ReadFile(fsys, "a/b/file", 1)
		_, listErr := List(fsys, "a/b")
		_, namesErr := Names(fsys, "a/b")
		for i, err := range []error{readErr, listErr, namesErr, WriteFile(fsys, "a/b/new", nil), Remove(fsys, "a/b/file"), MakeDir(fsys, "a/b")} {
			if !errors.Is(err, fault.ErrBlocked) {
				t.Errorf("link %s, operation %d: got %v", link, i, err)
			}
		}
		check(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && entry.Name() != "key" {
				t.Errorf("%s was written", name)
			}
			return err
		}))
	}
	// A link to the whole tree is followed.
	root := newTreeRoot(t)
	check(t, errors.Join(os.Symlink(root, root+".link"), WriteFile(Tree(root+".link", "key"), "a/b", nil)))
}
