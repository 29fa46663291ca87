package govern

import (
	"math"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// standing is what the rules say of one agent.
type standing struct {
	Rules journal.Mark `json:"rules"`
	// Identity is nil for an unknown agent, and Policy if its owner has none.
	Identity *identity             `json:"identity"`
	Policy   *PolicyEntry          `json:"policy"`
	Answers  map[objects.ID]answer `json:"answers"`
}

func (r *Rules) standing(agent string) *standing {
	st := &standing{Rules: r.mark(), Identity: r.identities[agent], Answers: r.answers[agent]}
	if st.Identity != nil {
		st.Policy = r.policies[st.Identity.Owner]
	}
	return st
}

// match returns the rule on arguments that settles a call, which is nil for an entry that is none.
func (st *standing) match(call *rule.Call) rule.Match {
	if st.Policy == nil || call == nil {
		return rule.Match{}
	}
	return st.Policy.Policy.Rules.Match(call)
}

// decide is a pure function, so that a verifier gets the same result. Whatever
// changes here changes the meaning of stored decisions.
func (st *standing) decide(r Request, before tally, now time.Time) *Decision {
	if st.Policy == nil || !r.turnsOnOtherNames(st.Policy.Policy) {
		r = r.plain()
	}
	d := &Decision{Request: r, Rules: st.Rules, Tally: st.carry(before), Time: now}
	if d.Trust = st.trust(d.Tally, now); st.Policy != nil {
		d.Policy = st.Policy.ID
		d.Tally.turnWindow(st.Policy.Policy.RateLimit, now)
	}
	switch d.Verdict, d.Reason = Deny, st.objection(d); {
	case d.Reason == "" && r.needsApproval(st.Policy.Policy):
		st.consult(d)
	case d.Reason == "":
		d.Verdict, d.Reason = Allow, permitted
		fallthrough
	default:
		d.Call = objects.ID{}
	}
	switch d.Reason {
	case permitted, approved:
		if d.Tally.Allowed++; st.Policy.Policy.RateLimit != nil {
			d.Tally.Used++
		}
	case typeForbidden, actionForbidden, ruleDenied, crossAIDenied, selfReference:
		d.Tally.Breaches++
	}
	st.raiseFloor(&d.Tally, now)
	return d
}

// objection returns the first rule that denies the request, if any does.
func (st *standing) objection(d *Decision) Reason {
	switch {
	case st.Identity == nil:
		return unknownAgent
	case st.Identity.Revoked:
		return agentRevoked
	case st.Policy == nil:
		return noPolicy
	}
	switch p := st.Policy.Policy; {
	case !rule.Matches(p.Agents, d.Agent):
		return notWhitelisted
	case !rule.Allows(p.AllowedTypes, d.Type):
		return typeForbidden
	case d.Type == shape.TypeIntent && d.Action == "":
		return unreadableAction
	case d.Type == shape.TypeIntent && d.isForbidden(p):
		return actionForbidden
	case p.Rules.Effect(d.Match) == rule.Deny:
		return ruleDenied
	case !p.CrossAI && d.Model != "" && st.Identity.Model != "" && d.Model != st.Identity.Model:
		return crossAIDenied
	case d.Trust < p.MinTrust:
		return lowTrust
	case p.RateLimit != nil && d.Tally.Used >= p.RateLimit.Calls:
		return rateLimited
	case d.SelfReference:
		return selfReference
	}
	return ""
}

// consult gives the owner's answer to a request that needs one.
func (st *standing) consult(d *Decision) {
	switch a, answered := st.Answers[d.Call]; {
	case answered && !a.Approved && d.Time.Before(a.Expires):
		d.Verdict, d.Reason, d.Answer = Deny, approvalRefused, a.ID
	case answered && a.serves(d.Tally, d.Time):
		d.Verdict, d.Reason, d.Answer = Allow, approved, a.ID
		d.Tally.Spent = append(d.Tally.Spent, a.Seq)
	default:
		d.Verdict, d.Reason = Pending, approvalRequired
	}
}

func (a answer) serves(t tally, now time.Time) bool {
	return a.Approved && now.Before(a.Expires) && a.Seq >= t.Floor && !slices.Contains(t.Spent, a.Seq)
}

// raiseFloor keeps the list of spent approvals short. The floor is a place in
// the rules and not a time, so setting the clock back revives nothing.
func (st *standing) raiseFloor(t *tally, now time.Time) {
	floor := st.Rules.Size
	for _, a := range st.Answers {
		if a.Seq < floor && a.serves(*t, now) {
			floor = a.Seq
		}
	}
	t.Floor, t.Spent = floor, slices.DeleteFunc(t.Spent, func(seq uint64) bool { return seq < floor })
}

// carry returns a copy of a tally, with conduct counted anew after a new registration.
func (st *standing) carry(t tally) tally {
	if t.Spent = slices.Clone(t.Spent); st.Identity != nil && t.Registration != st.Identity.Seq {
		t.Registration, t.Allowed, t.Breaches = st.Identity.Seq, 0, 0
	}
	return t
}

func (t *tally) turnWindow(limit *rule.RateLimit, now time.Time) {
	switch {
	case limit == nil:
		t.Window, t.SetBackFrom, t.Used = time.Time{}, time.Time{}, 0
	case !now.Before(t.SetBackFrom) && now.Before(t.SetBackFrom.Add(limit.Window())): // the clock is right again
		t.Window, t.SetBackFrom = t.SetBackFrom, time.Time{}
	case now.Sub(t.Window) >= limit.Window():
		t.Window, t.SetBackFrom, t.Used = now, time.Time{}, 0
	case now.Before(t.Window): // the clock was set back, which must neither reset nor freeze the count
		if t.SetBackFrom.IsZero() {
			t.SetBackFrom = t.Window
		}
		t.Window = now
	}
}

// trust is the formula in docs/governance.md. It works in whole thousandths,
// since floating point may round differently on the verifier's machine.
func (st *standing) trust(t tally, now time.Time) float64 {
	if st.Identity == nil || st.Identity.Revoked {
		return 0
	}
	const maturity, breachWeight, prior = 30 * 24 * time.Hour, 5, 100
	baseline := rule.DefaultBaseline
	if st.Policy != nil {
		baseline = st.Policy.Policy.TrustBaseline
	}
	age := int64(100 * min(max(now.Sub(st.Identity.Since), 0), maturity) / maturity)
	conduct := 400 * (t.Allowed - breachWeight*t.Breaches) / max(t.Allowed+breachWeight*t.Breaches+prior, prior)
	return float64(min(max(int64(math.Round(baseline*1000))+age+conduct, 0), 1000)) / 1000
}
