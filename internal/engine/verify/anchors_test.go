package verify_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

func checkpoint(l enginetest.Rig) *verify.Anchor {
	l.T.Helper()
	a, err := enginetest.Checkpoint(l.Store)
	l.Ok(err)
	return a
}

// against returns the codes of each shard's findings, as "shard:code".
func against(l enginetest.Rig, a *verify.Anchor) string {
	l.T.Helper()
	report, err := l.Verify(context.Background(), verify.Options{Against: &verify.KeptCheckpoint{Checkpoint: a.Checkpoint}})
	l.Ok(err)
	var codes []string
	for _, r := range report.Shards {
		for _, f := range r.Findings {
			codes = append(codes, r.ID+":"+f.Code)
		}
	}
	if report.OK() != (len(codes) == 0) {
		l.T.Fatalf("%s with findings %q", report.Status, codes)
	}
	return strings.Join(codes, " ")
}

func TestCheckpointJournalsOnlyWhatChanged(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("a", "one")
	l.Add("b", "one")
	first := checkpoint(l)
	if again := checkpoint(l); again.Checkpoint.Text != first.Checkpoint.Text {
		t.Errorf("with nothing new, got %q after %q", again.Checkpoint.Text, first.Checkpoint.Text)
	}
	l.Add("a", "two")
	if r := l.Sound("a"); r.Unanchored != 1 {
		t.Errorf("%d entries are unanchored, want 1", r.Unanchored)
	}
	second := checkpoint(l)
	if second.Checkpoint.Size != first.Checkpoint.Size+1 || second.Covers("a") != 2 || second.Covers("b") != 1 {
		t.Errorf("size %d covers %d and %d", second.Checkpoint.Size, second.Covers("a"), second.Covers("b"))
	}
	if got := against(l, first); got != "" {
		t.Error(got)
	}
}

func TestCheckpointsOutliveWhatAnAdminMayDo(t *testing.T) {
	ctx := context.Background()
	for name, work := range map[string]func(l enginetest.Rig){
		"erasure": func(l enginetest.Rig) {
			l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}))
		},
		"pruning": func(l enginetest.Rig) {
			l.Ok(enginetest.Seal(l.Store, "s"))
			l.Ok(archive.Record(l.Store, "s", "s.tar"))
			l.Ok(archive.Prune(l.Store, "s"))
		},
		"gc": func(l enginetest.Rig) {
			_, err := upkeep.GC(ctx, l.Store, nil)
			l.Ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := enginetest.NewRig(t)
			l.AddMany("s", 300)
			before := checkpoint(l)
			l.Add("s", "more")
			work(l)
			after := checkpoint(l)
			if got := against(l, before) + against(l, after); got != "" || after.Covers("s") != 301 || l.Sound("s").Unanchored != 0 {
				t.Errorf("findings %q; %d entries covered", got, after.Covers("s"))
			}
		})
	}
}

func TestATruncationContradictsOnlyEarlierCheckpoints(t *testing.T) {
	l := enginetest.NewRig(t)
	l.AddMany("s", 600)
	l.Add("other", "one")
	before := checkpoint(l)
	_, err := upkeep.UpdateRef(context.Background(), l.Store, "s", "s@299", upkeep.Truncation{Allow: true, Reason: "test"})
	l.Ok(err)
	if got := against(l, before); got != "s:rolled_back" {
		t.Errorf("after the cut: %q", got)
	}
	if cut := checkpoint(l); cut.Covers("s") != 300 {
		t.Errorf("%d entries covered", cut.Covers("s"))
	}
	l.AddMany("s", 400)
	after := checkpoint(l)
	if got := against(l, before) + "|" + against(l, after); got != "s:forked|" {
		t.Errorf("after growing again: %q", got)
	}
	l.Sound("s")
}

