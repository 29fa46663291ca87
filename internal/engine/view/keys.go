package view

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Keys returns every key that the journal has admitted, oldest first.
func (v *View) Keys() ([]journal.Key, error) {
	r, err := v.FullJournal()
	if err != nil {
		return nil, err
	}
	return append([]journal.Key{}, r.Keys...), r.Err()
}

// KeyHistory yields the journal's records of keys, oldest first.
func (v *View) KeyHistory() iter.Seq2[*objects.Record, error] {
	var types []string
	for _, r := range []journal.Record{new(journal.Genesis), new(journal.KeyAdd), new(journal.KeyRotate), new(journal.KeyRevoke)} {
		types = append(types, r.Type())
	}
	return v.Log(journal.Shard, chain.Query{Types: types})
}

// Lineage returns the first key and its successors, as far as the journal verifies.
func (v *View) Lineage() ([]keys.Public, error) {
	r, err := v.FullJournal()
	if err != nil {
		return nil, err
	}
	return r.Lineage(), nil
}

// TrustIn says where trust comes from, or why the given keys do not reach the
// repository. Every key descends from the first, by rotations that both keys
// signed and additions that an admin signed, and the journal rests on the first.
// An addition proves nothing backwards: anyone can add a stranger's key.
func TrustIn(state *journal.State, given []keys.Public) (verdict.Trust, *verdict.Finding) {
	trust := verdict.TrustRepository
	if !state.Identity.Signed && !state.Identity.ID.IsZero() {
		trust = verdict.TrustUnsigned
	}
	lineage := state.Lineage()
	switch {
	case len(given) == 0 || state.Identity.ID.IsZero(): // without an identity the journal has failed already
		return trust, nil
	case slices.ContainsFunc(given, func(key keys.Public) bool { return slices.Contains(lineage, key) }):
		return verdict.TrustPinned, nil
	case trust == verdict.TrustUnsigned:
		return trust, &verdict.Finding{Code: "untrusted_key", Message: "a key was given, but the repository is not signed"}
	}
	f := &verdict.Finding{Code: "untrusted_key", Hint: "ask the repository's owner for the key that `dsm key show` prints",
		Message: fmt.Sprintf("the repository rests on the key %s, which is not a key that was given, nor linked to one by rotation", lineage[0])}
	for _, public := range given {
		if key, known := state.Key(public); known {
			f.Message += fmt.Sprintf("; the given key of %q was only added by it, which anyone's key can be", key.Agent)
		}
	}
	return trust, f
}

// FindKey returns the key with the given hex digits, or an agent's: its one
// active key, or else its latest.
func FindKey(state *journal.State, who string) (journal.Key, error) {
	matches := slices.DeleteFunc(slices.Clone(state.Keys), func(k journal.Key) bool {
		return k.Agent != who && !strings.EqualFold(k.Public.String(), who)
	})
	if len(matches) == 0 {
		return journal.Key{}, fault.NotFound("no key or agent is named %q", who).WithHint("list the keys with: dsm key list")
	}
	latest := matches[len(matches)-1]
	switch active := slices.DeleteFunc(matches, func(k journal.Key) bool { return k.Status != journal.Active }); len(active) {
	case 0:
		return latest, nil
	case 1:
		return active[0], nil
	}
	return journal.Key{}, fault.Invalid("the agent %q has several active keys", who).WithHint("name one by its digits, from: dsm key list")
}

// ErrUnsigned is the refusal to name a key in a repository that has none.
var ErrUnsigned error = fault.Refused("the repository is not signed, so it has no keys")

// OwnJournal refuses a repository that was swapped in, whose keys are a stranger's.
func (v *View) OwnJournal() (*journal.State, error) {
	if err := v.RefuseSwapped(); err != nil {
		return nil, err
	}
	return v.SoundJournal()
}

// RootKey returns the key to give a verifier: the first key's latest successor.
func (v *View) RootKey() (keys.Public, error) { return v.PublicKey("") }

// PublicKey returns an agent's key, or for "" the first key's latest successor.
func (v *View) PublicKey(agent string) (keys.Public, error) {
	state, err := v.OwnJournal()
	if err != nil {
		return keys.Public{}, err
	}
	if !state.Identity.Signed {
		return keys.Public{}, ErrUnsigned
	}
	if agent != "" {
		key, err := FindKey(state, agent)
		return key.Public, err
	}
	lineage := state.Lineage()
	return lineage[len(lineage)-1], nil
}
