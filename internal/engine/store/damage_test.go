package store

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
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

const (
	firstPack  = "packs/s/0000000000000000-0000000000000003.pack"
	secondPack = "packs/s/0000000000000004-0000000000000007.pack"
	openPack   = "packs/s/open.pack"
)

// elevenEntries has two closed packs of four entries, and three blocks in the open one.
func elevenEntries(t testing.TB) rig {
	l := newRig(t)
	for i := range 11 {
		l.add("s", fmt.Sprint("entry ", i))
	}
	l.ok(l.Close())
	return l
}

func blocksOf(stored []byte) (blocks [][]byte) {
	r := pack.NewReader(bytes.NewReader(stored), int64(len(stored)))
	for block, err := r.Block(0); err == nil; block, err = r.Block(block.Offset + block.Size) {
		blocks = append(blocks, block.Stored)
	}
	return blocks
}

// arranged returns the edit that leaves a pack with these of its blocks.
func arranged(order ...int) func([]byte) []byte {
	return func(stored []byte) (out []byte) {
		for _, i := range order {
			out = append(out, blocksOf(stored)[i]...)
		}
		return out
	}
}

// reforged returns the edit that changes a block and gives it a right checksum.
func reforged(number int, change func(*pack.Contents)) func([]byte) []byte {
	return func(stored []byte) []byte {
		blocks := blocksOf(stored)
		block, _ := pack.NewReader(bytes.NewReader(blocks[number]), int64(len(blocks[number]))).Block(0)
		lines, _ := block.Lines(nil)
		c := &pack.Contents{First: block.First, Count: block.Count, Lines: lines, Signatures: block.Signatures}
		change(c)
		blocks[number] = c.Encode(nil, false)
		return slices.Concat(blocks...)
	}
}

func replaced(old, text string) func(*pack.Contents) {
	return func(c *pack.Contents) { c.Lines = bytes.Replace(c.Lines, []byte(old), []byte(text), 1) }
}

// Each kind of damage gets its own finding and place. Without leave it cannot be
// reconciled; with leave the shard keeps what stood before it, and goes on.
func TestDamageIsNamedAndCanBePutOnRecord(t *testing.T) {
	unchanged := func(b []byte) []byte { return b }
	start := elevenEntries(t)
	for _, c := range []struct {
		name, file string
		change     func([]byte) []byte // nil removes the file
		want       string
		kept       uint64
	}{
		{"a flipped byte", openPack, func(b []byte) []byte { return bytes.Replace(b, []byte("entry 9"), []byte("entry !"), 1) },
			"TAMPERED damaged_block@9 [{0 8} {10 10}]", 9},
		{"a body", openPack, reforged(1, replaced("entry 9", "entry !")), "TAMPERED body_altered@9 [{0 8} {10 10}]", 9},
		{"a label", openPack, reforged(1, replaced(`"event"`, `"other"`)), "TAMPERED bad_signature@9 [{0 8} {10 10}]", 9},
		{"another spelling", openPack, reforged(2, replaced(`"v":1`, `"v": 1`)), "TAMPERED malformed_entry@10 [{0 9}]", 10},
		{"a stripped signature", openPack, reforged(2, func(c *pack.Contents) { c.Signatures = nil }), "TAMPERED unsigned_entry@10 [{0 9}]", 10},
		{"a block removed", openPack, arranged(0, 2), "CHAIN_BROKEN missing_entries@9 [{0 8} {10 10}]", 9},
		{"a block repeated", openPack, arranged(0, 1, 1, 2), "CHAIN_BROKEN misplaced_entries@10 [{0 10}]", 10},
		{"blocks swapped", openPack, arranged(0, 2, 1), "CHAIN_BROKEN missing_entries@9 [{0 8} {10 10}]", 9},
		{"a cut tail", openPack, arranged(0), "TAMPERED behind_pin@9 [{0 8}]", 9},
		{"a cut block", openPack, func(b []byte) []byte { return b[:len(b)-20] }, "TAMPERED damaged_pack@10 [{0 9}]", 10},
		{"the open pack lost", openPack, nil, "TAMPERED behind_pin@8 [{0 7}]", 8},
		{"a closed pack lost", secondPack, nil, "CHAIN_BROKEN missing_entries@4 [{0 3} {8 10}]", 4},
		{"the first pack lost", firstPack, nil, "CHAIN_BROKEN missing_entries@0 [{4 10}]", 0},
		{"bytes after a closed pack", secondPack, func(b []byte) []byte { return append(b, "junk"...) }, "TAMPERED damaged_pack@8 [{0 10}]", 8},
		{"bytes before a block", openPack, func(b []byte) []byte { return append([]byte("junk"), b...) }, "TAMPERED damaged_pack@8 [{0 10}]", 8},
		{"the pin lost", "pins/s", nil, "UNPINNED pin_missing [{0 10}]", 11},
		{"the pin emptied", "pins/s", func([]byte) []byte { return nil }, "TAMPERED pin_damaged [{0 10}]", 11},
		{"a pin line changed", "pins/s", func(b []byte) []byte { return bytes.Replace(b, []byte("\n5 "), []byte("\n6 "), 1) }, "TAMPERED pin_damaged [{0 10}]", 11},
		{"the pin lowered by hand", "pins/s", func(b []byte) []byte { return (&pin.Line{Action: pin.Truncate}).Encode(b) }, "TAMPERED pin_lowered [{0 10}]", 11},
		{"a foreign ref", "refs/s", func([]byte) []byte { return []byte(objects.Sum(nil).String() + "\n") }, "TAMPERED ref_outside_chain [{0 10}]", 11},
		{"the journal rolled back", "", unchanged, "TAMPERED shard_not_journaled [{0 10}]", 11},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := openRig(t, start.fs.Clone())
			switch {
			case c.file == "":
				l.rollJournalBack(1)
			case c.change == nil:
				l.ok(disk.Remove(l.fs, c.file))
			default:
				l.edit(c.file, c.change)
			}
			r := l.verdictOn("s")
			got := fmt.Sprint(r.Status, " ", r.Findings[0].Code)
			if seq := r.Findings[0].Seq; seq != nil {
				got += fmt.Sprint("@", *seq)
			}
			if got += fmt.Sprint(" ", r.Standing); got != c.want {
				t.Fatalf("got  %s\nwant %s\n%+v", got, c.want, r.Findings)
			}
			if _, err := l.GC(t.Context(), nil); !errors.Is(err, fault.ErrDamaged) {
				t.Errorf("gc gave %v", err)
			}
			if _, err := l.Reconcile(t.Context(), "", Truncation{}); !errors.Is(err, fault.ErrRefused) {
				t.Fatalf("reconciling without leave gave %v", err)
			}
			_, err := l.Reconcile(t.Context(), "s", Truncation{true, "a test"})
			l.ok(err)
			l.add("s", "after")
			_, err = l.GC(t.Context(), nil)
			l.ok(err)
			if r := l.sound("s"); r.Verified != c.kept+1 || r.Truncations != 1 {
				t.Errorf("%d entries and %d truncations, want %d and 1", r.Verified, r.Truncations, c.kept+1)
			}
		})
	}
}

