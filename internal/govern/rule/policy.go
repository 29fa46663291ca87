package rule

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// MaxPolicy is the size of the largest policy file, in bytes.
const MaxPolicy = 64 << 10

// Policy is an owner's rules for their agents. In each list, * is any text. An
// absent allow-list allows everything, and an empty one nothing.
type Policy struct {
	Agents       []string `json:"agents"`
	AllowedTypes []string `json:"allowed_types,omitzero"`
	Checks
	MinTrust      float64    `json:"min_trust_score"`
	TrustBaseline float64    `json:"trust_baseline"`
	CrossAI       bool       `json:"cross_ai"`
	RateLimit     *RateLimit `json:"rate_limit,omitzero"`
}

// Checks are the part of a policy that needs no identities, and so applies to any trail.
type Checks struct {
	AllowedActions   []string `json:"allowed_actions,omitzero"`
	ForbiddenActions []string `json:"forbidden_actions,omitzero"`
	// ApprovalRequired lists types and actions.
	ApprovalRequired []string `json:"approval_required,omitzero"`
	Rules            Rules    `json:"rules,omitzero"`
	// Only an audit applies the rest.
	AllowedSources []string `json:"allowed_sources,omitzero"`
	MaxActions     *int     `json:"max_actions_per_session,omitzero"`
	AllowedShards  []string `json:"allowed_shards,omitzero"`
}

// RateLimit is how many calls each agent may make in a window.
type RateLimit struct {
	Calls   int64 `json:"calls"`
	Seconds int64 `json:"seconds"`
}

// Window is how long one lasts.
func (l *RateLimit) Window() time.Duration { return time.Duration(l.Seconds) * time.Second }

// DefaultBaseline is the trust score at which an agent starts.
const DefaultBaseline = 0.5

const (
	defaultMinTrust = 0.3
	longestWindow   = 366 * 24 * 60 * 60
)

// Check refuses a policy that cannot be put in force. Stored policies must go on passing
// it, so what only looks like a mistake is for [Parse] to refuse.
func (p *Policy) Check() error {
	if len(p.Agents) == 0 {
		return fault.Invalid(`"agents" must list at least one agent, or "*" for all of the owner's`)
	}
	return p.checkValues()
}

func (p *Policy) checkValues() error {
	switch l := p.RateLimit; {
	case p.MinTrust < 0 || p.MinTrust > 1 || p.TrustBaseline < 0 || p.TrustBaseline > 1:
		return fault.Invalid(`"min_trust_score" and "trust_baseline" must be from 0 to 1`)
	case l != nil && (l.Calls < 1 || l.Seconds < 1 || l.Seconds > longestWindow):
		return fault.Invalid(`"rate_limit" needs "calls" of 1 or more, and "seconds" from 1 to %d`, longestWindow)
	case p.MaxActions != nil && *p.MaxActions < 0:
		return fault.Invalid("the limit on a session's actions cannot be negative")
	}
	for i, r := range p.Rules {
		if r.Effect != Deny && r.Effect != Ask {
			return fault.Invalid(`rule %d needs an "effect" of "deny" or "ask"`, i+1)
		} else if err := checkNames(r.Action, r.Command, r.Writes); err != nil {
			return err
		}
	}
	return checkNames(p.Agents, p.AllowedTypes, p.AllowedActions, p.ForbiddenActions, p.ApprovalRequired, p.AllowedSources, p.AllowedShards)
}

// Actions returns the lists of names.
func (c *Checks) Actions() Actions {
	return Actions{Allowed: c.AllowedActions, Forbidden: c.ForbiddenActions, Held: c.ApprovalRequired}
}

// Ruling is what a policy says of a call, whoever makes it.
type Ruling struct {
	// Effect is Deny, Ask or "".
	Effect string
	// Rule is the key of a list, or a [Match.Name].
	Rule string
	// Detail says why, and Reason is the part of it that the policy's author wrote, if any.
	Detail, Reason string
}

// Judge applies the lists and the rules in the order of a decision.
func (c *Checks) Judge(call *Call) Ruling {
	switch list := c.Actions().Objection(call.Action); list {
	case Forbidden:
		return Ruling{Effect: Deny, Rule: list, Detail: fmt.Sprintf("the action %.256q is forbidden%s", call.Name, call.Remark())}
	case Unlisted:
		return Ruling{Effect: Deny, Rule: list, Detail: fmt.Sprintf("the action %.256q is not allowed%s", call.Name, call.Remark())}
	}
	if m := c.Rules.Match(call); m.Rule > 0 {
		ruling := Ruling{Effect: c.Rules.Effect(m), Rule: m.Name(), Detail: c.Rules.Explain(m, call)}
		if !m.Unsure {
			ruling.Reason = c.Rules[m.Rule-1].Reason
		}
		return ruling
	} else if c.Actions().Holds(shape.TypeIntent, call.Action) {
		return Ruling{Effect: Ask, Rule: "approval_required", Detail: fmt.Sprintf("the action %.256q needs an approval", call.Name)}
	}
	return Ruling{}
}

// Trial is the answer of "dsm policy test".
type Trial struct {
	// Verdict is allow, deny or pending.
	Verdict string `json:"verdict"`
	Rule    string `json:"rule"`
	Reason  string `json:"reason"`
	Detail  string `json:"detail"`
}

// Try returns what an agent in good standing would be told.
func (p *Policy) Try(call *Call) Trial {
	r := p.Judge(call)
	if !Allows(p.AllowedTypes, shape.TypeIntent) {
		r = Ruling{Effect: Deny, Rule: "allowed_types", Detail: `a call has the type "intent", which is not allowed`}
	}
	detail := cmp.Or(r.Detail, "no rule stops it")
	return Trial{map[string]string{"": "allow", Deny: "deny", Ask: "pending"}[r.Effect], r.Rule, cmp.Or(r.Reason, detail), detail}
}