// Verification recomputes each journaled root from the entries, so a head that
// rested on a wrong cache would fail it.
func TestTheTreeCacheNeverDecides(t *testing.T) {
	for _, size := range []int{256, 257, 512, 700} {
		for name, change := range map[string]func([]byte) []byte{
			"kept":    func(b []byte) []byte { return b },
			"flipped": func(b []byte) []byte { return append([]byte{b[0] ^ 1}, b[1:]...) },
			"cut":     func(b []byte) []byte { return b[:len(b)-1] },
		} {
			t.Run(fmt.Sprint(size, name), func(t *testing.T) {
				l := enginetest.NewRig(t)
				l.AddMany("s", size)
				checkpoint(l)
				l.Edit("cache/merkle/s", change)
				l.AddMany("s", 3)
				checkpoint(l)
				l.Sound("s")
			})
		}
	}
}

func TestNothingIsSignedOverDamage(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Add("s", "two")
	l.Edit(chain.OpenPackPath("s"), func(b []byte) []byte { return []byte(strings.Replace(string(b), `"one"`, `"One"`, 1)) })
	if _, err := enginetest.Checkpoint(l.Store); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAStoredCheckpointShowsARollback(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	old := enginetest.OpenRig(t, l.FS.Clone())
	l.Add("s", "two")
	file := checkpoint(l).Files[0]
	old.Ok(disk.MakeDir(old.FS, chain.AnchorsDir))
	old.Ok(disk.WriteFile(old.FS, file.Path, file.Data))
	report, err := old.Verify(context.Background(), verify.Options{})
	if old.Ok(err); report.Status != verdict.Tampered {
		t.Errorf("the verdict is %s", report.Status)
	}
	if _, err := enginetest.Checkpoint(old.Store); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("signing a fork: %v", err)
	}
}

func TestCheckpointSurvivesACrash(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Ok(l.Close())
	crashfs.Sweep[*verify.Anchor]{
		Start: l.FS,
		Run: func(fs *crashfs.FS) (*verify.Anchor, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err != nil {
				return nil, err
			}
			return enginetest.Checkpoint(s)
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[*verify.Anchor]) {
			l := enginetest.OpenRig(t, fs)
			l.Add("s", "two")
			checkpoint(l)
			if l.Sound("s"); outcome.Err == nil && against(l, outcome.State) != "" {
				t.Fatal("a checkpoint that was handed out is contradicted")
			}
		},
	}.Test(t)
}

func TestAJournalTruncationSupersedesACheckpoint(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	before := checkpoint(l)
	l.Edit(chain.OpenPackPath(journal.Shard), func(b []byte) []byte { return b[:len(b)-1] })
	l = enginetest.OpenRig(t, l.FS)
	_, err := upkeep.Reconcile(context.Background(), l.Store, journal.Shard, upkeep.Truncation{Allow: true, Reason: "test"})
	l.Ok(err)
	after := checkpoint(l)
	report, err := l.Reader().Fsck(context.Background(), verify.Options{})
	if l.Ok(err); !report.OK() || report.Notes[0].Code != "checkpoint_superseded" || after.Covers("s") != 1 {
		t.Errorf("%s: %+v %+v", report.Status, report.Findings, report.Notes)
	}
	if got := against(l, before); got != "s:checkpoint_contradicted" {
		t.Errorf("against the earlier one: %q", got)
	}
}

func TestCheckpointsAndProofsBesideWriters(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "first")
	var group errgroup.Group
	for range 3 {
		own := enginetest.OpenRig(t, l.FS)
		group.Go(func() error {
			for range 5 {
				ids, err := own.Append("s", store.Event{})
				if err == nil {
					_, err = own.Reader().Prove(context.Background(), ids[0].String(), verify.Believed{}, func() error { _, err := enginetest.Checkpoint(own.Store); return err })
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	l.Ok(group.Wait())
	if r := l.Sound("s"); r.Unanchored != 0 {
		t.Errorf("%d entries are unanchored", r.Unanchored)
	}
}
