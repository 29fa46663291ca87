// Package trail is the one way out: the model of what an agent did, from which every
// reader takes its pairing and its counts.
package trail

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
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

// Orphans yields the intents that no result answers, newest first within each
// shard. An empty shard or session means all. Unverified records are noted in doubts.
func Orphans(r verify.Source, shard, session string, doubts *view.Doubts) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		chosen := chain.Query{Session: session}
		groups, err := Histories(r, shard)
		if err = cmp.Or(err, verify.Alias(r, &chosen)); err != nil {
			yield(nil, err)
			return
		}
		found := session == ""
		for _, group := range groups {
			answered := map[objects.ID]bool{}
			for _, name := range group {
				// Every type is read: "no orphan" must not rest on a forged shard that has no intent.
				q := chain.Query{NewestFirst: true, NeedsBody: func([]byte) bool { return false }}
				if session != "" {
					// A result need not carry its intent's session, so all that follows is read.
					first, err := firstOf(r, name, session)
					if first == nil && err != nil {
						yield(nil, Reworded(shard, err))
						return
					} else if first == nil {
						continue
					}
					q.From, found = first.Seq, true
				}
				for orphan, err := range unanswered(doubts.Marked(r.Log(name, q)), answered) {
					if (err != nil || chosen.InSession(&orphan.Entry)) && !yield(orphan, Reworded(shard, err)) || err != nil {
						return
					}
				}
			}
		}
		if !found {
			yield(nil, noSession(session))
		}
	}
}

// unanswered takes records newest first, so it holds only the results of actions
// that were under way together.
func unanswered(records iter.Seq2[*objects.Record, error], answered map[objects.ID]bool) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range records {
			if err != nil {
				// An unreadable result would make an orphan of its intent.
				yield(nil, err)
				return
			}
			if intent, ok := shape.IntentOf(r); ok {
				answered[intent] = true
			} else if answered[r.ID] {
				delete(answered, r.ID)
			} else if r.Type == shape.TypeIntent && !yield(r, chain.ParseBody(r)) {
				return
			}
		}
	}
}

func firstOf(r verify.Source, shard, session string) (*objects.Record, error) {
	for record, err := range r.Log(shard, chain.Query{Session: session}) {
		return record, err
	}
	return nil, nil
}

// Reworded is [view.Listed] for a reader of all shards, who named none.
func Reworded(named string, err error) error {
	if named != "" {
		return err
	}
	return view.Listed(err)
}

func noSession(session string) error {
	return fault.NotFound("there is no session %.80q", session).WithHint("see them with: dsm session list")
}

// Summarize reads a whole shard and sums it up. sift is [view.Doubts.Marked] or
// [view.Doubts.Withheld].
func Summarize(ctx context.Context, r verify.Source, shard string, sift func(view.Records) view.Records) (Summary, error) {
	tally := NewTally()
	err := feed(ctx, sift(backwards(r, shard)), tally.Add)
	return tally.Summary(), err
}

func backwards(r verify.Source, shard string) view.Records {
	return r.Log(shard, chain.Query{NewestFirst: true})
}

func feed(ctx context.Context, records view.Records, add func(*objects.Record)) error {
	for record, err := range records {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		add(record)
	}
	return nil
}
