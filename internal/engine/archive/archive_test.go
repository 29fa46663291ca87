package archive_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
)

var (
	key     = keys.FromSeed([32]byte{1})
	options = store.Options{Key: key, PackLimit: 2048, FrameLimit: 1024}
	ctx     = context.Background()
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sealed returns a disk whose directory "repo" has the sealed shard "s", in two packs and with a blob.
func sealed(t testing.TB) *crashfs.FS {
	fs := crashfs.New()
	s := must(store.InitFS(must(fs.Chroot("repo")), store.InitOptions{Options: options}))
	blob := must(s.PutBlob("ticket", strings.NewReader("the ticket")))
	for i := range 5 {
		must(s.Append("s", store.Event{Body: objects.Body{Content: fmt.Append(nil, i), Blobs: []objects.Blob{blob}}}))
	}
	if err := errors.Join(enginetest.Seal(s, "s"), s.Close(), fs.MkdirAll("out", 0o777)); err != nil {
		t.Fatal(err)
	}
	root := must(fs.Open("."))
	if err := root.(interface{ Sync() error }).Sync(); err != nil {
		t.Fatal(err)
	}
	return fs
}

// archiveAndPrune does what seal.Seal does, on a filesystem of the test's choosing.
func archiveAndPrune(fs *crashfs.FS) error {
	s, err := store.OpenFS(must(fs.Chroot("repo")), options)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	if err := enginetest.Seal(s, "s"); err != nil {
		return err
	}
	all, err := archive.Sealed(s)
	if err != nil || all[0].Pruned {
		return err
	}
	name, err := archive.Write(ctx, s, all[0].Tombstone, must(fs.Chroot("out")), nil)
	if err == nil {
		err = archive.Record(s, "s", name)
	}
	if err != nil {
		return err
	}
	return archive.Prune(s, "s")
}

func archiveIn(fs *crashfs.FS) []byte {
	for name, data := range fs.Files() {
		if strings.HasSuffix(name, ".tar") {
			return data
		}
	}
	return nil
}

func check(data []byte) error {
	a, err := archive.Read("test.tar", bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	return a.Check(ctx, verify.Options{Keys: []keys.Public{key.Public()}})
}

func entriesOf(t testing.TB, fs *crashfs.FS) (verified uint64, pruned bool) {
	t.Helper()
	report := must(must(store.OpenFS(must(fs.Chroot("repo")), options)).Reader().Fsck(ctx, verify.Options{}))
	if !report.OK() {
		t.Fatalf("fsck: %v %v %v", report.Findings, report.Journal.Findings, report.Shards[0].Findings)
	}
	return report.Shards[0].Verified, report.Shards[0].Pruned
}

func TestNoCrashOfAPruneLosesBothCopies(t *testing.T) {
	crashfs.Sweep[struct{}]{
		Start: sealed(t),
		Run:   func(fs *crashfs.FS) (struct{}, error) { return struct{}{}, archiveAndPrune(fs) },
		Check: func(t testing.TB, fs *crashfs.FS, _ crashfs.Outcome[struct{}]) {
			if verified, _ := entriesOf(t, fs); verified != 5 || archiveIn(fs) != nil {
				if err := check(archiveIn(fs)); err != nil {
					t.Fatalf("%d live entries, and the archive: %v", verified, err)
				}
			}
			if err := archiveAndPrune(fs); err != nil {
				t.Fatal(err)
			}
			for name := range fs.Files() {
				if strings.HasPrefix(name, "repo/packs/s/") || strings.HasPrefix(name, "repo/objects/") {
					t.Fatalf("%s survived the prune", name)
				}
			}
		},
	}.Crash(t)
}

func TestRestoreSurvivesACrash(t *testing.T) {
	start := sealed(t)
	if err := archiveAndPrune(start); err != nil {
		t.Fatal(err)
	}
	data := archiveIn(start)
	restore := func(fs *crashfs.FS) (bool, error) {
		s, err := store.OpenFS(must(fs.Chroot("repo")), options)
		if err != nil {
			return false, err
		}
		return archive.Restore(ctx, s, must(archive.Read("test.tar", bytes.NewReader(data), int64(len(data)))).Store, "s")
	}
	crashfs.Sweep[bool]{
		Start: start,
		Run:   restore,
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[bool]) {
			if verified, pruned := entriesOf(t, fs); verified != 5 && (!pruned || outcome.Err == nil) {
				t.Fatalf("%d entries, pruned %v, after %v", verified, pruned, outcome.Err)
			}
			must(restore(fs))
			if verified, _ := entriesOf(t, fs); verified != 5 {
				t.Fatalf("%d entries after restoring again", verified)
			}
		},
	}.Crash(t)
}

type member struct {
	header tar.Header
	data   []byte
}

func unpack(data []byte) (members []member) {
	for in := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := in.Next()
		if err != nil {
			return members
		}
		members = append(members, member{*header, must(io.ReadAll(in))})
	}
}

