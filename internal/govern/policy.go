package govern

import (
	"cmp"
	"context"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// Policy is an owner's rules for their agents.
type Policy = rule.Policy

// ParsePolicy reads a policy that is to be put in force.
func ParsePolicy(text []byte) (*Policy, error) {
	file, err := rule.Parse(text)
	if err != nil {
		return nil, err
	} else if file.Engine != "dsm" {
		return nil, fault.Invalid(`a file with an "engine" is Daryl's, and serves only an audit`)
	}
	return &file.Policy, file.Check()
}

func (r *Request) needsApproval(p *Policy) bool {
	return p.Actions().Holds(r.Type, r.action()) || p.Rules.Effect(r.Match) == rule.Ask
}

func (r *Request) isForbidden(p *Policy) bool { return p.Actions().Objection(r.action()) != "" }

// turnsOnOtherNames reports whether the policy would treat a request otherwise by its action's name alone.
func (r *Request) turnsOnOtherNames(p *Policy) bool {
	plain := r.plain()
	return *r != plain && (r.isForbidden(p) != plain.isForbidden(p) || r.needsApproval(p) != plain.needsApproval(p))
}

// PolicyEntry is a policy in force, and the entry of the rules that set it.
type PolicyEntry struct {
	ID     objects.ID `json:"id"`
	Owner  string     `json:"owner"`
	Time   time.Time  `json:"timestamp"`
	Policy *Policy    `json:"policy"`
}

// Policies returns the policies in force, by owner.
func (r *Rules) Policies() []*PolicyEntry { return sortedValues(r.policies) }

// SetPolicy replaces an owner's policy, or the signer's own if owner is "".
func SetPolicy(ctx context.Context, s *store.Store, owner string, p *Policy) (objects.ID, error) {
	return change(ctx, s, func(r *Rules, signer journal.Key) (amendment, error) {
		owner = cmp.Or(owner, signer.Agent)
		return &policySet{Owner: owner, Policy: p}, r.mustHaveKey(owner)
	})
}

// RevokePolicy ends an owner's policy, so that all their agents are denied.
func RevokePolicy(ctx context.Context, s *store.Store, owner, reason string) (objects.ID, error) {
	return change(ctx, s, func(_ *Rules, signer journal.Key) (amendment, error) {
		return &policyRevoke{Owner: cmp.Or(owner, signer.Agent), Reason: reason}, nil
	})
}

// revisionMark is a member of a policy's metadata. Every decision under such a policy must
// take into account a call's tool and program, and a clock that was set back. Under an older
// one, it may be the first release's, which did not.
const revisionMark = "revised"

type policySet struct {
	Owner  string  `json:"owner"`
	Policy *Policy `json:"policy"`
	effect
}

func (*policySet) entryType() string { return "policy_set" }

func (p *policySet) concerns(r *Rules) []string { return r.agentsOf(p.Owner) }

func (p *policySet) apply(r *Rules, entry *objects.Record, signer journal.Key) error {
	if err := r.mustSpeakFor(signer, p.Owner); err != nil {
		return err
	}
	if p.Policy == nil {
		return fault.Invalid("the record holds no policy")
	}
	if err := p.Policy.Check(); err != nil {
		return err
	}
	r.policies[p.Owner] = &PolicyEntry{ID: entry.ID, Owner: p.Owner, Time: entry.Time, Policy: p.Policy}
	if r.hasSetPolicy[p.Owner] = true; jsonx.Member(entry.Metadata, revisionMark) != nil {
		r.marked[entry.ID] = p.Policy
	}
	return nil
}

type policyRevoke struct {
	Owner  string `json:"owner"`
	Reason string `json:"reason,omitempty"`
	effect
}

func (*policyRevoke) entryType() string { return "policy_revoke" }

func (p *policyRevoke) concerns(r *Rules) []string { return r.agentsOf(p.Owner) }

func (p *policyRevoke) apply(r *Rules, _ *objects.Record, signer journal.Key) error {
	if err := r.mustSpeakFor(signer, p.Owner); err != nil {
		return err
	}
	if r.policies[p.Owner] == nil {
		return fault.NotFound("%q has no policy in force", p.Owner).WithHint("list the policies with: dsm policy show")
	}
	delete(r.policies, p.Owner)
	return nil
}
