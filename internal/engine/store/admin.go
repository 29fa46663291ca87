package store

import (
	"cmp"
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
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

// SettleAsAdmin finds an admin's key, and finishes what is pending on a shard. The caller holds its lock.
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
