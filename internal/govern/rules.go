package govern

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// amendment is the content of an entry of the rules.
type amendment interface {
	entryType() string
	// concerns returns the agents whose standing the record changes.
	concerns(*Rules) []string
	// apply changes nothing if it fails.
	apply(r *Rules, entry *objects.Record, signer journal.Key) error
	marks() *effect
}

// effect says how far each concerned agent's decisions had got when a record was
// made. Later ones must take the record into account, whatever time they claim.
type effect struct {
	After map[string]journal.Mark `json:"after,omitempty"`
}

func (e *effect) marks() *effect { return e }

func decodeRecord(entry *objects.Record) (amendment, error) {
	for _, r := range []amendment{new(registration), new(revocation), new(policySet), new(policyRevoke), new(answerRecord)} {
		if r.entryType() == entry.Type {
			return r, Decode(entry, r)
		}
	}
	return nil, unreadable(entry, errors.New("its type is not known"))
}

// step is an entry of the rules. One that its signer had no right to make, or
// that makes no sense, is void: if it stopped everyone, any owner could.
type step struct {
	entry  *objects.Record
	record amendment
	void   error
}

// Rules is the state of governance, replayed from verified entries.
type Rules struct {
	keys  map[string]journal.Key
	steps []step
	cuts  []verdict.Cut

	identities map[string]*identity
	policies   map[string]*PolicyEntry
	// hasSetPolicy is by owner, and outlasts the policy.
	hasSetPolicy map[string]bool
	// marked holds the policies, in force or not, that have the revisionMark.
	marked map[objects.ID]*Policy
	// answers holds each agent's latest answer for each call.
	answers map[string]map[objects.ID]answer
}

func newRules(keys map[string]journal.Key) *Rules {
	return &Rules{
		keys: keys, identities: map[string]*identity{}, policies: map[string]*PolicyEntry{},
		hasSetPolicy: map[string]bool{}, marked: map[objects.ID]*Policy{}, answers: map[string]map[objects.ID]answer{},
	}
}

// Load verifies the journal and the rules, and replays them. If keys are given,
// the repository must rest on one of them.
func Load(ctx context.Context, s *store.Store, trusted ...keys.Public) (*Rules, error) {
	var entries []*objects.Record
	verdicts, err := Verified(ctx, s, []string{rulesShard}, trusted, func(r *objects.Record) error {
		entries = append(entries, chain.Detach(r))
		return nil
	})
	if err != nil {
		return nil, err
	}
	known, err := s.Reader().Keys()
	if err != nil {
		return nil, err
	}
	if len(known) == 0 {
		return nil, fault.Refused("governance needs a signed repository, and this one was made with --no-sign")
	}
	r := newRules(map[string]journal.Key{})
	for _, key := range known {
		r.keys[key.Public.String()] = key
	}
	r.cuts = verdicts[rulesShard].Cuts
	for _, entry := range entries {
		content, err := decodeRecord(entry)
		if err != nil {
			return nil, err
		}
		r.take(entry, content)
	}
	return r, nil
}

const wholeBundleHint = "ask for a bundle that is made with no --shard, --session, --since or --until"

// Verified shows visit the entries of some shards, and fails unless those and
// the journal verify. A shard that was never made counts as empty.
func Verified(ctx context.Context, s *store.Store, shards []string, trusted []keys.Public, visit func(*objects.Record) error) (map[string]*verdict.Shard, error) {
	if len(shards) == 0 {
		return nil, nil // to Verify it would mean all
	}
	// Damage explains more than what visit makes of it, so the verdict comes first.
	var visitErr error
	report, err := s.Verify(ctx, verify.Options{Shards: shards, Keys: trusted, Visit: func(r *objects.Record) error {
		if visitErr == nil {
			visitErr = visit(r)
		}
		return nil
	}})
	if err != nil {
		return nil, err
	}
	verdicts := map[string]*verdict.Shard{}
	for _, shard := range append([]*verdict.Shard{report.Journal}, report.Shards...) {
		if shard.Status != verdict.OK && !verify.Absent(shard) {
			return nil, fault.Damaged("shard %q does not verify: %s", shard.ID, shard.Findings[0].Message).
				WithHint("see what still stands with: dsm verify --shard %s", shard.ID)
		}
		if shard.Withheld > 0 {
			return nil, fault.Refused("the bundle withholds bodies of the shard %q, and governance cannot be worked out without them", shard.ID).WithHint(wholeBundleHint)
		}
		verdicts[shard.ID] = shard
	}
	return verdicts, visitErr
}

