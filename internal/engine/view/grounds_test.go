package view_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/seal"
)

// marks has a "." for each record of shard s that a reader believes, and an "x" for each
// that it marks. All ways of reading must agree.
func marks(t testing.TB, s *store.Store) string {
	t.Helper()
	sign := func(r *objects.Record, err error) string {
		if (r.Unverified != "") != (errors.Is(err, view.ErrUnverified) && errors.Is(err, fault.ErrDamaged)) {
			t.Fatalf("entry %d is marked %q, with the error %v", r.Seq, r.Unverified, err)
		}
		if err != nil {
			return "x"
		}
		return "."
	}
	var forwards, backwards, single string
	for r, err := range s.Log("s", chain.Query{}) {
		if r != nil {
			forwards += sign(r, err)
			single += sign(s.Resolve(fmt.Sprint("s@", r.Seq)))
			if byID, err := s.Resolve(r.ID.String()); byID != nil && sign(byID, err) != forwards[len(forwards)-1:] {
				t.Fatalf("entry %d reads differently by its ID", r.Seq)
			}
		}
	}
	for r, err := range s.Log("", chain.Query{NewestFirst: true}) {
		if r != nil {
			backwards = sign(r, err) + backwards
		}
	}
	if forwards != backwards || forwards != single {
		t.Fatalf("forwards %s, backwards %s, one by one %s", forwards, backwards, single)
	}
	return forwards
}

var botOptions = store.Options{Key: keys.FromSeed([32]byte{8}), PackLimit: 1 << 20}

func addBot(l enginetest.Rig) *store.Store {
	_, _, err := l.AddKey(store.KeyGrant{Key: botOptions.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.Ok(err)
	bot, err := store.OpenFS(l.FS, botOptions)
	l.Ok(err)
	return bot
}

func TestReadersMarkWhatNoGoodSignatureCovers(t *testing.T) {
	start := enginetest.NewRig(t)
	start.Files().PackLimit, start.Files().FrameLimit = 1<<20, 1<<18
	for range 3 {
		_, err := start.Append("s", store.Event{Source: "one"}, store.Event{Source: "two"}, store.Event{Source: "six"})
		start.Ok(err)
	}
	start.Ok(start.Close())
	for name, c := range map[string]struct {
		change func(*pack.Contents)
		want   string
	}{
		"nothing":        {func(*pack.Contents) {}, "........."},
		"no signature":   {func(c *pack.Contents) { c.Signatures = nil }, "...xxx..."},
		"a bad one":      {func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }, "...xxx..."},
		"a narrower one": {func(c *pack.Contents) { c.Signatures[0].First = 5 }, "...xxx..."},
		// The changed entry is not given out at all, and those before it are cut off from the signature.
		"a broken link": {enginetest.Replaced(`"two"`, `"ten"`), "...x...."},
	} {
		l := enginetest.OpenRig(t, start.FS.Clone())
		if l.Edit(enginetest.OpenPack, enginetest.Reforged(1, c.change)); marks(t, l.Store) != c.want {
			t.Errorf("%s: got %s, want %s", name, marks(t, l.Store), c.want)
		}
	}

	l := enginetest.OpenRig(t, start.FS.Clone())
	l.Edit("packs/_journal/open.pack", enginetest.Reforged(1, func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }))
	if got := marks(t, l.Store); got != "xxxxxxxxx" {
		t.Errorf("under a journal that fails: %s", got)
	}
}

