package view_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/seal"
)

func TestPickGivesExactlyTheSeqsAsked(t *testing.T) {
	l, random := enginetest.NewRig(t), rand.New(rand.NewPCG(3, 3))
	for range 12 {
		_, err := l.Append("s", make([]store.Event, 10)...)
		l.Ok(err)
	}
	for size := range 40 {
		var want, got []uint64
		for _, seq := range slices.Sorted(slices.Values(random.Perm(120)[:size])) {
			want = append(want, uint64(seq))
		}
		for r, err := range verify.Pick(l.Store, "s", want) {
			l.Ok(err)
			got = append(got, r.Seq)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

// Whatever the indexes skip and the merge holds back, a query gives what a plain filter gives.
func TestQueriesAgreeWithAPlainFilter(t *testing.T) {
	l, random, epoch := enginetest.NewRig(t), rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 0)
	for n := 0; n < 240; {
		events := make([]store.Event, 1+random.IntN(9))
		for i := range events {
			n++
			events[i] = store.Event{SessionID: fmt.Sprint(n / 25), Time: epoch.Add(time.Duration(n) * time.Second), Body: store.Text(fmt.Append(nil, "n", n))}
		}
		_, err := l.Append(fmt.Sprint("s", random.IntN(3)), events...)
		l.Ok(err)
	}
	all := slices.Concat(l.Collect("s0", chain.Query{}), l.Collect("s1", chain.Query{}), l.Collect("s2", chain.Query{}))
	slices.SortFunc(all, func(a, b *objects.Record) int { return a.Time.Compare(b.Time) })
	for range 150 {
		shard, q := []string{"", "s0", "s1"}[random.IntN(3)], chain.Query{NewestFirst: random.IntN(2) == 0, Last: max(0, random.IntN(60)-30)}
		switch at := epoch.Add(time.Duration(random.IntN(250)) * time.Second); random.IntN(5) {
		case 0:
			q.Session = fmt.Sprint(random.IntN(11))
		case 1:
			q.Since, q.Until = at, at.Add(40*time.Second)
		case 2:
			q.Grep = fmt.Sprint("n", random.IntN(30))
		case 3:
			q.From, q.To = random.Uint64N(40), random.Uint64N(90)
		}
		want := slices.DeleteFunc(slices.Clone(all), func(r *objects.Record) bool { return !q.Matches(r) || shard != "" && r.Shard != shard })
		if q.Last > 0 {
			want = want[max(0, len(want)-q.Last):]
		}
		if q.NewestFirst {
			slices.Reverse(want)
		}
		if got := l.Collect(shard, q); !slices.EqualFunc(got, want, func(a, b *objects.Record) bool { return a.ID == b.ID }) {
			t.Fatalf("shard %q, %+v: %d records, want %d", shard, q, len(got), len(want))
		}
	}
}

func TestEveryIDResolvesWithOrWithoutIndexes(t *testing.T) {
	l := enginetest.OpenRig(t, enginetest.ElevenEntries(t).FS)
	aka := objects.Sum([]byte("elsewhere"))
	first := l.Collect("s", chain.Query{})[0].ID
	_, err := l.Append("s", store.Event{Body: objects.Body{Aka: aka.String()[3:]}}, store.Event{Body: objects.Body{Aka: first.String()}}, store.Event{}, store.Event{})
	l.Ok(err)
	l.Add("s", "closes the pack")
	for _, change := range []func([]byte) []byte{slices.Clone[[]byte], func(b []byte) []byte { clear(b[36:]); return b }, func([]byte) []byte { return nil }} {
		l.Ok(disk.Walk(l.FS, chain.PacksDir, func(name string, _ int64) error {
			if strings.HasSuffix(name, ".idx") {
				l.Edit(name, change)
			}
			return nil
		}))
		for _, want := range l.Collect("s", chain.Query{}) {
			for _, rev := range []string{want.ID.String(), want.ID.Short()[:9], fmt.Sprint("s@", want.Seq), fmt.Sprint("s~", 15-want.Seq)} {
				if got, err := l.Resolve(rev); err != nil || got.ID != want.ID {
					t.Fatalf("%s: %v", rev, err)
				}
			}
			if body, err := l.Reader().Object(want.BodyID.String()); err != nil || body.Kind != "body" {
				t.Fatalf("the body of %d: %v", want.Seq, err)
			}
		}
		if got, err := l.Resolve(aka.String()); err != nil || got.Seq != 11 {
			t.Fatalf("the aka: %v", err)
		}
		if _, err := l.Resolve(objects.Sum(nil).String()); !errors.Is(err, fault.ErrNotFound) {
			t.Fatalf("an unknown ID: %v", err)
		}
	}
}

// Before each of a reader's operations in turn, another process does all its work.
func TestAReaderGetsNoFalseAlarmBesideAWriter(t *testing.T) {
	start := enginetest.ElevenEntries(t)
	for name, work := range map[string]func(enginetest.Rig){
		"closing packs": func(l enginetest.Rig) {
			for range 6 {
				l.Add("s", "more")
			}
		},
		"gc": func(l enginetest.Rig) {
			_, err := upkeep.GC(t.Context(), l.Store, nil)
			l.Ok(err)
		},
		"a rotation": func(l enginetest.Rig) {
			s, err := store.OpenFS(l.FS, store.Options{Key: enginetest.RigOptions.Key, KeyDir: l.Options.KeyDir})
			l.Ok(err)
			_, _, err = s.RotateKey(t.Context(), "", "")
			l.Ok(err)
			l.Options.Key = nil
			l.Add("s", "under the new key")
		},
		"an erasure": func(l enginetest.Rig) {
			l.Ok(enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@5", "s@9"}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keyDir := t.TempDir()
			for k, struck := 1, true; struck; k++ {
				fs, seen := start.FS.Clone(), 0
				reader := enginetest.OpenRig(t, fs.With(func(crashfs.Op) error {
					if seen++; seen == k {
						other := enginetest.OpenRig(t, fs)
						other.Options.KeyDir = keyDir
						work(other)
					}
					return nil
				}))
				if r, n := reader.Sound("s"), len(reader.Collect("s", chain.Query{NewestFirst: true})); r.Verified < 11 || n < 11 {
					t.Fatalf("before operation %d: %d verified, %d read", k, r.Verified, n)
				}
				struck = seen >= k
			}
		})
	}
}

func TestTheLastOfManyShardsAreTheEndOfTheirMerge(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	fs := enginetest.NewRig(t).FS
	l := enginetest.OpenMarked(t, fs, t.TempDir(), false)
	for range 150 { // with ties, and clocks that go back
		_, err := l.Append(fmt.Sprint("s", random.IntN(40)), store.Event{Time: time.Unix(1e9+random.Int64N(30), 0)})
		l.Ok(err)
	}
	all := l.Collect("", chain.Query{NewestFirst: true})
	for _, n := range []int{1, 2, 7, 20, 39} {
		if got := l.Collect("", chain.Query{Last: n, NewestFirst: true}); !slices.EqualFunc(got, all[:n], func(a, b *objects.Record) bool { return a.ID == b.ID }) {
			t.Errorf("the last %d differ", n)
		}
	}
	// A shard whose end cannot be read might be the newest.
	oldest := all[len(all)-1].Shard
	l.Edit(pin.Path(oldest), func(text []byte) []byte {
		return (&pin.Line{Size: 99, Tip: all[0].ID, Time: all[0].Time, Action: pin.Append}).Encode(text)
	})
	var damage error
	for _, err := range l.Log("", chain.Query{Last: 1}) {
		damage = cmp.Or(damage, err)
	}
	if !errors.Is(damage, fault.ErrDamaged) {
		t.Errorf("got %v", damage)
	}
}
