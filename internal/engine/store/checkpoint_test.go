package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/verdict"
)

func (l rig) checkpoint() *Anchor {
	l.t.Helper()
	a, err := l.Checkpoint(context.Background())
	l.ok(err)
	return a
}

func (l rig) addMany(shard string, n int) {
	l.t.Helper()
	_, err := l.Append(shard, make([]Event, n)...)
	l.ok(err)
}

// against returns the codes of each shard's findings, as "shard:code".
func (l rig) against(a *Anchor) string {
	l.t.Helper()
	report, err := l.Verify(context.Background(), VerifyOptions{Against: &Kept{Checkpoint: a.Checkpoint}})
	l.ok(err)
	var codes []string
	for _, r := range report.Shards {
		for _, f := range r.Findings {
			codes = append(codes, r.ID+":"+f.Code)
		}
	}
	if report.OK() != (len(codes) == 0) {
		l.t.Fatalf("%s with findings %q", report.Status, codes)
	}
	return strings.Join(codes, " ")
}

func TestCheckpointJournalsOnlyWhatChanged(t *testing.T) {
	l := newRig(t)
	l.add("a", "one")
	l.add("b", "one")
	first := l.checkpoint()
	if again := l.checkpoint(); again.Checkpoint.Text != first.Checkpoint.Text {
		t.Errorf("with nothing new, got %q after %q", again.Checkpoint.Text, first.Checkpoint.Text)
	}
	l.add("a", "two")
	if r := l.sound("a"); r.Unanchored != 1 {
		t.Errorf("%d entries are unanchored, want 1", r.Unanchored)
	}
	second := l.checkpoint()
	if second.Checkpoint.Size != first.Checkpoint.Size+1 || second.Covers("a") != 2 || second.Covers("b") != 1 {
		t.Errorf("size %d covers %d and %d", second.Checkpoint.Size, second.Covers("a"), second.Covers("b"))
	}
	if got := l.against(first); got != "" {
		t.Error(got)
	}
}

func TestCheckpointsOutliveWhatAnAdminMayDo(t *testing.T) {
	ctx := context.Background()
	for name, work := range map[string]func(l rig){
		"erasure": func(l rig) {
			plan, err := l.PlanErasure(ctx, Selection{Revs: []string{"s@0"}})
			l.ok(err)
			l.ok(l.Erase(ctx, plan, "test"))
		},
		"pruning": func(l rig) {
			l.ok(l.Seal(ctx, "s", "", nil))
			l.ok(l.RecordArchive("s", "s.tar"))
			l.ok(l.Prune("s"))
		},
		"gc": func(l rig) {
			_, err := l.GC(ctx, nil)
			l.ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newRig(t)
			l.addMany("s", 300)
			before := l.checkpoint()
			l.add("s", "more")
			work(l)
			after := l.checkpoint()
			if got := l.against(before) + l.against(after); got != "" || after.Covers("s") != 301 || l.sound("s").Unanchored != 0 {
				t.Errorf("findings %q; %d entries covered", got, after.Covers("s"))
			}
		})
	}
}

func TestATruncationContradictsOnlyEarlierCheckpoints(t *testing.T) {
	l := newRig(t)
	l.addMany("s", 600)
	l.add("other", "one")
	before := l.checkpoint()
	_, err := l.UpdateRef(context.Background(), "s", "s@299", Truncation{Allow: true, Reason: "test"})
	l.ok(err)
	if got := l.against(before); got != "s:rolled_back" {
		t.Errorf("after the cut: %q", got)
	}
	if cut := l.checkpoint(); cut.Covers("s") != 300 {
		t.Errorf("%d entries covered", cut.Covers("s"))
	}
	l.addMany("s", 400)
	after := l.checkpoint()
	if got := l.against(before) + "|" + l.against(after); got != "s:forked|" {
		t.Errorf("after growing again: %q", got)
	}
	l.sound("s")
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
				l := newRig(t)
				l.addMany("s", size)
				l.checkpoint()
				l.edit("cache/merkle/s", change)
				l.addMany("s", 3)
				l.checkpoint()
				l.sound("s")
			})
		}
	}
}

func TestNothingIsSignedOverDamage(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.add("s", "two")
	l.edit(openPackPath("s"), func(b []byte) []byte { return []byte(strings.Replace(string(b), `"one"`, `"One"`, 1)) })
	if _, err := l.Checkpoint(context.Background()); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAStoredCheckpointShowsARollback(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	old := openRig(t, l.fs.Clone())
	l.add("s", "two")
	file := l.checkpoint().Files[0]
	old.ok(disk.MakeDir(old.fs, anchorsDir))
	old.ok(disk.WriteFile(old.fs, file.Path, file.Data))
	report, err := old.Verify(context.Background(), VerifyOptions{})
	if old.ok(err); report.Status != verdict.Tampered {
		t.Errorf("the verdict is %s", report.Status)
	}
	if _, err := old.Checkpoint(context.Background()); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("signing a fork: %v", err)
	}
}

func TestCheckpointSurvivesACrash(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.ok(l.Close())
	crashfs.Sweep[*Anchor]{
		Start: l.fs,
		Run: func(fs *crashfs.FS) (*Anchor, error) {
			s, err := OpenFS(fs, rigOptions)
			if err != nil {
				return nil, err
			}
			return s.Checkpoint(context.Background())
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[*Anchor]) {
			l := openRig(t, fs)
			l.add("s", "two")
			l.checkpoint()
			if l.sound("s"); outcome.Err == nil && l.against(outcome.State) != "" {
				t.Fatal("a checkpoint that was handed out is contradicted")
			}
		},
	}.Test(t)
}

func TestAJournalTruncationSupersedesACheckpoint(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	before := l.checkpoint()
	l.edit(openPackPath(journal.Shard), func(b []byte) []byte { return b[:len(b)-1] })
	l = openRig(t, l.fs)
	_, err := l.Reconcile(context.Background(), journal.Shard, Truncation{Allow: true, Reason: "test"})
	l.ok(err)
	after := l.checkpoint()
	report, err := l.Fsck(context.Background(), VerifyOptions{})
	if l.ok(err); !report.OK() || report.Notes[0].Code != "checkpoint_superseded" || after.Covers("s") != 1 {
		t.Errorf("%s: %+v %+v", report.Status, report.Findings, report.Notes)
	}
	if got := l.against(before); got != "s:checkpoint_contradicted" {
		t.Errorf("against the earlier one: %q", got)
	}
}

func TestCheckpointsAndProofsBesideWriters(t *testing.T) {
	l := newRig(t)
	l.add("s", "first")
	var group errgroup.Group
	for range 3 {
		own := openRig(t, l.fs)
		group.Go(func() error {
			for range 5 {
				ids, err := own.Append("s", Event{})
				if err == nil {
					_, err = own.Prove(context.Background(), ids[0].String(), Outside{})
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	l.ok(group.Wait())
	if r := l.sound("s"); r.Unanchored != 0 {
		t.Errorf("%d entries are unanchored", r.Unanchored)
	}
}