// rollJournalBack leaves the journal's first commits, with its pin and ref to match.
func (l rig) rollJournalBack(commits int) {
	l.edit(openPackPath(journal.Shard), func(b []byte) []byte { return slices.Concat(blocksOf(b)[:commits]...) })
	l.edit("pins/_journal", func(b []byte) []byte { return slices.Concat(bytes.SplitAfter(b, []byte("\n"))[:commits+1]...) })
	l.ok(disk.Remove(l.fs, "refs/_journal"))
}

func TestAnInterruptedReconcileNeverPassesQuietly(t *testing.T) {
	for shard, file := range map[string]string{"s": secondPack, journal.Shard: openPackPath(journal.Shard)} {
		l := elevenEntries(t)
		l.edit(pin.Path(shard), slices.Clone) // syncs it, so that a power cut cannot make the loss a torn tail
		l.edit(file, func(b []byte) []byte { return b[:len(b)-9] })
		reconcile := func(fs *crashfs.FS) (struct{}, error) {
			s, err := OpenFS(fs, rigOptions)
			if err == nil {
				_, err = s.Reconcile(context.Background(), shard, Truncation{true, "a test"})
			}
			return struct{}{}, err
		}
		crashfs.Sweep[struct{}]{Start: l.fs, Run: reconcile, Check: func(t testing.TB, fs *crashfs.FS, _ crashfs.Outcome[struct{}]) {
			l := openRig(t, fs)
			if r := l.verdictOn(shard); r.Status == verdict.OK && r.Truncations == 0 {
				t.Fatal("the loss no longer shows")
			}
			_, err := reconcile(fs)
			if l.ok(err); l.sound(shard).Truncations == 0 {
				t.Fatal("the truncation is not on record")
			}
		}}.Crash(t)
	}
}

