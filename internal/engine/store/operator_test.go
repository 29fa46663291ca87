package store_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var oneEvent = store.Event{Body: objects.Body{Content: []byte("1")}}

func (m *marked) acknowledged(s *store.Store, commits int) (acked []objects.ID) {
	for range commits {
		ids, err := s.Append("s", oneEvent)
		if acked = append(acked, ids...); err != nil {
			m.Error(err)
		}
	}
	return acked
}

func (m *marked) mustHoldExactly(acked []objects.ID) {
	m.Helper()
	s := m.open()
	report, err := s.Reader().Fsck(m.Context(), verify.Options{})
	if storetest.Check(m.T, err); report.Status != verdict.OK {
		m.Fatalf("%s: %+v %+v", report.Status, report.Journal, report.Shards[0])
	}
	stored := 0
	for r, err := range s.Log("s", chain.Query{}) {
		if storetest.Check(m.T, err); slices.Contains(acked, r.ID) {
			stored++
		}
	}
	if total := report.Shards[0].Total; stored != len(acked) || total != uint64(stored) {
		m.Fatalf("of %d acknowledged entries, %d are among the %d stored", len(acked), stored, total)
	}
}

func (m *marked) tidy() {
	_, err := upkeep.GC(m.Context(), m.open(), nil)
	storetest.Check(m.T, err)
}

// backUp returns a function that copies the files whose names start so back, as cp does.
func (m *marked) backUp() (copyOver func(prefixes ...string)) {
	kept := m.TempDir()
	storetest.Check(m.T, os.CopyFS(kept, os.DirFS(m.dir)))
	return func(prefixes ...string) {
		storetest.Check(m.T, fs.WalkDir(os.DirFS(kept), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) {
				return err
			}
			data, err := os.ReadFile(filepath.Join(kept, name))
			return errors.Join(err, os.WriteFile(filepath.Join(m.dir, name), data, 0o600))
		}))
	}
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux's byte locks")
	}
}

func TestAWriterKeepsOthersOutAfterItsLockFilesAreRemoved(t *testing.T) {
	needLinux(t)
	m := newMarked(t)
	first, second := m.open(), m.open()
	acked := m.acknowledged(first, 1)
	second.WaitAtMost(20 * time.Millisecond)
	ids, err := first.Transact("s", func(store.Position) ([]store.Event, error) {
		storetest.Check(t, os.RemoveAll(filepath.Join(m.dir, "locks")))
		if _, err := second.Append("s", oneEvent); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a second writer got %v", err)
		}
		return []store.Event{oneEvent}, nil
	})
	storetest.Check(t, err)
	m.mustHoldExactly(slices.Concat(acked, ids, m.acknowledged(second, 1), m.acknowledged(first, 1)))
}

func TestWritersLoseNothingWhileLocksKeepBeingRemoved(t *testing.T) {
	needLinux(t)
	m := newMarked(t)
	acked := make([][]objects.ID, 3)
	var writers, remover sync.WaitGroup
	for i := range acked {
		s := m.open()
		writers.Go(func() { acked[i] = m.acknowledged(s, 60) })
	}
	done := make(chan struct{})
	remover.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				_ = os.RemoveAll(filepath.Join(m.dir, "locks"))
			}
		}
	})
	writers.Wait()
	close(done)
	remover.Wait()
	m.mustHoldExactly(slices.Concat(acked...))
}

// With 16 entries the pack is full, so the commit begins by renaming it.
func TestACommitIsNotAcknowledgedInADirectoryThatWasSwappedUnderIt(t *testing.T) {
	needLinux(t)
	for _, entries := range []int{0, 3, 16} {
		m := newMarked(t)
		first := m.open()
		acked := m.acknowledged(first, entries)
		ids, err := first.Transact("s", func(store.Position) ([]store.Event, error) {
			storetest.Check(t, errors.Join(os.Rename(m.dir, m.dir+".old"), os.CopyFS(m.dir, os.DirFS(m.dir+".old"))))
			acked = append(acked, m.acknowledged(m.open(), 2)...)
			return []store.Event{oneEvent}, nil
		})
		if err == nil || len(ids) > 0 {
			t.Errorf("after %d entries: got %v and %v", entries, ids, err)
		}
		m.mustHoldExactly(append(acked, m.acknowledged(first, 1)...))
	}
}

func TestAnOlderBackupOverClosedPacksLosesNothing(t *testing.T) {
	for _, parts := range [][]string{
		{""}, {"packs/"}, {"packs/s/open.pack"}, {"packs/s/", "pins/s", "refs/s"}, {"pins/", "refs/", "cache/"},
		{"packs/_journal/"}, {"packs/_journal/", "pins/_journal", "refs/_journal", "cache/"},
	} {
		for _, mend := range []string{"append", "reconcile"} {
			t.Run(strings.Join(parts, ",")+mend, func(t *testing.T) {
				m := newMarked(t)
				idle := m.open()
				acked := m.acknowledged(idle, 20)
				copyOver := m.backUp()
				acked = append(acked, m.acknowledged(m.open(), 4)...)
				_, err := enginetest.Checkpoint(m.open())
				storetest.Check(t, err)
				m.tidy()
				copyOver(parts...)
				if mend == "reconcile" {
					_, err := upkeep.Reconcile(t.Context(), m.open(), "", upkeep.Truncation{})
					storetest.Check(t, err)
					m.mustHoldExactly(acked)
				}
				// This writer has no mark to go by.
				acked = slices.Concat(acked, m.acknowledged(m.otherAccount(), 1), m.acknowledged(idle, 1))
				m.mustHoldExactly(acked)
			})
		}
	}
}

