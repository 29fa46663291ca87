package journal

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var admin, writer, spare = keys.FromSeed([32]byte{1}), keys.FromSeed([32]byte{2}), keys.FromSeed([32]byte{3})

func markAt(size uint64) Mark { return Mark{size, objects.Sum([]byte{byte(size)})} }

func applyText(s *State, signer *keys.Private, entryType string, content []byte) error {
	entry := &objects.Record{ID: objects.Sum(content)}
	entry.Seq, entry.Prev, entry.Key, entry.Type = s.At.Size, s.At.Tip, signer.Public().String(), entryType
	entry.Content = content
	return s.Apply(entry)
}

func applyRecord(s *State, signer *keys.Private, r Record) error {
	content, err := json.Marshal(r)
	return errors.Join(err, applyText(s, signer, r.Type(), content))
}

func mustApply(t testing.TB, s *State, signer *keys.Private, records ...Record) {
	t.Helper()
	for _, r := range records {
		if err := applyRecord(s, signer, r); err != nil {
			t.Fatalf("%s: %v", r.Type(), err)
		}
	}
}

func genesis() *Genesis {
	return &Genesis{Format: Format, Signed: true, Key: admin.Public(), Algorithm: Algorithm, Agent: "admin"}
}

func grant(key *keys.Private, role Role, shards ...string) *KeyAdd {
	return &KeyAdd{key.Public(), Algorithm, "agent", role, shards}
}

// sampleState has an admin, a writer for "w-*", and the shard "w-1".
func sampleState(t testing.TB) *State {
	s := NewState()
	mustApply(t, s, admin, genesis(), grant(writer, Writer, "w-*"))
	mustApply(t, s, writer, &Creation{"w-1", markAt(1).Tip})
	return s
}

func rotation(s *State, old, successor *keys.Private, cutoffs map[string]Mark) *KeyRotate {
	message := RotationMessage(s.Identity.ID, s.At.Tip, old.Public(), successor.Public(), cutoffs)
	return &KeyRotate{
		Old: old.Public(), New: successor.Public(), Algorithm: Algorithm, Cutoffs: cutoffs,
		OldSignature: hex.EncodeToString(old.Sign(message)), NewSignature: hex.EncodeToString(successor.Sign(message)),
	}
}

func adminRecords(s *State) []Record {
	return []Record{
		grant(spare, Admin), grant(writer, Writer, "*"), rotation(s, writer, spare, map[string]Mark{"w-1": markAt(2)}),
		&KeyRevoke{Key: writer.Public()}, &Truncation{"w-1", markAt(5), markAt(2), "why", nil},
		&Erasure{"w-1", markAt(5), []verdict.Range{{First: 1, Last: 2}}, "why", nil}, &Head{"w-1", markAt(5), markAt(9).Tip},
		&Creation{"other", markAt(1).Tip}, &Creation{"_w-1", markAt(1).Tip}, &Recovery{Shard: "other"},
	}
}

func TestOnlyAnAdminDoesAnAdminsWork(t *testing.T) {
	for _, r := range adminRecords(sampleState(t)) {
		mustApply(t, sampleState(t), admin, r)
		for _, signer := range []*keys.Private{writer, spare} {
			if err := applyRecord(sampleState(t), signer, r); !errors.Is(err, fault.ErrRefused) {
				t.Errorf("%+v by %s: %v", r, signer, err)
			}
		}
	}
}

