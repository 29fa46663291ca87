package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// arranged returns the edit that leaves a pack with these of its blocks.
func arranged(order ...int) func([]byte) []byte {
	return func(stored []byte) (out []byte) {
		for _, i := range order {
			out = append(out, enginetest.BlocksOf(stored)[i]...)
		}
		return out
	}
}

// Each kind of damage gets its own finding and place. Without leave it cannot be
// reconciled; with leave the shard keeps what stood before it, and goes on.
func TestDamageIsNamedAndCanBePutOnRecord(t *testing.T) {
	unchanged := func(b []byte) []byte { return b }
	start := enginetest.ElevenEntries(t)
	for _, c := range []struct {
		name, file string
		change     func([]byte) []byte // nil removes the file
		want       string
		kept       uint64
	}{
		{"a flipped byte", enginetest.OpenPack, func(b []byte) []byte { return bytes.Replace(b, []byte("entry 9"), []byte("entry !"), 1) },
			"TAMPERED damaged_block@9 [{0 8} {10 10}]", 9},
		{"a body", enginetest.OpenPack, enginetest.Reforged(1, enginetest.Replaced("entry 9", "entry !")), "TAMPERED body_altered@9 [{0 8} {10 10}]", 9},
		{"a label", enginetest.OpenPack, enginetest.Reforged(1, enginetest.Replaced(`"event"`, `"other"`)), "TAMPERED bad_signature@9 [{0 8} {10 10}]", 9},
		{"another spelling", enginetest.OpenPack, enginetest.Reforged(2, enginetest.Replaced(`"v":1`, `"v": 1`)), "TAMPERED malformed_entry@10 [{0 9}]", 10},
		{"a stripped signature", enginetest.OpenPack, enginetest.Reforged(2, func(c *pack.Contents) { c.Signatures = nil }), "TAMPERED unsigned_entry@10 [{0 9}]", 10},
		{"a block removed", enginetest.OpenPack, arranged(0, 2), "CHAIN_BROKEN missing_entries@9 [{0 8} {10 10}]", 9},
		{"a block repeated", enginetest.OpenPack, arranged(0, 1, 1, 2), "CHAIN_BROKEN misplaced_entries@10 [{0 10}]", 10},
		{"blocks swapped", enginetest.OpenPack, arranged(0, 2, 1), "CHAIN_BROKEN missing_entries@9 [{0 8} {10 10}]", 9},
		{"a cut tail", enginetest.OpenPack, arranged(0), "TAMPERED behind_pin@9 [{0 8}]", 9},
		{"a cut block", enginetest.OpenPack, func(b []byte) []byte { return b[:len(b)-20] }, "TAMPERED damaged_pack@10 [{0 9}]", 10},
		{"the open pack lost", enginetest.OpenPack, nil, "TAMPERED behind_pin@8 [{0 7}]", 8},
		{"a closed pack lost", enginetest.SecondPack, nil, "CHAIN_BROKEN missing_entries@4 [{0 3} {8 10}]", 4},
		{"the first pack lost", enginetest.FirstPack, nil, "CHAIN_BROKEN missing_entries@0 [{4 10}]", 0},
		{"bytes after a closed pack", enginetest.SecondPack, func(b []byte) []byte { return append(b, "junk"...) }, "TAMPERED damaged_pack@8 [{0 10}]", 8},
		{"bytes before a block", enginetest.OpenPack, func(b []byte) []byte { return append([]byte("junk"), b...) }, "TAMPERED damaged_pack@8 [{0 10}]", 8},
		{"the pin lost", "pins/s", nil, "UNPINNED pin_missing [{0 10}]", 11},
		{"the pin emptied", "pins/s", func([]byte) []byte { return nil }, "TAMPERED pin_damaged [{0 10}]", 11},
		{"a pin line changed", "pins/s", func(b []byte) []byte { return bytes.Replace(b, []byte("\n5 "), []byte("\n6 "), 1) }, "TAMPERED pin_damaged [{0 10}]", 11},
		{"the pin lowered by hand", "pins/s", func(b []byte) []byte { return (&pin.Line{Action: pin.Truncate}).Encode(b) }, "TAMPERED pin_lowered [{0 10}]", 11},
		{"a foreign ref", "refs/s", func([]byte) []byte { return []byte(objects.Sum(nil).String() + "\n") }, "TAMPERED ref_outside_chain [{0 10}]", 11},
		{"the journal rolled back", "", unchanged, "TAMPERED shard_not_journaled [{0 10}]", 11},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := enginetest.OpenRig(t, start.FS.Clone())
			switch {
			case c.file == "":
				rollJournalBack(l, 1)
			case c.change == nil:
				l.Ok(disk.Remove(l.FS, c.file))
			default:
				l.Edit(c.file, c.change)
			}
			r := l.VerdictOn("s")
			got := fmt.Sprint(r.Status, " ", r.Findings[0].Code)
			if seq := r.Findings[0].Seq; seq != nil {
				got += fmt.Sprint("@", *seq)
			}
			if got += fmt.Sprint(" ", r.Standing); got != c.want {
				t.Fatalf("got  %s\nwant %s\n%+v", got, c.want, r.Findings)
			}
			if _, err := upkeep.GC(t.Context(), l.Store, nil); !errors.Is(err, fault.ErrDamaged) {
				t.Errorf("gc gave %v", err)
			}
			if _, err := upkeep.Reconcile(t.Context(), l.Store, "", upkeep.Truncation{}); !errors.Is(err, fault.ErrRefused) {
				t.Fatalf("reconciling without leave gave %v", err)
			}
			_, err := upkeep.Reconcile(t.Context(), l.Store, "s", upkeep.Truncation{Allow: true, Reason: "a test"})
			l.Ok(err)
			l.Add("s", "after")
			_, err = upkeep.GC(t.Context(), l.Store, nil)
			l.Ok(err)
			if r := l.Sound("s"); r.Verified != c.kept+1 || r.Truncations != 1 {
				t.Errorf("%d entries and %d truncations, want %d and 1", r.Verified, r.Truncations, c.kept+1)
			}
		})
	}
}

