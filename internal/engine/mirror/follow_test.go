package mirror_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

var everyConsent = mirror.Consent{Erasures: true, Truncations: true, Prunes: true}

func cutAt(l enginetest.Rig, rev string) {
	l.T.Helper()
	shard, _, _ := strings.Cut(rev, "@")
	_, err := upkeep.UpdateRef(l.T.Context(), l.Store, shard, rev, upkeep.Truncation{Allow: true, Reason: "test"})
	l.Ok(err)
}

func pruneAway(l enginetest.Rig, shard string) {
	l.T.Helper()
	l.Ok(errors.Join(enginetest.Seal(l.Store, shard), archive.Record(l.Store, shard, "archive.tar"), archive.Prune(l.Store, shard)))
}

func removeFiles(l enginetest.Rig, prefix string) {
	for name := range l.FS.Files() {
		if strings.HasPrefix(name, prefix) {
			l.Ok(l.FS.Remove(name))
		}
	}
}

func TestACopyFollowsACutOfEntriesThatWereErased(t *testing.T) {
	// "sync" takes everything, and "keep" applies no erasure.
	for _, steps := range []string{"6 sync", "sync 6 sync", "6 sync 5 7", "6 sync 5 7 keep", "sync 6 keep 5 sync 7"} {
		for _, origin := range []string{"", "origin"} {
			home := enginetest.NewRig(t)
			for i := range 8 {
				home.Add("web", fmt.Sprint("text ", i), fmt.Sprint("file ", i))
			}
			fs, options := crashfs.New(), enginetest.RigOptions
			options.Notify = func(note string) { t.Errorf("%s: a needless note: %s", steps, note) }
			m, err := store.InitMirrorFS(fs, view.MirrorSettings{Origin: origin}, options)
			home.Ok(err)
			copied, erased := enginetest.Rig{Store: m, T: t, FS: fs}, []string{}
			for step := range strings.FieldsSeq(steps) {
				switch step {
				case "sync", "keep":
					home.Ok(copied.FetchFrom(home, mirror.Consent{Erasures: step == "sync"}))
				default:
					home.Ok(enginetest.Erase(home.Store, seal.EraseOptions{Revs: []string{"web@" + step}}))
					erased = append(erased, "text "+step, "file "+step)
				}
			}
			cutAt(home, "web@3")
			if err := copied.FetchFrom(home, everyConsent); err != nil {
				t.Fatalf("%s, from %q: %v", steps, origin, err)
			}
			if total := copied.Sound("web").Total; total != 4 {
				t.Errorf("%s, from %q: the copy has %d entries", steps, origin, total)
			}
			for _, text := range erased {
				if names := copied.FilesHolding(text, false); len(names) > 0 {
					t.Errorf("%s, from %q: %q is in %v", steps, origin, text, names)
				}
			}
		}
	}
}

func TestTheAttachmentsOfCutEntriesGoIntoQuarantine(t *testing.T) {
	home := enginetest.NewRig(t)
	home.Add("hr", "stays", "the logo")
	home.Add("hr", "cut", "the contract", "the logo", "the payslip")
	home.Add("web", "stays", "the payslip")
	mirror := home.Clone()
	mustLieIn := func(text string, dirs ...string) {
		t.Helper()
		names := mirror.FilesHolding(text, false)
		slices.Sort(names)
		if !slices.EqualFunc(names, dirs, strings.HasPrefix) {
			t.Fatalf("%q is in %v, not in %v", text, names, dirs)
		}
	}
	cutAt(home, "hr@0")
	home.Ok(mirror.FetchFrom(home, everyConsent))
	mustLieIn("the contract", "quarantine/hr/objects/")
	mustLieIn("the logo", "objects/")
	mustLieIn("the payslip", "objects/")
	if _, _, err := mirror.Reader().OpenBlob(objects.Sum([]byte("the contract"))); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("opening it returned %v", err)
	}

	// An erasure of something else leaves it.
	home.Add("hr", "unrelated")
	home.Ok(mirror.FetchFrom(home, everyConsent))
	home.Ok(enginetest.Erase(home.Store, seal.EraseOptions{Revs: []string{"hr@1"}}))
	home.Ok(mirror.FetchFrom(home, everyConsent))
	mustLieIn("the contract", "quarantine/hr/objects/")

	// An erasure of the same file, in any shard, does not.
	home.Add("web", "again", "the contract")
	home.Ok(mirror.FetchFrom(home, everyConsent))
	mustLieIn("the contract", "objects/", "quarantine/hr/objects/")
	home.Ok(enginetest.Erase(home.Store, seal.EraseOptions{Revs: []string{"web@1"}}))
	home.Ok(mirror.FetchFrom(home, everyConsent))
	mustLieIn("the contract")
	mirror.Sound("hr")
	mirror.Sound("web")
}

func TestAMirrorThatKeptAPrunedShardMustNotLoseIt(t *testing.T) {
	home := enginetest.NewRig(t)
	for i := range 40 {
		home.Add("web", fmt.Sprint(objects.Sum(fmt.Append(nil, i))), "a file")
	}
	copied := home.Clone()
	pruneAway(home, "web")
	home.Ok(copied.FetchFrom(home, mirror.Consent{}))
	l, err := copied.Files().ListPacks("web")
	if home.Ok(err); len(l.Closed) < 2 || copied.Sound("web").Pruned {
		t.Fatal("the mirror should have kept several packs")
	}
	unlisted := func(m enginetest.Rig) { m.Ok(new(view.MirrorSettings{Origin: "origin"}).Write(m.FS)) } // as the first release leaves it
	for name, lose := range map[string]func(enginetest.Rig){
		"all packs":           func(m enginetest.Rig) { removeFiles(m, "packs/web/") },
		"the first":           func(m enginetest.Rig) { removeFiles(m, l.Closed[0].Path()) },
		"the first, unlisted": func(m enginetest.Rig) { unlisted(m); removeFiles(m, l.Closed[0].Path()) },
		"all, listed on update": func(m enginetest.Rig) {
			unlisted(m)
			m.Ok(m.FetchFrom(home, mirror.Consent{}))
			removeFiles(m, "packs/web/")
		},
	} {
		m := enginetest.OpenRig(t, copied.FS.Clone())
		if lose(m); m.VerdictOn("web").Status == verdict.OK {
			t.Errorf("%s: the loss went unseen", name)
		}
		if err := m.FetchFrom(home, mirror.Consent{}); strings.HasPrefix(name, "all") && !errors.Is(err, fault.ErrDamaged) {
			t.Errorf("%s: the fetch returned %v", name, err)
		}
		if m.Ok(m.FetchFrom(home, everyConsent)); !m.Sound("web").Pruned || len(m.FilesHolding("a file", false)) > 0 {
			t.Errorf("%s: accepting the prune left something", name)
		}
	}
	late := home.Clone()
	if late.Ok(late.FetchFrom(home, mirror.Consent{})); !late.Sound("web").Pruned {
		t.Error("a clone that never had the shard lacks its tombstone")
	}
}
