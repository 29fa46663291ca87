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

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const canary = "CANARY"

func erase(s *Store, sel Selection) error {
	plan, err := s.PlanErasure(context.Background(), sel)
	if err != nil {
		return err
	}
	return s.Erase(context.Background(), plan, "a test")
}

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
	l := newRig(t)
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
			s, err := OpenFS(fs, rigOptions)
			if err == nil {
				err = erase(s, selection)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := openRig(t, fs)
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
	l := openRig(t, leaky(t))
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
	l := newRig(t)
	_, err := l.Append("s", Event{Body: Bytes([]byte("\xff" + canary))}, Event{Body: objects.Body{Original: `{"x":"\u0043ANARY"}`}}, Event{})
	l.ok(err)
	l.ok(erase(l.Store, Selection{Shard: "s", Grep: canary}))
	if r := l.sound("s"); r.Erased != 2 {
		t.Errorf("%d erased, want 2", r.Erased)
	}
}

func TestABodyRemovedByHandIsTampering(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(erase(l.Store, Selection{Revs: []string{"s@0"}}))
	_, err := l.BlankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.ok(err)
	if r := l.verdictOn("s"); r.Status != verdict.Tampered || r.Findings[0].Code != "body_missing" || *r.Findings[0].Seq != 1 || r.Erased != 1 {
		t.Errorf("%+v", r)
	}
	if _, err := l.Resolve("s@1"); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("reading it gave %v", err)
	}
}

func TestAnErasureDoesNotOutliveATruncation(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.add("s", "two")
	l.ok(erase(l.Store, Selection{Revs: []string{"s@1"}}))
	_, err := l.UpdateRef(context.Background(), "s", "s@0", Truncation{true, "a test"})
	l.ok(err)
	l.add("s", "another at seq 1")
	_, err = l.GC(context.Background(), nil)
	l.ok(err)
	_, err = l.BlankPacks("s", []verdict.Range{{First: 1, Last: 1}})
	l.ok(err)
	if r := l.verdictOn("s"); r.Status != verdict.Tampered {
		t.Errorf("the old erasure excused a new entry's body: %+v", r)
	}
}

func TestALargeErasureGoesInSteps(t *testing.T) {
	ranges := []verdict.Range{{First: 3, Last: 4}, {First: 10, Last: 2 * eraseSpan}, {First: 9 * eraseSpan, Last: 9 * eraseSpan}}
	got := fmt.Sprint(slices.Collect(ErasureSteps(ranges)))
	if want := "[[{3 4} {10 65538}] [{65539 131072}] [{589824 589824}]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestErasureReachesATornWriteThatNoWriterHasSetAside(t *testing.T) {
	l := newRig(t)
	l.add("s", "one")
	l.edit(openPackPath("s"), func(data []byte) []byte { return append(data, canary...) })
	l.ok(erase(l.Store, Selection{Shard: "s", Grep: canary}))
	if r := l.sound("s"); r.Erased != 0 || len(holders(l.fs)) > 0 {
		t.Errorf("%d erased, copies in %q", r.Erased, holders(l.fs))
	}
}

// A truncation inside a block quarantines the whole block, kept entries included.
func TestErasureReachesTheQuarantineWithNoBodyAtHand(t *testing.T) {
	for name, loseBody := range map[string]func(rig){
		"pruned": func(l rig) {
			l.ok(l.Seal(t.Context(), "s", "", nil))
			l.ok(l.RecordArchive("s", "archive.tar"))
			l.ok(l.Prune("s"))
		},
		"erased already": func(l rig) {
			name := holders(l.fs)[1]
			copied := l.fs.Files()[name]
			l.ok(erase(l.Store, Selection{Revs: []string{"s@0"}}))
			l.ok(disk.WriteFile(l.fs, name, copied))
		},
	} {
		l := newRig(t)
		_, err := l.Append("s", Event{Body: Text([]byte(canary))}, Event{Body: Text([]byte("cut and harmless"))})
		l.ok(err)
		_, err = l.UpdateRef(t.Context(), "s", "s@0", Truncation{true, "a test"})
		l.ok(err)
		loseBody(l)
		l.ok(erase(l.Store, Selection{Revs: []string{"s@0"}}))
		if l.sound("s"); len(holders(l.fs)) > 0 || len(holdersOf(l.fs, "harmless")) != 1 {
			t.Errorf("%s: copies in %q, and the cut body in %q", name, holders(l.fs), holdersOf(l.fs, "harmless"))
		}
	}
}