// rollJournalBack leaves the journal's first commits, with its pin and ref to match.
func rollJournalBack(l enginetest.Rig, commits int) {
	l.Edit(chain.OpenPackPath(journal.Shard), func(b []byte) []byte { return slices.Concat(enginetest.BlocksOf(b)[:commits]...) })
	l.Edit("pins/_journal", func(b []byte) []byte { return slices.Concat(bytes.SplitAfter(b, []byte("\n"))[:commits+1]...) })
	l.Ok(disk.Remove(l.FS, "refs/_journal"))
}

func TestAnInterruptedReconcileNeverPassesQuietly(t *testing.T) {
	for shard, file := range map[string]string{"s": enginetest.SecondPack, journal.Shard: chain.OpenPackPath(journal.Shard)} {
		l := enginetest.ElevenEntries(t)
		l.Edit(pin.Path(shard), slices.Clone) // syncs it, so that a power cut cannot make the loss a torn tail
		l.Edit(file, func(b []byte) []byte { return b[:len(b)-9] })
		reconcile := func(fs *crashfs.FS) (struct{}, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err == nil {
				_, err = upkeep.Reconcile(context.Background(), s, shard, upkeep.Truncation{Allow: true, Reason: "a test"})
			}
			return struct{}{}, err
		}
		crashfs.Sweep[struct{}]{Start: l.FS, Run: reconcile, Check: func(t testing.TB, fs *crashfs.FS, _ crashfs.Outcome[struct{}]) {
			l := enginetest.OpenRig(t, fs)
			if r := l.VerdictOn(shard); r.Status == verdict.OK && r.Truncations == 0 {
				t.Fatal("the loss no longer shows")
			}
			_, err := reconcile(fs)
			if l.Ok(err); l.Sound(shard).Truncations == 0 {
				t.Fatal("the truncation is not on record")
			}
		}}.Crash(t)
	}
}

