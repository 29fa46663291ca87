package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

// A stream encodes its next commit before it knows what will come between.
func TestAStreamFollowsWhatComesBetweenItsCommits(t *testing.T) {
	const lines = 64
	var input strings.Builder
	for i := range lines {
		fmt.Fprintf(&input, "[%d,%q]\n", i, strings.Repeat("x", 200<<10))
	}
	for name, between := range map[string]func(*storetest.Repo, *store.Store) error{
		"nothing":        func(*storetest.Repo, *store.Store) error { return nil },
		"another writer": func(r *storetest.Repo, other *store.Store) error { return r.Append(other, "a", 1) },
		"a new key": func(_ *storetest.Repo, other *store.Store) error {
			_, _, err := other.RotateKey(t.Context(), "", "test")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := storetest.New(t)
			r.Options.PackLimit, r.Options.FrameLimit = 0, 0
			s, other := r.Open(t), r.Open(t)
			defer s.Close()
			defer other.Close()
			commits := 0
			stored, err := s.AppendLines(t.Context(), "a", strings.NewReader(input.String()), store.Event{Type: "line"}, func(ids []objects.ID) error {
				r.Acked["a"], commits = append(r.Acked["a"], ids...), commits+1
				return between(r, other)
			})
			if err != nil || stored != lines || commits < 3 {
				t.Fatalf("%d stored in %d commits: %v", stored, commits, err)
			}
			r.MustBeSound(t)
			for i, record := range storetest.Collect(t, s.Log("a", chain.Query{Types: []string{"line"}})) {
				if !strings.HasPrefix(string(record.Content), fmt.Sprintf("[%d,", i)) {
					t.Fatalf("line %d is %.10s", i, record.Content)
				}
			}
		})
	}
}

func TestABulkWriteToANewShardIsNotRewritten(t *testing.T) {
	t.Parallel()
	r := storetest.New(t)
	r.Options.PackLimit, r.Options.FrameLimit = 0, 16<<10
	var rewritten []string
	s := r.On(r.FS.With(func(op crashfs.Op) error {
		if strings.HasPrefix(op.Path, "tmp/") && strings.HasSuffix(op.To, ".pack") {
			rewritten = append(rewritten, op.To)
		}
		return nil
	})).Open(t)
	defer s.Close()
	_, err := s.AppendLines(t.Context(), "a", strings.NewReader(strings.Repeat("1\n", 5000)), store.Event{}, nil)
	storetest.Check(t, err)
	listed, err := s.Files().ListPacks("a")
	if err != nil || len(listed.Closed) != 1 || len(rewritten) > 0 {
		t.Errorf("packs %v, rewritten %v: %v", listed, rewritten, err)
	}
}

func TestVeryLargeBodiesAmongSmallOnes(t *testing.T) {
	t.Parallel()
	s := storetest.InMemory(t)
	large := store.Text([]byte(strings.Repeat("large ", 200<<10)))
	linked := func(body objects.Body) store.Event {
		return store.Event{Body: body, Links: make([]objects.ID, 1), LinksBack: []int{1}}
	}
	events := []store.Event{{Body: store.Text([]byte("first"))}, linked(large), linked(large), linked(store.Text([]byte("last")))}
	_, err := s.Append("a", events...)
	storetest.Check(t, err)
	records := storetest.Collect(t, s.Log("a", chain.Query{}))
	for i, event := range events {
		if string(records[i].Content) != string(event.Content) {
			t.Errorf("entry %d has %.20s", i, records[i].Content)
		}
	}
}
