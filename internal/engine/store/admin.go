package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// AdminTail is a recovered shard in an admin's hands.
type AdminTail struct {
	*Tail
	// State has its history.
	State *journal.State
	Key   *keys.Private
}

// AsAdmin runs work on a shard that exists, under its lock, once nothing is pending on it.
func (s *Store) AsAdmin(how access, shard, what string, work func(AdminTail) error) error {
	if err := objects.CheckShardName(shard); err != nil {
		return err
	}
	if objects.Reserved(shard) {
		return fault.Refused("%s does not apply to the reserved shard %q", what, shard)
	}
	return s.Locked(how, shard, func() (err error) {
		var a AdminTail
		if a.State, a.Key, err = s.SettleAsAdmin(shard, what); err != nil {
			return err
		}
		if a.Tail, err = s.LoadTail(a.State, shard); err != nil {
			return err
		}
		defer a.Close()
		if a.State, err = s.WritersJournal(s.reader.FullJournal); err != nil {
			return err
		}
		if a.At.Size == 0 && a.State.Shard(shard).Truncations == 0 {
			return view.NoSuchShard(shard)
		}
		return work(a)
	})
}

func (s *Store) SettleAsAdmin(shard, what string) (state *journal.State, key *keys.Private, err error) {
	if state, err = s.WritersJournal(s.reader.FullJournal); err != nil {
		return nil, nil, err
	}
	if key, err = s.Admin(state, what); err != nil || state.Shard(shard).Pending.Type == "" {
		return state, key, err
	}
	if _, err = s.FinishIntent(shard); err == nil {
		state, err = s.WritersJournal(s.reader.FullJournal)
	}
	return state, key, err
}

// Drain lets a shard take only results of open intents and session ends, and
// returns the ID of the journal's record.
func (s *Store) Drain(shard, reason string) (id objects.ID, err error) {
	if err := CheckReason(reason); err != nil {
		return id, err
	}
	err = s.AsAdmin(Shared, shard, "draining", func(a AdminTail) error {
		id, err = s.recordClosing(a, &journal.Drain{Shard: shard, Mark: a.At, Reason: reason})
		return err
	})
	return id, err
}

// Seal verifies a shard and its attachments, and journals its tombstone. A shard
// that is sealed already keeps the one it has.
func (s *Store) Seal(ctx context.Context, shard, reason string, progress func(done, total uint64)) error {
	if err := CheckReason(reason); err != nil {
		return err
	}
	return s.AsAdmin(Shared, shard, "sealing", func(a AdminTail) error {
		if sealed := a.State.Shard(shard).Phase.Reached(journal.Sealed); sealed && a.PackSize > 0 {
			return a.ClosePack() // a backup has brought it back, and an archive holds only closed ones
		} else if sealed {
			return nil
		}
		if a.At.Size == 0 {
			return fault.Refused("shard %q has no entries to seal", shard)
		}
		manifest, err := s.manifestOf(ctx, a, progress)
		if err != nil {
			return err
		}
		if manifest.Reason = reason; a.PackSize > 0 {
			if err := a.ClosePack(); err != nil {
				return err
			}
		}
		_, err = s.recordClosing(a, manifest)
		return err
	})
}

func (s *Store) manifestOf(ctx context.Context, a AdminTail, progress func(done, total uint64)) (*journal.Seal, error) {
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
	c, _, err := s.reader.CheckMarkedShard(ctx, a.State, a.Shard, hooks, s.reader.Recollect(a.Shard).Tips[a.Shard])
	if err != nil {
		return nil, err
	}
	if err := chain.AsError(c.Result); err != nil {
		return nil, err
	}
	manifest.Root, manifest.Blobs = tree.Root(), chain.SortedIDs(blobs)
	for _, id := range manifest.Blobs {
		if _, err := s.reader.CheckBlob(id); err != nil {
			return nil, fmt.Errorf("shard %q cannot be sealed: %w", a.Shard, err)
		}
	}
	return manifest, nil
}

// refuseIfSealed is checked before a writer looks at the shard's files.
func refuseIfSealed(known journal.ShardState) error {
	if known.Phase.Reached(journal.Sealed) {
		return fault.Refused("shard %q is sealed and takes no more entries", known.Name).WithHint("append to a new shard")
	}
	return nil
}

// admitDraining refuses all but session ends and the results of open intents.
// answered holds the intents that the same commit has closed already.
func (s *Store) admitDraining(shard string, d *draft, answered map[objects.ID]bool) error {
	refusal := fault.Refused("shard %q is draining: it takes only results of open intents, and session ends", shard).
		WithHint("append to a new shard")
	if d.entry.Type == shape.TypeEnd {
		return nil
	}
	result := &objects.Record{Entry: d.entry, Body: objects.Body{Content: jsonx.Member(d.body, "content")}}
	id, ok := shape.IntentOf(result)
	if !ok || answered[id] {
		return refusal
	}
	intent, err := s.reader.ResolveIn(shard, id.String())
	if errors.Is(err, fault.ErrNotFound) || err == nil && intent.Type != shape.TypeIntent {
		return refusal
	} else if err != nil {
		return err
	}
	for _, err := range s.Log(shard, chain.Query{From: intent.Seq, Types: []string{shape.TypeResult}, Match: func(r *objects.Record) bool { return shape.Closed(r) == id }}) {
		return cmp.Or(err, error(refusal))
	}
	answered[id] = shape.Closed(result) == id
	return nil
}

// recordClosing journals the record that closes a shard. If recorders write there,
// the same commit lets their keys write where they will go on.
func (s *Store) recordClosing(a AdminTail, closing journal.Record) (objects.ID, error) {
	var grants []journal.Record
	ids, err := s.Record(a.Key, func(state *journal.State) (_ []journal.Record, err error) {
		grants, err = s.successorGrants(state, a.Shard)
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

func (s *Store) successorGrants(state *journal.State, shard string) (grants []journal.Record, err error) {
	stages, err := s.reader.SuccessionIn(state, view.SessionShard)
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
