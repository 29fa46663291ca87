package store_test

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
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

const canary = "CANARY"

// holders returns the files in which stock tools could find the canary.
func holders(fs *crashfs.FS) []string { return holdersOf(fs, canary) }

func holdersOf(fs *crashfs.FS, texts ...string) (names []string) {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer decoder.Close()
	for name, data := range fs.Files() {
		_ = decoder.Reset(bytes.NewReader(data))
		plain, _ := io.ReadAll(decoder) // as far as it goes
		plain = append(plain, data...)
		if slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(plain, []byte(text)) }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// leaky has the canary in a closed pack, the open pack, a blob, a cut entry, a
// torn tail and a temporary file. Another shard shares a harmless blob.
func leaky(t testing.TB) *crashfs.FS {
	l := enginetest.NewRig(t)
	l.Add("other", "keep", "a shared file")
	l.Add("s", canary+" closed", canary+" attached", "a shared file")
	for i := range 4 {
		l.Add("s", fmt.Sprint("plain ", i))
	}
	l.Add("s", canary+" cut", canary+" attached to a cut entry")
	l.Add("s", "cut and harmless")
	_, err := upkeep.UpdateRef(context.Background(), l.Store, "s", "s@4", upkeep.Truncation{Allow: true, Reason: "a test"})
	l.Ok(err)
	l.Add("s", canary+" open")
	file, err := l.FS.OpenFile(chain.OpenPackPath("s"), os.O_WRONLY|os.O_APPEND, 0)
	l.Ok(err)
	_, err = file.Write([]byte(canary + " torn"))
	l.Ok(errors.Join(err, file.Close()))
	l.Add("s", "last")
	l.Ok(disk.WriteFile(l.FS, "tmp/"+strings.Repeat("A", 26), []byte(canary)))
	l.Ok(l.Close())
	if found := holders(l.FS); len(found) != 7 {
		t.Fatalf("the canary should be in seven files, and is in %q", found)
	}
	return l.FS
}

func TestErasureLeavesNoCopyWhereverItIsInterrupted(t *testing.T) {
	selection := seal.EraseOptions{Shard: "s", Grep: canary}
	crashfs.Sweep[struct{}]{
		Start: leaky(t),
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err == nil {
				err = enginetest.Erase(s, selection)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := enginetest.OpenRig(t, fs)
			if l.Sound("s"); outcome.Err != nil {
				l.Add("s", "the next writer finishes it")
				if r := l.Sound("s"); r.Erased == 1 {
					t.Fatal("a writer left the erasure half done")
				}
				l.Ok(enginetest.Erase(l.Store, selection))
			}
			if r := l.Sound("s"); r.Erased != 2 || r.Verified != r.Total || len(holders(fs)) > 0 {
				t.Fatalf("%d erased, %d of %d verified, copies in %q", r.Erased, r.Verified, r.Total, holders(fs))
			}
			l.Sound("other")
		},
	}.Crash(t)
}

func TestErasureKeepsWhatItWasNotAskedFor(t *testing.T) {
	l := enginetest.OpenRig(t, leaky(t))
	before := l.FS.Files()
	l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@1"}}))
	var rewritten []string
	for name, data := range l.FS.Files() {
		if strings.HasPrefix(name, "packs/s/") && strings.HasSuffix(name, ".pack") && !bytes.Equal(data, before[name]) {
			rewritten = append(rewritten, name)
		}
	}
	// Only the torn bytes and the temporary file go unasked.
	if len(rewritten) != 1 || len(holders(l.FS)) != 5 {
		t.Errorf("rewrote %q, and left the canary in %q", rewritten, holders(l.FS))
	}
}

func TestErasureFindsTextInBytesAndImportedLines(t *testing.T) {
	l := enginetest.NewRig(t)
	_, err := l.Append("s", store.Event{Body: store.Bytes([]byte("\xff" + canary))}, store.Event{Body: objects.Body{Original: `{"x":"\u0043ANARY"}`}}, store.Event{})
	l.Ok(err)
	l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Shard: "s", Grep: canary}))
	if r := l.Sound("s"); r.Erased != 2 {
		t.Errorf("%d erased, want 2", r.Erased)
	}
}

