package store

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
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// marks has a "." for each record of shard s that a reader believes, and an "x" for each
// that it marks. All ways of reading must agree.
func marks(t testing.TB, s *Store) string {
	t.Helper()
	sign := func(r *objects.Record, err error) string {
		if (r.Unverified != "") != (errors.Is(err, ErrUnverified) && errors.Is(err, fault.ErrDamaged)) {
			t.Fatalf("entry %d is marked %q, with the error %v", r.Seq, r.Unverified, err)
		}
		if err != nil {
			return "x"
		}
		return "."
	}
	var forwards, backwards, single string
	for r, err := range s.Log("s", Query{}) {
		if r != nil {
			forwards += sign(r, err)
			single += sign(s.Resolve(fmt.Sprint("s@", r.Seq)))
			if byID, err := s.Resolve(r.ID.String()); byID != nil && sign(byID, err) != forwards[len(forwards)-1:] {
				t.Fatalf("entry %d reads differently by its ID", r.Seq)
			}
		}
	}
	for r, err := range s.Log("", Query{NewestFirst: true}) {
		if r != nil {
			backwards = sign(r, err) + backwards
		}
	}
	if forwards != backwards || forwards != single {
		t.Fatalf("forwards %s, backwards %s, one by one %s", forwards, backwards, single)
	}
	return forwards
}

var botOptions = Options{Key: keys.FromSeed([32]byte{8}), PackLimit: 1 << 20}

func (l rig) addBot() *Store {
	_, _, err := l.AddKey(KeyGrant{Key: botOptions.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.ok(err)
	bot, err := OpenFS(l.fs, botOptions)
	l.ok(err)
	return bot
}

func TestReadersMarkWhatNoGoodSignatureCovers(t *testing.T) {
	start := newRig(t)
	start.PackLimit, start.FrameLimit = 1<<20, 1<<18
	for range 3 {
		_, err := start.Append("s", Event{Source: "one"}, Event{Source: "two"}, Event{Source: "six"})
		start.ok(err)
	}
	start.ok(start.Close())
	for name, c := range map[string]struct {
		change func(*pack.Contents)
		want   string
	}{
		"nothing":        {func(*pack.Contents) {}, "........."},
		"no signature":   {func(c *pack.Contents) { c.Signatures = nil }, "...xxx..."},
		"a bad one":      {func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }, "...xxx..."},
		"a narrower one": {func(c *pack.Contents) { c.Signatures[0].First = 5 }, "...xxx..."},
		// The changed entry is not given out at all, and those before it are cut off from the signature.
		"a broken link": {replaced(`"two"`, `"ten"`), "...x...."},
	} {
		l := openRig(t, start.fs.Clone())
		if l.edit(openPack, reforged(1, c.change)); marks(t, l.Store) != c.want {
			t.Errorf("%s: got %s, want %s", name, marks(t, l.Store), c.want)
		}
	}

	l := openRig(t, start.fs.Clone())
	l.edit("packs/_journal/open.pack", reforged(1, func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }))
	if got := marks(t, l.Store); got != "xxxxxxxxx" {
		t.Errorf("under a journal that fails: %s", got)
	}
}

