package journal

import (
	"encoding/hex"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Role is what a key may do.
type Role string

// An Admin may do everything. A Writer may append to the shards that it was
// given, and journal their creation and recovery. An Anchor may make checkpoints.
const (
	Admin  Role = "admin"
	Writer Role = "writer"
	Anchor Role = "anchor"
)

// KeyStatus says whether a key may still sign.
type KeyStatus string

// A Retired or Revoked key counts only up to its cut-offs.
const (
	Active  KeyStatus = "active"
	Retired KeyStatus = "retired"
	Revoked KeyStatus = "revoked"
)

// Key is a key that the journal has admitted.
type Key struct {
	Public keys.Public `json:"key"`
	Agent  string      `json:"agent"`
	Role   Role        `json:"role"`
	// Shards holds a writer's names and patterns, in which * is any text.
	Shards    []string    `json:"shards,omitempty"`
	Status    KeyStatus   `json:"status"`
	Added     time.Time   `json:"added"`
	Ended     time.Time   `json:"ended,omitzero"`
	Successor keys.Public `json:"successor,omitzero"`
	Reason    string      `json:"reason,omitempty"`
}

// Covers reports whether the key was given a shard. Only a pattern that starts
// with "_" reaches a reserved shard.
func (k Key) Covers(shard string) bool {
	return k.Role == Admin || k.Role != Anchor && slices.ContainsFunc(k.Shards, func(pattern string) bool {
		matched, _ := path.Match(pattern, shard)
		return matched && objects.Reserved(pattern) == objects.Reserved(shard)
	})
}

// Checkpoints reports whether the key's role lets it sign heads and checkpoints.
func (k Key) Checkpoints() bool { return k.Role == Admin || k.Role == Anchor }

// MustBeAdmin refuses any other key for some work.
func (k Key) MustBeAdmin(what string) error {
	if k.Role == Anchor {
		return k.onlyCheckpoints()
	} else if k.Role != Admin {
		return fault.Refused("%s takes an admin key, and the key of %q is a writer's", what, k.Agent)
	}
	return nil
}

func (k Key) onlyCheckpoints() error {
	return fault.Refused("the key of %q is an anchor's, and may only make checkpoints", k.Agent)
}

func (k Key) mustCover(shard string) error {
	if k.Role == Anchor {
		return k.onlyCheckpoints()
	} else if !k.Covers(shard) {
		return fault.Refused("the key of %q was not given the shard %q", k.Agent, shard).
			WithHint("an admin can give it: dsm key add %s --shard %s", k.Public, shard)
	}
	return nil
}

// Key returns what the journal says of a key, and whether it knows it.
func (s *State) Key(public keys.Public) (Key, bool) {
	if i := s.keyIndex(public); i >= 0 {
		return s.Keys[i], true
	}
	return Key{}, false
}

func (s *State) keyIndex(public keys.Public) int {
	return slices.IndexFunc(s.Keys, func(k Key) bool { return k.Public == public })
}

func (s *State) activeKey(public keys.Public) (Key, error) {
	key, known := s.Key(public)
	switch {
	case !known:
		return Key{}, fault.Refused("the key %s was never added to this repository", public)
	case key.Status != Active:
		return Key{}, fault.Refused("the key %s of %q is %s", public, key.Agent, key.Status)
	}
	return key, nil
}

// Authority returns for how many of a shard's entries a key counts, and why it
// counts for no more. For the journal, Apply decides instead.
func (s *State) Authority(public keys.Public, shard string) (size uint64, beyond error) {
	key, err := s.activeKey(public)
	if err != nil {
		return s.Shard(shard).Cutoffs[public], err
	}
	if err := key.mustCover(shard); err != nil {
		return 0, err
	}
	return math.MaxUint64, nil
}

// Lineage returns the first key and its successors by rotation. Trust in any of
// them reaches the first key, and from there every key in the journal.
func (s *State) Lineage() (line []keys.Public) {
	for key, known := s.Key(s.Identity.Key); known && len(line) < len(s.Keys); key, known = s.Key(key.Successor) {
		line = append(line, key.Public)
	}
	return line
}

func (s *State) mayChangeKeys(signer Key) error {
	if !s.Identity.Signed {
		return fault.Refused("an unsigned repository has no keys")
	}
	return signer.MustBeAdmin("changing keys")
}

func unknownAlgorithm(name string) error {
	return fault.Unsupported("this version of dsm does not know the algorithm %q", name)
}

// KeyAdd admits a key, or gives an active writer more shards.
type KeyAdd struct {
	Key       keys.Public `json:"key"`
	Algorithm string      `json:"algorithm"`
	Agent     string      `json:"agent"`
	Role      Role        `json:"role"`
	Shards    []string    `json:"shards,omitempty"`
}

// Type implements [Record].
func (*KeyAdd) Type() string { return "key_add" }

func (r *KeyAdd) apply(s *State, entry *objects.Record, signer Key) error {
	switch err := s.mayChangeKeys(signer); {
	case err != nil:
		return err
	case r.Algorithm != Algorithm:
		return unknownAlgorithm(r.Algorithm)
	case r.Role != Admin && r.Role != Writer && r.Role != Anchor:
		return fault.Unsupported("this version of dsm does not know the role %q", r.Role)
	case r.Key.IsZero() || slices.ContainsFunc(r.Shards, func(p string) bool { return CheckPattern(p) != nil }):
		return fault.Damaged("the record names no key, or an illegal shard")
	}
	i := s.keyIndex(r.Key)
	if i < 0 {
		s.Keys = append(s.Keys, Key{Public: r.Key, Agent: r.Agent, Role: r.Role, Shards: r.Shards, Status: Active, Added: entry.Time})
		return nil
	}
	key := &s.Keys[i]
	if key.Status != Active || key.Role != Writer || r.Role != Writer || key.Agent != r.Agent {
		return fault.Refused("the key %s is already known, as the %s %s key of %q", r.Key, key.Status, key.Role, key.Agent)
	}
	key.Shards = slices.Compact(slices.Sorted(slices.Values(slices.Concat(key.Shards, r.Shards))))
	return nil
}

// CheckPattern refuses what is not a shard name with * for any text.
func CheckPattern(pattern string) error {
	if objects.CheckShardName(strings.ReplaceAll(pattern, "*", "x")) != nil {
		return fault.Invalid("%q is neither a shard name nor a pattern such as \"agent-*\"", pattern)
	}
	return nil
}

// KeyRotate retires a key in favour of a new one with the same rights.
type KeyRotate struct {
	Old       keys.Public     `json:"old"`
	New       keys.Public     `json:"new"`
	Algorithm string          `json:"algorithm"`
	Cutoffs   map[string]Mark `json:"cutoffs"`
	Reason    string          `json:"reason,omitempty"`
	// Both are in hex, over [RotationMessage].
	OldSignature string `json:"old_signature"`
	NewSignature string `json:"new_signature"`
}

// Type implements [Record].
func (*KeyRotate) Type() string { return "key_rotate" }

func (r *KeyRotate) apply(s *State, entry *objects.Record, signer Key) error {
	if err := s.mayChangeKeys(signer); err != nil {
		return err
	}
	if r.Algorithm != Algorithm {
		return unknownAlgorithm(r.Algorithm)
	}
	successor, err := s.activeKey(r.Old)
	if err != nil {
		return err
	}
	message := RotationMessage(s.Identity.ID, entry.Prev, r.Old, r.New, r.Cutoffs)
	if s.keyIndex(r.New) >= 0 || !signedBy(r.Old, message, r.OldSignature) || !signedBy(r.New, message, r.NewSignature) {
		return fault.Refused("the rotation is not signed by both the old key and an unused new one")
	}
	if err := s.endKey(r.Old, Retired, r.Cutoffs, r.Reason, entry); err != nil {
		return err
	}
	s.Keys[s.keyIndex(r.Old)].Successor = r.New
	successor.Public, successor.Added = r.New, entry.Time
	s.Keys = append(s.Keys, successor)
	return nil
}

func signedBy(key keys.Public, message []byte, signature string) bool {
	raw, err := hex.DecodeString(signature)
	return err == nil && key.Verify(message, raw)
}

// KeyRevoke ends a key. For one that has ended already, it lowers the cut-offs.
type KeyRevoke struct {
	Key     keys.Public     `json:"key"`
	Cutoffs map[string]Mark `json:"cutoffs"`
	Reason  string          `json:"reason,omitempty"`
}

// Type implements [Record].
func (*KeyRevoke) Type() string { return "key_revoke" }

func (r *KeyRevoke) apply(s *State, entry *objects.Record, signer Key) error {
	if err := s.mayChangeKeys(signer); err != nil {
		return err
	}
	if s.keyIndex(r.Key) < 0 {
		return fault.Refused("the key %s was never added to this repository", r.Key)
	}
	if !slices.ContainsFunc(s.Keys, func(k Key) bool { return k.Role == Admin && k.Status == Active && k.Public != r.Key }) {
		return fault.Refused("the last admin key cannot be revoked").
			WithHint("replace it first with: dsm key rotate")
	}
	return s.endKey(r.Key, Revoked, r.Cutoffs, r.Reason, entry)
}

// endKey leaves a key counting for exactly the listed prefixes, and never for
// more than it did before.
func (s *State) endKey(public keys.Public, status KeyStatus, cutoffs map[string]Mark, reason string, entry *objects.Record) error {
	for name, mark := range cutoffs {
		if size, _ := s.Authority(public, name); name == Shard || s.CheckName(name) != nil || mark.Size == 0 || mark.Size > size {
			return fault.Damaged("the key cannot count for %d entries of %q", mark.Size, name)
		}
	}
	names := s.Shards()
	for name := range cutoffs {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		err := s.update(name, func(shard *ShardState, history *History) error {
			delete(shard.Cutoffs, public)
			if mark, listed := cutoffs[name]; listed {
				if shard.Cutoffs == nil {
					shard.Cutoffs = map[keys.Public]uint64{}
				}
				shard.Cutoffs[public] = mark.Size
				claim(shard, history, Claim{Mark: mark, Record: entry.Seq, Type: entry.Type})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	key := &s.Keys[s.keyIndex(public)]
	key.Status, key.Ended, key.Reason = status, entry.Time, reason
	return nil
}
