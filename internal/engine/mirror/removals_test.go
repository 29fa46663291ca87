package mirror_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// withLargeFrames has a mirror join commits, and so drop signatures, as it does by default.
func withLargeFrames(origin *storetest.Repo) *storetest.Repo {
	origin = origin.On(origin.FS)
	origin.Options.FrameLimit, origin.Options.PackLimit = 0, 0
	return origin
}

func TestAnErasureReachesWhatIsThenCutOrPruned(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-4242"
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer decoder.Close()
	// Entry 10 holds the secret. A step that is "fetch" passes only --apply-truncations.
	for i, steps := range []string{
		"erase cut", "erase fetch cut", "erase prune", "erase fetch prune", "append erase prune", "erase cut prune",
		"trim fetch erase prune", "erase trim cut", "erase empty append prune", "trim prune follow erase",
	} {
		for j, from := range []string{"origin", ""} {
			if (2*i+j)%testenv.Stride(5) != 0 && !strings.Contains(steps, "follow") {
				continue
			}
			origin, s := smallOrigin(t)
			blob, err := s.PutBlob("file", strings.NewReader(secret))
			storetest.Check(t, err)
			body := store.Text([]byte(secret))
			body.Blobs = append(body.Blobs, blob)
			_, err = s.Append("a", store.Event{Body: body}, store.Event{}, store.Event{})
			storetest.Check(t, err)
			copied, source := crashfs.New(), withLargeFrames(origin)
			m, err := store.InitMirrorFS(copied, view.MirrorSettings{Origin: from}, source.Options)
			storetest.Check(t, err)
			_, err = mirror.Fetch(t.Context(), m, s, mirror.TransferOptions{})
			storetest.Check(t, err)
			truncations := mirror.TransferOptions{Apply: mirror.Consent{Truncations: true}}
			for step := range strings.FieldsSeq(steps) {
				switch step {
				case "erase":
					enginetest.EraseRev(t, s, "a@10")
				case "cut":
					enginetest.CutTo(t, s, "a@3")
				case "trim":
					enginetest.CutTo(t, s, "a@11")
				case "empty":
					for name := range origin.FS.Files() {
						if strings.HasPrefix(name, "packs/a/") {
							storetest.Check(t, origin.FS.Remove(name))
						}
					}
					_, err = upkeep.Reconcile(t.Context(), s, "a", upkeep.Truncation{Allow: true, Reason: "test"})
				case "append":
					_, err = s.Append("a", store.Event{})
				case "prune":
					enginetest.SealAndPrune(t, s, "a")
				case "follow":
					err = fetchInto(t, copied, source, applyAll)
				case "fetch":
					err = fetchInto(t, copied, source, truncations)
				}
				storetest.Check(t, err)
			}
			if from != "" && strings.HasSuffix(steps, "cut") {
				if err := fetchInto(t, copied, source, truncations); fault.Hint(err) != "to accept that, run again with --apply-erasures" {
					t.Errorf("%s: without leave to erase, the fetch returned %v", steps, err)
				}
			}
			storetest.Check(t, fetchInto(t, copied, source, applyAll))
			mustBeSoundCopy(t, copied, origin)
			for name, data := range copied.Files() {
				if plain, _ := decoder.DecodeAll(data, nil); strings.Contains(string(plain), secret) {
					t.Errorf("%s, from %q: the secret is in %s", steps, from, name)
				}
			}
		}
	}
}

// cutJournal puts an earlier journal back, on the record.
func cutJournal(t testing.TB, origin *storetest.Repo, earlier map[string][]byte) {
	for name := range origin.FS.Files() {
		if strings.HasPrefix(name, "packs/_journal/") {
			storetest.Check(t, origin.FS.Remove(name))
		}
	}
	for name, data := range earlier {
		if strings.HasPrefix(name, "packs/_journal/") {
			storetest.Overwrite(t, origin.FS, name, data)
		}
	}
	for _, shard := range []string{journal.Shard, ""} {
		_, err := upkeep.Reconcile(t.Context(), origin.Open(t), shard, upkeep.Truncation{Allow: true, Reason: "disk lost"})
		storetest.Check(t, err)
	}
}

func TestAMirrorFollowsACutJournalOnlyWithConsent(t *testing.T) {
	origin, s := smallOrigin(t)
	earlier := origin.FS.Files()
	storetest.Check(t, origin.Append(s, "b", 2))
	checkpointOf(t, s)
	for _, source := range []*storetest.Repo{origin.On(origin.FS.Clone()), withLargeFrames(origin)} {
		copied := mirrorOf(t, source)
		before := contents(t, copied)
		cutJournal(t, source, earlier)
		source.MustBeSound(t)
		if err := fetchInto(t, copied, source, mirror.TransferOptions{}); !errors.Is(err, fault.ErrRefused) || contents(t, copied) != before {
			t.Fatalf("without consent the fetch returned %v, or changed the mirror", err)
		}
		storetest.Check(t, fetchInto(t, copied, source, applyAll))
		for _, fsys := range []*crashfs.FS{copied, mirrorOf(t, source)} {
			if source.On(fsys).MustBeSound(t); contents(t, fsys) != contents(t, source.FS) {
				t.Error("the mirror differs from its origin")
			}
		}
	}
}

func TestARetiredKeyCannotCutAMirrorsJournal(t *testing.T) {
	origin, s := smallOrigin(t)
	earlier, thief := origin.FS.Files(), origin.On(origin.FS.Clone())
	thief.Options.KeyDir = filepath.Join(t.TempDir(), "stolen")
	storetest.Check(t, os.CopyFS(thief.Options.KeyDir, os.DirFS(origin.Options.KeyDir)))
	_, _, err := s.RotateKey(t.Context(), "", "stolen")
	storetest.Check(t, err)
	mirror := mirrorOf(t, origin)
	before := contents(t, mirror)
	thief.FS = origin.FS.Clone()
	cutJournal(t, thief, earlier)
	if err := fetchInto(t, mirror, thief, applyAll); err == nil || !strings.Contains(err.Error(), "has forked") || contents(t, mirror) != before {
		t.Errorf("the fetch returned %v, or changed the mirror", err)
	}
}

func TestACopyFromBeforeAJournalCutIsStaleAndNoFork(t *testing.T) {
	origin, s := smallOrigin(t)
	earlier := origin.FS.Files()
	checkpointOf(t, s)
	storetest.Check(t, origin.Append(s, "b", 2))
	checkpointOf(t, s)
	stale := origin.On(origin.FS.Clone())
	cutJournal(t, origin, earlier)
	copied := mirrorOf(t, origin)
	if err := fetchInto(t, copied, stale, mirror.TransferOptions{Elsewhere: true}); err == nil || !strings.Contains(err.Error(), "is behind") {
		t.Errorf("the fetch returned %v", err)
	}
	mustBeSoundCopy(t, copied, origin)
}
