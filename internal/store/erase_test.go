package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/crashfs"
	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const canary = "CANARY"

var lifeOptions = Options{Key: keys.FromSeed([32]byte{7}), PackLimit: 2048, FrameLimit: 1024}

// life is a repository on a crashable disk, whose steps fail the test on an error.
type life struct {
	*Store
	t  testing.TB
	fs *crashfs.FS
}

func newLife(t testing.TB) life {
	fs := crashfs.New()
	s, err := InitFS(fs, InitOptions{Options: lifeOptions})
	l := life{s, t, fs}
	l.ok(err)
	return l
}

func openLife(t testing.TB, fs *crashfs.FS) life {
	s, err := OpenFS(fs, lifeOptions)
	l := life{s, t, fs}
	l.ok(err)
	return l
}

func (l life) ok(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l life) add(shard, text string, attachments ...string) objects.ID {
	l.t.Helper()
	event := Event{Body: Text([]byte(text))}
	for _, content := range attachments {
		blob, err := l.PutBlob("file", strings.NewReader(content))
		l.ok(err)
		event.Blobs = append(event.Blobs, blob)
	}
	ids, err := l.Append(shard, event)
	l.ok(err)
	return ids[0]
}

func (l life) verdictOn(shard string) *verdict.Shard {
	l.t.Helper()
	report, err := l.Fsck(context.Background(), VerifyOptions{Shards: []string{shard}})
	l.ok(err)
	return report.Shards[0]
}

func (l life) sound(shard string) *verdict.Shard {
	l.t.Helper()
	r := l.verdictOn(shard)
	if r.Status != verdict.OK {
		l.t.Fatalf("%s: %+v", r.Status, r.Findings)
	}
	return r
}

func erase(s *Store, sel Selection) error {
	plan, err := s.PlanErasure(context.Background(), sel)
	if err != nil {
		return err
	}
	return s.Erase(context.Background(), plan, "a test")
}

