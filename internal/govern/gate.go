package govern

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Gate is the [record.Gate] that enforces the policy. The agent is whoever
// signed the intent, and the decision is durable before the action may run.
func Gate(c record.Composer, shard string, a record.Action, intent objects.ID) (record.Decision, error) {
	r := Request{Shard: shard, Entry: intent, Type: shape.TypeIntent, Model: modelOf(a.Metadata)}
	// A decision is permanent, so it cannot hold a name with a secret.
	r.setAction(heldAction(a.Name, a.Args, a.Metadata, func(name string) bool { return c.Label(name) == name }))
	if c.Label(r.Model) != r.Model {
		r.Model = unreadableModel
	}
	session, err := c.Store.Pseudonym(c.Label(a.SessionID))
	if err != nil {
		return record.Decision{}, err
	}
	return ask(c.Store, r, session, a)
}

// ask decides on a request, for the agent that signs for its shard.
func ask(s *store.Store, r Request, session string, a record.Action) (record.Decision, error) {
	key, agent, err := s.SignerOf(r.Shard)
	if err != nil {
		return record.Decision{}, err
	}
	r.Agent = agent
	d, err := decide(context.Background(), s, r, key.Public(), session, question{
		call: rule.CallOf(a.Name, a.Args, a.Metadata), digest: func() objects.ID { return callDigest(key, a) }, repeated: a.Repeated(),
	})
	if err != nil {
		return record.Decision{}, err
	}
	if d.Verdict == Allow {
		return record.Decision{Stands: func() bool {
			r, err := Load(context.Background(), s)
			return err == nil && r.stillGround(d)
		}}, nil
	}
	outcome := shape.Denied
	if d.Verdict == Pending {
		outcome = shape.Paused
	}
	return record.Decision{Outcome: outcome, Reason: fmt.Sprintf("%s (%s)", d.Explain(), d.Reason), Detail: jsonx.Quote(nil, d.ID.String())}, nil
}

// stillGround reports whether the identity, the policy and the answer on which a decision rests are in force.
func (r *Rules) stillGround(d *Decision) bool {
	st := r.standing(d.Agent)
	return r.holds(d.Rules) && st.Policy != nil && st.Policy.ID == d.Policy &&
		!st.Identity.Revoked && st.Identity.Changed < d.Rules.Size && st.Answers[d.Call].ID == d.Answer
}

// heldAction returns an intent's action as far as a decision can hold its names.
// It has no name if a rule could be meant for one that is left out.
func heldAction(name string, args, metadata []byte, holds func(name string) bool) rule.Action {
	a := rule.ActionOf(name, args, metadata)
	switch {
	case name == "" || !holds(name) || !holds(a.Program):
		return rule.Action{}
	case !holds(a.Tool.Name):
		a.Tool = rule.ActionOf(name, nil, nil).Tool
	case !holds(a.Tool.Server):
		a.Tool.Server = ""
	}
	return a
}

// recordedAction is heldAction for an entry.
func recordedAction(entry *objects.Record) rule.Action {
	own := actionOf(entry)
	return heldAction(own, argsOf(entry), entry.Metadata, func(name string) bool {
		return name == own || shape.AsLabel(name) == name && !strings.Contains(name, redact.Mark)
	})
}

// recordedCall returns nil for an entry that is no intent.
func recordedCall(entry *objects.Record) *rule.Call {
	if entry.Type != shape.TypeIntent {
		return nil
	}
	return rule.RecordedCall(entry.Content, entry.Metadata, redact.Mark)
}

func argsOf(intent *objects.Record) []byte { return jsonx.Member(intent.Content, "args") }

// unreadableModel stands for a name that a decision cannot hold, which must not pass for none.
const unreadableModel = "?"

// modelOf returns the model that an entry's metadata, or a hook's event in it, names.
func modelOf(metadata []byte) string {
	model, named := jsonx.String(jsonx.Member(metadata, "model"))
	if !named {
		model = hookText(metadata, "model")
	}
	if shape.AsLabel(model) != model {
		return unreadableModel
	}
	return model
}

func hookText(metadata []byte, name string) string {
	return jsonx.Text(jsonx.Member(metadata, "hook"), name)
}

