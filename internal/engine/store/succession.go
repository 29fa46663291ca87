package store

import (
	"strconv"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// SessionShard is where recorders write unless they are told otherwise. Once it is
// closed they go on in "sessions-2", then "sessions-3", and so on.
const SessionShard = "sessions"

// Stage is one shard of a [Store.Succession].
type Stage struct {
	Shard string
	// Closed means draining or sealed.
	Closed, Draining, Pruned bool
	// Size is how many entries a closed shard has at least.
	Size uint64
}

// Succession returns the shards that a name stands for, oldest first. New entries
// go to the last. Only [SessionShard] has successors, so any other name stands for
// itself, closed or not.
func (s *View) Succession(shard string) ([]Stage, error) {
	r, err := s.quickJournal()
	if err != nil {
		return nil, err
	}
	return s.successionIn(r.State, shard)
}

// SessionShards returns the names of [SessionShard] and its successors, oldest first.
// The last may have no entries yet.
func SessionShards(r Reader) (names []string, err error) {
	s := r.Reader()
	if s == nil {
		return []string{SessionShard}, nil
	}
	stages, err := s.Succession(SessionShard)
	for _, stage := range stages {
		names = append(names, stage.Shard)
	}
	return names, err
}

func (s *View) successionIn(state *journal.State, shard string) (stages []Stage, err error) {
	for name := shard; ; name = successor(len(stages)) {
		known := state.Shard(name)
		stage := Stage{Shard: name, Closed: known.Phase != "", Draining: known.Phase == journal.Draining, Size: known.Reached.Size}
		if stage.Pruned, err = s.prunedAway(known); err != nil {
			return nil, err
		}
		if stages = append(stages, stage); !stage.Closed || shard != SessionShard {
			return stages, nil
		}
	}
}

// successor returns the name of the shard that follows so many closed ones.
func successor(closed int) string { return SessionShard + "-" + strconv.Itoa(closed+1) }

// recordClosing journals the record that closes a shard. If recorders write there,
// the same commit lets their keys write where they will go on.
func (s *Store) recordClosing(a adminTail, closing journal.Record) (objects.ID, error) {
	var grants []journal.Record
	ids, err := s.record(a.key, func(state *journal.State) (_ []journal.Record, err error) {
		grants, err = s.successorGrants(state, a.shard)
		return append([]journal.Record{closing}, grants...), err
	})
	if err != nil {
		return objects.ID{}, err
	}
	for _, record := range grants {
		grant := record.(*journal.KeyAdd)
		s.notify("the key of %q may now write %s, where its recorders go on", grant.Agent, grant.Shards[0])
	}
	return ids[0], nil
}

func (s *Store) successorGrants(state *journal.State, shard string) (grants []journal.Record, err error) {
	stages, err := s.successionIn(state, SessionShard)
	if err != nil || stages[len(stages)-1].Shard != shard {
		return nil, err
	}
	closed := len(stages)
	for state.Shard(successor(closed)).Phase != "" {
		closed++
	}
	next := successor(closed)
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
