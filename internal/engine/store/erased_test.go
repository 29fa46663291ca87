package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const (
	erasedText = "card 4111"
	erasedFile = "scan of card 4111"
	sharedFile = "a logo that a later entry attaches too"
)

func (l rig) clone() rig {
	l.t.Helper()
	fs := crashfs.New()
	m, err := InitMirrorFS(fs, Mirror{Origin: "origin"}, rigOptions)
	l.ok(err)
	mirror := rig{m, l.t, fs}
	l.ok(mirror.fetchFrom(l, Consent{}))
	return mirror
}

func (l rig) fetchFrom(origin rig, apply Consent) error {
	_, err := l.Fetch(l.t.Context(), origin.Store, TransferOptions{Apply: apply})
	return err
}

func (l rig) eraseAll(sel Selection) {
	l.t.Helper()
	plan, err := l.PlanErasure(l.t.Context(), sel)
	l.ok(err)
	l.ok(l.Erase(l.t.Context(), plan, "test"))
}

func holds(stored []byte, text string) bool {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer decoder.Close()
	plain, _ := decoder.DecodeAll(stored, nil)
	return bytes.Contains(append(plain, stored...), []byte(text))
}

// filesHolding names the files, as a store gives them to another machine or as they are, that hold text.
func (l rig) filesHolding(text string, served bool) (names []string) {
	l.t.Helper()
	files := l.Files().FS
	if served {
		files = l.Served()
	}
	for name := range l.fs.Files() {
		data, err := disk.ReadFile(files, name, 1<<20)
		if !disk.Missing(err) {
			l.ok(err)
		}
		if holds(data, text) {
			names = append(names, name)
		}
	}
	return names
}

