package session

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Summary sums up one session.
type Summary struct {
	// Source is that of the first entry.
	ID, Shard, Source string
	// First and Last are the earliest and the latest timestamp.
	First, Last time.Time
	Ended       bool

	Entries, Actions, Snapshots uint64
	// An action counts under its latest result. Failures ended in [ToolError] or
	// [ProtocolError], or are entries of type error. Orphans have no result.
	Failures, Denied, Orphans uint64
	// Cancelled and Unknown actions may have run, and Paused ones have not ended.
	Cancelled, Paused, Unknown uint64
	// Unverified counts the entries whose signature or signer fails.
	Unverified uint64
}

// Step is an entry in its place in a trail.
type Step struct {
	Entry *objects.Record
	// Results and Changes are an intent's results and file changes, in order.
	Results, Changes []*objects.Record
	// Parent is the entry of the step that this one is under, such as the call that
	// started its sub-agent, and Depth counts such steps.
	Parent objects.ID
	Depth  int
	// Session is the entry's, or the conversation that a later span has named for its trace.
	Session string
}

// List sums up the sessions of a shard, or with "" of all, the latest first. If an
// entry is unverified, it returns the list together with a [repo.ErrDamaged].
func List(ctx context.Context, r *repo.Repo, shard string) ([]Summary, error) {
	var doubts view.Doubts
	sessions, err := index.Building((*store.Store)(r)).Sessions(ctx, index.Listing{Shard: shard}, &doubts)
	var list []Summary
	for _, s := range sessions {
		list = append(list, Summary{
			ID: s.ID, Shard: s.Shard, Source: s.Source, First: s.First, Last: s.Last, Ended: s.Ended,
			Entries: s.Entries, Actions: s.Actions, Snapshots: s.Snapshots, Failures: s.Failures, Denied: s.Denied, Orphans: s.Orphans,
			Cancelled: s.Cancelled, Paused: s.Paused, Unknown: s.Unknown, Unverified: s.Unverified,
		})
	}
	return list, cmp.Or(err, doubts.Err())
}

// Orphans yields every intent that has no result, newest first within a shard.
// An empty shard means all. It ends at the first error, which may be an unverified entry.
func Orphans(r *repo.Repo, shard string) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		var doubts view.Doubts
		for orphan, err := range index.Using((*store.Store)(r)).Orphans(shard, "", &doubts) {
			if err = cmp.Or(err, doubts.Err()); err != nil {
				yield(nil, err)
				return
			}
			if !yield(orphan, nil) {
				return
			}
		}
		if err := doubts.Err(); err != nil {
			yield(nil, err)
		}
	}
}

// ReplayOptions says what to play, and whom to trust.
type ReplayOptions struct {
	// Shard is DefaultShard and its successors if empty. An empty Session means the whole shard.
	Shard, Session string
	// Keys is as in [repo.VerifyOptions].
	Keys []keys.Public
}

// Replay verifies a shard and then calls play with each step, in the order in which
// they happened, each followed by those under it. A shard that fails gives [repo.ErrDamaged] and is not played. No action is run again.
func Replay(ctx context.Context, r *repo.Repo, o ReplayOptions, play func(Step) error) error {
	return trail.Replay(ctx, (*store.Store)(r), o.Shard, o.Session, o.Keys, func(s trail.Step) error { return play(Step(s)) })
}
