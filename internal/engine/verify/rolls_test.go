package verify_test

import (
	"bytes"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/verdict"
)

// dueAt is how many checkpoints have the next one roll the oldest.
const dueAt = verify.RollSize + 32

var due struct {
	sync.Once
	fs *crashfs.FS
}

func dueForARoll(t *testing.T) enginetest.Rig {
	t.Parallel()
	due.Do(func() {
		due.fs = enginetest.NewRig(t).FS
		enginetest.OpenMarked(t, due.fs, t.TempDir(), false).AddCheckpoints("s", dueAt)
	})
	return enginetest.OpenRig(t, due.fs.Clone())
}

// evidence returns every stored file of a checkpoint, wherever it lies. All must hold.
func evidence(l enginetest.Rig) map[string][]byte {
	l.T.Helper()
	files := map[string][]byte{}
	for a, err := range l.Reader().Anchors() {
		if l.Ok(err); !a.Holds || len(a.Findings) > 0 || files[a.Files[0].Path] != nil {
			l.T.Fatalf("%+v: %+v", a.Info(), a.Findings)
		}
		for _, file := range a.Files {
			files[file.Path] = file.Data
		}
	}
	return files
}

func listed(l enginetest.Rig) verify.AnchorList {
	list, err := l.Reader().ListAnchors()
	l.Ok(err)
	return list
}

func TestNoInterruptedRollLosesACheckpoint(t *testing.T) {
	start := dueForARoll(t)
	want := evidence(start)
	roll := func(l enginetest.Rig) error {
		list, proven, err := l.Reader().AnchorsAndJournal(l.Reader().Journal)
		if err != nil {
			return err
		}
		return proven.Roll(list)
	}
	// After the roll is written, each step removes a file, and the first few stand for all.
	for steps := 0; steps < 12; steps++ {
		fs, left := start.FS.Clone(), steps
		err := roll(enginetest.OpenRig(t, fs.With(func(op crashfs.Op) error {
			if op.Changes() {
				left--
			}
			if left < 0 {
				return crashfs.ErrCrashed
			}
			return nil
		})))
		if !errors.Is(err, crashfs.ErrCrashed) {
			t.Fatalf("after %d steps: %v", steps, err)
		}
		if after := enginetest.OpenRig(t, fs.PowerCut(0.5, uint64(steps))); !maps.EqualFunc(evidence(after), want, bytes.Equal) {
			t.Fatalf("a power cut after %d steps changed the evidence", steps)
		} else if steps == 11 && len(listed(after).Rolls) != 1 {
			t.Fatal("the steps did not reach the removals")
		}
	}
	if start.Ok(roll(start)); !maps.EqualFunc(evidence(start), want, bytes.Equal) || len(listed(start).Loose) != dueAt-verify.RollSize {
		t.Errorf("%d are loose", len(listed(start).Loose))
	}
}

func TestAReaderThatARollOvertakesMissesNothing(t *testing.T) {
	l := dueForARoll(t)
	list, proven, err := l.Reader().AnchorsAndJournal(l.Reader().Journal)
	l.Ok(err)
	l.AddCheckpoints("s", 1)
	a, err := proven.Open(list.Loose[dueAt-1])
	if l.Ok(err); !a.Holds || len(a.Findings) > 0 || len(listed(l).Rolls) != 1 {
		t.Errorf("%+v %+v", a.Info(), a.Findings)
	}
}

func TestAMirrorTakesARollInPlaceOfItsFiles(t *testing.T) {
	l := dueForARoll(t)
	copied := l.Clone()
	l.AddCheckpoints("s", 1)
	l.Ok(copied.FetchFrom(l, mirror.Consent{}))
	for name, m := range map[string]enginetest.Rig{"fetched": copied, "cloned": l.Clone()} {
		if got := listed(m); len(got.Rolls) != 1 || len(got.Loose) != len(listed(l).Loose) || !maps.EqualFunc(evidence(m), evidence(l), bytes.Equal) {
			t.Errorf("%s: %d rolls and %d loose", name, len(got.Rolls), len(got.Loose))
		}
	}
}

func TestADamagedRollFailsFsckAndIsNotCopied(t *testing.T) {
	l := dueForARoll(t)
	copied := l.Clone()
	l.AddCheckpoints("s", 1)
	roll := listed(l).Rolls[0].Path
	l.Edit(roll, func(stored []byte) []byte { stored[len(stored)/2] ^= 1; return stored })
	report, err := l.Reader().Fsck(t.Context(), verify.Options{})
	if l.Ok(err); report.OK() || report.Findings[0].Code != "anchor_damaged" || report.Findings[0].File != roll {
		t.Errorf("%s: %+v", report.Status, report.Findings)
	}
	if err := copied.FetchFrom(l, mirror.Consent{}); !errors.Is(err, fault.ErrDamaged) || len(evidence(copied)) != dueAt {
		t.Errorf("the fetch gave %v", err)
	}
}

func TestARollbackShowsInARollAlone(t *testing.T) {
	l := dueForARoll(t)
	l.AddCheckpoints("s", 1)
	roll := listed(l).Rolls[0].Path
	short := enginetest.OpenRig(t, l.FS.Clone())
	// The same repository, as it was at first.
	for name := range short.FS.Files() {
		if name != roll && (path.Dir(name) == "anchors" || strings.HasPrefix(name, "packs/_journal/") && !strings.Contains(name, "/0000000000000000-")) {
			short.Ok(disk.Remove(short.FS, name))
		}
	}
	packs, err := short.Files().ListPacks("_journal")
	short.Ok(err)
	end := packs.Closed[0].End
	tip, err := short.Files().IDAt("_journal", end-1)
	short.Ok(errors.Join(err, disk.Remove(short.FS, "pins/_journal")))
	short.Ok(short.Files().ResetPin("_journal", journal.Mark{Size: end, Tip: tip}, "append", ""))
	report, err := short.Verify(t.Context(), verify.Options{})
	short.Ok(err)
	if !slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Code == "checkpoint_contradicted" && f.File == roll }) {
		t.Errorf("%s: %+v", report.Status, report.AllFindings())
	}
	if _, err := enginetest.Checkpoint(short.Store); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("a checkpoint gave %v", err)
	}
}