func (r *Rules) take(entry *objects.Record, content amendment) {
	r.steps = append(r.steps, step{entry, content, content.apply(r, entry, r.keys[entry.Key])})
}

// AgentOf returns the name that the journal gives to an entry's key.
func (r *Rules) AgentOf(entry *objects.Record) string { return r.keys[entry.Key].Agent }

func (r *Rules) mark() journal.Mark {
	if len(r.steps) == 0 {
		return journal.Mark{}
	}
	return journal.Mark{Size: uint64(len(r.steps)), Tip: r.steps[len(r.steps)-1].entry.ID}
}

// holds reports whether the rules start with the given prefix.
func (r *Rules) holds(m journal.Mark) bool {
	return m == journal.Mark{} || m.Size > 0 && m.Size <= uint64(len(r.steps)) && r.steps[m.Size-1].entry.ID == m.Tip
}

// WasCut reports whether an admin's truncation explains why a prefix that was
// named at some time is gone.
func WasCut(cuts []verdict.Cut, m journal.Mark, named time.Time) bool {
	return slices.ContainsFunc(cuts, func(cut verdict.Cut) bool { return cut.NewSize < m.Size && !cut.Time.Before(named) })
}

// mustSpeakFor refuses a key that is neither an owner's nor an admin's. An agent
// has no say, whatever shards or role its key was given.
func (r *Rules) mustSpeakFor(signer journal.Key, owner string) error {
	switch {
	case r.identities[signer.Agent] != nil:
		return fault.Refused("%q is a registered agent, and an agent cannot change the rules", signer.Agent)
	case signer.Role != journal.Admin && signer.Agent != owner:
		return fault.Refused("this takes the key of the owner %q or of an admin, and not that of %q", owner, signer.Agent).
			WithHint("choose the key with --as")
	}
	return nil
}

// keysOf returns the keys that bear a name, oldest first.
func (r *Rules) keysOf(name string) []journal.Key {
	found := slices.DeleteFunc(sortedValues(r.keys), func(k journal.Key) bool { return k.Agent != name })
	slices.SortStableFunc(found, func(a, b journal.Key) int { return a.Added.Compare(b.Added) })
	return found
}

func (r *Rules) activeKeysOf(name string) []journal.Key {
	return slices.DeleteFunc(r.keysOf(name), func(k journal.Key) bool { return k.Status != journal.Active })
}

func (r *Rules) mustHaveKey(owner string) error {
	if len(r.activeKeysOf(owner)) == 0 {
		return fault.NotFound("no active key belongs to the owner %q", owner).
			WithHint("an admin can add one: dsm key add --agent %s --shard %s", owner, rulesShard)
	}
	return nil
}

// change appends the record that build returns, unless it would be void. All
// other writers wait, so that no decision falls between its marks and itself.
func change(ctx context.Context, s *store.Store, build func(r *Rules, signer journal.Key) (amendment, error)) (objects.ID, error) {
	var noteBindings func()
	ids, err := s.TransactReserved(rulesShard, true, func(key *keys.Private) ([]store.Event, error) {
		r, err := Load(ctx, s)
		if err != nil {
			return nil, err
		}
		signer := r.keys[key.Public().String()]
		content, err := build(r, signer)
		if err != nil {
			return nil, err
		}
		if err := content.apply(r, new(objects.Record), signer); err != nil {
			return nil, err
		}
		noteBindings = func() { r.noteBindings(s.Dir(), content.concerns(r)) }
		after := map[string]journal.Mark{}
		for _, agent := range content.concerns(r) {
			// Damage to an agent's shard must not hold up its revocation.
			if last, err := lastEntry(s, DecisionsPrefix+agent); last != nil {
				after[agent] = journal.Mark{Size: last.Seq + 1, Tip: last.ID}
			} else if err == nil {
				after[agent] = journal.Mark{}
			}
		}
		content.marks().After = after
		var metadata any
		if _, isPolicy := content.(*policySet); isPolicy {
			metadata = map[string]bool{revisionMark: true}
		}
		body, err := store.Marshal(content, metadata)
		return []store.Event{{Type: content.entryType(), Source: signer.Agent, Body: body}}, err
	})
	if err != nil {
		return objects.ID{}, err
	}
	noteBindings()
	return ids[0], nil
}

// lastEntry returns nil for a shard with no entries.
func lastEntry(s *store.Store, shard string) (*objects.Record, error) {
	for r, err := range s.Log(shard, chain.Query{Last: 1, NewestFirst: true}) {
		if errors.Is(err, fault.ErrNotFound) {
			break
		}
		return r, err
	}
	return nil, nil
}

func sortedValues[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[name])
	}
	return values
}
