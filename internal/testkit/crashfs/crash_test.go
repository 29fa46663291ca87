package crashfs_test

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/testkit/crashfs"
)

// wantOutcomes requires that power cuts give exactly the states listed.
func wantOutcomes(t *testing.T, fsys *crashfs.FS, describe func(map[string][]byte) string, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(300) {
		seen[describe(fsys.PowerCut(0.5, seed).Files())] = true
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Errorf("power cuts leave %q, want %q", got, want)
	}
}

func listing(files map[string][]byte) string { return fmt.Sprintf("%s", files) }

func durable(t testing.TB, name, text string) *crashfs.FS {
	fsys := crashfs.New()
	write(t, fsys, name, text)
	return fsys.PowerCut(1, 0)
}

func TestNameAndDataAreSyncedApart(t *testing.T) {
	fsys := crashfs.New()
	write(t, fsys, "d/a", "x")
	nameOnly := fsys.Clone()
	syncPath(t, fsys, "d/a")
	syncPath(t, fsys, "d")
	wantOutcomes(t, fsys, listing, "map[]", "map[d/a:x]")
	syncPath(t, fsys, ".")
	wantOutcomes(t, fsys, listing, "map[d/a:x]")

	syncPath(t, nameOnly, "d")
	syncPath(t, nameOnly, ".")
	wantOutcomes(t, nameOnly, listing, "map[d/a:]", "map[d/a:\x00]", "map[d/a:x]")
}

func TestRenameIsAtomic(t *testing.T) {
	fsys := durable(t, "tmp/a", "x")
	check(t, fsys.Rename("tmp/a", "b"))
	syncPath(t, fsys, "tmp")
	wantOutcomes(t, fsys, listing, "map[tmp/a:x]", "map[b:x]")
	syncPath(t, fsys, ".")
	wantOutcomes(t, fsys, listing, "map[b:x]")
}

func TestUnsyncedRemovalMayPersist(t *testing.T) {
	fsys := durable(t, "a", "x")
	check(t, fsys.Remove("a"))
	wantOutcomes(t, fsys, listing, "map[]", "map[a:x]")
}

func TestOverwriteIsAtomicPerSector(t *testing.T) {
	fsys := durable(t, "a", strings.Repeat("o", 1024))
	put(t, open(t, fsys, "a", os.O_WRONLY), strings.Repeat("n", 1024))
	wantOutcomes(t, fsys, func(files map[string][]byte) string {
		data := string(files["a"])
		return fmt.Sprint(len(data), strings.Count(data[:512], "n"), strings.Count(data[512:], "n"))
	}, "1024 0 0", "1024 512 0", "1024 0 512", "1024 512 512")
}

func TestExtensionMayBeCutOrZero(t *testing.T) {
	fsys := durable(t, "a", "o")
	put(t, open(t, fsys, "a", os.O_WRONLY|os.O_APPEND), "nn")
	wantOutcomes(t, fsys, func(files map[string][]byte) string { return string(files["a"]) },
		"o", "on", "onn", "o\x00", "o\x00\x00")
	wantFile(t, fsys.PowerCut(0, 1), "a", "o")
	wantFile(t, fsys.PowerCut(1, 1), "a", "onn")
}

func failing(kind crashfs.Kind) crashfs.Hook {
	return func(op crashfs.Op) error {
		if op.Kind == kind {
			return syscall.EIO
		}
		return nil
	}
}

func TestFailedSyncIsNotMadeGoodByTheNext(t *testing.T) {
	fsys := durable(t, "a", "old")
	f := open(t, fsys.With(failing(crashfs.Sync)), "a", os.O_WRONLY)
	put(t, f, "newer")
	wantErr(t, syncFile(f), syscall.EIO)
	syncPath(t, fsys, "a")
	wantFile(t, fsys, "a", "newer")
	wantOutcomes(t, fsys, listing, "map[a:old\x00\x00]")

	put(t, open(t, fsys, "a", os.O_WRONLY), "newer")
	syncPath(t, fsys, "a")
	wantOutcomes(t, fsys, listing, "map[a:newer]")
}

func TestFailedWriteIsShort(t *testing.T) {
	fsys := crashfs.New()
	n, err := io.WriteString(open(t, fsys.With(failing(crashfs.Write)), "a", os.O_WRONLY|os.O_CREATE), "abcd")
	if wantErr(t, err, syscall.EIO); n != 2 {
		t.Errorf("wrote %d bytes", n)
	}
	wantFile(t, fsys, "a", "ab")
}

func TestSharedAndExclusiveLocks(t *testing.T) {
	fsys := durable(t, "lock", "")
	try := func(f billy.File, exclusive, want bool) {
		t.Helper()
		if got, err := f.(interface{ TryLock(bool) (bool, error) }).TryLock(exclusive); got != want || err != nil {
			t.Errorf("TryLock(%v) = %v, %v", exclusive, got, err)
		}
	}
	a, b, c := open(t, fsys, "lock", os.O_RDWR), open(t, fsys, "lock", os.O_RDWR), open(t, fsys, "lock", os.O_RDWR)
	try(a, false, true)
	try(b, false, true)
	try(c, true, false)
	try(open(t, fsys.Clone(), "lock", os.O_RDWR), true, true)
	check(t, a.Unlock())
	check(t, b.Close())
	try(c, true, true)
	try(a, false, false)
}

func TestReadOnlyAndLog(t *testing.T) {
	var log crashfs.Log
	fsys := durable(t, "a", "x").With(log.Record).ReadOnly()
	_, err := fsys.Create("a")
	wantErr(t, err, syscall.EROFS)
	wantErr(t, fsys.Rename("a", "b"), syscall.EROFS)
	if got := fmt.Sprint(log.Take()); got != "[open-write a rename a b]" {
		t.Errorf("log = %s", got)
	}
	wantFile(t, fsys, "a", "x")
}