func TestAnOlderOpenPackAcrossATruncation(t *testing.T) {
	leave := upkeep.Truncation{Allow: true, Reason: "test"}
	for _, c := range []struct {
		name, part string
		since      int
		// restored says that the backup's entries are the shard's again.
		restored bool
	}{{"undone", "", 0, true}, {"cut entries alone", "packs/s/", 0, false}, {"written to since", "", 1, false}} {
		t.Run(c.name, func(t *testing.T) {
			m := newMarked(t)
			old := m.acknowledged(m.open(), 6)
			copyOver := m.backUp()
			_, err := upkeep.UpdateRef(t.Context(), m.open(), "s", "s@3", leave)
			storetest.Check(t, err)
			want := append(old[:4:4], m.acknowledged(m.open(), c.since)...)
			m.tidy()
			copyOver(c.part)
			ids, err := m.otherAccount().Append("s", oneEvent)
			if c.restored {
				storetest.Check(t, err)
				want = slices.Concat(old, ids)
			} else if !errors.Is(err, fault.ErrDamaged) {
				t.Errorf("append: got %v", err)
			}
			_, err = upkeep.Reconcile(t.Context(), m.open(), "", leave)
			storetest.Check(t, err)
			m.mustHoldExactly(want)
		})
	}
}

func TestCutEntriesFromABackupDoNotHideThoseWrittenSince(t *testing.T) {
	leave := upkeep.Truncation{Allow: true, Reason: "test"}
	for _, part := range []string{"", "packs/s/"} {
		for _, c := range []struct {
			before, since int
			closed        bool
		}{{10, 3, false}, {10, 3, true}, {40, 3, true}, {10, 20, true}} {
			t.Run(fmt.Sprint(part, c), func(t *testing.T) {
				m := newMarked(t)
				want := m.acknowledged(m.open(), c.before)[:4]
				m.tidy()
				copyOver := m.backUp()
				m.write(m.open(), 2)
				_, err := upkeep.UpdateRef(t.Context(), m.open(), "s", "s@3", leave)
				storetest.Check(t, err)
				if want = append(want, m.acknowledged(m.open(), c.since)...); c.closed {
					m.tidy()
				} else {
					_, err = enginetest.Checkpoint(m.open())
					storetest.Check(t, err)
				}
				copyOver(part)
				if _, err := m.otherAccount().Append("s", oneEvent); !errors.Is(err, fault.ErrDamaged) {
					t.Errorf("append: got %v", err)
				}
				_, err = upkeep.Reconcile(t.Context(), m.open(), "", leave)
				storetest.Check(t, err)
				m.mustHoldExactly(append(want, m.acknowledged(m.open(), 1)...))
			})
		}
	}
}

func TestAnOlderOpenPackStaysIfTheClosedOneIsDamaged(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 6)
	copyOver := m.backUp()
	m.tidy()
	copyOver("packs/s/")
	storetest.Check(t, os.Truncate(filepath.Join(m.dir, "packs/s/0000000000000000-0000000000000005.pack"), 100))
	_, err := m.open().Append("s", oneEvent)
	if _, statErr := os.Stat(filepath.Join(m.dir, "packs/s/open.pack")); !errors.Is(err, fault.ErrDamaged) || statErr != nil {
		t.Errorf("got %v, and of the open pack %v", err, statErr)
	}
}

func TestTheHintOnALiveCopyNamesTheCause(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 2)
	copyOver := m.backUp()
	m.write(m.open(), 1)
	copyOver("packs/") // they were copied first
	report, err := m.otherAccount().Verify(t.Context(), verify.Options{})
	storetest.Check(t, err)
	if f := report.Shards[0].Findings; len(f) != 1 || f[0].Code != "behind_pin" || !strings.Contains(f[0].Hint, "while dsm was writing") {
		t.Errorf("got %+v", f)
	}
}

func TestNoCheckpointIsSignedBehindTheMark(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 2)
	restore := m.keep()
	m.write(m.open(), 1)
	restore()
	_, err := enginetest.Checkpoint(m.open())
	if _, statErr := os.Stat(filepath.Join(m.dir, "anchors")); !errors.Is(err, fault.ErrDamaged) || statErr == nil {
		t.Errorf("got %v, and of the anchors %v", err, statErr)
	}
	_, err = upkeep.Reconcile(t.Context(), m.open(), "", upkeep.Truncation{Allow: true, Reason: "test"})
	storetest.Check(t, err)
	_, err = enginetest.Checkpoint(m.open())
	storetest.Check(t, err)
}
