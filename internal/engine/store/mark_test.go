package store_test

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// marked is a repository on the real disk, with a configuration folder of its own.
type marked struct {
	*testing.T
	dir, config string
	options     store.Options
}

func newMarked(t *testing.T) *marked {
	m := &marked{T: t, dir: filepath.Join(t.TempDir(), ".dsm"), config: t.TempDir(), options: store.Options{KeyDir: t.TempDir(), PackLimit: 16 << 10}}
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, m.config)
	}
	s, err := store.Init(m.dir, store.InitOptions{Options: m.options})
	storetest.Check(t, errors.Join(err, s.Close()))
	return m
}

func (m *marked) open() *store.Store {
	s, err := store.Open(m.dir, m.options)
	storetest.Check(m.T, err)
	m.Cleanup(func() { _ = s.Close() })
	return s
}

// otherAccount opens the repository as someone whose marks are not this user's.
func (m *marked) otherAccount() *store.Store {
	s, err := store.OpenFS(disk.Dir(m.dir), m.options)
	storetest.Check(m.T, err)
	m.Cleanup(func() { _ = s.Close() })
	return s
}

func (m *marked) write(s *store.Store, commits int) {
	for range commits {
		if _, err := s.Append("s", store.Event{Body: objects.Body{Content: []byte("1")}}); err != nil {
			m.Error(err)
		}
	}
}

// keep returns a function that puts the repository back as it is now.
func (m *marked) keep() (restore func()) {
	kept := m.TempDir()
	storetest.Check(m.T, os.CopyFS(kept, os.DirFS(m.dir)))
	return func() { storetest.Check(m.T, errors.Join(os.RemoveAll(m.dir), os.CopyFS(m.dir, os.DirFS(kept)))) }
}

// behind says whether the verdict, and with it the quick check, finds entries lost.
func (m *marked) behind() bool {
	m.Helper()
	s := m.open()
	report, err := s.Verify(m.Context(), verify.Options{})
	storetest.Check(m.T, err)
	var found []verdict.Finding
	for _, shard := range append(report.Shards, report.Journal) {
		found = append(found, shard.Findings...)
	}
	quick, err := s.Reader().CheckMark()
	storetest.Check(m.T, err)
	if len(quick) != len(found) || report.OK() != (len(found) == 0) ||
		slices.ContainsFunc(found, func(f verdict.Finding) bool { return f.Code != "behind_local_mark" }) {
		m.Fatalf("the verdict is %s with %+v, and the quick check gives %+v", report.Status, found, quick)
	}
	return len(found) > 0
}

func (m *marked) files() map[string]string {
	files := map[string]string{}
	storetest.Check(m.T, filepath.WalkDir(m.config, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, readErr := os.ReadFile(name)
			files[name], err = string(data), readErr
		}
		return err
	}))
	return files
}

var onRecord = upkeep.Truncation{Allow: true, Reason: "test"}

func TestABusyWriterMarksItsLastEntryWhenItCloses(t *testing.T) {
	m := newMarked(t)
	s := m.open()
	m.write(s, 99)
	restore := m.keep()
	m.write(s, 1)
	storetest.Check(t, s.Close())
	if restore(); !m.behind() {
		t.Error("the loss of the last entry passed")
	}
}

func TestAWriterThatOutlivesARollbackKeepsTheEvidence(t *testing.T) {
	m := newMarked(t)
	m.options.OnLoss = func(loss store.Loss) (store.Event, error) {
		if loss.Entries != 50 || !loss.Since.Before(loss.Until) {
			t.Errorf("the loss is %+v", loss)
		}
		return store.Event{Type: "gap", Body: objects.Body{Content: []byte("1")}}, nil
	}
	s := m.open()
	m.write(s, 10)
	restore := m.keep()
	m.write(s, 50)
	restore()
	m.write(s, 1)
	storetest.Check(t, s.Close())
	var writers sync.WaitGroup
	for range 3 {
		s := m.open()
		writers.Go(func() { m.write(s, 40) })
	}
	writers.Wait()
	gaps := 0
	for _, err := range m.open().Log("s", chain.Query{Types: []string{"gap"}}) {
		storetest.Check(t, err)
		gaps++
	}
	if gaps != 1 || !m.behind() {
		t.Errorf("%d gaps, and behind is %t", gaps, m.behind())
	}
}

func TestTheMarkNeverLeadsBesideWritersAndTruncations(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 5)
	var work sync.WaitGroup
	for range 3 {
		work.Go(func() {
			for range 4 {
				s, err := store.Open(m.dir, m.options)
				if err != nil {
					t.Error(err)
					return
				}
				m.write(s, 25)
				_ = s.Close()
			}
		})
	}
	for _, s := range []*store.Store{m.open(), m.otherAccount(), m.open(), m.otherAccount()} {
		if m.behind() {
			t.Error("a false alarm beside writers")
		}
		_, err := upkeep.UpdateRef(t.Context(), s, "s", "s@2", onRecord)
		storetest.Check(t, err)
	}
	if work.Wait(); m.behind() {
		t.Error("a false alarm afterwards")
	}
}

