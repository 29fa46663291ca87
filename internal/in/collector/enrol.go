package collector

import (
	"context"
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/objects"
)

// Anonymous is the agent that signs what comes with no token.
const Anonymous = "anonymous"

// AddToken returns a new token with which an agent may append to shards, by default the sessions'.
func AddToken(ctx context.Context, s *store.Store, agent string, shards []string) (string, error) {
	if len(shards) == 0 {
		shards = []string{view.SessionShard}
	}
	for _, pattern := range shards {
		if err := journal.CheckPattern(pattern); err != nil {
			return "", err
		} else if objects.Reserved(pattern) {
			return "", fault.Invalid("a token cannot be given %q: names that start with '_' are reserved for dsm", pattern)
		}
	}
	if agent == Anonymous {
		return "", fault.Invalid("%q is the agent of the requests that have no token", agent).WithHint("choose another name")
	}
	tokens, err := TokensOf(s)
	if err == nil {
		err = tokens.Unserved()
	}
	if err == nil {
		err = enrol(ctx, s, agent, shards)
	}
	if err != nil {
		return "", err
	}
	rules, err := govern.Load(ctx, s)
	mayBeBound := err != nil || rules.Binds(agent) // the collector's first answer settles it
	return tokens.add(agent, slices.Compact(slices.Sorted(slices.Values(shards))), mayBeBound)
}

// enrol sees to it that a writer key of the agent is at hand for the shards. One that is needs
// no admin. Otherwise the agent is registered, so that its owner's policy binds it.
func enrol(ctx context.Context, s *store.Store, agent string, shards []string) error {
	state, err := s.Reader().OwnJournal()
	if err != nil {
		return err
	} else if !state.Identity.Signed {
		return view.ErrUnsigned
	}
	// A pattern is covered if a key's pattern matches it as it is written.
	needed := slices.Clone(shards)
	if (journal.Key{Shards: shards}).Covers(view.SessionShard) {
		stages, err := s.Reader().SuccessionIn(state, view.SessionShard)
		if err != nil {
			return err
		}
		needed = append(needed, stages[len(stages)-1].Shard)
	}
	if _, err := s.WriterKey(state, agent, needed...); !errors.Is(err, store.ErrNoWriterKey) {
		return err
	}
	if _, err := s.Admin(state, "giving an agent a key"); err != nil {
		return fault.Refused("no key of %q for those shards is at hand, and making one takes an admin key", agent).
			WithHint("run dsm key new here, and have an admin run: dsm identity register %s --key KEY --shard %s", text.Shell(agent), text.Shell(shards[0]))
	}
	enrolment := govern.Enrolment{Agent: agent, Shards: needed}
	if _, err := s.WriterKey(state, agent); err != nil && slices.ContainsFunc(state.Keys, func(k journal.Key) bool {
		return k.Agent == agent && k.Role == journal.Writer && k.Status == journal.Active
	}) {
		return fault.Refused("the key of %q is on another machine, and a signature would no longer say which", agent).
			WithHint("choose another name, or first end that key: dsm key revoke %s", text.Shell(agent))
	}
	_, err = govern.Register(ctx, s, enrolment)
	return err
}