func repack(members []member) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		m.header.Size = int64(len(m.data))
		must(0, w.WriteHeader(&m.header))
		must(w.Write(m.data))
	}
	must(0, w.Close())
	return out.Bytes()
}

func TestAnAlteredArchiveFails(t *testing.T) {
	fs := sealed(t)
	if err := archiveAndPrune(fs); err != nil {
		t.Fatal(err)
	}
	data := archiveIn(fs)
	members := unpack(data)
	if err := check(repack(members)); err != nil || len(members) < 9 {
		t.Fatalf("%d members, unchanged: %v", len(members), err)
	}
	plus := func(header tar.Header, data string) []byte {
		return repack(append(slices.Clone(members), member{header, []byte(data)}))
	}
	altered := map[string][]byte{
		"cut":           data[:len(data)/2],
		"trailing data": append(slices.Clone(data), "more"...),
		"a stray":       plus(tar.Header{Name: "README"}, "trust me"),
		"a stray pack":  plus(tar.Header{Name: "packs/s/x.pack"}, "x"),
		"a stray blob":  plus(tar.Header{Name: objects.BlobPath(objects.Sum(nil))}, "x"),
		"an escape":     plus(tar.Header{Name: "../outside"}, "x"),
		"a link":        plus(tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "format"}, ""),
	}
	for i, m := range members {
		name := m.header.Name
		altered["without "+name] = repack(slices.Delete(slices.Clone(members), i, i+1))
		altered["twice "+name] = repack(append(slices.Clone(members), m))
		for what, changed := range map[string][]byte{"flipped ": slices.Clone(m.data), "longer ": append(slices.Clone(m.data), 'x')} {
			if what == "flipped " {
				changed[len(changed)/2] ^= 4
			}
			edited := slices.Clone(members)
			edited[i].data = changed
			altered[what+name] = repack(edited)
		}
	}
	for name, data := range altered {
		if err := check(data); !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrUnsupported) {
			t.Errorf("%s: got %v, want damage", name, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	fs := sealed(f)
	if err := archiveAndPrune(fs); err != nil {
		f.Fatal(err)
	}
	f.Add(archiveIn(fs))
	f.Fuzz(func(t *testing.T, data []byte) {
		if check(data) != nil {
			return
		}
		a := must(archive.Read("test.tar", bytes.NewReader(data), int64(len(data))))
		if tip, err := a.Store.Resolve("s"); err != nil || string(tip.Content) != "4" {
			t.Fatalf("an archive passed with the tip %v, %v", tip, err)
		}
	})
}

func TestNoCrashOfAScrubLosesTheArchiveOrKeepsTheBody(t *testing.T) {
	start := sealed(t)
	must(0, archiveAndPrune(start))
	s := must(store.OpenFS(must(start.Chroot("repo")), options))
	must(0, enginetest.Erase(s, seal.EraseOptions{Revs: []string{"s@1", "s@3"}, Reason: "asked to"}))
	l := must(archive.Sealed(s))[0]
	must(0, s.Close())
	scrub := func(fs *crashfs.FS) (bool, error) {
		s, err := store.OpenFS(must(fs.Chroot("repo")), options)
		if err != nil {
			return false, err
		}
		return archive.Scrub(ctx, s, l, must(fs.Chroot("out")), archive.Name(l.Tombstone))
	}
	held := func(t testing.TB, fs *crashfs.FS) uint64 {
		data := archiveIn(fs)
		if err := check(data); err != nil {
			t.Fatal(err)
		}
		return must(must(archive.Read("test.tar", bytes.NewReader(data), int64(len(data)))).Store.Files().CountBodies(ctx, "s", l.Erased))
	}
	if n := held(t, start); n != 2 {
		t.Fatalf("the old archive holds %d of the bodies", n)
	}
	crashfs.Sweep[bool]{
		Start: start,
		Run:   scrub,
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[bool]) {
			if n := held(t, fs); n != 0 && (n != 2 || outcome.Err == nil) {
				t.Fatalf("%d bodies after %v", n, outcome.Err)
			}
			must(scrub(fs))
			if n, files := held(t, fs), must(fs.ReadDir("out")); n != 0 || len(files) != 1 {
				t.Fatalf("%d bodies and %d files after scrubbing again", n, len(files))
			}
		},
	}.Crash(t)
}
