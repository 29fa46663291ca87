package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// changeKeys runs a key event with all other writers kept out.
func (s *Store) changeKeys(change func(state *journal.State, admin *keys.Private) error) error {
	return s.Locked(Exclusive, "", func() error {
		state, err := s.WritersJournal(s.reader.FullJournal)
		if err != nil {
			return err
		}
		if !state.Identity.Signed {
			return view.ErrUnsigned
		}
		admin, err := s.Admin(state, "changing keys")
		if err != nil {
			return err
		}
		return change(state, admin)
	})
}

// KeyGrant is a key and its rights.
type KeyGrant struct {
	// Key is generated and saved if zero. For a writer that is known already, the
	// grant adds shards.
	Key   keys.Public
	Agent string
	// Role is journal.Writer if empty.
	Role journal.Role
	// Shards are a writer's names or patterns, in which * is any text.
	Shards []string
}

func (g *KeyGrant) check() error {
	switch {
	case g.Agent == "":
		return fault.Invalid("a key needs the name of its agent")
	case g.Role != journal.Admin && g.Role != journal.Writer && g.Role != journal.Anchor:
		return fault.Invalid("unknown role %q: want admin, writer or anchor", g.Role)
	case g.Role == journal.Writer && len(g.Shards) == 0:
		return fault.Invalid("a writer key needs at least one shard").WithHint("give it one with --shard NAME, or all with --shard '*'")
	case g.Role == journal.Admin && len(g.Shards) > 0:
		return fault.Invalid("an admin key covers every shard, so it takes no list of them")
	case g.Role == journal.Anchor && len(g.Shards) > 0:
		return fault.Invalid("an anchor key only makes checkpoints, so it takes no shard")
	}
	err := objects.CheckLabel("agent name", g.Agent)
	for _, pattern := range g.Shards {
		err = cmp.Or(err, journal.CheckPattern(pattern))
	}
	return err
}

// AddKey admits a key, and returns it with the ID of the journal's record.
func (s *Store) AddKey(grant KeyGrant) (_ keys.Public, id objects.ID, err error) {
	err = s.changeKeys(func(state *journal.State, admin *keys.Private) error {
		known, _ := state.Key(grant.Key)
		grant.Agent, grant.Role = cmp.Or(grant.Agent, known.Agent), cmp.Or(grant.Role, journal.Writer)
		if err := grant.check(); err != nil {
			return err
		}
		if grant.Key.IsZero() {
			key, err := s.keyring.newKey()
			if err != nil {
				return err
			}
			grant.Key = key.Public()
		}
		id, err = s.RecordOne(admin, &journal.KeyAdd{
			Key: grant.Key, Algorithm: journal.Algorithm, Agent: grant.Agent, Role: grant.Role, Shards: grant.Shards,
		})
		return err
	})
	return grant.Key, id, err
}

// RotateKey replaces the key of an agent, or this handle's admin key if who is
// "". Both the old key and an admin's must be at hand.
func (s *Store) RotateKey(ctx context.Context, who, reason string) (successor keys.Public, id objects.ID, err error) {
	if err := CheckReason(reason); err != nil {
		return successor, id, err
	}
	err = s.changeKeys(func(state *journal.State, admin *keys.Private) error {
		known, err := view.FindKey(state, cmp.Or(who, admin.Public().String()))
		if err != nil {
			return err
		}
		old, err := s.keyring.privateKey(known.Public)
		if err != nil {
			return err
		}
		if old == nil || known.Status != journal.Active {
			return fault.Refused("only an active key whose private half is at hand can be rotated, and %s is not one", known.Public).
				WithHint("add a new key with: dsm key add, then end this one with: dsm key revoke")
		}
		cutoffs, err := s.cutoffs(ctx, state, known)
		if err != nil {
			return err
		}
		fresh, err := s.keyring.newKey()
		if err != nil {
			return err
		}
		ids, err := s.Record(admin, func(state *journal.State) ([]journal.Record, error) {
			message := journal.RotationMessage(state.Identity.ID, state.At.Tip, old.Public(), fresh.Public(), cutoffs)
			return []journal.Record{&journal.KeyRotate{
				Old: old.Public(), New: fresh.Public(), Algorithm: journal.Algorithm, Cutoffs: cutoffs, Reason: reason,
				OldSignature: hex.EncodeToString(old.Sign(message)), NewSignature: hex.EncodeToString(fresh.Sign(message)),
			}}, nil
		})
		if err == nil {
			successor, id = fresh.Public(), ids[0]
		}
		return err
	})
	return successor, id, err
}

// RevokeKey ends a key. It goes on counting for what each shard holds now or,
// in the shard of each revision in after, up to that entry. SHARD@none leaves it
// no entry of that shard.
func (s *Store) RevokeKey(ctx context.Context, who, reason string, after ...string) (id objects.ID, err error) {
	if err := CheckReason(reason); err != nil {
		return id, err
	}
	err = s.changeKeys(func(state *journal.State, admin *keys.Private) error {
		known, err := view.FindKey(state, who)
		if err != nil {
			return err
		}
		if known.Status == journal.Revoked && len(after) == 0 {
			return fault.Refused("the key %s is revoked already", known.Public)
		}
		cutoffs, err := s.cutoffs(ctx, state, known)
		if err != nil {
			return err
		}
		for _, rev := range after {
			if shard, none := strings.CutSuffix(rev, "@none"); none && shard != journal.Shard {
				if state.Shard(shard).First.IsZero() {
					return view.NoSuchShard(shard)
				}
				delete(cutoffs, shard)
				continue
			}
			last, err := s.Resolve(rev)
			if err != nil {
				return err
			}
			if last.Shard == journal.Shard {
				return fault.Refused("a cut-off cannot be set inside the journal").
					WithHint("revoke the keys that the thief added too: dsm key history lists them")
			}
			if last.Seq < cutoffs[last.Shard].Size {
				cutoffs[last.Shard] = journal.Mark{Size: last.Seq + 1, Tip: last.ID}
			}
		}
		id, err = s.RecordOne(admin, &journal.KeyRevoke{Key: known.Public, Cutoffs: cutoffs, Reason: reason})
		return err
	})
	return id, err
}

// cutoffs returns the prefix of each shard for which a key counts at present.
func (s *Store) cutoffs(ctx context.Context, state *journal.State, key journal.Key) (map[string]journal.Mark, error) {
	names, err := view.Names(s.files, state)
	if err != nil {
		return nil, err
	}
	cutoffs := map[string]journal.Mark{}
	for _, name := range names {
		limit, _ := state.Authority(key.Public, name)
		if limit == 0 || state.CheckName(name) != nil {
			continue
		}
		// An ended key's cut-off is on record, so pruned or damaged packs do not matter.
		mark, recorded := state.History(name).MarkAt(limit)
		if !recorded {
			mark, err = s.settledMark(state, name)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if mark.Size > 0 {
			cutoffs[name] = mark
		}
	}
	return cutoffs, nil
}

// settledMark returns a shard's end after recovery. Damage must not hold up a
// revocation, so for a damaged shard it returns what the pin or the journal names.
func (s *Store) settledMark(state *journal.State, shard string) (journal.Mark, error) {
	t, err := s.LoadTail(state, shard)
	if err == nil {
		t.Close()
		return t.At, nil
	}
	if !errors.Is(err, fault.ErrDamaged) {
		return journal.Mark{}, err
	}
	reached := state.Shard(shard).Reached
	if line, err := pin.Last(s.fs, shard); err == nil && line.Size > reached.Size {
		return journal.Mark{Size: line.Size, Tip: line.Tip}, nil
	}
	return reached, nil
}