func TestALaterSignatureStandsOnlyForWhatItCovers(t *testing.T) {
	start := enginetest.NewRig(t)
	start.Files().PackLimit = 1 << 20
	for i := range 15 { // read backwards in jobs of 1, 2, 4 and 8 blocks
		start.Add("s", fmt.Sprint("entry ", i))
	}
	start.Ok(start.Close())
	spoiled := func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }
	for name, c := range map[string]struct {
		block  int
		change func(*pack.Contents)
		want   string
	}{
		"an earlier signature": {4, spoiled, "..............."},
		"the one that is used": {7, spoiled, "xxxxxxxx......."},
		// It is not given out, and those before it now rest on its signature, which fails.
		"an edited entry": {4, enginetest.Replaced(`"event"`, `"other"`), "xxxx.........."},
	} {
		l, got := enginetest.OpenRig(t, start.FS.Clone()), ""
		l.Edit(enginetest.OpenPack, enginetest.Reforged(c.block, c.change))
		for r, err := range l.Log("s", chain.Query{NewestFirst: true, NewestSignature: true}) {
			if err == nil {
				got = "." + got
			} else if r != nil {
				got = "x" + got
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// Truncations cut signatures off, gc joins blocks, and keys take turns.
func TestReadersBelieveAnHonestShard(t *testing.T) {
	for seed := range uint64(12) {
		random, l, size := rand.New(rand.NewPCG(seed, 0)), enginetest.NewRig(t), 0
		l.Files().PackLimit, l.Files().FrameLimit = 1<<20, 1<<18
		writers := []*store.Store{l.Store, addBot(l)}
		for range 14 {
			var err error
			switch n := 1 + random.IntN(4); {
			case size < 3 || random.IntN(2) == 0:
				_, err = writers[random.IntN(2)].Append("s", make([]store.Event, n)...)
				size += n
			case n > 2:
				_, err = upkeep.GC(t.Context(), l.Store, nil)
			default:
				size -= n
				_, err = upkeep.UpdateRef(t.Context(), l.Store, "s", fmt.Sprint("s@", size-1), upkeep.Truncation{Allow: true, Reason: "a test"})
			}
			if l.Ok(err); marks(t, l.Store) != strings.Repeat(".", size) {
				t.Fatalf("seed %d: %s, of %d entries", seed, marks(t, l.Store), size)
			}
		}
	}
}

func TestAForgedCacheDoesNotRevokeARevocation(t *testing.T) {
	dir, options := filepath.Join(t.TempDir(), ".dsm"), store.Options{Key: enginetest.RigOptions.Key}
	s, err := store.Init(dir, store.InitOptions{Options: options})
	l := enginetest.Rig{Store: s, T: t}
	l.Ok(err)
	_, _, err = s.AddKey(store.KeyGrant{Key: botOptions.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.Ok(err)
	bot, err := store.OpenFS(disk.Dir(dir), botOptions)
	l.Ok(err)
	_, err = bot.Append("s", store.Event{}, store.Event{}, store.Event{})
	l.Ok(errors.Join(err, bot.Close()))
	_, err = s.RevokeKey(t.Context(), "bot", "stolen", "s@0")
	l.Ok(errors.Join(err, s.Close()))

	stored, err := os.ReadFile(filepath.Join(dir, chain.SnapshotFile))
	l.Ok(err)
	state := journal.ParseSnapshot(stored)
	state.Keys[1].Status = journal.Active
	forged, err := state.Snapshot()
	l.Ok(errors.Join(err, disk.WriteFile(disk.Dir(dir), chain.SnapshotFile, forged)))

	owner, err := store.Open(dir, options)
	l.Ok(err)
	stranger, err := store.OpenFS(disk.Dir(dir), options)
	l.Ok(err)
	for name, reader := range map[string]*store.Store{"owner": owner, "stranger": stranger} {
		_, err := reader.Reader().Identity() // as a writer would, which may take up the cache
		if l.Ok(err); marks(t, reader) != ".xx" {
			t.Errorf("the %s reads %s", name, marks(t, reader))
		}
	}
	if known, err := view.ProvenJournal(owner.Reader().View); err != nil || known.IDs != nil {
		t.Errorf("the owner replayed the whole journal (%v)", err)
	}
}

func TestAKeyThatIsNewerThanTheReadIsNoForgery(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "first")
	stale, err := view.ProvenJournal(l.Reader().View)
	l.Ok(err)
	_, err = addBot(l).Append("s", store.Event{})
	l.Ok(err)
	sc, err := l.Reader().ScopeOf(stale.State, "s")
	l.Ok(err)
	_, err = l.Reader().RecordAt(view.Checking(l.Reader().View, stale, sc), 1)
	l.Ok(err)
}

func TestAnOvertakenReaderBlamesNoEvidence(t *testing.T) {
	start := enginetest.NewRig(t)
	start.Add("other", "x")
	for range 60 {
		start.AddMany("s", 10)
	}
	start.Ok(start.Close())
	for name, act := range map[string]func(enginetest.Rig) error{
		"truncated": func(l enginetest.Rig) error {
			_, err := upkeep.UpdateRef(t.Context(), l.Store, "s", "s@2", upkeep.Truncation{Allow: true, Reason: "a test"})
			return err
		},
		"pruned": func(l enginetest.Rig) error {
			return errors.Join(enginetest.Seal(l.Store, "s"), archive.Record(l.Store, "s", "s.tar"), archive.Prune(l.Store, "s"))
		},
	} {
		for _, shard := range []string{"s", ""} {
			l, acted := enginetest.OpenRig(t, start.FS.Clone()), false
			var failures []error
			for _, err := range enginetest.OpenRig(t, l.FS).Log(shard, chain.Query{}) {
				if err != nil {
					failures = append(failures, err)
				} else if !acted {
					acted = true
					l.Ok(act(l))
				}
			}
			err := errors.Join(failures...)
			if !errors.Is(err, view.ErrOvertaken) || errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s, reading %q: %v", name, shard, err)
			}
		}
	}
}

func TestAnAttachmentRemovedDuringAVerdictIsNoLoss(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one", "attached")
	l.Add("s", "two")
	report, err := enginetest.OpenRig(t, l.FS).Verify(t.Context(), verify.Options{Visit: func(r *objects.Record) error {
		if r.Seq == 1 {
			l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@0"}}))
		}
		return nil
	}})
	if l.Ok(err); !report.OK() {
		t.Errorf("%+v", report.AllFindings()[0])
	}
}

func TestAPruneBesideAReaderIsNoAlarm(t *testing.T) {
	l := enginetest.NewRig(t)
	l.Add("s", "one", "a file")
	l.Ok(enginetest.Seal(l.Store, "s"))
	l.Ok(archive.Record(l.Store, "s", "archive.tar"))
	reader := enginetest.OpenRig(t, l.FS)
	scopes, err := view.Scopes(reader.Reader().View, "s", new(chain.Query))
	l.Ok(err)
	report, err := reader.Reader().Fsck(t.Context(), verify.Options{Visit: func(*objects.Record) error { return archive.Prune(l.Store, "s") }})
	if l.Ok(err); !report.OK() {
		t.Errorf("%+v", report.AllFindings()[0])
	}
	if _, err := reader.Reader().RecordAt(scopes[0], 0); !errors.Is(err, view.ErrOvertaken) {
		t.Errorf("a read that began before the prune gave %v", err)
	}
}
