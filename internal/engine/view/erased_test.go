package view_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

const (
	erasedText = "card 4111"
	erasedFile = "scan of card 4111"
	sharedFile = "a logo that a later entry attaches too"
)

func TestNoReaderGivesOutWhatIsErasedOnTheRecord(t *testing.T) {
	erase := seal.EraseOptions{Revs: []string{"s@1"}}
	for name, outlast := range map[string]func(enginetest.Rig) enginetest.Rig{
		"in a mirror": func(home enginetest.Rig) enginetest.Rig {
			copied := home.Clone()
			home.Ok(enginetest.Erase(home.Store, erase))
			home.Ok(copied.FetchFrom(home, mirror.Consent{}))
			return copied
		},
		"unfinished": func(home enginetest.Rig) enginetest.Rig {
			home.Ok(home.AsAdmin(store.Exclusive, "s", "erasure", func(a store.AdminTail) error {
				_, err := home.RecordOne(a.Key, &journal.Erasure{Shard: "s", Mark: a.At, Entries: []verdict.Range{{First: 1, Last: 1}}, Reason: "test"})
				return err
			}))
			return home
		},
		"put back from a backup": func(home enginetest.Rig) enginetest.Rig {
			home.Ok(enginetest.Erase(home.Store, seal.EraseOptions{Revs: []string{"s@0"}})) // which closes the pack
			backup := home.FS.Files()
			home.Ok(enginetest.Erase(home.Store, erase))
			for name, data := range backup {
				if strings.HasPrefix(name, "packs/s/") || strings.HasPrefix(name, "objects/") {
					home.Ok(disk.WriteFile(home.FS, name, data))
				}
			}
			return home
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := enginetest.NewRig(t)
			home.Add("s", "first")
			id := home.Add("s", erasedText, erasedFile, sharedFile)
			home.Add("s", "last")
			home.Add("other", "logo", sharedFile)
			before, err := home.Resolve("s@1")
			home.Ok(err)
			l := enginetest.OpenRig(t, outlast(home).FS)
			if len(l.FilesHolding(erasedText, false)) != 2 {
				t.Fatal("the scenario keeps nothing")
			}

			var given bytes.Buffer
			give := func(r *objects.Record) error {
				_, err := fmt.Fprintf(&given, "%s %s\n", r.AppendJSON(nil), r.RawBody)
				return err
			}
			for _, q := range []chain.Query{{}, {Last: 3}, {NewestFirst: true}, {From: 1, To: 2}} {
				for _, shard := range []string{"s", ""} {
					for r, err := range l.Log(shard, q) {
						l.Ok(err)
						l.Ok(give(r))
					}
				}
			}
			for _, rev := range []string{"s@1", id.String()} {
				r, err := l.Resolve(rev)
				if l.Ok(err); !r.Erased {
					t.Errorf("%s is not marked as erased", rev)
				}
			}
			report, err := l.Reader().Fsck(t.Context(), verify.Options{Shards: []string{"s"}, Visit: give})
			if l.Ok(err); !report.OK() || report.Shards[0].Erased == 0 {
				t.Errorf("the verdict is %s, with %d erased", report.Status, report.Shards[0].Erased)
			}
			if strings.Contains(given.String(), erasedText) || !strings.Contains(given.String(), "last") {
				t.Errorf("the readers gave:\n%s", &given)
			}
			for range l.Log("s", chain.Query{Grep: "4111"}) {
				t.Error("a search confirms the erased text")
			}
			for _, gone := range []objects.ID{before.BodyID, before.Blobs[0].ID} {
				if _, err := l.Reader().Object(gone.String()); !errors.Is(err, fault.ErrNotFound) {
					t.Errorf("asking for %s returned %v", gone, err)
				}
			}
			for range 20 { // past the point where it stops asking the indexes
				if _, _, err := l.Reader().OpenBlob(before.Blobs[0].ID); !errors.Is(err, fault.ErrNotFound) {
					t.Fatalf("opening the erased attachment returned %v", err)
				}
				logo, _, err := l.Reader().OpenBlob(before.Blobs[1].ID)
				l.Ok(err)
				l.Ok(logo.Close())
			}

			if names := l.FilesHolding(erasedText, true); len(names) > 0 {
				t.Errorf("another machine can read it in %v", names)
			}
			served, err := store.OpenFS(l.Reader().Served(), enginetest.RigOptions)
			l.Ok(err)
			enginetest.Rig{Store: served, T: t}.Clone().Sound("s")

			owner, err := l.Reader().ShowingErased()
			if l.Reader().MirrorFS == nil {
				if !errors.Is(err, fault.ErrRefused) {
					t.Errorf("a home offers its erased bodies: %v", err)
				}
				l.Ok(enginetest.Seal(l.Store, "s"))
				l.Ok(archive.CopySealed(l.Store, "s", func(name string, _ int64, stored io.Reader) error {
					data, err := io.ReadAll(stored)
					if enginetest.Holds(data, erasedText) {
						t.Errorf("an archive has it in %s", name)
					}
					return err
				}))
				l.Ok(enginetest.Erase(l.Store, erase))
				if names := l.FilesHolding(erasedText, false); len(names) > 0 {
					t.Errorf("a second erasure left %v", names)
				}
				return
			}
			l.Ok(err)
			r, err := owner.Resolve("s@1")
			l.Ok(err)
			file, _, err := owner.OpenBlob(r.Blobs[0].ID)
			l.Ok(err)
			defer file.Close()
			if data, _ := io.ReadAll(file); string(data) != erasedFile {
				t.Errorf("the owner read %q", data)
			}
		})
	}
}

func TestAnAttachmentThatDamageKeptFromErasureIsNotGivenOut(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", erasedText, erasedFile)
	l.Add("other", "damaged below")
	l.Edit(chain.OpenPackPath("other"), func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
	_ = enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}) // it may say that the attachment remains
	if len(l.FilesHolding(erasedFile, false)) != 1 {
		t.Fatal("the scenario keeps nothing")
	}
	if _, _, err := l.Reader().OpenBlob(objects.Sum([]byte(erasedFile))); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("opening it returned %v", err)
	}
}

func TestReadingAwayFromErasuresReplaysNoJournal(t *testing.T) {
	home := enginetest.NewRig(t)
	home.Add("erased", "old")
	home.Ok(enginetest.Erase(home.Store, seal.EraseOptions{Revs: []string{"erased@0"}}))
	home.Add("erased", "new")
	home.Add("whole", "text")
	l := enginetest.OpenRig(t, home.FS)
	for shard, q := range map[string]chain.Query{"erased": {From: 1}, "whole": {}} {
		for _, err := range l.Log(shard, q) {
			l.Ok(err)
		}
	}
	if l.Reader().HasReplayedAll() {
		t.Error("the whole journal was replayed")
	}
}
