package refs_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-git/go-billy/v5/memfs"
	"github.com/go-git/go-billy/v5/util"

	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/refs"
)

func TestMissingOrTornRefNamesNothing(t *testing.T) {
	fsys, tip := memfs.New(), objects.Sum(nil).String()
	if got, err := refs.Read(fsys, "s"); err != nil || !got.IsZero() {
		t.Errorf("missing: %s, %v", got, err)
	}
	for end := range len(tip) {
		if err := util.WriteFile(fsys, refs.Path("s"), []byte(tip[:end]), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := refs.Read(fsys, "s"); err != nil || !got.IsZero() {
			t.Errorf("%d bytes: %s, %v", end, got, err)
		}
	}
}

// Whatever a ref held, reading invents no ID and setting it leaves one clean line.
func FuzzRef(f *testing.F) {
	tip := objects.Sum(nil)
	for _, seed := range []string{"", "v1:e3\x00\x00", tip.String() + "\r\n", strings.Repeat("long", 40)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fsys := memfs.New()
		if err := util.WriteFile(fsys, refs.Path("s"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := refs.Read(fsys, "s")
		if err != nil || !got.IsZero() && !strings.Contains(strings.ToLower(text), got.String()[len("v1:"):]) {
			t.Fatalf("%q is read as %s, %v", text, got, err)
		}
		w, err := refs.OpenWriter(fsys, "s")
		if err != nil {
			t.Fatal(err)
		}
		err = errors.Join(w.Set(objects.Sum([]byte("earlier"))), w.Set(tip), w.Close())
		if after, _ := util.ReadFile(fsys, refs.Path("s")); err != nil || string(after) != tip.String()+"\n" {
			t.Fatalf("%q became %q, error %v", text, after, err)
		}
	})
}
