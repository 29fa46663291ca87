package store_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

func TestDrainingTakesOnlyWhatClosesOpenWork(t *testing.T) {
	l := enginetest.NewRig(t)
	intents, err := l.Append("s", store.Event{Type: "intent"}, store.Event{Type: "intent"}, store.Event{Type: "note"})
	l.Ok(err)
	result := func(intent objects.ID, outcome string) store.Event {
		return store.Event{Type: "result", Links: []objects.ID{intent}, Body: store.Text([]byte(`{"outcome":"` + outcome + `"}`))}
	}
	_, err = l.Append("s", result(intents[0], "ok"))
	l.Ok(err)
	_, err = seal.Drain((*repo.Repo)(enginetest.OpenRig(t, l.FS).Store), "s", "")
	l.Ok(err)
	for _, step := range []struct {
		name   string
		events []store.Event
		taken  bool
	}{
		{"an intent", []store.Event{{Type: "intent"}}, false},
		{"a result of nothing", []store.Event{{Type: "result"}}, false},
		{"a result of an unknown intent", []store.Event{result(objects.Sum(nil), "ok")}, false},
		{"a result of a note", []store.Event{result(intents[2], "ok")}, false},
		{"a second result", []store.Event{result(intents[0], "ok")}, false},
		{"two results at once", []store.Event{result(intents[1], "ok"), result(intents[1], "ok")}, false},
		{"a pause", []store.Event{result(intents[1], "paused")}, true},
		{"a result after a pause", []store.Event{result(intents[1], "ok")}, true},
		{"a session's end", []store.Event{{Type: "session_end"}}, true},
	} {
		if _, err := l.Append("s", step.events...); step.taken && err != nil || !step.taken && !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%s: %v", step.name, err)
		}
	}
}

func TestSealSurvivesACrash(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one", "a file")
	l.Ok(l.Close())
	crashfs.Sweep[struct{}]{
		Start: l.FS,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err == nil {
				err = enginetest.Seal(s, "s")
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := enginetest.OpenRig(t, fs)
			sealed := l.Sound("s").Lifecycle == string(journal.Sealed)
			if _, err := l.Append("s", store.Event{}); errors.Is(err, fault.ErrRefused) != sealed || outcome.Err == nil && !sealed {
				t.Fatalf("sealed %v after %v, and an append gave %v", sealed, outcome.Err, err)
			}
			l.Ok(enginetest.Seal(l.Store, "s"))
			l.Sound("s")
		},
	}.Test(t)
}

func TestAnEntryPastTheSealFails(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	unsealed := l.FS.Clone()
	l.Ok(enginetest.Seal(l.Store, "s"))
	// The key's holder goes on with a copy from before, and brings its shard over.
	enginetest.OpenRig(t, unsealed).Add("s", "late")
	l.Ok(disk.Walk(l.FS, chain.PackDir("s"), func(name string, _ int64) error { return disk.Remove(l.FS, name) }))
	for _, name := range []string{chain.OpenPackPath("s"), "pins/s", "refs/s"} {
		l.Ok(disk.WriteFile(l.FS, name, unsealed.Files()[name]))
	}
	if r := l.VerdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "past_seal" || r.Verified != 1 {
		t.Errorf("%+v", r)
	}
}

func TestADamagedShardIsNotSealed(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Add("s", "two")
	l.Ok(disk.WriteFile(l.FS, chain.OpenPackPath("s"), bytes.Replace(l.FS.Files()[chain.OpenPackPath("s")], []byte(`"one"`), []byte(`"One"`), 1)))
	if err := enginetest.Seal(l.Store, "s"); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
