package govern

import (
	"cmp"
	"context"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// MaxPolicy is the size of the largest policy, in bytes.
const MaxPolicy = 64 << 10

// Policy is an owner's rules for their agents. In each list, * is any text. An
// absent allow-list allows everything, and an empty one nothing.
type Policy struct {
	Agents           []string `json:"agents"`
	AllowedTypes     []string `json:"allowed_types,omitzero"`
	AllowedActions   []string `json:"allowed_actions,omitzero"`
	ForbiddenActions []string `json:"forbidden_actions,omitzero"`
	// ApprovalRequired lists types and actions.
	ApprovalRequired []string   `json:"approval_required,omitzero"`
	MinTrust         float64    `json:"min_trust_score"`
	TrustBaseline    float64    `json:"trust_baseline"`
	CrossAI          bool       `json:"cross_ai"`
	RateLimit        *rateLimit `json:"rate_limit,omitzero"`
}

type rateLimit struct {
	Calls   int64 `json:"calls"`
	Seconds int64 `json:"seconds"`
}

func (l *rateLimit) window() time.Duration { return time.Duration(l.Seconds) * time.Second }

const (
	defaultMinTrust = 0.3
	defaultBaseline = 0.5
	longestWindow   = 366 * 24 * 60 * 60
)

// ParsePolicy reads a policy as its owner wrote it, and fills in the defaults.
func ParsePolicy(text []byte) (*Policy, error) {
	p := &Policy{MinTrust: defaultMinTrust, TrustBaseline: defaultBaseline}
	if err := input.Decode(text, p); err != nil {
		return nil, err
	}
	for _, name := range []string{"min_trust_score", "trust_baseline"} {
		if string(jsonx.Member(text, name)) == "null" { // which decodes as 0
			return nil, fault.Invalid("%q must be a number: leave it out for the default", name)
		}
	}
	return p, p.check()
}

func (p *Policy) check() error {
	switch l := p.RateLimit; {
	case len(p.Agents) == 0:
		return fault.Invalid(`"agents" must list at least one agent, or "*" for all of the owner's`)
	case p.MinTrust < 0 || p.MinTrust > 1 || p.TrustBaseline < 0 || p.TrustBaseline > 1:
		return fault.Invalid(`"min_trust_score" and "trust_baseline" must be from 0 to 1`)
	case l != nil && (l.Calls < 1 || l.Seconds < 1 || l.Seconds > longestWindow):
		return fault.Invalid(`"rate_limit" needs "calls" of 1 or more, and "seconds" from 1 to %d`, longestWindow)
	}
	return rule.CheckNames(p.Agents, p.AllowedTypes, p.AllowedActions, p.ForbiddenActions, p.ApprovalRequired)
}

func (p *Policy) actions() rule.Actions {
	return rule.Actions{Allowed: p.AllowedActions, Forbidden: p.ForbiddenActions, Held: p.ApprovalRequired}
}

func (p *Policy) needsApproval(r *Request) bool { return p.actions().Holds(r.Type, r.action()) }

func (p *Policy) forbids(a rule.Action) bool { return p.actions().Objection(a) != "" }

// turnsOnOtherNames reports whether the policy would treat a request otherwise by its action's name alone.
func (p *Policy) turnsOnOtherNames(r Request) bool {
	plain := r.plain()
	return r != plain && (p.forbids(r.action()) != p.forbids(plain.action()) || p.needsApproval(&r) != p.needsApproval(&plain))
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
	if err := p.Policy.check(); err != nil {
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
