package store_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/verdict"
)

// holders returns the files from which a text can be got.
func (m *marked) holders(text string) (names []string) {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer decoder.Close()
	storetest.Check(m.T, fs.WalkDir(os.DirFS(m.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(os.DirFS(m.dir), name)
		if plain, _ := decoder.DecodeAll(data, nil); strings.Contains(string(data)+string(plain), text) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func (m *marked) notesUnappliedErasure() bool {
	report, err := m.open().Reader().Fsck(m.Context(), verify.Options{})
	storetest.Check(m.T, err)
	return slices.ContainsFunc(report.Shards[0].Notes, func(f verdict.Finding) bool { return f.Code == "erasure_not_applied" })
}

func (m *marked) appendSecret(text string) {
	s := m.open()
	blob, err := s.PutBlob("file", strings.NewReader(text))
	storetest.Check(m.T, err)
	body := store.Text([]byte(text))
	body.Blobs = append(body.Blobs, blob)
	_, err = s.Append("s", store.Event{Body: body}, oneEvent, oneEvent)
	storetest.Check(m.T, err)
}

func TestReconcileDestroysAgainWhatABackupBringsBack(t *testing.T) {
	const secret = "sk-live-4242"
	// Entry 2 holds the secret. The journal is never copied back.
	for name, steps := range map[string]string{
		"a stale open pack":            "backup erase copy noted",
		"one that a writer removes":    "backup erase copy append",
		"a closed pack":                "gc backup erase copy noted",
		"a leftover":                   "gc backup append gc erase copy noted",
		"one that gc removes":          "gc backup append gc erase copy gc",
		"a copy in quarantine":         "gc trim backup erase quarantine noted",
		"an entry that was cut since":  "gc backup erase cut copy noted",
		"a rival of what came since":   "gc backup erase cut append gc copy",
		"a shard that is pruned since": "gc trim backup erase prune quarantine noted",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMarked(t)
			m.write(m.open(), 2)
			m.appendSecret(secret)
			var copyOver func(...string)
			for step := range strings.FieldsSeq(steps) {
				switch step {
				case "backup":
					copyOver = m.backUp()
				case "copy":
					copyOver("packs/s/", "objects/")
				case "quarantine":
					copyOver("quarantine/", "objects/")
				case "erase":
					enginetest.EraseRev(t, m.open(), "s@2")
				case "cut":
					enginetest.CutTo(t, m.open(), "s@1")
				case "trim":
					enginetest.CutTo(t, m.open(), "s@3")
				case "prune":
					enginetest.SealAndPrune(t, m.open(), "s")
				case "append":
					m.write(m.open(), 1)
				case "gc":
					m.tidy()
				case "noted":
					if len(m.holders(secret)) == 0 || !m.notesUnappliedErasure() {
						t.Errorf("fsck is silent, and the secret is in %q", m.holders(secret))
					}
				}
			}
			_, err := upkeep.Reconcile(t.Context(), m.open(), "", upkeep.Truncation{Allow: strings.Contains(name, "rival"), Reason: "test"})
			storetest.Check(t, err)
			if left := m.holders(secret); len(left) > 0 || m.notesUnappliedErasure() {
				t.Errorf("fsck is not quiet, or the secret is in %q", left)
			}
		})
	}
}

func TestReconcileSparesACutEntryWhoseSeqWasErasedLater(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 2)
	m.appendSecret("evidence")
	enginetest.CutTo(t, m.open(), "s@1")
	m.appendSecret("secret")
	enginetest.EraseRev(t, m.open(), "s@2")
	for _, pruned := range []bool{false, true} {
		if pruned {
			enginetest.SealAndPrune(t, m.open(), "s")
		}
		repairs, err := upkeep.Reconcile(t.Context(), m.open(), "", upkeep.Truncation{})
		if err != nil || len(repairs) > 0 || m.notesUnappliedErasure() || len(m.holders("evidence")) != 2 {
			t.Errorf("pruned %v: got %v and %v, and the cut entry is in %q", pruned, repairs, err, m.holders("evidence"))
		}
	}
}

// The backup's journal knows nothing of the truncation that parted the two histories.
func TestReconcileEndsInOneHistoryWhenTheJournalIsOlderToo(t *testing.T) {
	leave := upkeep.Truncation{Allow: true, Reason: "backup"}
	for _, c := range []struct {
		name, before   string
		closed, latest bool
	}{
		{"the journal names an entry that only the backup has", "cut", false, false},
		{"the same, with closed packs alone", "cut", true, false},
		{"only the lost record vouched for the first entries of the latest", "gc", false, false},
		{"both verify", "", true, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMarked(t)
			want := m.acknowledged(m.open(), 6)
			switch c.before {
			case "cut":
				enginetest.CutTo(t, m.open(), "s@4")
				want = want[:5]
			case "gc":
				m.tidy()
			}
			copyOver := m.backUp()
			enginetest.CutTo(t, m.open(), "s@2")
			if since := m.acknowledged(m.open(), 6); c.latest {
				want = append(want[:3], since...)
			}
			if c.closed {
				m.tidy()
			}
			storetest.Check(t, os.RemoveAll(m.dir+"/packs/_journal"))
			storetest.Check(t, os.Mkdir(m.dir+"/packs/_journal", 0o700))
			copyOver("")
			// An account with no mark must put the loss on record all the same.
			_, err := upkeep.Reconcile(t.Context(), m.otherAccount(), "", leave)
			storetest.Check(t, err)
			report, err := m.otherAccount().Verify(t.Context(), verify.Options{})
			storetest.Check(t, err)
			if cuts := report.Shards[0].Cuts; !report.OK() || len(cuts) == 0 || cuts[len(cuts)-1].Reason != leave.Reason {
				t.Errorf("got %+v", report.Shards[0])
			}
			_, err = upkeep.Reconcile(t.Context(), m.open(), "", leave)
			storetest.Check(t, err)
			m.mustHoldExactly(append(want, m.acknowledged(m.open(), 1)...))
		})
	}
}

func TestAnOlderOpenPackIsNotRemovedWithTheOnlyCopyOfABody(t *testing.T) {
	m := newMarked(t)
	m.appendSecret("only copy")
	copyOver := m.backUp()
	enginetest.EraseRev(t, m.otherAccount(), "s@0") // so that this user's mark does not remember it
	copyOver("")                                    // and with that, the erasure is off the record
	_, err := upkeep.Reconcile(t.Context(), m.open(), "", upkeep.Truncation{Allow: true, Reason: "backup"})
	if left := m.holders("only copy"); err != nil || len(left) != 2 {
		t.Errorf("got %v, and the body and its attachment are in %q", err, left)
	}
}

func TestABackupHidesNoArchiveFromAnErasure(t *testing.T) {
	m := newMarked(t)
	m.write(m.open(), 1)
	enginetest.SealAndPrune(t, m.open(), "s")
	first, second := filepath.Join(m.dir+".a", "first.tar"), filepath.Join(m.dir+".b", "second.tar")
	storetest.Check(t, archive.Record(m.open(), "s", first))
	copyOver := m.backUp()
	storetest.Check(t, archive.Record(m.open(), "s", second))
	copyOver("unshared/")
	sealed, err := archive.Sealed(m.open())
	if err != nil || !slices.Contains(sealed[0].Archives, first) || !slices.Contains(sealed[0].Archives, second) {
		t.Errorf("got %+v and %v", sealed, err)
	}
}