func TestATornJournalIsRecovered(t *testing.T) {
	l := enginetest.ElevenEntries(t)
	l.Edit(chain.OpenPackPath(journal.Shard), func(b []byte) []byte { return append(b, b[:100]...) })
	crashfs.Sweep[struct{}]{
		Start: l.FS,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err == nil {
				_, err = upkeep.Reconcile(context.Background(), s, journal.Shard, upkeep.Truncation{})
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := enginetest.OpenRig(t, fs)
			if notes := l.Sound(journal.Shard).Notes; outcome.Err == nil && notes[0].Code != "recovered" {
				t.Fatalf("the recovery is not on record: %v", notes)
			}
			l.Add("new", "one")
			l.Sound("new")
		},
	}.Crash(t)
}

// An I/O error is neither damage nor a pass: it must reach the caller as it is.
func TestAReadErrorGivesNoVerdict(t *testing.T) {
	l := enginetest.OpenRig(t, enginetest.ElevenEntries(t).FS)
	id := l.Add("s", "attached", "a file")
	for name, read := range map[string]func(*store.Store) error{
		"fsck": func(s *store.Store) error {
			report, err := s.Reader().Fsck(context.Background(), verify.Options{})
			if err == nil && (!report.OK() || report.Shards[0].Verified != 12) {
				return fmt.Errorf("a verdict of %s on %d entries", report.Status, report.Shards[0].Verified)
			}
			return err
		},
		"resolve": func(s *store.Store) error { _, err := s.Resolve(id.Short()); return err },
		"log": func(s *store.Store) error {
			n := 0
			for _, err := range s.Log("", chain.Query{NewestFirst: true}) {
				if n++; err != nil {
					return err
				}
			}
			if n != 12 {
				return fmt.Errorf("%d records", n)
			}
			return nil
		},
	} {
		for k, struck := int64(1), true; struck; k++ {
			var seen atomic.Int64
			s, err := store.OpenFS(l.FS.With(func(crashfs.Op) error {
				if seen.Add(1) == k {
					return syscall.EIO
				}
				return nil
			}), enginetest.RigOptions)
			if err == nil {
				err = read(s)
			}
			if struck = seen.Load() >= k; err != nil && (!errors.Is(err, syscall.EIO) || errors.Is(err, fault.ErrDamaged)) {
				t.Fatalf("%s with operation %d failing: %v", name, k, err)
			}
		}
	}
}

// forgeRecord journals a record past every check that a writer makes of itself.
func forgeRecord(l enginetest.Rig, key *keys.Private, r journal.Record) {
	state, err := l.Reader().SoundJournal()
	l.Ok(err)
	t, err := l.LoadTail(state, journal.Shard)
	l.Ok(err)
	defer t.Close()
	l.Ok(t.Forge(key, r))
}

type futureRecord struct{ journal.Done }

func (*futureRecord) Type() string { return "from_a_later_version" }

