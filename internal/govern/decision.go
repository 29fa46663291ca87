package govern

import (
	"cmp"
	"fmt"
	"time"

	strictjson "github.com/go-json-experiment/json"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

const (
	// DecisionType is the type of a decision's entry.
	DecisionType = "policy_decision"
	// DecisionsPrefix starts the name of the shard of an agent's decisions.
	DecisionsPrefix = "_decisions-"
	// LanePrefix starts the name of an agent's lane in the collective.
	LanePrefix = "_lane-"
	// MergeShard holds the collective's merge entries.
	MergeShard = "_merges"

	rulesShard = "_govern"
)

// Verdict says whether an entry is admitted or a call may run.
type Verdict string

// A Pending request waits for its owner's answer, and is then made again.
const (
	Allow   Verdict = "allow"
	Deny    Verdict = "deny"
	Pending Verdict = "pending"
)

// Reason is a stable code for why a verdict was given.
type Reason string

// The reasons, in the order in which the rules are tried.
const (
	unknownAgent     Reason = "unknown_agent"
	agentRevoked     Reason = "agent_revoked"
	noPolicy         Reason = "no_policy"
	notWhitelisted   Reason = "not_whitelisted"
	typeForbidden    Reason = "type_forbidden"
	unreadableAction Reason = "unreadable_action"
	actionForbidden  Reason = "action_forbidden"
	ruleDenied       Reason = "rule_denied"
	crossAIDenied    Reason = "cross_ai_denied"
	lowTrust         Reason = "low_trust"
	rateLimited      Reason = "rate_limit"
	selfReference    Reason = "self_reference"
	approvalRefused  Reason = "approval_refused"
	approvalRequired Reason = "approval_required"
	approved         Reason = "approved"
	permitted        Reason = "permitted"
)

// Request is all that the rules see of an entry. It cannot be erased, so it
// holds no arguments.
type Request struct {
	Agent string     `json:"agent"`
	Shard string     `json:"shard"`
	Entry objects.ID `json:"entry"`
	Type  string     `json:"type"`
	// Action is empty in an intent whose action cannot be read or is too long.
	Action string `json:"action,omitempty"`
	// Tool is kept only where a rule turns on it, so that a verifier which does not
	// know it can check all other decisions.
	Tool rule.Tool `json:"tool,omitzero"`
	// Program is kept in the same way.
	Program string `json:"program,omitempty"`
	// Model is what the entry says made it, if it says.
	Model         string `json:"model,omitempty"`
	SelfReference bool   `json:"self_reference,omitzero"`
	// Match is all that it keeps of the arguments: the rule that they met.
	rule.Match
	// Call is equal for requests that one approval may serve. It is kept only
	// where an approval is needed.
	Call objects.ID `json:"call,omitzero"`
}

func (r *Request) action() rule.Action {
	return rule.Action{Name: r.Action, Tool: r.Tool, Program: r.Program}
}

func (r *Request) setAction(a rule.Action) { r.Action, r.Tool, r.Program = a.Name, a.Tool, a.Program }

// plain returns the request with no other name than its action's.
func (r *Request) plain() Request {
	plain := *r
	plain.Tool, plain.Program = rule.Tool{}, ""
	return plain
}

// Decision is the content of a decision's entry.
type Decision struct {
	Verdict Verdict `json:"verdict"`
	Reason  Reason  `json:"reason"`
	Request
	// Policy and Answer are the entries of the rules that were used.
	Policy objects.ID `json:"policy,omitzero"`
	Answer objects.ID `json:"answer,omitzero"`
	// Rules is how far the rules had got.
	Rules journal.Mark `json:"rules"`
	Trust float64      `json:"trust"`
	Tally tally        `json:"tally"`

	// These three are the entry's own.
	ID   objects.ID `json:"-"`
	Seq  uint64     `json:"-"`
	Time time.Time  `json:"-"`

	// grounds has the words of the rule, in a decision that was just made.
	grounds string
}

// tally is all that the next decision needs of this one and those before it.
type tally struct {
	// Allowed and Breaches count from the registration at this seq of the rules.
	Registration uint64 `json:"registration"`
	Allowed      int64  `json:"allowed"`
	Breaches     int64  `json:"breaches"`
	// Used counts what was allowed in the rate limit's window, which opened then.
	Window time.Time `json:"window,omitzero"`
	Used   int64     `json:"used,omitzero"`
	// SetBackFrom is when the window had opened before the clock went back.
	SetBackFrom time.Time `json:"set_back_from,omitzero"`
	// Approvals before Floor in the rules, and those in Spent, serve no more.
	Floor uint64   `json:"floor"`
	Spent []uint64 `json:"spent,omitempty"`
}

// ParseDecision reads a decision's entry. It does not check that the decision
// follows from the rules: [Review] does.
func ParseDecision(r *objects.Record) (*Decision, error) {
	d := &Decision{ID: r.ID, Seq: r.Seq, Time: r.Time}
	if r.Type != DecisionType {
		return nil, unreadable(r, fmt.Errorf("its type is not %s", DecisionType))
	}
	return d, Decode(r, d)
}

// Decode reads the content of a governance entry. An unknown member is an
// error, since it might narrow what the entry allows.
func Decode(r *objects.Record, content any) error {
	if err := strictjson.Unmarshal(r.Content, content, strictjson.RejectUnknownMembers(true)); err != nil {
		return unreadable(r, err)
	}
	return nil
}

func unreadable(r *objects.Record, why error) error {
	return fault.Unsupported("this version of dsm cannot read %s@%d: %s", r.Shard, r.Seq, why.Error()).
		WithHint("see who signed it with: dsm show %s@%d", r.Shard, r.Seq)
}

// Explain says why, in words for the agent or its owner.
func (d *Decision) Explain() string {
	switch d.Reason {
	case unknownAgent:
		return fmt.Sprintf("%q is not a registered agent", d.Agent)
	case agentRevoked:
		return fmt.Sprintf("the identity of %q is revoked", d.Agent)
	case noPolicy:
		return fmt.Sprintf("the owner of %q has no policy in force", d.Agent)
	case notWhitelisted:
		return fmt.Sprintf("the policy does not list the agent %q", d.Agent)
	case typeForbidden:
		return fmt.Sprintf("the policy does not allow entries of type %q", d.Type)
	case unreadableAction:
		return "the action has no name that the policy could be applied to"
	case actionForbidden:
		return fmt.Sprintf("the policy does not allow the action %q%s", d.Action, d.action().Remark())
	case ruleDenied:
		return cmp.Or(d.grounds, d.Name()+" of the policy denies it")
	case crossAIDenied:
		return fmt.Sprintf("the model %q is not the one registered for %q", d.Model, d.Agent)
	case lowTrust:
		return fmt.Sprintf("the trust score of %q is %g, below the policy's minimum", d.Agent, d.Trust)
	case rateLimited:
		return fmt.Sprintf("%q has used up the rate limit's window that opened at %s", d.Agent, d.Tally.Window.Format(time.RFC3339))
	case selfReference:
		return "the entry is, or rests on, the agent's own governance records"
	case approvalRefused:
		return "the owner refused this request"
	case approvalRequired:
		held := fmt.Sprintf("request %s needs the owner's approval; ask for it, then repeat the request unchanged", d.ID.Short())
		if d.grounds != "" {
			return d.grounds + "; " + held
		}
		return held
	case approved:
		return "the owner approved this request"
	case permitted:
		return "the policy allows it"
	}
	return string(d.Reason)
}
