package seal

import (
	"context"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Drain lets a shard take only results of open intents and session ends, and
// returns the ID of the journal's record. The reason may be empty.
func Drain(r *repo.Repo, shard, reason string) (id objects.ID, err error) {
	s := (*store.Store)(r)
	if err := store.CheckReason(reason); err != nil {
		return id, err
	}
	err = s.AsAdmin(store.Shared, shard, "draining", func(a store.AdminTail) error {
		id, err = recordClosing(s, a, &journal.Drain{Shard: shard, Mark: a.At, Reason: reason})
		return err
	})
	return id, err
}

// closeForGood verifies a shard and its attachments, and journals its tombstone. A shard
// that is sealed already keeps the one it has.
func closeForGood(ctx context.Context, s *store.Store, shard, reason string, progress func(done, total uint64)) error {
	if err := store.CheckReason(reason); err != nil {
		return err
	}
	return s.AsAdmin(store.Shared, shard, "sealing", func(a store.AdminTail) error {
		if sealed := a.State.Shard(shard).Phase.Reached(journal.Sealed); sealed && a.PackSize > 0 {
			return a.ClosePack() // a backup has brought it back, and an archive holds only closed ones
		} else if sealed {
			return nil
		}
		if a.At.Size == 0 {
			return fault.Refused("shard %q has no entries to seal", shard)
		}
		manifest, err := manifestOf(ctx, s, a, progress)
		if err != nil {
			return err
		}
		if manifest.Reason = reason; a.PackSize > 0 {
			if err := a.ClosePack(); err != nil {
				return err
			}
		}
		_, err = recordClosing(s, a, manifest)
		return err
	})
}

func manifestOf(ctx context.Context, s *store.Store, a store.AdminTail, progress func(done, total uint64)) (*journal.Seal, error) {
	manifest := &journal.Seal{Shard: a.Shard, Mark: a.At}
	var tree merkle.Tree
	blobs := map[objects.ID]bool{}
	hooks := chain.Hooks{Visit: func(r *objects.Record) error {
		if r.Seq == 0 {
			manifest.First, manifest.FirstTime = r.ID, r.Time
		}
		manifest.LastTime = r.Time
		tree.Add(r.ID)
		for _, blob := range r.Blobs {
			blobs[blob.ID] = true
		}
		return nil
	}}
	if done := uint64(0); progress != nil {
		hooks.Progress = func(entries uint64) { done += entries; progress(done, a.At.Size) }
	}
	// A prune would take with it the entries that show a fork from the mark.
	c, _, err := s.Reader().CheckMarkedShard(ctx, a.State, a.Shard, hooks, s.Reader().Recollect(a.Shard).Tips[a.Shard])
	if err != nil {
		return nil, err
	}
	if err := chain.AsError(c.Result); err != nil {
		return nil, err
	}
	manifest.Root, manifest.Blobs = tree.Root(), chain.SortedIDs(blobs)
	for _, id := range manifest.Blobs {
		if _, err := s.Reader().CheckBlob(id); err != nil {
			return nil, fmt.Errorf("shard %q cannot be sealed: %w", a.Shard, err)
		}
	}
	return manifest, nil
}

// recordClosing journals the record that closes a shard. If recorders write there,
// the same commit lets their keys write where they will go on.
func recordClosing(s *store.Store, a store.AdminTail, closing journal.Record) (objects.ID, error) {
	var grants []journal.Record
	ids, err := s.Record(a.Key, func(state *journal.State) (_ []journal.Record, err error) {
		grants, err = successorGrants(s, state, a.Shard)
		return append([]journal.Record{closing}, grants...), err
	})
	if err != nil {
		return objects.ID{}, err
	}
	for _, record := range grants {
		grant := record.(*journal.KeyAdd)
		s.Notify("the key of %q may now write %s, where its recorders go on", grant.Agent, grant.Shards[0])
	}
	return ids[0], nil
}

func successorGrants(s *store.Store, state *journal.State, shard string) (grants []journal.Record, err error) {
	stages, err := s.Reader().SuccessionIn(state, view.SessionShard)
	if err != nil || stages[len(stages)-1].Shard != shard {
		return nil, err
	}
	closed := len(stages)
	for state.Shard(view.Successor(closed)).Phase != "" {
		closed++
	}
	next := view.Successor(closed)
	for _, key := range state.Keys {
		if key.Status != journal.Active || !key.Covers(shard) || key.Covers(next) {
			continue
		}
		if !state.Shard(next).First.IsZero() {
			return nil, fault.Refused("recorders would go on in %q, which is in use and which the key of %q may not write", next, key.Agent).
				WithHint("let it with: dsm key add %s --agent %s --shard %s", key.Public, text.Shell(key.Agent), next)
		}
		grants = append(grants, &journal.KeyAdd{Key: key.Public, Algorithm: journal.Algorithm, Agent: key.Agent, Role: key.Role, Shards: []string{next}})
	}
	return grants, nil
}