// The model is whether an entry that this user wrote is lost, off the record.
func TestTheMarkFindsExactlyTheLosses(t *testing.T) {
	for seed := range uint64(6) {
		m, random := newMarked(t), rand.New(rand.NewPCG(seed, 1))
		m.write(m.open(), 2)
		restore, written, lost := m.keep(), false, false
		for step := range 25 {
			var err error
			s, action := m.open(), random.IntN(8)
			switch {
			case action < 2:
				m.write(s, 1+random.IntN(24))
				written = true
			case action == 2:
				m.write(m.otherAccount(), 1+random.IntN(3))
			case action == 3 && !lost:
				restore, written = m.keep(), false
			case action == 4:
				restore()
				lost = lost || written
			case action == 5:
				_, err = upkeep.Reconcile(t.Context(), s, "", onRecord)
				if lost {
					restore, written, lost = m.keep(), false, false
				}
			case action == 6 && !lost:
				_, err = upkeep.UpdateRef(t.Context(), m.otherAccount(), "s", "s@1", onRecord)
				restore, written = m.keep(), false
			case action == 7:
				_, err = upkeep.GC(t.Context(), s, nil)
			}
			if storetest.Check(t, errors.Join(err, s.Close())); m.behind() != lost {
				t.Fatalf("seed %d, step %d, action %d: behind is %t", seed, step, action, !lost)
			}
		}
	}
}

func TestATornMarkFailsNothing(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 3)
	for name, whole := range m.files() {
		for at := 0; at < len(whole); at += 13 {
			for _, torn := range []string{whole[:at], whole[:at] + string(whole[at]^1) + whole[at+1:]} {
				if storetest.Check(t, os.WriteFile(name, []byte(torn), 0o600)); m.behind() {
					t.Fatalf("%s as %q raises an alarm", name, torn)
				}
			}
		}
		restore := m.keep()
		m.write(m.open(), 1)
		if restore(); !m.behind() {
			t.Errorf("the next writer did not mend %s", name)
		}
		_, err := upkeep.Reconcile(t.Context(), m.open(), "", onRecord)
		storetest.Check(t, err)
	}
}

func TestAMarkThatCannotBeWrittenFailsNothing(t *testing.T) {
	m := newMarked(t)
	storetest.Check(t, errors.Join(os.RemoveAll(m.config), os.WriteFile(m.config, nil, 0o600)))
	if m.write(m.open(), 2); m.behind() {
		t.Error("a false alarm")
	}
}

func TestReadersLeaveTheMarkAlone(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 1)
	restore := m.keep()
	m.write(m.open(), 1)
	restore()
	before, moved := m.files(), filepath.Join(t.TempDir(), "moved")
	storetest.Check(t, os.Rename(m.dir, moved))
	m.dir = moved
	if _, err := m.open().Reader().RootKey(); err != nil || !m.behind() {
		t.Errorf("a move hid a rollback, or: %v", err)
	}
	if !maps.Equal(before, m.files()) {
		t.Error("a reader changed the configuration folder")
	}
	if storetest.Check(t, local.Forget(moved)); m.behind() {
		t.Error("the mark was not forgotten")
	}
}

func TestAnOpenHandleRefusesARepositorySwappedInUnderIt(t *testing.T) {
	m := newMarked(t)
	s := m.open()
	m.write(s, 1)
	other := filepath.Join(t.TempDir(), "other")
	stranger, err := store.Init(other, store.InitOptions{NoSign: true})
	storetest.Check(t, errors.Join(err, stranger.Close(), os.RemoveAll(m.dir), os.Rename(other, m.dir)))
	if _, err := s.Append("s", store.Event{Body: objects.Body{Content: []byte("1")}}); !errors.Is(err, fault.ErrRefused) {
		t.Errorf("got %v", err)
	}
	storetest.Check(t, local.Forget(m.dir))
	m.write(s, 1)
}

func TestAnOpenHandleLocksTheDirectoryThatIsThereNow(t *testing.T) {
	m := newMarked(t)
	m.options.LockTimeout = disk.Brief
	s, event := m.open(), store.Event{Body: objects.Body{Content: []byte("1")}}
	m.write(s, 1)
	restore := m.keep()
	storetest.Check(t, os.RemoveAll(m.dir))
	if _, err := s.Append("new", event); !store.IsGone(err) {
		t.Errorf("with no repository, got %v", err)
	} else if _, err := os.Stat(m.dir); err == nil {
		t.Error("a directory was made in its place")
	}
	restore()
	_, err := m.open().Transact("s", func(store.Position) ([]store.Event, error) {
		if _, err := s.Append("s", event); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("beside the lock's holder, got %v", err)
		}
		return nil, nil
	})
	storetest.Check(t, err)
	m.write(s, 1)
}

func TestDiscoveryStopsWhereARepositoryIsGone(t *testing.T) {
	m := newMarked(t)
	project := filepath.Join(filepath.Dir(m.dir), "project")
	inner, start := filepath.Join(project, ".dsm"), filepath.Join(project, "sub")
	s, err := store.Init(inner, store.InitOptions{NoSign: true})
	storetest.Check(t, errors.Join(err, s.Close(), os.Rename(inner, inner+"-away")))
	if dir, err := store.DiscoverFrom(start); dir != inner || !store.IsGone(err) || !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("got %s, %v", dir, err)
	}
	if _, err := store.DiscoverFrom(t.TempDir()); err == nil || store.IsGone(err) {
		t.Errorf("where there never was one, got %v", err)
	}
	// Moved up a folder, it is not gone.
	storetest.Check(t, errors.Join(os.RemoveAll(m.dir), local.Forget(m.dir), os.Rename(inner+"-away", m.dir)))
	if dir, err := store.DiscoverFrom(start); dir != m.dir || err != nil {
		t.Errorf("got %s, %v", dir, err)
	}
}
