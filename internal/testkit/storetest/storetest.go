// Package storetest holds the set-up and checks that tests of repositories share.
package storetest

import (
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// OnDisk returns an empty repository on the real disk, open as long as the test runs.
func OnDisk(t testing.TB) *store.Store {
	t.Helper()
	s, err := store.Init(filepath.Join(t.TempDir(), ".dsm"), store.InitOptions{Options: store.Options{KeyDir: t.TempDir()}})
	Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// InMemory is [OnDisk] for a test that writes much. Its packs are of the usual size.
func InMemory(t testing.TB) *store.Store {
	r := New(t)
	r.Options.PackLimit, r.Options.FrameLimit = 0, 0
	s := r.Open(t)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// Collect returns the records of a log, and ends the test on an error.
func Collect(t testing.TB, log iter.Seq2[*objects.Record, error]) (records []*objects.Record) {
	t.Helper()
	for r, err := range log {
		Check(t, err)
		records = append(records, r)
	}
	return records
}

// A Repo is a repository on a filesystem that can crash. Its packs close after
// a few entries.
type Repo struct {
	FS      *crashfs.FS
	Options store.Options
	// Root is the first key, which verifiers are given.
	Root keys.Public
	// Acked holds the IDs that were acknowledged, by shard.
	Acked map[string][]objects.ID
}

// New returns a signed repository with no shards.
func New(t testing.TB) *Repo {
	t.Helper()
	r := &Repo{
		FS: crashfs.New(), Acked: map[string][]objects.ID{},
		Options: store.Options{KeyDir: t.TempDir(), PackLimit: 3 << 10, FrameLimit: 2 << 10},
	}
	s, err := store.InitFS(r.FS, store.InitOptions{Options: r.Options})
	Check(t, err)
	defer s.Close()
	r.Root, err = s.Reader().RootKey()
	Check(t, err)
	return r
}

// On returns a copy of r that lives on another filesystem.
func (r *Repo) On(fsys *crashfs.FS) *Repo {
	moved := &Repo{FS: fsys, Options: r.Options, Root: r.Root, Acked: map[string][]objects.ID{}}
	for shard, ids := range r.Acked {
		moved.Acked[shard] = slices.Clone(ids)
	}
	return moved
}

// Open returns a handle, which the caller closes.
func (r *Repo) Open(t testing.TB) *store.Store {
	t.Helper()
	s, err := store.OpenFS(r.FS, r.Options)
	Check(t, err)
	return s
}

// Append commits n events at once, and notes what was acknowledged.
func (r *Repo) Append(s *store.Store, shard string, n int, blobs ...objects.Blob) error {
	events := make([]store.Event, n)
	for i := range events {
		events[i].Content, events[i].Blobs = fmt.Appendf(nil, `{"n":%d}`, len(r.Acked[shard])+i), blobs
	}
	ids, err := s.Append(shard, events...)
	if len(ids) > 0 {
		r.Acked[shard] = append(r.Acked[shard], ids...)
	}
	return err
}

// Fill makes a commit of each size.
func (r *Repo) Fill(t testing.TB, shard string, sizes ...int) {
	t.Helper()
	s := r.Open(t)
	defer s.Close()
	for _, n := range sizes {
		Check(t, r.Append(s, shard, n))
	}
}

// MustBeSound requires a clean fsck under the root key that meets every
// acknowledged entry, and that leaves the filesystem alone.
func (r *Repo) MustBeSound(t testing.TB) {
	t.Helper()
	s := r.On(r.FS.ReadOnly()).Open(t)
	defer s.Close()
	report, err := s.Reader().Fsck(t.Context(), verify.Options{Keys: []keys.Public{r.Root}})
	Check(t, err)
	if !report.OK() {
		t.Fatalf("fsck says %s: %+v", report.Status, report.AllFindings())
	}
	for shard, missing := range r.Acked {
		for record, err := range s.Log(shard, chain.Query{}) {
			Check(t, err)
			if len(missing) > 0 && record.ID == missing[0] {
				missing = missing[1:]
			}
		}
		if len(missing) > 0 {
			t.Fatalf("shard %s lost the acknowledged entry %s", shard, missing[0])
		}
	}
}

// Sweep crashes and fails work at each of its operations. After each, the
// repository must be sound, take an append to shard, and be sound again after
// a power cut.
func (r *Repo) Sweep(t *testing.T, shard string, work func(*Repo, *store.Store) error) {
	type state struct {
		repo   *Repo
		handle *store.Store
	}
	crashfs.Sweep[state]{
		Start: r.FS,
		Run: func(fsys *crashfs.FS) (state, error) {
			repo := r.On(fsys)
			s, err := store.OpenFS(fsys, r.Options)
			if err != nil {
				return state{repo: repo}, err
			}
			return state{repo, s}, work(repo, s)
		},
		Check: func(t testing.TB, fsys *crashfs.FS, outcome crashfs.Outcome[state]) {
			repo, s := outcome.State.repo.On(fsys), outcome.State.handle
			if !outcome.Survived { // a failed read is followed by the check below
				repo.MustBeSound(t)
			}
			if !outcome.Survived || s == nil {
				s = repo.Open(t)
			}
			defer s.Close()
			Check(t, repo.Append(s, shard, 1))
			repo.On(fsys.PowerCut(0, 0)).MustBeSound(t)
		},
	}.Test(t)
}

// Overwrite replaces a file's content, as damage or a forger would.
func Overwrite(t testing.TB, fsys billy.Filesystem, name string, data []byte) {
	t.Helper()
	f, err := fsys.Create(name)
	Check(t, err)
	defer f.Close()
	_, err = f.Write(data)
	Check(t, err)
}
