package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

func TestRandomOperationsMatchTheModel(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, random := enginetest.SweptRepo(t), rand.New(rand.NewPCG(seed, 0))
			handles := []*store.Store{r.Open(t), r.Open(t)}
			for range 40 {
				if random.IntN(8) == 0 {
					r = r.On(r.FS.PowerCut(0.5, random.Uint64()))
					handles = []*store.Store{r.Open(t), r.Open(t)}
				}
				storetest.Check(t, enginetest.RandomOperation(t, r, handles[random.IntN(2)], random))
				for shard, want := range r.Acked {
					var got []objects.ID
					for record, err := range handles[random.IntN(2)].Log(shard, chain.Query{}) {
						storetest.Check(t, err)
						got = append(got, record.ID)
					}
					if !slices.Equal(got, want) {
						t.Fatalf("shard %s holds %d entries that are not the model's %d", shard, len(got), len(want))
					}
				}
			}
			r.MustBeSound(t)
		})
	}
}

func TestChangesOfOneCommit(t *testing.T) {
	r := enginetest.SweptRepo(t)
	var log crashfs.Log
	s := r.On(r.FS.With(log.Record)).Open(t)
	defer s.Close()
	storetest.Check(t, r.Append(s, "a", 1))
	storetest.Check(t, r.Append(s, "a", 1))
	log.Take()
	storetest.Check(t, r.Append(s, "a", 1))
	changes := slices.DeleteFunc(log.Take(), func(op crashfs.Op) bool { return !op.Changes() })
	const want = "[write packs/a/open.pack sync packs/a/open.pack write pins/a write refs/a]"
	if got := fmt.Sprint(changes); got != want {
		t.Errorf("a commit does %s, want %s", got, want)
	}
}

func TestCrashInInit(t *testing.T) {
	t.Parallel()
	options := store.InitOptions{Options: store.Options{Key: keys.Generate()}}
	crashfs.Sweep[*store.Store]{
		Start: crashfs.New(),
		Run:   func(fsys *crashfs.FS) (*store.Store, error) { return store.InitFS(fsys, options) },
		Check: func(t testing.TB, fsys *crashfs.FS, outcome crashfs.Outcome[*store.Store]) {
			// A second init finishes the first, or finds it finished.
			if _, err := store.InitFS(fsys, options); !errors.Is(err, fault.ErrRefused) && (err != nil || outcome.Err == nil) {
				t.Fatalf("the second init returned %v", err)
			}
			r := (&storetest.Repo{Options: options.Options, Root: options.Key.Public()}).On(fsys)
			r.Fill(t, "a", 1)
			r.On(fsys.PowerCut(0, 0)).MustBeSound(t)
		},
	}.Test(t)
}

func TestWriterKeyIsRefusedAnAdminsWork(t *testing.T) {
	r := enginetest.SweptRepo(t, 2)
	admin, key := r.Open(t), keys.Generate()
	defer admin.Close()
	_, _, err := admin.AddKey(store.KeyGrant{Key: key.Public(), Agent: "bot", Role: journal.Writer, Shards: []string{"a"}})
	storetest.Check(t, err)
	r.Options.Key = key
	s := r.Open(t)
	defer s.Close()
	_, _, add := s.AddKey(store.KeyGrant{Agent: "other", Role: journal.Admin})
	_, _, rotate := s.RotateKey(t.Context(), "admin", "test")
	_, revoke := s.RevokeKey(t.Context(), "admin", "test")
	_, cut := upkeep.UpdateRef(t.Context(), s, "a", "a@0", upkeep.Truncation{Allow: true, Reason: "test"})
	for work, err := range map[string]error{"add": add, "rotate": rotate, "revoke": revoke, "cut": cut, "another shard": r.Append(s, "b", 1)} {
		if !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%s: %v, want a refusal", work, err)
		}
	}
	r.MustBeSound(t)
}
