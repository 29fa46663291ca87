package store

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func TestDrainingTakesOnlyWhatClosesOpenWork(t *testing.T) {
	l := newRig(t)
	intents, err := l.Append("s", Event{Type: "intent"}, Event{Type: "intent"}, Event{Type: "note"})
	l.ok(err)
	result := func(intent objects.ID, outcome string) Event {
		return Event{Type: "result", Links: []objects.ID{intent}, Body: Text([]byte(`{"outcome":"` + outcome + `"}`))}
	}
	_, err = l.Append("s", result(intents[0], "ok"))
	l.ok(err)
	_, err = openRig(t, l.fs).Drain("s", "")
	l.ok(err)
	for _, step := range []struct {
		name   string
		events []Event
		taken  bool
	}{
		{"an intent", []Event{{Type: "intent"}}, false},
		{"a result of nothing", []Event{{Type: "result"}}, false},
		{"a result of an unknown intent", []Event{result(objects.Sum(nil), "ok")}, false},
		{"a result of a note", []Event{result(intents[2], "ok")}, false},
		{"a second result", []Event{result(intents[0], "ok")}, false},
		{"two results at once", []Event{result(intents[1], "ok"), result(intents[1], "ok")}, false},
		{"a pause", []Event{result(intents[1], "paused")}, true},
		{"a result after a pause", []Event{result(intents[1], "ok")}, true},
		{"a session's end", []Event{{Type: "session_end"}}, true},
	} {
		if _, err := l.Append("s", step.events...); step.taken && err != nil || !step.taken && !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%s: %v", step.name, err)
		}
	}
}

func TestSealSurvivesACrash(t *testing.T) {
	l := newRig(t)
	l.add("s", "one", "a file")
	l.ok(l.Close())
	crashfs.Sweep[struct{}]{
		Start: l.fs,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := OpenFS(fs, rigOptions)
			if err == nil {
				err = s.Seal(context.Background(), "s", "", nil)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := openRig(t, fs)
			sealed := l.sound("s").Lifecycle == string(journal.Sealed)
			if _, err := l.Append("s", Event{}); errors.Is(err, fault.ErrRefused) != sealed || outcome.Err == nil && !sealed {
				t.Fatalf("sealed %v after %v, and an append gave %v", sealed, outcome.Err, err)
			}
			l.ok(l.Seal(context.Background(), "s", "", nil))
			l.sound("s")
		},
	}.Test(t)
}

func TestAnEntryPastTheSealFails(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	unsealed := l.fs.Clone()
	l.ok(l.Seal(context.Background(), "s", "", nil))
	// The key's holder goes on with a copy from before, and brings its shard over.
	openRig(t, unsealed).add("s", "late")
	l.ok(disk.Walk(l.fs, packDir("s"), func(name string, _ int64) error { return disk.Remove(l.fs, name) }))
	for _, name := range []string{openPackPath("s"), "pins/s", "refs/s"} {
		l.ok(disk.WriteFile(l.fs, name, unsealed.Files()[name]))
	}
	if r := l.verdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "past_seal" || r.Verified != 1 {
		t.Errorf("%+v", r)
	}
}

func TestADamagedShardIsNotSealed(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(disk.WriteFile(l.fs, openPackPath("s"), bytes.Replace(l.fs.Files()[openPackPath("s")], []byte(`"one"`), []byte(`"One"`), 1)))
	if err := l.Seal(context.Background(), "s", "", nil); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAPruneBesideAReaderIsNoAlarm(t *testing.T) {
	l := newRig(t)
	l.add("s", "one", "a file")
	l.ok(l.Seal(t.Context(), "s", "", nil))
	l.ok(l.RecordArchive("s", "archive.tar"))
	reader := openRig(t, l.fs)
	scopes, err := reader.scopes("s", new(Query))
	l.ok(err)
	report, err := reader.Fsck(t.Context(), VerifyOptions{Visit: func(*objects.Record) error { return l.Prune("s") }})
	if l.ok(err); !report.OK() {
		t.Errorf("%+v", report.AllFindings()[0])
	}
	if _, err := reader.recordAt(scopes[0], 0); !errors.Is(err, ErrOvertaken) {
		t.Errorf("a read that began before the prune gave %v", err)
	}
}
