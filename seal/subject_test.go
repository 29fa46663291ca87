package seal_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

const address = "ann@example.com"

var bySubject = seal.EraseOptions{Subjects: []string{address}, Reason: "request 12"}

func add(l enginetest.Rig, shard, session, kind, text string, links ...objects.ID) objects.ID {
	ids, err := l.Append(shard, store.Event{Type: kind, SessionID: session, Links: links, Body: store.Text([]byte(text))})
	l.Ok(err)
	return ids[0]
}

func TestAnErasureBySubjectLeavesNothingWhereverItIsInterrupted(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("to " + address))
	traces := []string{"Ann@Example", encoded, "ann%40", "High St", "her diff", "cut ANN", "loose"}
	l := enginetest.NewRig(t)
	intent := add(l, "a", "", shape.TypeIntent, "look up Ann@Example.com")
	add(l, "a", "", shape.TypeFileChange, "her diff", intent)
	add(l, "a", "", shape.TypeResult, "another's result", add(l, "a", "", shape.TypeIntent, "another's"))
	l.Add("a", "a file", "u=ann%40example.com")
	l.Add("a", "cut ANN@example.com")
	enginetest.CutTo(t, l.Store, "a@4")
	add(l, "b", "", shape.TypeResult, "1 High St", intent)
	l.Add("b", encoded)
	_, err := l.PutBlob("", strings.NewReader("loose "+address))
	l.Ok(errors.Join(err, l.Close()))
	decoder, err := zstd.NewReader(nil)
	l.Ok(err)
	t.Cleanup(decoder.Close)
	left := func(fs *crashfs.FS) []string {
		var all []byte
		for _, stored := range fs.Files() {
			plain, _ := decoder.DecodeAll(stored, nil) // as far as it goes
			all = append(append(all, stored...), plain...)
		}
		return slices.DeleteFunc(slices.Clone(traces), func(text string) bool { return !bytes.Contains(all, []byte(text)) })
	}
	if found := left(l.FS); !slices.Equal(found, traces) {
		t.Fatalf("only %q are found beforehand", found)
	}
	crashfs.Sweep[struct{}]{
		Start: l.FS,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err == nil {
				err = enginetest.Erase(s, bySubject)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := enginetest.OpenRig(t, fs)
			if l.Sound("a"); outcome.Err != nil {
				l.Ok(enginetest.Erase(l.Store, bySubject))
			}
			if a, b := l.Sound("a"), l.Sound("b"); a.Erased != 3 || b.Erased != 2 {
				t.Fatalf("%d and %d erased", a.Erased, b.Erased)
			}
			if found := left(fs); len(found) > 0 {
				t.Fatalf("%q are left", found)
			}
		},
	}.Crash(t)
}

func TestDamageInOneShardIsToldAndStopsNoOther(t *testing.T) {
	l := enginetest.ElevenEntries(t)
	l.Edit(enginetest.FirstPack, func(stored []byte) []byte { return bytes.Repeat([]byte{1}, len(stored)) })
	l = enginetest.OpenRig(t, l.FS)
	l.Add("t", address)
	e, err := seal.Erase(t.Context(), (*repo.Repo)(l.Store), bySubject)
	if err == nil || e == nil || e.Bodies != 1 || len(e.Unsearched) != 1 || e.Unsearched[0].Kind != seal.InDamage {
		t.Fatalf("%+v, %v", e, err)
	}
}

func TestATornFirstWriteIsToldAndGoesOnceItsShardExists(t *testing.T) {
	l := enginetest.NewRig(t)
	other := enginetest.NewRig(t)
	other.Add("s", "whole")
	emptyPin, _, _ := bytes.Cut(other.FS.Files()["pins/s"], []byte("\n"))
	l.Ok(errors.Join(disk.WriteFile(l.FS, "pins/s", append(emptyPin, '\n')), disk.WriteFile(l.FS, enginetest.OpenPack, []byte(address))))
	e, err := seal.Erase(t.Context(), (*repo.Repo)(l.Store), bySubject)
	if err == nil || e == nil || len(e.Unsearched) != 1 || e.Unsearched[0].Kind != seal.InTornStart {
		t.Fatalf("%+v, %v", e, err)
	}
	l.Add("s", "first")
	if l.Ok(enginetest.Erase(l.Store, bySubject)); len(l.FilesHolding(address, false)) > 0 {
		t.Error("the torn bytes are left")
	}
}

func TestAHoldOnASessionReachesItsQuarantineAndAMirrorsKeptShard(t *testing.T) {
	l := enginetest.NewRig(t)
	r := (*repo.Repo)(l.Store)
	add(l, "old", "held", "note", "kept by the mirror")
	add(l, "s", "held", "note", "first")
	add(l, "s", "held", "note", "cut, with "+address)
	enginetest.CutTo(t, l.Store, "s@0")
	add(l, "s", "free", "note", "free, with "+address)
	copied := l.Clone()
	enginetest.SealAndPrune(t, l.Store, "old")
	_, err := seal.AddHold(t.Context(), r, seal.Hold{Name: "case", Session: "held", Reason: "a letter"})
	l.Ok(err)

	if err := enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"old@0"}}); !errors.Is(err, fault.ErrRefused) {
		t.Errorf("an erasure in a pruned shard, whose sessions are not known: %v", err)
	}
	e, _ := seal.Erase(t.Context(), r, bySubject)
	if len(l.FilesHolding("cut, with", false)) == 0 || len(l.FilesHolding("free, with", false)) > 0 {
		t.Errorf("the held entry went, or the free one stayed: %+v", e)
	}
	if !slices.ContainsFunc(e.Remaining, func(p seal.Place) bool { return p.Kind == seal.InKeptQuarantine }) {
		t.Errorf("the quarantine is not said to keep it: %+v", e.Remaining)
	}
	all := mirror.Consent{Erasures: true, Prunes: true, Truncations: true}
	if l.Ok(copied.FetchFrom(l, all)); len(copied.FilesHolding("kept by the mirror", false)) == 0 {
		t.Error("the mirror pruned a held session")
	}
	_, err = seal.ReleaseHold(r, "case", "settled")
	if l.Ok(errors.Join(err, copied.FetchFrom(l, all))); len(copied.FilesHolding("kept by the mirror", false)) > 0 {
		t.Error("the mirror did not prune after the release")
	}
}