func TestATornJournalIsRecovered(t *testing.T) {
	l := elevenEntries(t)
	l.edit(openPackPath(journal.Shard), func(b []byte) []byte { return append(b, b[:100]...) })
	crashfs.Sweep[struct{}]{
		Start: l.fs,
		Run: func(fs *crashfs.FS) (struct{}, error) {
			s, err := OpenFS(fs, rigOptions)
			if err == nil {
				_, err = s.Reconcile(context.Background(), journal.Shard, Truncation{})
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			l := openRig(t, fs)
			if notes := l.sound(journal.Shard).Notes; outcome.Err == nil && notes[0].Code != "recovered" {
				t.Fatalf("the recovery is not on record: %v", notes)
			}
			l.add("new", "one")
			l.sound("new")
		},
	}.Crash(t)
}

// An I/O error is neither damage nor a pass: it must reach the caller as it is.
func TestAReadErrorGivesNoVerdict(t *testing.T) {
	l := openRig(t, elevenEntries(t).fs)
	id := l.add("s", "attached", "a file")
	for name, read := range map[string]func(*Store) error{
		"fsck": func(s *Store) error {
			report, err := s.Fsck(context.Background(), VerifyOptions{})
			if err == nil && (!report.OK() || report.Shards[0].Verified != 12) {
				return fmt.Errorf("a verdict of %s on %d entries", report.Status, report.Shards[0].Verified)
			}
			return err
		},
		"resolve": func(s *Store) error { _, err := s.Resolve(id.Short()); return err },
		"log": func(s *Store) error {
			n := 0
			for _, err := range s.Log("", Query{NewestFirst: true}) {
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
			s, err := OpenFS(l.fs.With(func(crashfs.Op) error {
				if seen.Add(1) == k {
					return syscall.EIO
				}
				return nil
			}), rigOptions)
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
func (l rig) forgeRecord(key *keys.Private, r journal.Record) {
	state, err := l.soundJournal()
	l.ok(err)
	t, err := l.loadTail(state, journal.Shard)
	l.ok(err)
	defer t.close()
	l.ok(t.Forge(key, r))
}

type futureRecord struct{ journal.Done }

func (*futureRecord) Type() string { return "from_a_later_version" }

func TestARecordWithoutAuthorityFailsEveryShard(t *testing.T) {
	writer, stranger := keys.FromSeed([32]byte{8}), keys.FromSeed([32]byte{9})
	start := newRig(t)
	mark := journal.Mark{Size: 1, Tip: start.add("s", "one")}
	_, _, err := start.AddKey(KeyGrant{Key: writer.Public(), Agent: "bot", Shards: []string{"s"}})
	start.ok(err)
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
		{rigOptions.Key, &journal.Head{Shard: "s", Mark: mark, Root: mark.Tip}, verdict.Tampered},
		{rigOptions.Key, new(futureRecord), verdict.Unsupported},
	} {
		l := openRig(t, start.fs.Clone())
		l.forgeRecord(c.key, c.record)
		if got := l.verdictOn("s").Status; got != c.want {
			t.Errorf("%s %+v: %s, want %s", c.record.Type(), c.record, got, c.want)
		}
	}
}

func TestARevocationHoldsAfterGCAndAgainstAForgedCache(t *testing.T) {
	l, writer := newRig(t), Options{Key: keys.FromSeed([32]byte{8})}
	_, _, err := l.AddKey(KeyGrant{Key: writer.Key.Public(), Agent: "bot", Shards: []string{"*"}})
	l.ok(err)
	bot, err := OpenFS(l.fs, writer)
	l.ok(err)
	_, err = bot.Append("s", Event{})
	l.ok(err)
	_, err = l.RevokeKey(t.Context(), "bot", "stolen")
	l.ok(err)
	_, err = l.GC(t.Context(), nil)
	l.ok(err)
	if _, err := bot.Append("s", Event{}); !errors.Is(err, fault.ErrRefused) {
		t.Fatalf("an open handle with a revoked key got %v", err)
	}

	state := journal.ParseSnapshot(l.fs.Files()[snapshotFile])
	state.Keys[1].Status = journal.Active
	forged, err := state.Snapshot()
	l.ok(errors.Join(err, disk.WriteFile(l.fs, snapshotFile, forged)))
	bot, err = OpenFS(l.fs, writer)
	l.ok(err)
	_, err = bot.Append("s", Event{})
	l.ok(err)
	report, err := openRig(t, l.fs).Fsck(t.Context(), VerifyOptions{})
	l.ok(err)
	if r := report.Shards[0]; r.Status != verdict.Untrusted || r.Stands(1) || !r.Stands(0) || report.Findings[0].Code != "cache_forged" {
		t.Errorf("%+v %+v", r, report.Findings)
	}
}

func TestEveryChangedByteOfABlobShowsOrChangesNothing(t *testing.T) {
	l := newRig(t)
	content := strings.Repeat("an attached file ", 9)
	l.add("s", "one", content)
	id := objects.Sum([]byte(content))
	stored := l.fs.Files()[objects.BlobPath(id)]
	for i := range stored {
		l.edit(objects.BlobPath(id), func([]byte) []byte { changed := slices.Clone(stored); changed[i] ^= 1 << (i % 8); return changed })
		size, err := l.checkBlob(id)
		if passes := l.verdictOn("s").Status == verdict.OK; passes != (err == nil) || passes && size != int64(len(content)) {
			t.Fatalf("byte %d: fsck passes %v, and reading gives %d bytes, %v", i, passes, size, err)
		}
	}
}