func TestARecordWithoutAuthorityFailsEveryShard(t *testing.T) {
	writer, stranger := keys.FromSeed([32]byte{8}), keys.FromSeed([32]byte{9})
	start := enginetest.NewRig(t)
	mark := journal.Mark{Size: 1, Tip: start.Add("s", "one")}
	_, _, err := start.AddKey(store.KeyGrant{Key: writer.Public(), Agent: "bot", Shards: []string{"s"}})
	start.Ok(err)
	for _, c := range []struct {
		key    *keys.Private
		record journal.Record
		want   verdict.Status
	}{
		{writer, &journal.Recovery{Shard: "s"}, verdict.OK},
		{writer, &journal.Recovery{Shard: "other"}, verdict.Untrusted},
		{writer, &journal.Creation{Shard: "other", First: mark.Tip}, verdict.Untrusted},
		{writer, &journal.KeyAdd{Key: stranger.Public(), Algorithm: journal.Algorithm, Agent: "x", Role: journal.Admin}, verdict.Untrusted},
		{writer, &journal.KeyRevoke{Key: writer.Public()}, verdict.Untrusted},
		{writer, &journal.Truncation{Shard: "s", Old: mark, Reason: "x"}, verdict.Untrusted},
		{writer, &journal.Erasure{Shard: "s", Mark: mark, Entries: []verdict.Range{{}}, Reason: "x"}, verdict.Untrusted},
		{writer, &journal.Head{Shard: "s", Mark: mark, Root: mark.Tip}, verdict.Untrusted},
		{writer, &journal.Seal{Shard: "s", Mark: mark, First: mark.Tip, Root: mark.Tip}, verdict.Untrusted},
		{writer, &journal.Prune{Shard: "s"}, verdict.Untrusted},
		{stranger, &journal.Recovery{Shard: "s"}, verdict.Untrusted},
		{enginetest.RigOptions.Key, &journal.Head{Shard: "s", Mark: mark, Root: mark.Tip}, verdict.Tampered},
		{enginetest.RigOptions.Key, new(futureRecord), verdict.Unsupported},
	} {
		l := enginetest.OpenRig(t, start.FS.Clone())
		forgeRecord(l, c.key, c.record)
		if got := l.VerdictOn("s").Status; got != c.want {
			t.Errorf("%s %+v: %s, want %s", c.record.Type(), c.record, got, c.want)
		}
	}
}

func TestARevocationHoldsAfterGCAndAgainstAForgedCache(t *testing.T) {
	l, writer := enginetest.NewRig(t), store.Options{Key: keys.FromSeed([32]byte{8})}
	_, _, err := l.AddKey(store.KeyGrant{Key: writer.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.Ok(err)
	bot, err := store.OpenFS(l.FS, writer)
	l.Ok(err)
	_, err = bot.Append("s", store.Event{})
	l.Ok(err)
	_, err = l.RevokeKey(t.Context(), "bot", "stolen")
	l.Ok(err)
	_, err = upkeep.GC(t.Context(), l.Store, nil)
	l.Ok(err)
	if _, err := bot.Append("s", store.Event{}); !errors.Is(err, fault.ErrRefused) {
		t.Fatalf("an open handle with a revoked key got %v", err)
	}

	state := journal.ParseSnapshot(l.FS.Files()[chain.SnapshotFile])
	state.Keys[1].Status = journal.Active
	forged, err := state.Snapshot()
	l.Ok(errors.Join(err, disk.WriteFile(l.FS, chain.SnapshotFile, forged)))
	bot, err = store.OpenFS(l.FS, writer)
	l.Ok(err)
	_, err = bot.Append("s", store.Event{})
	l.Ok(err)
	report, err := enginetest.OpenRig(t, l.FS).Reader().Fsck(t.Context(), verify.Options{})
	l.Ok(err)
	if r := report.Shards[0]; r.Status != verdict.Untrusted || r.Stands(1) || !r.Stands(0) || report.Findings[0].Code != "cache_forged" {
		t.Errorf("%+v %+v", r, report.Findings)
	}
}

func TestEveryChangedByteOfABlobShowsOrChangesNothing(t *testing.T) {
	l := enginetest.NewRig(t)
	content := strings.Repeat("an attached file ", 9)
	l.Add("s", "one", content)
	id := objects.Sum([]byte(content))
	stored := l.FS.Files()[objects.BlobPath(id)]
	for i := range stored {
		l.Edit(objects.BlobPath(id), func([]byte) []byte { changed := slices.Clone(stored); changed[i] ^= 1 << (i % 8); return changed })
		size, err := l.Reader().CheckBlob(id)
		if passes := l.VerdictOn("s").Status == verdict.OK; passes != (err == nil) || passes && size != int64(len(content)) {
			t.Fatalf("byte %d: fsck passes %v, and reading gives %d bytes, %v", i, passes, size, err)
		}
	}
}
