package govern

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type identity struct {
	Owner   string `json:"owner"`
	Model   string `json:"model"`
	Revoked bool   `json:"revoked"`
	// Trust is earned from the registration at this seq and time.
	Seq   uint64    `json:"seq"`
	Since time.Time `json:"since"`
	// Changed is the seq of the latest registration, at which requests and answers lapse.
	Changed uint64 `json:"changed"`
}

type registration struct {
	Agent string `json:"agent"`
	Owner string `json:"owner"`
	Model string `json:"model,omitempty"`
	effect
}

func (*registration) entryType() string { return "identity_register" }

func (g *registration) concerns(*Rules) []string { return []string{g.Agent} }

// check lets only an admin hand out a new name, or any owner could claim an
// agent whose key had just been added.
func (g *registration) check(r *Rules, signer journal.Key) error {
	old := cmp.Or(r.identities[g.Agent], new(identity))
	switch {
	case old.Owner == "" && signer.Role != journal.Admin:
		return fault.Refused("registering a new agent takes an admin key, and the key of %q is a writer's", signer.Agent)
	case g.Owner == "" || g.Owner == g.Agent || r.identities[g.Owner] != nil:
		return fault.Refused("%q cannot be an owner: an agent needs a person who is not an agent", g.Owner)
	case g.Agent == signer.Agent && old.Owner == "" || len(r.agentsOf(g.Agent)) > 0:
		return fault.Refused("%q is an owner or an admin, and cannot also be an agent", g.Agent)
	}
	return cmp.Or(r.mustSpeakFor(signer, old.Owner), checkAgentName(g.Agent), objects.CheckLabel("model", g.Model))
}

func checkAgentName(name string) error {
	if objects.CheckShardName(name) != nil || objects.Reserved(name) || objects.CheckShardName(DecisionsPrefix+name) != nil {
		return fault.Invalid("illegal agent name %q: use up to 117 ASCII letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

func (g *registration) apply(r *Rules, entry *objects.Record, signer journal.Key) error {
	if err := g.check(r, signer); err != nil {
		return err
	}
	next := &identity{Owner: g.Owner, Model: g.Model, Seq: entry.Seq, Since: entry.Time, Changed: entry.Seq}
	if old := r.identities[g.Agent]; old != nil && !old.Revoked && old.Model == g.Model {
		next.Seq, next.Since = old.Seq, old.Since
	}
	r.identities[g.Agent] = next
	delete(r.answers, g.Agent)
	return nil
}

type revocation struct {
	Agent  string `json:"agent"`
	Reason string `json:"reason,omitempty"`
	effect
}

func (*revocation) entryType() string { return "identity_revoke" }

func (v *revocation) concerns(*Rules) []string { return []string{v.Agent} }

func (v *revocation) apply(r *Rules, _ *objects.Record, signer journal.Key) error {
	known, err := r.mustOwn(signer, v.Agent)
	if err != nil {
		return err
	}
	if known.Revoked {
		return fault.Refused("%q is revoked already", v.Agent)
	}
	known.Revoked = true
	delete(r.answers, v.Agent)
	return nil
}

func (r *Rules) mustOwn(signer journal.Key, agent string) (*identity, error) {
	known := r.identities[agent]
	if known == nil {
		return nil, noSuchAgent(agent)
	}
	return known, r.mustSpeakFor(signer, known.Owner)
}

func noSuchAgent(agent string) error {
	return fault.NotFound("%q is not a registered agent", agent).WithHint("list the agents with: dsm identity list")
}

func (r *Rules) agentsOf(owner string) (agents []string) {
	for agent, known := range r.identities {
		if known.Owner == owner {
			agents = append(agents, agent)
		}
	}
	return agents
}

// Enrolment is what [Register] is asked for.
type Enrolment struct {
	// Owner and Model stay as they are if empty. A new agent's owner is then the signer.
	Agent, Owner, Model string
	// Key is added to the agent's. If it is zero and the agent has none, one is made.
	Key keys.Public
	// Shards are given to the agent's keys. A new key gets "sessions" if there are none.
	Shards []string
}

// Register records an identity or changes one. With an admin's key it first
// gives the agent's and the owner's keys the shards that they need.
func Register(ctx context.Context, s *store.Store, e Enrolment) (objects.ID, error) {
	r, err := Load(ctx, s)
	if err != nil {
		return objects.ID{}, err
	}
	key, _, err := s.SignerOf(rulesShard)
	if err != nil {
		return objects.ID{}, err
	}
	signer := r.keys[key.Public().String()]
	content, err := e.record(r, signer)
	if err != nil {
		return objects.ID{}, err
	}
	if signer.Role == journal.Admin || !e.Key.IsZero() || len(e.Shards) > 0 {
		for _, grant := range e.grants(r, content.Owner) {
			if _, _, err := s.AddKey(grant); err != nil {
				return objects.ID{}, err
			}
		}
	}
	return change(ctx, s, func(r *Rules, signer journal.Key) (amendment, error) { return e.record(r, signer) })
}

func (e *Enrolment) record(r *Rules, signer journal.Key) (*registration, error) {
	old := cmp.Or(r.identities[e.Agent], new(identity))
	content := &registration{Agent: e.Agent, Owner: cmp.Or(e.Owner, old.Owner, signer.Agent), Model: cmp.Or(e.Model, old.Model)}
	if err := cmp.Or(content.check(r, signer), r.mustHaveKey(content.Owner)); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(r.activeKeysOf(e.Agent), func(k journal.Key) bool { return k.Role == journal.Admin }) {
		return nil, fault.Refused("%q has an admin key, which no policy could bind", e.Agent)
	}
	if _, known := r.identities[e.Agent]; !known && objects.CheckNewShardName(DecisionsPrefix+e.Agent) != nil {
		return nil, fault.Invalid("illegal agent name %q: shards are named after it, and Windows drops a final dot", e.Agent)
	}
	for other := range r.identities {
		if other != e.Agent && strings.EqualFold(other, e.Agent) {
			return nil, fault.Invalid("agent name %q differs only by case from the agent %q", e.Agent, other)
		}
	}
	return content, nil
}

// grants returns what the keys of the agent and its owner still lack.
func (e *Enrolment) grants(r *Rules, owner string) (grants []store.KeyGrant) {
	widen := func(name string, shards []string) {
		for _, key := range r.activeKeysOf(name) {
			if lacking := slices.DeleteFunc(slices.Clone(shards), key.Covers); len(lacking) > 0 {
				grants = append(grants, store.KeyGrant{Key: key.Public, Agent: name, Shards: lacking})
			}
		}
	}
	shards := append([]string{DecisionsPrefix + e.Agent, LanePrefix + e.Agent}, e.Shards...)
	active := r.activeKeysOf(e.Agent)
	if !slices.ContainsFunc(active, func(k journal.Key) bool { return e.Key.IsZero() || k.Public == e.Key }) {
		grant := store.KeyGrant{Key: e.Key, Agent: e.Agent, Shards: slices.Clone(shards)}
		if len(e.Shards) == 0 {
			grant.Shards = append(grant.Shards, "sessions")
		}
		grants = append(grants, grant)
	}
	widen(e.Agent, shards)
	widen(owner, []string{rulesShard, MergeShard})
	return grants
}

// Revoke ends an identity. Its keys can still sign, so that what it goes on
// trying is recorded.
func Revoke(ctx context.Context, s *store.Store, agent, reason string) (objects.ID, error) {
	return change(ctx, s, func(*Rules, journal.Key) (amendment, error) { return &revocation{Agent: agent, Reason: reason}, nil })
}
