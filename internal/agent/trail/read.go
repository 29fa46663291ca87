// Package trail is the one way out: the model of what an agent did, from which every
// reader takes its pairing and its counts.
package trail

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Histories returns the named shard, or all, in groups that are each read as one,
// newest first. A call that is open when the default shard is sealed gets its result
// in the successor, so those form a group.
func Histories(r verify.Source, shard string) (groups [][]string, err error) {
	names, err := verify.ShardNames(r, shard)
	if err != nil {
		return nil, err
	}
	succession, err := verify.SessionShards(r)
	succession = slices.DeleteFunc(succession, func(name string) bool { return !slices.Contains(names, name) })
	slices.Reverse(succession)
	for _, name := range names {
		if at := slices.Index(succession, name); at < 0 {
			groups = append(groups, []string{name})
		} else if at == 0 {
			groups = append(groups, succession)
		}
	}
	return groups, err
}

// Reworded is [view.Listed] for a reader of all shards, who named none.
func Reworded(named string, err error) error {
	if named != "" {
		return err
	}
	return view.Listed(err)
}

// NoSession is the error for an ID that no entry has.
func NoSession(session string) error {
	return fault.NotFound("there is no session %.80q", session).WithHint("see them with: dsm session list")
}

// SummarizeVerified reads a whole shard, and sums up the entries that verify. It notes the others in doubts.
func SummarizeVerified(ctx context.Context, r verify.Source, shard string, doubts *view.Doubts) (Summary, error) {
	tally, answers := NewTally(), Answers{}
	for record, err := range doubts.Withheld(r.Log(shard, chain.Query{NewestFirst: true})) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		tally.Add(new(answers.FactOf(record)))
	}
	return tally.Summary(), nil
}