// proxiedServer returns the name of the server behind the MCP proxy, or else the
// hash of its command line, or "" for another recorder's intent.
func proxiedServer(metadata []byte) string {
	server := jsonx.Member(metadata, "mcp")
	return cmp.Or(jsonx.Text(server, "server"), jsonx.Text(server, "command"))
}

// callDigest names an action, its arguments in whatever order they are given, and
// the directory or server that gives them their meaning. It passes through the agent's private
// key, so that the permanent decision does not let anyone guess what was redacted or erased.
func callDigest(key *keys.Private, a record.Action) objects.ID {
	message := fmt.Appendf(nil, "dsm call v1\n%s\n%s\n%s\n", jsonx.Verbatim(a.Name), objects.Sum(jsonx.Sorted(rule.Substance(a.Name, a.Args, a.Metadata))), jsonx.Verbatim(hookText(a.Metadata, "cwd")))
	if server := proxiedServer(a.Metadata); server != "" {
		message = fmt.Appendf(message, "%s\n", jsonx.Verbatim(server))
	}
	return objects.Sum(key.Sign(message))
}

// question is what goes with a request and is not stored.
type question struct {
	// call is nil for an entry that is no intent.
	call *rule.Call
	// digest is asked only if the request needs an approval.
	digest func() objects.ID
	// repeated lets it share the decision that has just allowed it, if there is one.
	repeated bool
}

// decide records a decision under the lock of the agent's shard. author signed the entry.
func decide(ctx context.Context, s *store.Store, r Request, author keys.Public, session string, q question) (*Decision, error) {
	if checkAgentName(r.Agent) != nil {
		return nil, noSuchAgent(r.Agent)
	}
	shard := DecisionsPrefix + r.Agent
	if _, _, err := s.SignerOf(shard); err != nil {
		return nil, cannotRecord(ctx, s, r.Agent, err)
	}
	var d *Decision
	ids, err := s.TransactReserved(shard, false, func(key *keys.Private) ([]store.Event, error) {
		last, err := lastDecision(s, shard)
		if err != nil {
			return nil, err
		}
		now := s.Files().Now()
		st, before, err := currentStanding(ctx, s, key, author, r.Agent, last, now)
		if err != nil {
			return nil, err
		}
		if r.Match = st.match(q.call); st.Policy != nil && r.needsApproval(st.Policy.Policy) {
			r.Call = q.digest()
		}
		if q.repeated {
			if d = justAllowed(s, shard, r, st, now); d != nil {
				return nil, nil
			}
		}
		if d = st.decide(r, before, now); last != nil {
			d.Seq = last.Seq + 1
		}
		if st.Policy != nil {
			d.grounds = st.Policy.Policy.Rules.Explain(r.Match, q.call)
		}
		body, err := store.Marshal(d, nil)
		return []store.Event{{Type: DecisionType, SessionID: session, Source: r.Agent, Links: []objects.ID{r.Entry}, Time: now, Body: body}}, err
	})
	if err != nil {
		return nil, err
	}
	if len(ids) > 0 {
		d.ID = ids[0]
	}
	return d, nil
}

// justAllowed returns the decision that allowed this very request moments ago, under
// the same rules, or nil. Two hooks that fire for one call must not spend two
// approvals, nor count twice against a limit.
func justAllowed(s *store.Store, shard string, r Request, st *standing, now time.Time) *Decision {
	const moments, latest = 3 * time.Second, 16
	for entry, err := range s.Log(shard, chain.Query{NewestFirst: true, Last: latest}) {
		if err != nil || now.Sub(entry.Time).Abs() > moments {
			break
		}
		if d, err := ParseDecision(entry); err == nil && d.Verdict == Allow && d.Request == r && d.Rules == st.Rules {
			return d
		}
	}
	return nil
}

// cannotRecord explains a missing grant by its likeliest cause.
func cannotRecord(ctx context.Context, s *store.Store, agent string, err error) error {
	if r, loadErr := Load(ctx, s); loadErr == nil && r.identities[agent] == nil {
		return fault.Refused("%q is not a registered agent", agent).WithHint("an admin can register it: dsm identity register %s", agent)
	}
	return err
}

// lastDecision is called under the shard's lock, when the tip's signature has been checked.
func lastDecision(s *store.Store, shard string) (*Decision, error) {
	entry, err := lastEntry(s, shard)
	if entry == nil {
		return nil, err
	}
	return ParseDecision(entry)
}