func TestABodyRemovedByHandIsTampering(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Add("s", "two")
	l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}))
	_, err := l.BlankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.Ok(err)
	if r := l.VerdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "body_missing" || *r.Findings[0].Seq != 1 || r.Erased != 1 {
		t.Errorf("%+v", r)
	}
	if _, err := l.Resolve("s@1"); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("reading it gave %v", err)
	}
}

func TestAnErasureDoesNotOutliveATruncation(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Add("s", "two")
	l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@1"}}))
	_, err := upkeep.UpdateRef(context.Background(), l.Store, "s", "s@0", upkeep.Truncation{Allow: true, Reason: "a test"})
	l.Ok(err)
	l.Add("s", "another at seq 1")
	_, err = upkeep.GC(context.Background(), l.Store, nil)
	l.Ok(err)
	_, err = l.BlankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.Ok(err)
	if r := l.VerdictOn("s"); r.Status != verdict.Tampered {
		t.Errorf("the old erasure excused a new entry's body: %+v", r)
	}
}

func TestALargeErasureGoesInSteps(t *testing.T) {
	ranges := []verdict.Range{{First: 3, Last: 4}, {First: 10, Last: 2 * chain.EraseSpan}, {First: 9 * chain.EraseSpan, Last: 9 * chain.EraseSpan}}
	got := fmt.Sprint(slices.Collect(store.ErasureSteps(ranges)))
	if want := "[[{3 4} {10 65538}] [{65539 131072}] [{589824 589824}]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestErasureReachesATornWriteThatNoWriterHasSetAside(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one")
	l.Edit(chain.OpenPackPath("s"), func(data []byte) []byte { return append(data, canary...) })
	l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Shard: "s", Grep: canary}))
	if r := l.Sound("s"); r.Erased != 0 || len(holders(l.FS)) > 0 {
		t.Errorf("%d erased, copies in %q", r.Erased, holders(l.FS))
	}
}

// A truncation inside a block quarantines the whole block, kept entries included.
func TestErasureReachesTheQuarantineWithNoBodyAtHand(t *testing.T) {
	for name, loseBody := range map[string]func(enginetest.Rig){
		"pruned": func(l enginetest.Rig) {
			l.Ok(enginetest.Seal(l.Store, "s"))
			l.Ok(archive.Record(l.Store, "s", "archive.tar"))
			l.Ok(archive.Prune(l.Store, "s"))
		},
		"erased already": func(l enginetest.Rig) {
			name := holders(l.FS)[1]
			copied := l.FS.Files()[name]
			l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}))
			l.Ok(disk.WriteFile(l.FS, name, copied))
		},
	} {
		l := enginetest.NewRig(t)
		_, err := l.Append("s", store.Event{Body: store.Text([]byte(canary))}, store.Event{Body: store.Text([]byte("cut and harmless"))})
		l.Ok(err)
		_, err = upkeep.UpdateRef(t.Context(), l.Store, "s", "s@0", upkeep.Truncation{Allow: true, Reason: "a test"})
		l.Ok(err)
		loseBody(l)
		l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}))
		if l.Sound("s"); len(holders(l.FS)) > 0 || len(holdersOf(l.FS, "harmless")) != 1 {
			t.Errorf("%s: copies in %q, and the cut body in %q", name, holders(l.FS), holdersOf(l.FS, "harmless"))
		}
	}
}

func TestABlobOnItsWayToAnEntryIsNotDropped(t *testing.T) {
	writer := enginetest.NewRig(t)
	writer.Add("s", "first")
	blob, err := writer.PutBlob("file", strings.NewReader("under way"))
	writer.Ok(err)
	cleaner := enginetest.OpenRig(t, writer.FS)
	cleaner.WaitAtMost(time.Millisecond)
	if n, err := upkeep.DropUnattached(t.Context(), cleaner.Store); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	_, err = writer.Append("s", store.Event{Body: objects.Body{Content: []byte("1"), Blobs: []objects.Blob{blob}}})
	writer.Ok(err)
	if n, err := upkeep.DropUnattached(t.Context(), cleaner.Store); n != 0 || err != nil {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	cleaner.Sound("s")
}