func TestALaterSignatureStandsOnlyForWhatItCovers(t *testing.T) {
	start := newRig(t)
	start.PackLimit = 1 << 20
	for i := range 15 { // read backwards in jobs of 1, 2, 4 and 8 blocks
		start.add("s", fmt.Sprint("entry ", i))
	}
	start.ok(start.Close())
	spoiled := func(c *pack.Contents) { c.Signatures[0].Bytes[3]++ }
	for name, c := range map[string]struct {
		block  int
		change func(*pack.Contents)
		want   string
	}{
		"an earlier signature": {4, spoiled, "..............."},
		"the one that is used": {7, spoiled, "xxxxxxxx......."},
		// It is not given out, and those before it now rest on its signature, which fails.
		"an edited entry": {4, replaced(`"event"`, `"other"`), "xxxx.........."},
	} {
		l, got := openRig(t, start.fs.Clone()), ""
		l.edit(openPack, reforged(c.block, c.change))
		for r, err := range l.Log("s", Query{NewestFirst: true, NewestSignature: true}) {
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
		random, l, size := rand.New(rand.NewPCG(seed, 0)), newRig(t), 0
		l.PackLimit, l.FrameLimit = 1<<20, 1<<18
		writers := []*Store{l.Store, l.addBot()}
		for range 14 {
			var err error
			switch n := 1 + random.IntN(4); {
			case size < 3 || random.IntN(2) == 0:
				_, err = writers[random.IntN(2)].Append("s", make([]Event, n)...)
				size += n
			case n > 2:
				_, err = l.GC(t.Context(), nil)
			default:
				size -= n
				_, err = l.UpdateRef(t.Context(), "s", fmt.Sprint("s@", size-1), Truncation{true, "a test"})
			}
			if l.ok(err); marks(t, l.Store) != strings.Repeat(".", size) {
				t.Fatalf("seed %d: %s, of %d entries", seed, marks(t, l.Store), size)
			}
		}
	}
}

func TestAForgedCacheDoesNotRevokeARevocation(t *testing.T) {
	dir, options := filepath.Join(t.TempDir(), ".dsm"), Options{Key: rigOptions.Key}
	s, err := Init(dir, InitOptions{Options: options})
	l := rig{Store: s, t: t}
	l.ok(err)
	_, _, err = s.AddKey(KeyGrant{Key: botOptions.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.ok(err)
	bot, err := OpenFS(disk.Dir(dir), botOptions)
	l.ok(err)
	_, err = bot.Append("s", Event{}, Event{}, Event{})
	l.ok(errors.Join(err, bot.Close()))
	_, err = s.RevokeKey(t.Context(), "bot", "stolen", "s@0")
	l.ok(errors.Join(err, s.Close()))

	stored, err := os.ReadFile(filepath.Join(dir, snapshotFile))
	l.ok(err)
	state := journal.ParseSnapshot(stored)
	state.Keys[1].Status = journal.Active
	forged, err := state.Snapshot()
	l.ok(errors.Join(err, disk.WriteFile(disk.Dir(dir), snapshotFile, forged)))

	owner, err := Open(dir, options)
	l.ok(err)
	stranger, err := OpenFS(disk.Dir(dir), options)
	l.ok(err)
	for name, reader := range map[string]*Store{"owner": owner, "stranger": stranger} {
		_, err := reader.Identity() // as a writer would, which may take up the cache
		if l.ok(err); marks(t, reader) != ".xx" {
			t.Errorf("the %s reads %s", name, marks(t, reader))
		}
	}
	if known, err := owner.provenJournal(); err != nil || known.ids != nil {
		t.Errorf("the owner replayed the whole journal (%v)", err)
	}
}

func TestAKeyThatIsNewerThanTheReadIsNoForgery(t *testing.T) {
	l := newRig(t)
	l.add("s", "first")
	stale, err := l.provenJournal()
	l.ok(err)
	_, err = l.addBot().Append("s", Event{})
	l.ok(err)
	sc, err := l.scopeOf(stale.State, "s")
	l.ok(err)
	_, err = l.recordAt(l.checking(stale, sc), 1)
	l.ok(err)
}

func TestAnOvertakenReaderBlamesNoEvidence(t *testing.T) {
	start := newRig(t)
	start.add("other", "x")
	for range 60 {
		start.addMany("s", 10)
	}
	start.ok(start.Close())
	for name, act := range map[string]func(rig) error{
		"truncated": func(l rig) error {
			_, err := l.UpdateRef(t.Context(), "s", "s@2", Truncation{true, "a test"})
			return err
		},
		"pruned": func(l rig) error {
			return errors.Join(l.Seal(t.Context(), "s", "", nil), l.RecordArchive("s", "s.tar"), l.Prune("s"))
		},
	} {
		for _, shard := range []string{"s", ""} {
			l, acted := openRig(t, start.fs.Clone()), false
			var failures []error
			for _, err := range openRig(t, l.fs).Log(shard, Query{}) {
				if err != nil {
					failures = append(failures, err)
				} else if !acted {
					acted = true
					l.ok(act(l))
				}
			}
			err := errors.Join(failures...)
			if !errors.Is(err, ErrOvertaken) || errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s, reading %q: %v", name, shard, err)
			}
		}
	}
}

func TestAnAttachmentRemovedDuringAVerdictIsNoLoss(t *testing.T) {
	l := newRig(t)
	l.add("s", "one", "attached")
	l.add("s", "two")
	report, err := openRig(t, l.fs).Verify(t.Context(), VerifyOptions{Visit: func(r *objects.Record) error {
		if r.Seq == 1 {
			l.eraseAll(Selection{Revs: []string{"s@0"}})
		}
		return nil
	}})
	if l.ok(err); !report.OK() {
		t.Errorf("%+v", report.AllFindings()[0])
	}
}
