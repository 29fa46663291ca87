package crashfs_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-billy/v5/util"
)

// TestConformance holds the in-memory filesystem to what the real one does.
func TestConformance(t *testing.T) {
	suite := map[string]func(*testing.T, billy.Filesystem){
		"open flags": testOpenFlags, "offsets": testOffsets, "rename": testRename, "remove": testRemove,
		"directories": testDirectories, "identity": testIdentity, "appenders": testAppenders,
		"lock": testLock, "chroot": testChroot,
	}
	for name, test := range suite {
		t.Run("memory/"+name, func(t *testing.T) { test(t, crashfs.New()) })
		t.Run("disk/"+name, func(t *testing.T) {
			if runtime.GOOS == "windows" {
				t.Skip("the suite describes POSIX")
			}
			test(t, osfs.New(t.TempDir(), osfs.WithBoundOS()))
		})
	}
}

func testOpenFlags(t *testing.T, fsys billy.Filesystem) {
	_, err := fsys.Open("a")
	wantErr(t, err, fs.ErrNotExist)
	write(t, fsys, "a", "one")
	_, err = fsys.OpenFile("a", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	wantErr(t, err, fs.ErrExist)

	reader, writer := open(t, fsys, "a", os.O_RDONLY), open(t, fsys, "a", os.O_WRONLY)
	_, writeErr := reader.Write([]byte("x"))
	_, readErr := writer.Read(make([]byte, 1))
	if writeErr == nil || readErr == nil || reader.Truncate(0) == nil {
		t.Error("a handle did what its mode forbids")
	}
	check(t, writer.Close())
	_, err = writer.Write([]byte("x"))
	wantErr(t, err, fs.ErrClosed)
	wantFile(t, fsys, "a", "one")
	open(t, fsys, "a", os.O_WRONLY|os.O_TRUNC)
	wantFile(t, fsys, "a", "")
}

func testOffsets(t *testing.T, fsys billy.Filesystem) {
	f := open(t, fsys, "a", os.O_RDWR|os.O_CREATE)
	put(t, f, "abcdef")
	check(t, f.Truncate(2))
	put(t, f, "g")
	_, err := f.(io.WriterAt).WriteAt([]byte("B"), 1)
	check(t, err)
	wantFile(t, fsys, "a", "aB\x00\x00\x00\x00g")

	buf := make([]byte, 4)
	if n, err := f.ReadAt(buf, 5); n != 2 || !errors.Is(err, io.EOF) {
		t.Errorf("ReadAt over the end = %d, %v", n, err)
	}
	if at, err := f.Seek(-1, io.SeekEnd); at != 6 || err != nil {
		t.Errorf("Seek = %d, %v", at, err)
	}
	if n, err := f.Read(buf); n != 1 || err != nil {
		t.Errorf("Read over the end = %d, %v", n, err)
	}
	_, err = f.Read(buf)
	wantErr(t, err, io.EOF)
}

func testRename(t *testing.T, fsys billy.Filesystem) {
	write(t, fsys, "t1", "one")
	write(t, fsys, "t12", "twelve")
	write(t, fsys, "d/old", "old")
	replaced := open(t, fsys, "d/old", os.O_RDONLY)
	check(t, fsys.Rename("t1", "d/old"))
	check(t, fsys.Rename("t12", "t12"))
	check(t, fsys.Rename("d", "new/parent"))
	wantFile(t, fsys, "new/parent/old", "one")
	wantFile(t, fsys, "t12", "twelve")
	wantErr(t, fsys.Rename("t1", "x"), fs.ErrNotExist)
	if fsys.Rename("t12", "new") == nil || fsys.Rename("new", "t12") == nil || fsys.Rename("new", "new/parent/x") == nil {
		t.Error("an impossible rename succeeded")
	}
	if data, _ := io.ReadAll(replaced); string(data) != "old" {
		t.Errorf("the replaced file's handle reads %q", data)
	}
}

func testRemove(t *testing.T, fsys billy.Filesystem) {
	write(t, fsys, "d/a", "one")
	removed := open(t, fsys, "d/a", os.O_RDONLY)
	wantErr(t, fsys.Remove("d"), fs.ErrExist)
	check(t, fsys.Remove("d/a"))
	check(t, fsys.Remove("d"))
	wantErr(t, fsys.Remove("d"), fs.ErrNotExist)
	if data, _ := io.ReadAll(removed); string(data) != "one" {
		t.Errorf("the removed file's handle reads %q", data)
	}
}

func testDirectories(t *testing.T, fsys billy.Filesystem) {
	check(t, fsys.MkdirAll("d/sub", 0o700))
	write(t, fsys, "d/b", "bb")
	write(t, fsys, "d/a", "a")
	infos, err := fsys.ReadDir("d")
	check(t, err)
	if len(infos) != 3 || infos[0].Name() != "a" || infos[1].Size() != 2 || infos[2].Mode() != fs.ModeDir|0o700 {
		t.Errorf("ReadDir = %v", infos)
	}
	_, err = fsys.ReadDir("none")
	wantErr(t, err, fs.ErrNotExist)
	if fsys.MkdirAll("d/a/x", 0o700) == nil {
		t.Error("made a directory inside a file")
	}
	syncPath(t, fsys, "d")
	syncPath(t, fsys, ".")
}

func testIdentity(t *testing.T, fsys billy.Filesystem) {
	stat := func(name string) fs.FileInfo {
		info, err := fsys.Lstat(name)
		check(t, err)
		return info
	}
	same := func(a, b fs.FileInfo) bool { return os.SameFile(a, b) || a.Sys() == b.Sys() }
	write(t, fsys, "a", "x")
	write(t, fsys, "b", "x")
	a, b := stat("a"), stat("b")
	check(t, fsys.Rename("b", "a"))
	if same(a, stat("a")) || !same(b, stat("a")) {
		t.Error("identity does not follow the file")
	}
}

func testAppenders(t *testing.T, fsys billy.Filesystem) {
	var wg sync.WaitGroup
	for _, line := range []string{"aa\n", "bb\n", "cc\n"} {
		f := open(t, fsys, "log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		wg.Go(func() {
			for range 50 {
				if _, err := io.WriteString(f, line); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	data, err := util.ReadFile(fsys, "log")
	check(t, err)
	lines := strings.Fields(string(data))
	if len(lines) != 150 || !slices.Equal(slices.Compact(slices.Sorted(slices.Values(lines))), []string{"aa", "bb", "cc"}) {
		t.Errorf("appends were lost or mixed: %q", data)
	}
}

func testLock(t *testing.T, fsys billy.Filesystem) {
	write(t, fsys, "count", "")
	var wg sync.WaitGroup
	for range 8 {
		lock := open(t, fsys, "lock", os.O_RDWR|os.O_CREATE)
		wg.Go(func() {
			defer lock.Close()
			lockErr := lock.Lock()
			data, readErr := util.ReadFile(fsys, "count")
			runtime.Gosched()
			if err := errors.Join(lockErr, readErr, util.WriteFile(fsys, "count", append(data, '|'), 0o600)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	wantFile(t, fsys, "count", "||||||||")
}

func testChroot(t *testing.T, fsys billy.Filesystem) {
	sub, err := fsys.Chroot("sub")
	check(t, err)
	write(t, sub, "../a", "inside")
	wantFile(t, fsys, "sub/a", "inside")
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("error = %v, want %v", err, want)
	}
}

func open(t testing.TB, fsys billy.Filesystem, name string, flag int) billy.File {
	t.Helper()
	f, err := fsys.OpenFile(name, flag, 0o600)
	check(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func put(t testing.TB, f billy.File, text string) {
	t.Helper()
	_, err := io.WriteString(f, text)
	check(t, err)
}

func write(t testing.TB, fsys billy.Filesystem, name, text string) {
	t.Helper()
	check(t, util.WriteFile(fsys, name, []byte(text), 0o600))
}

func syncFile(f billy.File) error { return f.(interface{ Sync() error }).Sync() }

func syncPath(t testing.TB, fsys billy.Filesystem, name string) {
	t.Helper()
	check(t, syncFile(open(t, fsys, name, os.O_RDONLY)))
}

func wantFile(t testing.TB, fsys billy.Filesystem, name, want string) {
	t.Helper()
	if data, err := util.ReadFile(fsys, name); err != nil || string(data) != want {
		t.Errorf("%s holds %q, %v; want %q", name, data, err, want)
	}
}
