package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/memfs"

	"github.com/dsmlog/dsm/internal/base/fault"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testDir(t *testing.T) billy.Filesystem {
	t.Helper()
	fsys := Dir(t.TempDir())
	check(t, MakeDir(fsys, TempDir))
	return fsys
}

func needUnix(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix links, renames or directory syncs")
	}
}

// spyFS notes each sync and rename, and fails the first listings.
type spyFS struct {
	billy.Filesystem
	calls        []string
	listFailures int
}

type spyFile struct {
	billy.File
	fsys *spyFS
	name string
}

func (s *spyFS) Open(name string) (billy.File, error) { return s.OpenFile(name, os.O_RDONLY, 0) }

func (s *spyFS) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	f, err := s.Filesystem.OpenFile(name, flag, mode)
	if strings.HasPrefix(name, TempDir+"/") {
		name = "temp"
	}
	return spyFile{f, s, name}, err
}

func (s *spyFS) Rename(from, to string) error {
	s.calls = append(s.calls, "rename")
	return s.Filesystem.Rename(from, to)
}

func (s *spyFS) ReadDir(dir string) ([]fs.FileInfo, error) {
	if s.listFailures--; s.listFailures >= 0 {
		return nil, fs.ErrNotExist
	}
	return s.Filesystem.ReadDir(dir)
}

func (f spyFile) Sync() error {
	f.fsys.calls = append(f.fsys.calls, "sync "+f.name)
	return Sync(f.File)
}

func TestEachOperationSyncsInOrder(t *testing.T) {
	needUnix(t)
	spy := &spyFS{Filesystem: testDir(t)}
	expect := func(err error, want string) {
		t.Helper()
		if got := strings.Join(spy.calls, ", "); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
		spy.calls = nil
	}
	expect(MakeDir(spy, "a/b"), "sync a, sync .")
	expect(MakeDir(spy, "a/b"), "sync a, sync .")
	expect(WriteFile(spy, "a/b/f", []byte("x")), "sync temp, rename, sync a/b")
	expect(Rename(spy, "a/b/f", "a/f"), "rename, sync a, sync a/b")
	expect(Remove(spy, "a/f"), "sync a")
	expect(Remove(spy, "a/f"), "sync a")
	expect(Remove(spy, "nowhere/f"), "")
}

func TestFailedReplaceLeavesNoTrace(t *testing.T) {
	fsys := testDir(t)
	check(t, WriteFile(fsys, "f", []byte("old")))
	err := Replace(fsys, "f", func(w io.Writer) error {
		must(w.Write([]byte("new")))
		return io.ErrClosedPipe
	})
	got, left := must(ReadFile(fsys, "f", 100)), must(List(fsys, TempDir))
	if !errors.Is(err, io.ErrClosedPipe) || string(got) != "old" || len(left) > 0 {
		t.Errorf("error %v, contents %q, left over %v", err, got, left)
	}
}

func TestReadersSeeWholeFilesDuringReplace(t *testing.T) {
	needUnix(t)
	fsys := testDir(t)
	versions := []string{"short", strings.Repeat("long", 5000)}
	check(t, WriteFile(fsys, "f", []byte(versions[0])))
	done := make(chan error, 1)
	go func() {
		var err error
		for i := range 20 {
			err = errors.Join(err, WriteFile(fsys, "f", []byte(versions[i%2])))
		}
		done <- err
	}()
	for len(done) == 0 {
		if got, err := ReadFile(fsys, "f", 1<<20); err != nil || string(got) != versions[0] && string(got) != versions[1] {
			t.Errorf("read %d bytes, error %v", len(got), err)
			break
		}
	}
	check(t, <-done)
}

func TestWriteAtAndBoundedRead(t *testing.T) {
	for _, fsys := range []billy.Filesystem{testDir(t), &spyFS{Filesystem: testDir(t)}} {
		check(t, WriteFile(fsys, "f", []byte("abcdef")))
		f := must(Open(fsys, "f", os.O_RDWR))
		check(t, errors.Join(WriteAt(f, []byte("XY"), 1), f.Close()))
		if got := must(ReadFile(fsys, "f", 4)); string(got) != "aXYd" {
			t.Errorf("%T: got %q", fsys, got)
		}
	}
}

// billy would follow the link, and change or delete its target.
func TestLinksAreRefused(t *testing.T) {
	needUnix(t)
	fsys := testDir(t)
	check(t, WriteFile(fsys, "target", []byte("kept")))
	check(t, os.Symlink("target", filepath.Join(fsys.Root(), "link")))
	_, readErr := ReadFile(fsys, "link", 10)
	_, openErr := Open(fsys, "link", os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	_, dirErr := ReadFile(fsys, TempDir, 10)
	for i, err := range []error{readErr, openErr, dirErr, WriteFile(fsys, "link", nil), Remove(fsys, "link")} {
		if !errors.Is(err, fault.ErrDamaged) {
			t.Errorf("operation %d: got %v", i, err)
		}
	}
	if got := must(ReadFile(fsys, "target", 10)); string(got) != "kept" {
		t.Errorf("the target holds %q", got)
	}
}

// billy reports a file that vanishes under a listing as "does not exist".
func TestVanishingFileIsNotAnEmptyDirectory(t *testing.T) {
	spy := &spyFS{Filesystem: testDir(t), listFailures: 3}
	if entries, err := List(spy, "."); err != nil || len(entries) != 1 {
		t.Errorf("after three failures: %v, %v", entries, err)
	}
	if entries, err := List(spy, "nowhere"); err != nil || entries != nil {
		t.Errorf("missing directory: %v, %v", entries, err)
	}
	spy.listFailures = 1 << 30
	if _, err := List(spy, "."); err == nil || Missing(err) {
		t.Errorf("endless failures: %v", err)
	}
}

func TestFilesystemThatCannotSyncOrLockIsRefused(t *testing.T) {
	fsys := memfs.New()
	if WriteFile(fsys, "f", nil) == nil || NewLock(fsys, "lock").Acquire(true, 0) == nil {
		t.Error("memfs passed for durable or locked")
	}
}

func TestStampSeesGrowthAndReplacement(t *testing.T) {
	fsys := testDir(t)
	stamp := func() Stamp { return must(StampOf(fsys, "f")) }
	missing := stamp()
	check(t, WriteFile(fsys, "f", []byte("a")))
	first := stamp()
	if missing.Exists() || !missing.Equal(Stamp{}) || first.Equal(missing) || !first.Equal(stamp()) {
		t.Error("a new file is not told from none")
	}
	check(t, os.WriteFile(filepath.Join(fsys.Root(), "f"), []byte("ab"), 0o600))
	grown := stamp()
	if !grown.SameFile(first) || grown.Equal(first) || grown.Size() != 2 {
		t.Error("growth is not seen")
	}
	if check(t, WriteFile(fsys, "f", []byte("ab"))); stamp().SameFile(grown) {
		t.Error("replacement is not seen")
	}
}

func TestMakeRoot(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	check(t, errors.Join(MakeRoot(dir+"/", 0o700), MakeRoot(dir, 0o700)))
	if !must(os.Stat(dir)).IsDir() {
		t.Error("no directory was made")
	}
}
