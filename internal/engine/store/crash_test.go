package store_test

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
)

func appendTwice(r *storetest.Repo, s *store.Store) error {
	if err := r.Append(s, "a", 2); err != nil {
		return err
	}
	return r.Append(s, "a", 1)
}

func TestCrashInNewShard(t *testing.T) { enginetest.SweptRepo(t).Sweep(t, "a", appendTwice) }

func TestCrashInAppend(t *testing.T) { enginetest.SweptRepo(t, 1).Sweep(t, "a", appendTwice) }

func TestCrashInPackClosing(t *testing.T) {
	enginetest.SweptRepo(t, 1, 1, 1, 1).Sweep(t, "a", appendTwice)
}

func TestCrashInAttachment(t *testing.T) {
	enginetest.SweptRepo(t, 1).Sweep(t, "a", func(r *storetest.Repo, s *store.Store) error {
		blob, err := s.PutBlob("note.txt", strings.NewReader("attached"))
		if err != nil {
			return err
		}
		return r.Append(s, "a", 1, blob)
	})
}

func TestCrashInGC(t *testing.T) {
	enginetest.SweptRepo(t, 1, 1, 1, 1, 1, 1, 1).Sweep(t, "a", func(_ *storetest.Repo, s *store.Store) error {
		_, err := upkeep.GC(context.Background(), s, nil)
		return err
	})
}

func TestCrashInTruncation(t *testing.T) {
	r := enginetest.SweptRepo(t, 1, 1, 1, 1, 1, 1, 1)
	r.Acked["a"] = r.Acked["a"][:2]
	r.Sweep(t, "a", func(_ *storetest.Repo, s *store.Store) error {
		_, err := upkeep.UpdateRef(context.Background(), s, "a", "a@1", upkeep.Truncation{Allow: true, Reason: "test"})
		return err
	})
}

func TestCrashInRecovery(t *testing.T) {
	r := enginetest.SweptRepo(t, 1)
	before := r.FS.Files()
	r.Fill(t, "a", 1)
	// One whole commit past the pin, and then a torn one.
	const name = "packs/a/open.pack"
	pack := r.FS.Files()[name]
	storetest.Overwrite(t, r.FS, name, append(bytes.Clone(pack), pack[len(before[name]):][:100]...))
	storetest.Overwrite(t, r.FS, "pins/a", before["pins/a"])
	storetest.Overwrite(t, r.FS, "refs/a", before["refs/a"])
	r.On(r.FS.PowerCut(1, 0)).Sweep(t, "a", func(r *storetest.Repo, s *store.Store) error { return r.Append(s, "a", 1) })
}

func TestCrashInRotation(t *testing.T) {
	enginetest.SweptRepo(t, 1).Sweep(t, "a", func(_ *storetest.Repo, s *store.Store) error {
		_, _, err := s.RotateKey(context.Background(), "", "test")
		return err
	})
}

func TestCrashInRevocation(t *testing.T) {
	r := enginetest.SweptRepo(t)
	admin, key := r.Open(t), keys.Generate()
	_, _, err := admin.AddKey(store.KeyGrant{Key: key.Public(), Agent: "bot", Role: journal.Writer, Shards: []string{"a"}})
	storetest.Check(t, err)
	storetest.Check(t, admin.Close())
	writer := r.On(r.FS)
	writer.Options.Key = key
	writer.Fill(t, "a", 2)
	r.Acked = writer.Acked
	r.Sweep(t, "a", func(_ *storetest.Repo, s *store.Store) error {
		_, err := s.RevokeKey(context.Background(), "bot", "test")
		return err
	})
}
