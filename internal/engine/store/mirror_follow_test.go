package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var everyConsent = Consent{Erasures: true, Truncations: true, Prunes: true}

func (l rig) cutAt(rev string) {
	l.t.Helper()
	shard, _, _ := strings.Cut(rev, "@")
	_, err := l.UpdateRef(l.t.Context(), shard, rev, Truncation{Allow: true, Reason: "test"})
	l.ok(err)
}

func (l rig) pruneAway(shard string) {
	l.t.Helper()
	l.ok(errors.Join(l.Seal(l.t.Context(), shard, "", nil), l.RecordArchive(shard, "archive.tar"), l.Prune(shard)))
}

func (l rig) removeFiles(prefix string) {
	for name := range l.fs.Files() {
		if strings.HasPrefix(name, prefix) {
			l.ok(l.fs.Remove(name))
		}
	}
}

func TestACopyFollowsACutOfEntriesThatWereErased(t *testing.T) {
	// "sync" takes everything, and "keep" applies no erasure.
	for _, steps := range []string{"6 sync", "sync 6 sync", "6 sync 5 7", "6 sync 5 7 keep", "sync 6 keep 5 sync 7"} {
		for _, origin := range []string{"", "origin"} {
			home := newRig(t)
			for i := range 8 {
				home.add("web", fmt.Sprint("text ", i), fmt.Sprint("file ", i))
			}
			fs, options := crashfs.New(), rigOptions
			options.Notify = func(note string) { t.Errorf("%s: a needless note: %s", steps, note) }
			m, err := InitMirrorFS(fs, Mirror{Origin: origin}, options)
			home.ok(err)
			copied, erased := rig{m, t, fs}, []string{}
			for step := range strings.FieldsSeq(steps) {
				switch step {
				case "sync", "keep":
					home.ok(copied.fetchFrom(home, Consent{Erasures: step == "sync"}))
				default:
					home.eraseAll(Selection{Revs: []string{"web@" + step}})
					erased = append(erased, "text "+step, "file "+step)
				}
			}
			home.cutAt("web@3")
			if err := copied.fetchFrom(home, everyConsent); err != nil {
				t.Fatalf("%s, from %q: %v", steps, origin, err)
			}
			if total := copied.sound("web").Total; total != 4 {
				t.Errorf("%s, from %q: the copy has %d entries", steps, origin, total)
			}
			for _, text := range erased {
				if names := copied.filesHolding(text, false); len(names) > 0 {
					t.Errorf("%s, from %q: %q is in %v", steps, origin, text, names)
				}
			}
		}
	}
}

func TestAFetchBesideAMergeRaisesNoAlarm(t *testing.T) {
	options := rigOptions
	options.PackLimit, options.FrameLimit = 0, 0
	start := newRig(t)
	for i := range 3 {
		for range 2 {
			start.add("web", fmt.Sprint("in pack ", i))
		}
		start.ok(start.closeAndThin("web"))
	}
	start.add("web", "in the open pack")
	for k, struck := 1, true; struck; k++ {
		files, seen := start.fs.Clone(), 0
		struck = false
		// Only the shard's part of gc: it comes to the journal, whose change would be noticed, last.
		origin := openRig(t, files.With(func(crashfs.Op) error {
			if seen++; seen != k {
				return nil
			}
			struck = true
			s, err := OpenFS(files, options)
			if err != nil {
				return err
			}
			defer s.Close()
			return s.tidy(t.Context(), "web", func(work func() error) error { return s.locked(shared, "web", work) })
		}).ReadOnly())
		if total := origin.clone().sound("web").Total; total != 7 {
			t.Fatalf("with a merge before read %d, the clone has %d entries", k, total)
		}
	}
}

func TestTheAttachmentsOfCutEntriesGoIntoQuarantine(t *testing.T) {
	home := newRig(t)
	home.add("hr", "stays", "the logo")
	home.add("hr", "cut", "the contract", "the logo", "the payslip")
	home.add("web", "stays", "the payslip")
	mirror := home.clone()
	mustLieIn := func(text string, dirs ...string) {
		t.Helper()
		names := mirror.filesHolding(text, false)
		slices.Sort(names)
		if !slices.EqualFunc(names, dirs, strings.HasPrefix) {
			t.Fatalf("%q is in %v, not in %v", text, names, dirs)
		}
	}
	home.cutAt("hr@0")
	home.ok(mirror.fetchFrom(home, everyConsent))
	mustLieIn("the contract", "quarantine/hr/objects/")
	mustLieIn("the logo", "objects/")
	mustLieIn("the payslip", "objects/")
	if _, _, err := mirror.OpenBlob(objects.Sum([]byte("the contract"))); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("opening it returned %v", err)
	}

	// An erasure of something else leaves it.
	home.add("hr", "unrelated")
	home.ok(mirror.fetchFrom(home, everyConsent))
	home.eraseAll(Selection{Revs: []string{"hr@1"}})
	home.ok(mirror.fetchFrom(home, everyConsent))
	mustLieIn("the contract", "quarantine/hr/objects/")

	// An erasure of the same file, in any shard, does not.
	home.add("web", "again", "the contract")
	home.ok(mirror.fetchFrom(home, everyConsent))
	mustLieIn("the contract", "objects/", "quarantine/hr/objects/")
	home.eraseAll(Selection{Revs: []string{"web@1"}})
	home.ok(mirror.fetchFrom(home, everyConsent))
	mustLieIn("the contract")
	mirror.sound("hr")
	mirror.sound("web")
}

func TestAMirrorThatKeptAPrunedShardMustNotLoseIt(t *testing.T) {
	home := newRig(t)
	for i := range 40 {
		home.add("web", fmt.Sprint(objects.Sum(fmt.Append(nil, i))), "a file")
	}
	mirror := home.clone()
	home.pruneAway("web")
	home.ok(mirror.fetchFrom(home, Consent{}))
	l, err := mirror.listPacks("web")
	if home.ok(err); len(l.closed) < 2 || mirror.sound("web").Pruned {
		t.Fatal("the mirror should have kept several packs")
	}
	unlisted := func(m rig) { m.ok(new(Mirror{Origin: "origin"}).write(m.fs)) } // as the first release leaves it
	for name, lose := range map[string]func(rig){
		"all packs":             func(m rig) { m.removeFiles("packs/web/") },
		"the first":             func(m rig) { m.removeFiles(l.closed[0].path()) },
		"the first, unlisted":   func(m rig) { unlisted(m); m.removeFiles(l.closed[0].path()) },
		"all, listed on update": func(m rig) { unlisted(m); m.ok(m.fetchFrom(home, Consent{})); m.removeFiles("packs/web/") },
	} {
		m := openRig(t, mirror.fs.Clone())
		if lose(m); m.verdictOn("web").Status == verdict.OK {
			t.Errorf("%s: the loss went unseen", name)
		}
		if err := m.fetchFrom(home, Consent{}); strings.HasPrefix(name, "all") && !errors.Is(err, fault.ErrDamaged) {
			t.Errorf("%s: the fetch returned %v", name, err)
		}
		if m.ok(m.fetchFrom(home, everyConsent)); !m.sound("web").Pruned || len(m.filesHolding("a file", false)) > 0 {
			t.Errorf("%s: accepting the prune left something", name)
		}
	}
	late := home.clone()
	if late.ok(late.fetchFrom(home, Consent{})); !late.sound("web").Pruned {
		t.Error("a clone that never had the shard lacks its tombstone")
	}
}
