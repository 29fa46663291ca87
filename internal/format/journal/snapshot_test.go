package journal

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/verdict"
)

func TestCloningAndANewShardCostTheSameAtAnySize(t *testing.T) {
	allocations := func(shards int) float64 {
		s := sampleState(t)
		for i := range shards {
			mustApply(t, s, admin, &Creation{fmt.Sprint("s", i), markAt(1).Tip})
		}
		snapshot := snapshotOf(t, s)
		return testing.AllocsPerRun(20, func() {
			mustApply(t, s.Clone(), admin, &Creation{"new", markAt(1).Tip})
			mustApply(t, ParseSnapshot(snapshot), admin, &Creation{"new", markAt(1).Tip})
		})
	}
	if few, many := allocations(20), allocations(2000); many > few+60 {
		t.Errorf("%v allocations at 2,000 shards, and %v at 20", many, few)
	}
}

func randomRecord(s *State, random *rand.Rand) Record {
	name := fmt.Sprintf("%c%d", "aB"[random.IntN(2)], random.IntN(6))
	known := s.Shard(name)
	further := markAt(known.Reached.Size + random.Uint64N(3))
	switch choice := random.IntN(10); {
	case known.Pending.Type != "":
		return &Done{name, known.Pending.Seq}
	case known.First.IsZero():
		return &Creation{name, markAt(1).Tip}
	case choice == 0:
		return &Truncation{Shard: name, Old: further, New: markAt(1 + random.Uint64N(further.Size)), Reason: "r"}
	case choice == 1:
		seq := random.Uint64N(further.Size)
		return &Erasure{Shard: name, Mark: further, Entries: []verdict.Range{{First: seq, Last: seq}}, Reason: "r"}
	}
	return &Head{name, further, markAt(9).Tip}
}

func TestAResumedStateIsTheReplayedOneAbridged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	whole, resumed := sampleState(t), sampleState(t)
	for i := range 700 {
		earlier, before := resumed, snapshotOf(t, resumed)
		if resumed = resumed.Clone(); i%7 == 0 {
			resumed = ParseSnapshot(before)
		}
		record := randomRecord(whole, random)
		mustApply(t, whole, admin, record)
		mustApply(t, resumed, admin, record)
		if confirmed, err := whole.Confirms(resumed); !confirmed || err != nil || !bytes.Equal(snapshotOf(t, earlier), before) {
			t.Fatalf("record %d, %+v: confirmed %t, %v", i, record, confirmed, err)
		}
	}
	for _, name := range whole.Shards() {
		all, short := whole.History(name), resumed.History(name)
		if !slices.Equal(all.Erased, short.Erased) || len(all.Cuts) != len(short.Cuts) || !reflect.DeepEqual(whole.Shard(name), resumed.Shard(name)) {
			t.Errorf("%s: %+v, and resumed %+v", name, all, short)
		}
	}
	if !slices.Equal(whole.Shards(), resumed.Shards()) || len(whole.Shards()) != whole.Count {
		t.Errorf("%q, and resumed %q", whole.Shards(), resumed.Shards())
	}
}

func TestASnapshotDoesNotHoldEachHead(t *testing.T) {
	s := sampleState(t)
	for size := range uint64(5000) {
		mustApply(t, s, admin, &Head{"w-1", markAt(size + 1), markAt(9).Tip})
	}
	if size := len(snapshotOf(t, s)); size > 12<<10 || len(s.History("w-1").Claims) != 5001 {
		t.Errorf("%d bytes, and %d claims in the whole history", size, len(s.History("w-1").Claims))
	}
}

func TestALongHistoryIsLeftOutAndSaysSo(t *testing.T) {
	s := sampleState(t)
	erasure := &Erasure{Shard: "w-1", Mark: markAt(50_000), Reason: "r"}
	for seq := uint64(0); seq < erasure.Size; seq += 2 {
		erasure.Entries = append(erasure.Entries, verdict.Range{First: seq, Last: seq})
	}
	mustApply(t, s, admin, erasure)
	snapshot := snapshotOf(t, s)
	resumed, done := ParseSnapshot(snapshot), &Done{"w-1", s.Shard("w-1").Pending.Seq}
	mustApply(t, resumed, admin, done)
	mustApply(t, s, admin, done)
	if confirmed, err := s.Confirms(ParseSnapshot(snapshotOf(t, resumed))); len(snapshot) > 4<<10 || !resumed.Forgetful || !confirmed || err != nil {
		t.Errorf("%d bytes, forgetful %t, confirmed %t, %v", len(snapshot), resumed.Forgetful, confirmed, err)
	}
}

func TestNoForgedLineIsConfirmed(t *testing.T) {
	s := sampleState(t)
	mustApply(t, s, admin, &Creation{"a", markAt(1).Tip}, &Erasure{Shard: "a", Mark: markAt(3), Entries: []verdict.Range{{First: 1, Last: 1}}, Reason: "r"})
	for name, forge := range map[string]func(a, w []byte) []byte{
		"swapped":  func(a, w []byte) []byte { return slices.Concat(w, a) },
		"repeated": func(a, w []byte) []byte { return slices.Concat(a, a, w) },
		"dropped":  func(_, w []byte) []byte { return w },
		"revived":  func(a, w []byte) []byte { return append(bytes.Replace(a, []byte(`"Erased"`), []byte(`"x"`), 1), w...) },
	} {
		claimed := ParseSnapshot(snapshotOf(t, s))
		a, w, _ := bytes.Cut(claimed.shards.stored.text, []byte("\n"))
		claimed.shards.stored.text = forge(append(slices.Clip(a), '\n'), w)
		if confirmed, err := s.Confirms(claimed); confirmed || err != nil {
			t.Errorf("%s: confirmed %t, %v", name, confirmed, err)
		}
	}
}
