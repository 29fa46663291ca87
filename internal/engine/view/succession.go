package view

import (
	"strconv"

	"github.com/dsmlog/dsm/internal/format/journal"
)

// SessionShard is where recorders write unless they are told otherwise. Once it is
// closed they go on in "sessions-2", then "sessions-3", and so on.
const SessionShard = "sessions"

// Stage is one shard of a [View.Succession].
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
func (v *View) Succession(shard string) ([]Stage, error) {
	r, err := v.QuickJournal()
	if err != nil {
		return nil, err
	}
	return v.SuccessionIn(r.State, shard)
}

// SuccessionIn is [View.Succession] under a given state.
func (v *View) SuccessionIn(state *journal.State, shard string) (stages []Stage, err error) {
	for name := shard; ; name = Successor(len(stages)) {
		known := state.Shard(name)
		stage := Stage{Shard: name, Closed: known.Phase != "", Draining: known.Phase == journal.Draining, Size: known.Reached.Size}
		if stage.Pruned, err = v.PrunedAway(known); err != nil {
			return nil, err
		}
		if stages = append(stages, stage); !stage.Closed || shard != SessionShard {
			return stages, nil
		}
	}
}

// Successor returns the name of the shard that follows so many closed ones.
func Successor(closed int) string { return SessionShard + "-" + strconv.Itoa(closed+1) }