// holders returns the files in which stock tools could find the canary.
func holders(fs *crashfs.FS) (names []string) {
	for name, data := range fs.Files() {
		decoder, _ := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
		plain, _ := io.ReadAll(decoder)
		if decoder.Close(); bytes.Contains(data, []byte(canary)) || bytes.Contains(plain, []byte(canary)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// leaky has the canary in a closed pack, the open pack, a blob, a cut entry, a
// torn tail and a temporary file. Another shard shares a harmless blob.
func leaky(t testing.TB) *crashfs.FS {
	l := newLife(t)
	l.add("other", "keep", "a shared file")
	l.add("s", canary+" closed", canary+" attached", "a shared file")
	for i := range 4 {
		l.add("s", fmt.Sprint("plain ", i))
	}
	l.add("s", canary+" cut", canary+" attached to a cut entry")
	l.add("s", "cut and harmless")
	_, err := l.UpdateRef(context.Background(), "s", "s@4", Truncation{true, "a test"})
	l.ok(err)
	l.add("s", canary+" open")
	file, err := l.fs.OpenFile(openPackPath("s"), os.O_WRONLY|os.O_APPEND, 0)
	l.ok(err)
	_, err = file.Write([]byte(canary + " torn"))
	l.ok(errors.Join(err, file.Close()))
	l.add("s", "last")
	l.ok(disk.WriteFile(l.fs, "tmp/"+strings.Repeat("A", 26), []byte(canary)))
	l.ok(l.Close())
	if found := holders(l.fs); len(found) != 7 {
		t.Fatalf("the canary should be in seven files, and is in %q", found)
	}
	return l.fs
}

func TestErasureLeavesNoCopyWhereverItIsInterrupted(t *testing.T) {
	selection := Selection{Shard: "s", Grep: canary}
	crashfs.Sweep[struct{}]{
		Start: leaky(t),
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := OpenFS(fs, lifeOptions)
			if err == nil {
				err = erase(s, selection)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := openLife(t, fs)
			if l.sound("s"); outcome.Err != nil {
				l.add("s", "the next writer finishes it")
				if r := l.sound("s"); r.Erased == 1 {
					t.Fatal("a writer left the erasure half done")
				}
				l.ok(erase(l.Store, selection))
			}
			if r := l.sound("s"); r.Erased != 2 || r.Verified != r.Total || len(holders(fs)) > 0 {
				t.Fatalf("%d erased, %d of %d verified, copies in %q", r.Erased, r.Verified, r.Total, holders(fs))
			}
			l.sound("other")
		},
	}.Crash(t)
}

func TestErasureKeepsWhatItWasNotAskedFor(t *testing.T) {
	l := openLife(t, leaky(t))
	before := l.fs.Files()
	l.ok(erase(l.Store, Selection{Revs: []string{"s@1"}}))
	var rewritten []string
	for name, data := range l.fs.Files() {
		if strings.HasPrefix(name, "packs/s/") && strings.HasSuffix(name, ".pack") && !bytes.Equal(data, before[name]) {
			rewritten = append(rewritten, name)
		}
	}
	// Only the torn bytes and the temporary file go unasked.
	if len(rewritten) != 1 || len(holders(l.fs)) != 5 {
		t.Errorf("rewrote %q, and left the canary in %q", rewritten, holders(l.fs))
	}
}

func TestErasureFindsTextInBytesAndImportedLines(t *testing.T) {
	l := newLife(t)
	_, err := l.Append("s", Event{Body: Bytes([]byte("\xff" + canary))}, Event{Body: objects.Body{Original: `{"x":"\u0043ANARY"}`}}, Event{})
	l.ok(err)
	l.ok(erase(l.Store, Selection{Shard: "s", Grep: canary}))
	if r := l.sound("s"); r.Erased != 2 {
		t.Errorf("%d erased, want 2", r.Erased)
	}
}

func TestABodyRemovedByHandIsTampering(t *testing.T) {
	l := newLife(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(erase(l.Store, Selection{Revs: []string{"s@0"}}))
	_, err := l.blankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.ok(err)
	if r := l.verdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "body_missing" || *r.Findings[0].Seq != 1 || r.Erased != 1 {
		t.Errorf("%+v", r)
	}
	if _, err := l.Resolve("s@1"); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("reading it gave %v", err)
	}
}

func TestAnErasureDoesNotOutliveATruncation(t *testing.T) {
	l := newLife(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(erase(l.Store, Selection{Revs: []string{"s@1"}}))
	_, err := l.UpdateRef(context.Background(), "s", "s@0", Truncation{true, "a test"})
	l.ok(err)
	l.add("s", "another at seq 1")
	_, err = l.GC(context.Background(), nil)
	l.ok(err)
	_, err = l.blankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.ok(err)
	if r := l.verdictOn("s"); r.Status != verdict.Tampered {
		t.Errorf("the old erasure excused a new entry's body: %+v", r)
	}
}

func TestALargeErasureGoesInSteps(t *testing.T) {
	ranges := []verdict.Range{{First: 3, Last: 4}, {First: 10, Last: 2 * eraseSpan}, {First: 9 * eraseSpan, Last: 9 * eraseSpan}}
	got := fmt.Sprint(slices.Collect(erasureSteps(ranges)))
	if want := "[[{3 4} {10 65538}] [{65539 131072}] [{589824 589824}]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDrainingTakesOnlyWhatClosesOpenWork(t *testing.T) {
	l := newLife(t)
	intents, err := l.Append("s", Event{Type: "intent"}, Event{Type: "intent"}, Event{Type: "note"})
	l.ok(err)
	result := func(intent objects.ID, outcome string) Event {
		return Event{Type: "result", Links: []objects.ID{intent}, Body: Text([]byte(`{"outcome":"` + outcome + `"}`))}
	}
	_, err = l.Append("s", result(intents[0], "ok"))
	l.ok(err)
	_, err = openLife(t, l.fs).Drain("s", "")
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
	l := newLife(t)
	l.add("s", "one", "a file")
	l.ok(l.Close())
	crashfs.Sweep[struct{}]{
		Start: l.fs,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := OpenFS(fs, lifeOptions)
			if err == nil {
				err = s.Seal(context.Background(), "s", "", nil)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := openLife(t, fs)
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
	l := newLife(t)
	l.add("s", "one")
	unsealed := l.fs.Clone()
	l.ok(l.Seal(context.Background(), "s", "", nil))
	// The key's holder goes on with a copy from before, and brings its shard over.
	openLife(t, unsealed).add("s", "late")
	l.ok(disk.Walk(l.fs, packDir("s"), func(name string, _ int64) error { return disk.Remove(l.fs, name) }))
	for _, name := range []string{openPackPath("s"), "pins/s", "refs/s"} {
		l.ok(disk.WriteFile(l.fs, name, unsealed.Files()[name]))
	}
	if r := l.verdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "past_seal" || r.Verified != 1 {
		t.Errorf("%+v", r)
	}
}

func TestADamagedShardIsNotSealed(t *testing.T) {
	l := newLife(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(disk.WriteFile(l.fs, openPackPath("s"), bytes.Replace(l.fs.Files()[openPackPath("s")], []byte(`"one"`), []byte(`"One"`), 1)))
	if err := l.Seal(context.Background(), "s", "", nil); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