func TestRecordsThatCannotStand(t *testing.T) {
	s := sampleState(t)
	unsigned, recut := rotation(s, writer, spare, nil), rotation(s, writer, spare, nil)
	unsigned.NewSignature, recut.Cutoffs = unsigned.OldSignature, map[string]Mark{"w-1": markAt(9)}
	cut, revoke := &Truncation{"w-1", markAt(5), markAt(2), "why", nil}, &KeyRevoke{Key: writer.Public()}
	for name, c := range map[string]struct {
		records []Record // only the last fails
		want    error
	}{
		"second identity":      {[]Record{genesis()}, fault.ErrDamaged},
		"created twice":        {[]Record{&Creation{"w-1", markAt(2).Tip}}, fault.ErrDamaged},
		"differs by case":      {[]Record{&Creation{"W-1", markAt(2).Tip}}, fault.ErrDamaged},
		"path as a shard":      {[]Record{&Creation{"../x", markAt(2).Tip}}, fault.ErrDamaged},
		"cut without a reason": {[]Record{&Truncation{Shard: "w-1"}}, fault.ErrDamaged},
		"two intents":          {[]Record{cut, cut}, fault.ErrDamaged},
		"done with no intent":  {[]Record{cut, &Done{"w-1", 1}}, fault.ErrDamaged},
		"lower head":           {[]Record{&Head{"w-1", markAt(5), markAt(9).Tip}, &Head{"w-1", markAt(4), markAt(9).Tip}}, fault.ErrDamaged},
		"erasing past the tip": {[]Record{&Erasure{"w-1", markAt(2), []verdict.Range{{Last: 2}}, "why", nil}}, fault.ErrDamaged},
		"raised cut-off":       {[]Record{revoke, &KeyRevoke{Key: writer.Public(), Cutoffs: recut.Cutoffs}}, fault.ErrDamaged},
		"erasing the journal":  {[]Record{&Erasure{Shard: Shard, Reason: "why"}}, fault.ErrRefused},
		"last admin revoked":   {[]Record{&KeyRevoke{Key: admin.Public()}}, fault.ErrRefused},
		"revoked key re-added": {[]Record{revoke, grant(writer, Writer, "x")}, fault.ErrRefused},
		"writer promoted":      {[]Record{grant(writer, Admin)}, fault.ErrRefused},
		"successor is silent":  {[]Record{unsigned}, fault.ErrRefused},
		"cut-offs changed":     {[]Record{recut}, fault.ErrRefused},
		"rotation moved":       {[]Record{&Recovery{Shard: Shard}, rotation(s, writer, spare, nil)}, fault.ErrRefused},
		"retired admin":        {[]Record{rotation(s, admin, spare, nil), cut}, fault.ErrRefused},
		"unknown role":         {[]Record{grant(spare, "auditor")}, fault.ErrUnsupported},
		"unknown algorithm":    {[]Record{&KeyAdd{Key: spare.Public(), Algorithm: "ml-dsa", Role: Admin}}, fault.ErrUnsupported},
	} {
		s, last := sampleState(t), len(c.records)-1
		mustApply(t, s, admin, c.records[:last]...)
		if err := applyRecord(s, admin, c.records[last]); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestWhatIsNotUnderstoodIsUnsupported(t *testing.T) {
	for _, err := range []error{
		applyText(sampleState(t), admin, "later", []byte(`{}`)),
		applyText(sampleState(t), admin, "recovery", []byte(`{"shard":"w-1","later":1}`)),
		applyText(NewState(), admin, "identity", []byte(`{"format":2}`)),
	} {
		if !errors.Is(err, fault.ErrUnsupported) {
			t.Errorf("got %v", err)
		}
	}
	if err := applyRecord(NewState(), spare, genesis()); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("identity under another key: %v", err)
	}
}

func TestAuthorityFollowsRotationRevocationAndTruncation(t *testing.T) {
	s := sampleState(t)
	expect := func(key *keys.Private, shard string, want uint64) {
		t.Helper()
		if got, err := s.Authority(key.Public(), shard); got != want || (err == nil) != (want == math.MaxUint64) {
			t.Errorf("counts for %d entries of %s, want %d; error %v", got, shard, want, err)
		}
	}
	expect(writer, "w-2", math.MaxUint64)
	expect(writer, "other", 0)
	expect(spare, "w-1", 0)
	mustApply(t, s, admin, rotation(s, writer, spare, map[string]Mark{"w-1": markAt(8), "w-2": markAt(3)}))
	expect(writer, "w-1", 8)
	expect(writer, "w-3", 0)
	expect(spare, "w-3", math.MaxUint64)
	expect(spare, "other", 0)
	mustApply(t, s, admin, &KeyRevoke{Key: writer.Public(), Cutoffs: map[string]Mark{"w-1": markAt(6)}})
	expect(writer, "w-1", 6)
	expect(writer, "w-2", 0)
	mustApply(t, s, admin, &Truncation{"w-1", markAt(8), markAt(4), "why", nil})
	expect(writer, "w-1", 4)
	if claims := s.History("w-1").Claims; len(claims) != 2 || claims[1].Mark != markAt(4) || !claims[1].Vouches {
		t.Errorf("claims after the cut: %+v", claims)
	}
}

func TestLineageHoldsOnlyTheFirstKeysSuccessors(t *testing.T) {
	s := sampleState(t)
	mustApply(t, s, admin, rotation(s, admin, spare, nil))
	if got := s.Lineage(); !slices.Equal(got, []keys.Public{admin.Public(), spare.Public()}) {
		t.Errorf("got %v", got)
	}
}

func TestErasedRangesMatchASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var history History
	var erased [80]bool
	for range 500 {
		if first := random.Uint64N(70); random.IntN(4) == 0 {
			history.cutTo(first)
			clear(erased[first:])
		} else {
			last := first + random.Uint64N(6)
			history.Erased = seqs.Union(history.Erased, []verdict.Range{{First: first, Last: last}})
			copy(erased[first:last+1], slices.Repeat([]bool{true}, 6))
		}
		for seq, want := range erased {
			if history.IsErased(uint64(seq)) != want {
				t.Fatalf("seq %d in %v: want %v", seq, history.Erased, want)
			}
		}
	}
}

