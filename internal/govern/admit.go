package govern

import (
	"context"
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Admit decides on entries that are recorded already, in order, and hands each
// decision to report once it is durable. An entry that was allowed before keeps
// that decision.
func Admit(ctx context.Context, s *store.Store, revs []string, report func(*objects.Record, *Decision) error) error {
	entries, err := verifiedEntries(ctx, s, revs)
	if err != nil {
		return err
	}
	r, err := Load(ctx, s)
	if err != nil {
		return err
	}
	allowed, replayed := map[objects.ID]*Decision{}, map[string]bool{}
	for _, entry := range entries {
		allowed[entry.ID] = nil
	}
	for _, entry := range entries {
		agent := r.AgentOf(entry)
		if !replayed[agent] && checkAgentName(agent) == nil {
			replayed[agent] = true
			err = r.Decisions(ctx, s, agent, func(d *Decision) {
				if _, wanted := allowed[d.Entry]; wanted && d.Verdict == Allow {
					allowed[d.Entry] = d
				}
			})
		}
		d := allowed[entry.ID]
		if err == nil && (d == nil || d.Agent != agent || r.MustBeActive(agent) != nil) {
			d, err = admit(ctx, s, agent, entry)
		}
		if err != nil {
			return err
		}
		if d.Verdict == Allow {
			allowed[entry.ID] = d
		}
		if err := report(entry, d); err != nil {
			return err
		}
	}
	return nil
}

// verifiedEntries resolves revisions and checks the signatures that say whose they are.
func verifiedEntries(ctx context.Context, s *store.Store, revs []string) (entries []*objects.Record, err error) {
	var shards []string
	unseen := map[objects.ID]bool{}
	for _, rev := range revs {
		entry, err := s.Resolve(rev)
		if err != nil {
			return nil, err
		}
		if entry.Erased {
			return nil, fault.Refused("the body of %s was erased, so the rules cannot be applied to it", entry.ID.Short())
		}
		entries, shards, unseen[entry.ID] = append(entries, chain.Detach(entry)), append(shards, entry.Shard), true
	}
	_, err = Verified(ctx, s, shards, nil, func(entry *objects.Record) error {
		delete(unseen, entry.ID)
		return nil
	})
	if err == nil && len(unseen) > 0 {
		err = fault.Damaged("an entry is not part of its shard's chain").WithHint("find out why with: dsm fsck")
	}
	return entries, err
}

func admit(ctx context.Context, s *store.Store, agent string, entry *objects.Record) (*Decision, error) {
	author, err := keys.ParsePublic(entry.Key)
	if err != nil {
		return nil, err
	}
	r := Request{Agent: agent, Shard: entry.Shard, Entry: entry.ID, Type: entry.Type, Model: modelOf(entry.Metadata)}
	r.setAction(recordedAction(entry))
	if r.SelfReference, err = refersToSelf(s, agent, entry); err != nil {
		return nil, err
	}
	return decide(ctx, s, r, author, entry.SessionID, question{call: recordedCall(entry), digest: func() objects.ID { return entry.ID }})
}

func actionOf(entry *objects.Record) string {
	if entry.Type != shape.TypeIntent {
		return ""
	}
	return shape.AsLabel(rule.ActionName(entry.Content))
}

// refersToSelf reports whether an entry is one of governance's own, or links to
// the agent's own lane: an echo that would pass for a second source.
func refersToSelf(s *store.Store, agent string, entry *objects.Record) (bool, error) {
	if objects.Reserved(entry.Shard) || checkAgentName(agent) != nil {
		return objects.Reserved(entry.Shard), nil
	}
	for _, link := range entry.Links {
		if _, err := s.Reader().ResolveIn(LanePrefix+agent, link.String()); !errors.Is(err, fault.ErrNotFound) {
			return true, err
		}
	}
	return false, nil
}