func TestNoReaderGivesOutWhatIsErasedOnTheRecord(t *testing.T) {
	erase := Selection{Revs: []string{"s@1"}}
	for name, outlast := range map[string]func(rig) rig{
		"in a mirror": func(home rig) rig {
			mirror := home.clone()
			home.eraseAll(erase)
			home.ok(mirror.fetchFrom(home, Consent{}))
			return mirror
		},
		"unfinished": func(home rig) rig {
			home.ok(home.asAdmin(exclusive, "s", "erasure", func(a adminTail) error {
				_, err := home.recordOne(a.key, &journal.Erasure{Shard: "s", Mark: a.at, Entries: []verdict.Range{{First: 1, Last: 1}}, Reason: "test"})
				return err
			}))
			return home
		},
		"put back from a backup": func(home rig) rig {
			home.eraseAll(Selection{Revs: []string{"s@0"}}) // which closes the pack
			backup := home.fs.Files()
			home.eraseAll(erase)
			for name, data := range backup {
				if strings.HasPrefix(name, "packs/s/") || strings.HasPrefix(name, "objects/") {
					home.ok(disk.WriteFile(home.fs, name, data))
				}
			}
			return home
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := newRig(t)
			home.add("s", "first")
			id := home.add("s", erasedText, erasedFile, sharedFile)
			home.add("s", "last")
			home.add("other", "logo", sharedFile)
			before, err := home.Resolve("s@1")
			home.ok(err)
			l := openRig(t, outlast(home).fs)
			if len(l.filesHolding(erasedText, false)) != 2 {
				t.Fatal("the scenario keeps nothing")
			}

			var given bytes.Buffer
			give := func(r *objects.Record) error {
				_, err := fmt.Fprintf(&given, "%s %s\n", r.AppendJSON(nil), r.RawBody)
				return err
			}
			for _, q := range []Query{{}, {Last: 3}, {NewestFirst: true}, {From: 1, To: 2}} {
				for _, shard := range []string{"s", ""} {
					for r, err := range l.Log(shard, q) {
						l.ok(err)
						l.ok(give(r))
					}
				}
			}
			for _, rev := range []string{"s@1", id.String()} {
				r, err := l.Resolve(rev)
				if l.ok(err); !r.Erased {
					t.Errorf("%s is not marked as erased", rev)
				}
			}
			report, err := l.Fsck(t.Context(), VerifyOptions{Shards: []string{"s"}, Visit: give})
			if l.ok(err); !report.OK() || report.Shards[0].Erased == 0 {
				t.Errorf("the verdict is %s, with %d erased", report.Status, report.Shards[0].Erased)
			}
			if strings.Contains(given.String(), erasedText) || !strings.Contains(given.String(), "last") {
				t.Errorf("the readers gave:\n%s", &given)
			}
			for range l.Log("s", Query{Grep: "4111"}) {
				t.Error("a search confirms the erased text")
			}
			for _, gone := range []objects.ID{before.BodyID, before.Blobs[0].ID} {
				if _, err := l.Object(gone.String()); !errors.Is(err, fault.ErrNotFound) {
					t.Errorf("asking for %s returned %v", gone, err)
				}
			}
			for range 20 { // past the point where it stops asking the indexes
				if _, _, err := l.OpenBlob(before.Blobs[0].ID); !errors.Is(err, fault.ErrNotFound) {
					t.Fatalf("opening the erased attachment returned %v", err)
				}
				logo, _, err := l.OpenBlob(before.Blobs[1].ID)
				l.ok(err)
				l.ok(logo.Close())
			}

			if names := l.filesHolding(erasedText, true); len(names) > 0 {
				t.Errorf("another machine can read it in %v", names)
			}
			served, err := OpenFS(l.Served(), rigOptions)
			l.ok(err)
			rig{Store: served, t: t}.clone().sound("s")

			owner, err := l.ShowingErased()
			if l.mirror == nil {
				if !errors.Is(err, fault.ErrRefused) {
					t.Errorf("a home offers its erased bodies: %v", err)
				}
				l.ok(l.Seal(t.Context(), "s", "", nil))
				l.ok(l.CopySealed("s", func(name string, _ int64, stored io.Reader) error {
					data, err := io.ReadAll(stored)
					if holds(data, erasedText) {
						t.Errorf("an archive has it in %s", name)
					}
					return err
				}))
				l.eraseAll(erase)
				if names := l.filesHolding(erasedText, false); len(names) > 0 {
					t.Errorf("a second erasure left %v", names)
				}
				return
			}
			l.ok(err)
			r, err := owner.Resolve("s@1")
			l.ok(err)
			file, _, err := owner.OpenBlob(r.Blobs[0].ID)
			l.ok(err)
			defer file.Close()
			if data, _ := io.ReadAll(file); string(data) != erasedFile {
				t.Errorf("the owner read %q", data)
			}
		})
	}
}

func TestAnAttachmentThatDamageKeptFromErasureIsNotGivenOut(t *testing.T) {
	l := newRig(t)
	l.add("s", erasedText, erasedFile)
	l.add("other", "damaged below")
	l.edit(openPackPath("other"), func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
	plan, err := l.PlanErasure(t.Context(), Selection{Revs: []string{"s@0"}})
	l.ok(err)
	_ = l.Erase(t.Context(), plan, "test") // it may say that the attachment remains
	if len(l.filesHolding(erasedFile, false)) != 1 {
		t.Fatal("the scenario keeps nothing")
	}
	if _, _, err := l.OpenBlob(objects.Sum([]byte(erasedFile))); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("opening it returned %v", err)
	}
}

func TestReadingAwayFromErasuresReplaysNoJournal(t *testing.T) {
	home := newRig(t)
	home.add("erased", "old")
	home.eraseAll(Selection{Revs: []string{"erased@0"}})
	home.add("erased", "new")
	home.add("whole", "text")
	l := openRig(t, home.fs)
	for shard, q := range map[string]Query{"erased": {From: 1}, "whole": {}} {
		for _, err := range l.Log(shard, q) {
			l.ok(err)
		}
	}
	if l.journal.full != nil {
		t.Error("the whole journal was replayed")
	}
}