func snapshotOf(t testing.TB, s *State) []byte {
	t.Helper()
	text, err := s.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestEveryChangeToASnapshotShows(t *testing.T) {
	text := snapshotOf(t, sampleState(t))
	for i := range text {
		changed := slices.Clone(text)
		if changed[i] ^= 1; ParseSnapshot(changed) != nil || ParseSnapshot(text[:i]) != nil {
			t.Fatalf("byte %d went unnoticed", i)
		}
	}
}

// A record has the same effect on a replayed state, a clone and a snapshot, and
// none on the state that was cloned.
func FuzzApply(f *testing.F) {
	for _, r := range adminRecords(sampleState(f)) {
		content, _ := json.Marshal(r)
		f.Add(r.Type(), content, true)
	}
	f.Fuzz(func(t *testing.T, entryType string, content []byte, asAdmin bool) {
		signer, replayed := map[bool]*keys.Private{true: admin, false: writer}[asAdmin], sampleState(t)
		before := snapshotOf(t, replayed)
		clone, restored := replayed.Clone(), ParseSnapshot(before)
		cloneErr, restoredErr := applyText(clone, signer, entryType, content), applyText(restored, signer, entryType, content)
		if !slices.Equal(snapshotOf(t, replayed), before) {
			t.Fatal("a clone changed its source")
		}
		err := applyText(replayed, signer, entryType, content)
		if (err == nil) != (cloneErr == nil) || (err == nil) != (restoredErr == nil) || errors.Is(err, fault.ErrInvalid) {
			t.Fatalf("replayed: %v; clone: %v; snapshot: %v", err, cloneErr, restoredErr)
		}
		if want := snapshotOf(t, replayed); !slices.Equal(snapshotOf(t, clone), want) || !slices.Equal(snapshotOf(t, restored), want) {
			t.Fatal("the states differ")
		}
		if !asAdmin && !reflect.DeepEqual(replayed.Keys, sampleState(t).Keys) {
			t.Fatal("a writer changed the keys")
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(snapshotOf(f, sampleState(f))[len(snapshotHeader(nil))+1:])
	f.Fuzz(func(t *testing.T, text []byte) {
		if s := ParseSnapshot(slices.Concat(snapshotHeader(text), []byte("\n"), text)); s != nil {
			for _, name := range s.Shards() {
				if objects.CheckShardName(name) != nil || len(s.Lineage()) > len(s.Keys) {
					t.Fatalf("shard %q, lineage %v", name, s.Lineage())
				}
			}
		}
	})
}
