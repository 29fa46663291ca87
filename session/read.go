package session

import (
	"cmp"
	"context"
	"iter"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/internal/timeline"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Summary is one session, as `dsm session list --json` prints it: its ID, Shard
// and Source, its First and Last times, whether it has Ended, and its counts of
// Entries, Actions, Failures, Denied, Orphans and Snapshots.
type Summary = activity.Session

// Step is an Entry in its place in a trail and, for an intent, its Results.
type Step = activity.Step

// List sums up the sessions of a shard, or with "" of all, the latest first.
func List(ctx context.Context, r *repo.Repo, shard string) ([]*Summary, error) {
	return timeline.Sessions(ctx, (*store.Store)(r), shard, 0)
}

// Orphans yields every intent that has no result, newest first within a shard.
// An empty shard means all. It ends at the first error.
func Orphans(r *repo.Repo, shard string) iter.Seq2[*objects.Record, error] {
	return timeline.Orphans((*store.Store)(r), shard, "")
}

// ReplayOptions says what to play, and whom to trust.
type ReplayOptions struct {
	// Shard is DefaultShard if empty. An empty Session means the whole shard.
	Shard, Session string
	// Keys is as in [repo.VerifyOptions].
	Keys []keys.Public
}

// Replay verifies a shard and then calls play with each step, in order. A shard
// that fails gives [repo.ErrDamaged] and is not played. No action is run again.
func Replay(ctx context.Context, r *repo.Repo, o ReplayOptions, play func(Step) error) error {
	return timeline.Replay(ctx, (*store.Store)(r), cmp.Or(o.Shard, DefaultShard), o.Session, o.Keys, play)
}
