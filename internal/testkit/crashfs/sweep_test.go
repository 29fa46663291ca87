package crashfs_test

import (
	"io"
	"os"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// replace puts new content in a file, leaving out the step named.
func replace(fsys *crashfs.FS, omit string) error {
	f, err := fsys.OpenFile("tmp", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.WriteString(f, "new"); err != nil && omit != "write check" {
		return err
	}
	if omit != "file sync" {
		if err := syncFile(f); err != nil && (omit != "giving up on a sync" || syncFile(f) != nil) {
			return err
		}
	}
	if err := fsys.Rename("tmp", "a"); err != nil || omit == "directory sync" {
		return err
	}
	dir, err := fsys.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return syncFile(dir)
}

func TestSweepFindsEachOmission(t *testing.T) {
	if testenv.Stride(2) > 1 {
		t.Skip("under the race detector a sweep takes only a sample")
	}
	for _, omit := range []string{"nothing", "write check", "file sync", "giving up on a sync", "directory sync"} {
		broken := false
		sweep := crashfs.Sweep[struct{}]{
			Start: durable(t, "a", "old"),
			Run:   func(fsys *crashfs.FS) (struct{}, error) { return struct{}{}, replace(fsys, omit) },
			Check: func(_ testing.TB, fsys *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
				content := string(fsys.Files()["a"])
				broken = broken || content != "new" && (content != "old" || outcome.Err == nil)
			},
		}
		sweep.Crash(t)
		sweep.Fail(t)
		if broken != (omit != "nothing") {
			t.Errorf("omitting %s: found a fault = %v", omit, broken)
		}
	}
}
