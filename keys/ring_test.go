package keys_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/keys"
)

func TestRingKeepsKeysPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dsm", "keys")
	t.Setenv("DSM_KEY_DIR", dir)
	ring, key := must(keys.DefaultRing()), keys.Generate()
	if _, err := ring.Load(key.Public()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before saving: %v", err)
	}
	if err := errors.Join(ring.Save(key), ring.Save(key)); err != nil {
		t.Fatal(err)
	}
	if got := must(keys.NewRing(dir).Load(key.Public())); got.Public() != key.Public() || len(must(os.ReadDir(dir))) != 1 {
		t.Errorf("loaded %s from %v", got, must(os.ReadDir(dir)))
	}
	for _, path := range []string{dir, ring.Path(key.Public())} {
		if mode := must(os.Stat(path)).Mode(); runtime.GOOS != "windows" && mode&0o077 != 0 {
			t.Errorf("%s has mode %s", path, mode)
		}
	}
}

func TestRingNamesAWrongFile(t *testing.T) {
	ring, public := keys.NewRing(t.TempDir()), testKey(1).Public()
	for _, contents := range [][]byte{testKey(2).PEM(), []byte("not a key")} {
		if err := os.WriteFile(ring.Path(public), contents, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ring.Load(public); !errors.Is(err, fault.ErrInvalid) || !strings.Contains(err.Error(), ring.Path(public)) {
			t.Errorf("got %v", err)
		}
	}
}
