package govern

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// Profile is an identity with its keys and its record of conduct.
type Profile struct {
	Agent string `json:"agent"`
	Owner string `json:"owner"`
	Model string `json:"model"`
	// Status is "active" or "revoked".
	Status   string        `json:"status"`
	Since    time.Time     `json:"since"`
	Trust    float64       `json:"trust"`
	Allowed  int64         `json:"allowed"`
	Breaches int64         `json:"breaches"`
	Keys     []journal.Key `json:"keys"`
	// Problem says why the agent's decisions do not hold up. Trust is then 0.
	Problem string `json:"problem,omitempty"`
}

// Agents returns the names of the registered agents, revoked or not, sorted.
func (r *Rules) Agents() []string { return slices.Sorted(maps.Keys(r.identities)) }

// MustBeActive refuses an agent that is unknown or revoked.
func (r *Rules) MustBeActive(agent string) error {
	switch known := r.identities[agent]; {
	case known == nil:
		return noSuchAgent(agent)
	case known.Revoked:
		return fault.Refused("the identity of %q is revoked", agent)
	}
	return nil
}

// Profile replays an agent's decisions and describes it.
func (r *Rules) Profile(ctx context.Context, s *store.Store, agent string) (*Profile, error) {
	known := r.identities[agent]
	if known == nil {
		return nil, noSuchAgent(agent)
	}
	var last tally
	p := &Profile{Agent: agent, Owner: known.Owner, Model: known.Model, Status: "active", Since: known.Since, Keys: r.keysOf(agent)}
	switch err := r.Decisions(ctx, s, agent, func(d *Decision) { last = d.Tally }); {
	case errors.Is(err, fault.ErrDamaged):
		p.Problem = err.Error()
	case err != nil:
		return nil, err
	default:
		st := r.standing(agent)
		last = st.carry(last)
		p.Trust, p.Allowed, p.Breaches = st.trust(last, s.Files().Now()), last.Allowed, last.Breaches
	}
	if known.Revoked {
		p.Status = "revoked"
	}
	return p, nil
}

// Change is one event in an identity's history.
type Change struct {
	ID   objects.ID `json:"id"`
	Time time.Time  `json:"timestamp"`
	Type string     `json:"type"`
	// By is the name of the key that signed.
	By     string `json:"by"`
	Owner  string `json:"owner,omitempty"`
	Model  string `json:"model,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Void says why the event has no effect, if it has none.
	Void string `json:"void,omitempty"`
}

// History returns an agent's registrations and revocations, oldest first.
func (r *Rules) History(agent string) (changes []Change, err error) {
	for _, step := range r.steps {
		c := Change{ID: step.entry.ID, Time: step.entry.Time, Type: step.entry.Type, By: r.AgentOf(step.entry)}
		if step.void != nil {
			c.Void = step.void.Error()
		}
		if g, ok := step.record.(*registration); ok && g.Agent == agent {
			c.Owner, c.Model = g.Owner, g.Model
			changes = append(changes, c)
		} else if v, ok := step.record.(*revocation); ok && v.Agent == agent {
			c.Reason = v.Reason
			changes = append(changes, c)
		}
	}
	if len(changes) == 0 {
		return nil, noSuchAgent(agent)
	}
	return changes, nil
}
