package seal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Retention is a rule for the shards of a pattern, in which * is any text. An age counts
// from an entry's timestamp, and 0 means none. Where several rules match a shard, the
// longest Min holds, and the shortest Max that is not below it.
type Retention struct {
	Shard string
	// Min is how long an entry is safe from erasure, pruning and truncation.
	// Max is the age from which [ApplyRetention] erases its body.
	Min, Max time.Duration
}

// SetRetention puts the rule for a pattern on record, and returns the record's ID. An age
// that is nil stays as it was. A rule with neither age is ended.
func SetRetention(r *repo.Repo, pattern string, least, greatest *time.Duration) (id objects.ID, err error) {
	if err := checkPattern(pattern); err != nil {
		return id, err
	} else if least == nil && greatest == nil {
		return id, fault.Invalid("a rule of retention needs a least age, a greatest, or both").WithHint("add --min AGE or --max AGE")
	}
	return recordAsAdmin((*store.Store)(r), "a rule of retention", func(state *journal.State) (journal.Record, error) {
		rule := journal.Retention{Shard: pattern}
		if i := slices.IndexFunc(state.Retention, func(old journal.Retention) bool { return old.Shard == pattern }); i >= 0 {
			rule = state.Retention[i]
		}
		if err := cmp.Or(setAge(&rule.Min, least), setAge(&rule.Max, greatest)); err != nil {
			return nil, err
		} else if rule.Max > 0 && rule.Max < rule.Min {
			return nil, fault.Invalid("the greatest age, %s, is below the least, %s", rule.Max, rule.Min)
		}
		return &rule, nil
	})
}

func setAge(age *journal.Seconds, to *time.Duration) error {
	if to == nil {
		return nil
	} else if *to < 0 || *to > journal.MaxAge.Duration() || *to%time.Second != 0 {
		return fault.Invalid("an age must be whole seconds, and at most %s", journal.MaxAge)
	}
	*age = journal.Seconds(*to / time.Second)
	return nil
}

// Retentions returns the rules in force.
func Retentions(r *repo.Repo) ([]Retention, error) {
	state, err := soundState((*store.Store)(r))
	if err != nil {
		return nil, err
	}
	rules := make([]Retention, len(state.Retention))
	for i, rule := range state.Retention {
		rules[i] = Retention{rule.Shard, rule.Min.Duration(), rule.Max.Duration()}
	}
	return rules, nil
}

// ApplyRetention erases the bodies that are past their shard's greatest age. It goes on
// past what a hold keeps and past a shard that it cannot read, and then returns what it did
// with an error. archives name those that have been moved.
func ApplyRetention(ctx context.Context, r *repo.Repo, archives []string, dryRun bool) (all *Erasure, remains error) {
	s := (*store.Store)(r)
	state, err := soundState(s)
	if err != nil {
		return nil, err
	}
	all = newErasure(dryRun)
	for _, shard := range state.Shards() {
		age := state.RetentionOf(shard).Max
		if age == 0 || state.Shard(shard).First.IsZero() {
			continue
		}
		before := s.Files().Now().Add(-age.Duration())
		if h := state.History(shard); state.Shard(shard).Pruned &&
			(seqs.Count(h.Erased) == h.Tombstone.Size || h.Tombstone.FirstTime.After(before) && h.Tombstone.LastTime.After(before)) {
			continue // so that its archive need not be at hand while nothing is due
		}
		e, err := Erase(ctx, r, EraseOptions{
			Shard: shard, Before: before, Archives: archives, SkipKept: true, DryRun: dryRun, Reason: fmt.Sprintf("retention: older than %s", age),
		})
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if remains = errors.Join(remains, err); e != nil {
			all.Bodies, all.Shards, all.Remotes = all.Bodies+e.Bodies, append(all.Shards, e.Shards...), e.Remotes
			all.Blobs, all.Remaining = append(all.Blobs, e.Blobs...), append(all.Remaining, e.Remaining...)
			all.KeptBlobs = slices.DeleteFunc(append(all.KeptBlobs, e.KeptBlobs...), func(id objects.ID) bool { return slices.Contains(e.Blobs, id) })
		}
	}
	return all, remains
}
