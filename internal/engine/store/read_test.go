package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/objects"
)

func (l rig) collect(shard string, q Query) (records []*objects.Record) {
	l.t.Helper()
	for r, err := range l.Log(shard, q) {
		l.ok(err)
		records = append(records, r)
	}
	return records
}

func TestPickGivesExactlyTheSeqsAsked(t *testing.T) {
	l, random := newRig(t), rand.New(rand.NewPCG(3, 3))
	for range 12 {
		_, err := l.Append("s", make([]Event, 10)...)
		l.ok(err)
	}
	for size := range 40 {
		var want, got []uint64
		for _, seq := range slices.Sorted(slices.Values(random.Perm(120)[:size])) {
			want = append(want, uint64(seq))
		}
		for r, err := range Pick(l.Store, "s", want) {
			l.ok(err)
			got = append(got, r.Seq)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

// Whatever the indexes skip and the merge holds back, a query gives what a plain filter gives.
func TestQueriesAgreeWithAPlainFilter(t *testing.T) {
	l, random, epoch := newRig(t), rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 0)
	for n := 0; n < 240; {
		events := make([]Event, 1+random.IntN(9))
		for i := range events {
			n++
			events[i] = Event{SessionID: fmt.Sprint(n / 25), Time: epoch.Add(time.Duration(n) * time.Second), Body: Text(fmt.Append(nil, "n", n))}
		}
		_, err := l.Append(fmt.Sprint("s", random.IntN(3)), events...)
		l.ok(err)
	}
	all := slices.Concat(l.collect("s0", Query{}), l.collect("s1", Query{}), l.collect("s2", Query{}))
	slices.SortFunc(all, func(a, b *objects.Record) int { return a.Time.Compare(b.Time) })
	for range 150 {
		shard, q := []string{"", "s0", "s1"}[random.IntN(3)], Query{NewestFirst: random.IntN(2) == 0, Last: max(0, random.IntN(60)-30)}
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
		if got := l.collect(shard, q); !slices.EqualFunc(got, want, func(a, b *objects.Record) bool { return a.ID == b.ID }) {
			t.Fatalf("shard %q, %+v: %d records, want %d", shard, q, len(got), len(want))
		}
	}
}

func TestEveryIDResolvesWithOrWithoutIndexes(t *testing.T) {
	l := openRig(t, elevenEntries(t).fs)
	aka := objects.Sum([]byte("elsewhere"))
	first := l.collect("s", Query{})[0].ID
	_, err := l.Append("s", Event{Body: objects.Body{Aka: aka.String()[3:]}}, Event{Body: objects.Body{Aka: first.String()}}, Event{}, Event{})
	l.ok(err)
	l.add("s", "closes the pack")
	for _, change := range []func([]byte) []byte{slices.Clone[[]byte], func(b []byte) []byte { clear(b[36:]); return b }, func([]byte) []byte { return nil }} {
		l.ok(disk.Walk(l.fs, packsDir, func(name string, _ int64) error {
			if strings.HasSuffix(name, ".idx") {
				l.edit(name, change)
			}
			return nil
		}))
		for _, want := range l.collect("s", Query{}) {
			for _, rev := range []string{want.ID.String(), want.ID.Short()[:9], fmt.Sprint("s@", want.Seq), fmt.Sprint("s~", 15-want.Seq)} {
				if got, err := l.Resolve(rev); err != nil || got.ID != want.ID {
					t.Fatalf("%s: %v", rev, err)
				}
			}
			if body, err := l.Object(want.BodyID.String()); err != nil || body.Kind != "body" {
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
	start := elevenEntries(t)
	for name, work := range map[string]func(rig){
		"closing packs": func(l rig) {
			for range 6 {
				l.add("s", "more")
			}
		},
		"gc": func(l rig) {
			_, err := l.GC(t.Context(), nil)
			l.ok(err)
		},
		"a rotation": func(l rig) {
			s, err := OpenFS(l.fs, Options{Key: rigOptions.Key, KeyDir: l.options.KeyDir})
			l.ok(err)
			_, _, err = s.RotateKey(t.Context(), "", "")
			l.ok(err)
			l.options.Key = nil
			l.add("s", "under the new key")
		},
		"an erasure": func(l rig) { l.ok(erase(l.Store, Selection{Revs: []string{"s@5", "s@9"}})) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keyDir := t.TempDir()
			for k, struck := 1, true; struck; k++ {
				fs, seen := start.fs.Clone(), 0
				reader := openRig(t, fs.With(func(crashfs.Op) error {
					if seen++; seen == k {
						other := openRig(t, fs)
						other.options.KeyDir = keyDir
						work(other)
					}
					return nil
				}))
				if r, n := reader.sound("s"), len(reader.collect("s", Query{NewestFirst: true})); r.Verified < 11 || n < 11 {
					t.Fatalf("before operation %d: %d verified, %d read", k, r.Verified, n)
				}
				struck = seen >= k
			}
		})
	}
}
