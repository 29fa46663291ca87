package store

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
)

// keyring is the private keys that a handle has at hand.
type keyring struct {
	options *Options

	mu     sync.Mutex
	loaded map[keys.Public]*keys.Private
}

func (at *keyring) ring() (keys.Ring, error) {
	if at.options.KeyDir != "" {
		return keys.NewRing(at.options.KeyDir), nil
	}
	return keys.DefaultRing()
}

// newKey saves a key before anything names it.
func (at *keyring) newKey() (*keys.Private, error) {
	ring, err := at.ring()
	if err != nil {
		return nil, err
	}
	key := keys.Generate()
	return key, ring.Save(key)
}

// privateKey returns nil if this handle does not have the key.
func (at *keyring) privateKey(public keys.Public) (*keys.Private, error) {
	if given := at.options.Key; given != nil && given.Public() == public {
		return given, nil
	}
	at.mu.Lock()
	defer at.mu.Unlock()
	if key := at.loaded[public]; key != nil {
		return key, nil
	}
	ring, err := at.ring()
	if err != nil {
		return nil, err
	}
	key, err := ring.Load(public)
	if disk.Missing(err) {
		return nil, nil
	}
	at.loaded[public] = key
	return key, err
}

// candidates returns the keys that this handle may sign with: active ones first,
// admins before writers before anchors, and otherwise in the order of their lines of rotation.
func (at *keyring) candidates(state *journal.State) []journal.Key {
	found := slices.DeleteFunc(slices.Clone(state.Keys), func(k journal.Key) bool {
		if at.options.Key != nil {
			return k.Public != at.options.Key.Public()
		}
		return at.options.Agent != "" && k.Agent != at.options.Agent
	})
	lineage := state.Lineage()
	rank := func(k journal.Key) int {
		switch {
		case k.Status != journal.Active:
			return 4
		case slices.Contains(lineage, k.Public):
			return 0
		case k.Role == journal.Admin:
			return 1
		case k.Role == journal.Anchor:
			return 3
		}
		return 2
	}
	slices.SortStableFunc(found, func(a, b journal.Key) int { return cmp.Compare(rank(a), rank(b)) })
	return found
}

// signer returns the first key at hand that may write to a shard, or to any if
// shard is "" or the journal. It is nil in an unsigned repository, and never
// otherwise: a missing key is an error.
func (s *Store) signer(state *journal.State, shard string) (*keys.Private, error) {
	if err := s.reader.Memory.Admit(state.Identity.ID); err != nil || !state.Identity.Signed {
		return nil, err
	}
	candidates := s.keyring.candidates(state)
	var refusal error
	for _, candidate := range candidates {
		key, err := s.keyring.privateKey(candidate.Public)
		if err != nil {
			return nil, err
		}
		if key == nil {
			continue
		}
		_, why := state.Authority(candidate.Public, shard)
		if candidate.Status == journal.Active && (why == nil || shard == "" && candidate.Role != journal.Anchor || shard == journal.Shard) {
			return key, nil
		}
		refusal = cmp.Or(refusal, why)
	}
	if refusal != nil {
		return nil, refusal
	}
	if len(candidates) == 0 {
		return nil, s.keyring.unknownSigner()
	}
	ring, err := s.keyring.ring()
	if err != nil {
		return nil, err
	}
	return nil, fault.Refused("cannot sign: the private key of %q is not at %s", candidates[0].Agent, ring.Path(candidates[0].Public)).
		WithHint("put the file there, set DSM_KEY_DIR to its directory, or have an admin add the key from: dsm key new")
}

func (at *keyring) unknownSigner() error {
	if at.options.Key != nil {
		return fault.Refused("the key %s was never added to this repository", at.options.Key.Public())
	}
	return fault.Refused("no key belongs to the agent %q", at.options.Agent).WithHint("list the keys with: dsm key list")
}

// Admin returns the key for an admin's work, which is nil in an unsigned repository.
func (s *Store) Admin(state *journal.State, work string) (*keys.Private, error) {
	key, err := s.signer(state, "")
	if key == nil {
		return nil, err
	}
	known, _ := state.Key(key.Public())
	if err := known.MustBeAdmin(work); err != nil {
		return nil, err
	}
	return key, nil
}

// Checkpointer returns the key for a checkpoint: an admin's if one is at hand, or else an anchor's.
func (s *Store) Checkpointer(state *journal.State) (*keys.Private, error) {
	if !state.Identity.Signed {
		return nil, fault.Refused("a checkpoint needs a key, and the repository is not signed")
	}
	key, refusal := s.Admin(state, "a checkpoint")
	if !errors.Is(refusal, fault.ErrRefused) {
		return key, refusal
	} else if err := s.reader.Memory.Admit(state.Identity.ID); err != nil {
		return nil, err
	}
	for _, candidate := range s.keyring.candidates(state) {
		if candidate.Role == journal.Anchor && candidate.Status == journal.Active {
			if key, err := s.keyring.privateKey(candidate.Public); key != nil || err != nil {
				return key, err
			}
		}
	}
	return nil, fault.Wrap(refusal).WithHint("%s", cmp.Or(fault.Hint(refusal), "an admin can add a key that does nothing else: dsm key add --agent NAME --role anchor"))
}

// Signer returns the key that this handle signs with.
func (s *Store) Signer() (*keys.Private, error) {
	state, err := s.reader.OwnJournal()
	if err != nil {
		return nil, err
	}
	if !state.Identity.Signed {
		return nil, view.ErrUnsigned
	}
	return s.signer(state, "")
}

// SignerOf returns the key with which this handle appends to a shard, and its agent.
func (s *Store) SignerOf(shard string) (key *keys.Private, agent string, err error) {
	state, err := s.reader.SoundJournal()
	if err != nil {
		return nil, "", err
	}
	if key, err = s.signer(state, shard); key == nil {
		return nil, "", cmp.Or(err, view.ErrUnsigned)
	}
	known, _ := state.Key(key.Public())
	return key, known.Agent, nil
}

// CurrentKey is [view.View.RootKey], or with Options.Agent set that agent's key.
func (s *Store) CurrentKey() (keys.Public, error) { return s.reader.PublicKey(s.Options.Agent) }
