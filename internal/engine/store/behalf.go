package store

import (
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// A handle may write on behalf of many agents, each with its own key, in one commit.

// MaySign returns why an event with [Event.As] set to the agent would be refused, or nil.
func (p Position) MaySign(agent string) error {
	_, err := p.writer.keyOf(agent)
	return err
}

// keyOf is nil in an unsigned repository.
func (w *writer) keyOf(agent string) (key *keys.Private, err error) {
	if key = w.agents[agent]; key != nil || !w.state.Identity.Signed {
		return key, nil
	}
	if key, err = w.s.WriterKey(w.state, agent, w.shard); err == nil {
		w.agents[agent] = key
	}
	return key, err
}

// ErrNoWriterKey is part of the refusal of [Store.WriterKey].
var ErrNoWriterKey = errors.New("no active writer key is at hand")

// WriterKey returns an agent's key that is at hand and covers the shards. It is never an admin's.
func (s *Store) WriterKey(state *journal.State, agent string, shards ...string) (*keys.Private, error) {
	for _, known := range state.Keys {
		usable := known.Agent == agent && known.Role == journal.Writer && known.Status == journal.Active
		for _, shard := range shards {
			usable = usable && known.Covers(shard)
		}
		if !usable {
			continue
		}
		if key, err := s.keyring.privateKey(known.Public); key != nil || err != nil {
			return key, err
		}
	}
	return nil, fault.Refused("%w for the agent %q and the shards %q", ErrNoWriterKey, agent, shards)
}

// Coming is an entry that is about to be written.
type Coming struct {
	Seq      uint64
	ID       objects.ID
	Metadata []byte
}

// Observer is told of a commit under the shard's lock, before any of it is written. Its
// error stops the commit. It returns what to call if the commit then leaves no trace.
type Observer func(shard string, entries []Coming) (undo func(), _ error)

func (t *Tail) announce(drafts []draft, ids []objects.ID) (undo func(), _ error) {
	if t.s.Options.Observe == nil || objects.Reserved(t.Shard) {
		return func() {}, nil
	}
	entries := make([]Coming, len(drafts))
	for i := range drafts {
		entries[i] = Coming{t.At.Size + uint64(i), ids[i], drafts[i].metadata}
	}
	return t.s.Options.Observe(t.Shard, entries)
}
