package govern

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// answerRecord approves one use of a call, or refuses the call, until it
// expires or a later answer replaces it.
type answerRecord struct {
	Agent    string     `json:"agent"`
	Request  objects.ID `json:"request"`
	Call     objects.ID `json:"call"`
	Approved bool       `json:"approved"`
	Expires  time.Time  `json:"expires"`
	Reason   string     `json:"reason,omitempty"`
	effect
}

// answer is what a decision needs of an answerRecord.
type answer struct {
	ID       objects.ID `json:"id"`
	Seq      uint64     `json:"seq"`
	Approved bool       `json:"approved"`
	Expires  time.Time  `json:"expires"`
}

func (*answerRecord) entryType() string { return "policy_answer" }

func (a *answerRecord) concerns(*Rules) []string { return []string{a.Agent} }

func (a *answerRecord) apply(r *Rules, entry *objects.Record, signer journal.Key) error {
	if _, err := r.mustOwn(signer, a.Agent); err != nil {
		return err
	}
	if err := r.MustBeActive(a.Agent); err != nil {
		return err
	}
	if r.answers[a.Agent] == nil {
		r.answers[a.Agent] = map[objects.ID]answer{}
	}
	r.answers[a.Agent][a.Call] = answer{entry.ID, entry.Seq, a.Approved, a.Expires}
	return nil
}

// Reply is an owner's word on a held request.
type Reply struct {
	Approve bool
	Reason  string
	// For is how long the reply holds.
	For time.Duration
}

// Answer records a reply to the pending decision that rev names. A request can
// be approved only once, so that repeating a command grants no second use.
func Answer(ctx context.Context, s *store.Store, rev string, reply Reply) (objects.ID, error) {
	if reply.For <= 0 {
		return objects.ID{}, fault.Invalid("an answer must hold for some time, and not for %s", reply.For)
	}
	held, err := findHeld(ctx, s, rev)
	if err != nil {
		return objects.ID{}, err
	}
	if reply.Approve && strings.HasPrefix(rev, DecisionsPrefix) && !strings.Contains(rev, "@") {
		return objects.ID{}, fault.Invalid("approve a request by its ID: %s moves whenever the agent asks for something", rev).
			WithHint("see the IDs with: dsm policy pending")
	}
	return change(ctx, s, func(r *Rules, _ journal.Key) (amendment, error) {
		if known := r.identities[held.Agent]; known != nil && held.Rules.Size <= known.Changed {
			return nil, fault.Refused("request %s lapsed when %q was registered again", held.ID.Short(), held.Agent)
		}
		if a, found := r.answers[held.Agent][held.Call]; found && a.Seq >= held.Rules.Size && a.Approved && reply.Approve {
			return nil, fault.Refused("request %s was approved already, by %s", held.ID.Short(), a.ID.Short()).
				WithHint("see what still waits with: dsm policy pending")
		}
		return &answerRecord{Agent: held.Agent, Request: held.ID, Call: held.Call, Approved: reply.Approve,
			Expires: s.Files().Now().Add(reply.For), Reason: reply.Reason}, nil
	})
}

func findHeld(ctx context.Context, s *store.Store, rev string) (held *Decision, err error) {
	entry, err := s.Resolve(rev)
	if err != nil {
		return nil, err
	}
	if agent, isDecision := strings.CutPrefix(entry.Shard, DecisionsPrefix); isDecision {
		r, err := Load(ctx, s)
		if err != nil {
			return nil, err
		}
		err = r.Decisions(ctx, s, agent, func(d *Decision) {
			if d.ID == entry.ID && d.Verdict == Pending {
				held = d
			}
		})
		if err != nil || held != nil {
			return held, err
		}
	}
	return nil, fault.NotFound("%s is not a request that was held for approval", entry.ID.Short()).WithHint("list those with: dsm policy pending")
}

// FindHeld returns the request that rev names, with what it asks for.
func FindHeld(ctx context.Context, s *store.Store, rev string) (*Held, error) {
	d, err := findHeld(ctx, s, rev)
	if err != nil {
		return nil, err
	}
	held := &Held{ID: d.ID, Time: d.Time, Request: d.Request, Attempts: 1}
	return held, held.fill(s)
}

// Held is a request that waits for an answer.
type Held struct {
	ID   objects.ID `json:"id"`
	Time time.Time  `json:"timestamp"`
	Request
	Owner string `json:"owner"`
	// Attempts counts the times that the same request was held.
	Attempts int `json:"attempts"`
	// Content is that of the entry, and is null if it was erased or is gone.
	Content json.RawMessage `json:"content"`
	// Attachments hold the rest of it, such as arguments too large for an entry.
	Attachments []objects.ID `json:"attachments,omitempty"`
	// Dir is where a hook's agent was working.
	Dir string `json:"cwd,omitempty"`
	// Server is the one behind the MCP proxy.
	Server string `json:"server,omitempty"`
	// Args are those of a call that an approval binds.
	Args json.RawMessage `json:"-"`
}

// fill reads the entry, unless it is gone.
func (h *Held) fill(s *store.Store) error {
	entry, err := s.Reader().ResolveIn(h.Shard, h.Entry.String())
	if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrInvalid) {
		return nil
	} else if err != nil {
		return err
	}
	h.Content, h.Dir, h.Server = slices.Clone(entry.Content), hookText(entry.Metadata, "cwd"), proxiedServer(entry.Metadata)
	if h.Action != "" {
		h.Args = slices.Clone(rule.Substance(h.Action, argsOf(entry), entry.Metadata))
	}
	for _, blob := range entry.Blobs {
		h.Attachments = append(h.Attachments, blob.ID)
	}
	// A call that went on may have been held with other arguments than it began with.
	for later, err := range s.Log(entry.Shard, chain.Query{From: entry.Seq + 1, Until: h.Time, Types: goingOn()}) {
		if err != nil {
			return err
		} else if len(later.Links) == 0 || later.Links[0] != h.Entry {
			continue
		}
		for _, args := range [][]byte{jsonx.Member(later.Metadata, "args"), argsOf(later)} {
			if args != nil {
				h.Args = slices.Clone(rule.Substance(h.Action, args, later.Metadata))
				h.Content = shape.Intent{Action: h.Action, Args: args}.Content()
			}
		}
	}
	return nil
}

// goingOn returns the types of the entries with which a call runs again under its first intent.
func goingOn() []string { return []string{"resume", "retry"} }

// Waiting returns the unanswered requests of an owner's active agents, or of
// everyone's if owner is "", oldest first. One agent's damage must not hide the
// others' requests, so with an error of class ErrDamaged it still returns those.
func (r *Rules) Waiting(ctx context.Context, s *store.Store, owner string) (waiting []*Held, damage error) {
	waiting = []*Held{}
	for _, agent := range r.Agents() {
		if known := r.identities[agent]; known.Revoked || owner != "" && known.Owner != owner {
			continue
		}
		switch held, err := r.waitingOf(ctx, s, agent); {
		case errors.Is(err, fault.ErrDamaged):
			damage = errors.Join(damage, err)
		case err != nil:
			return nil, err
		default:
			waiting = append(waiting, held...)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *Held) int { return a.Time.Compare(b.Time) })
	return waiting, damage
}

func (r *Rules) waitingOf(ctx context.Context, s *store.Store, agent string) (waiting []*Held, err error) {
	known, calls := r.identities[agent], map[objects.ID]*Held{}
	err = r.Decisions(ctx, s, agent, func(d *Decision) {
		a, answered := r.answers[agent][d.Call]
		if d.Verdict != Pending || answered && a.Seq >= d.Rules.Size || d.Rules.Size <= known.Changed {
			return
		}
		if calls[d.Call] == nil {
			calls[d.Call] = &Held{ID: d.ID, Time: d.Time, Request: d.Request, Owner: known.Owner}
			waiting = append(waiting, calls[d.Call])
		}
		calls[d.Call].Attempts++
	})
	for i := 0; i < len(waiting) && err == nil; i++ {
		err = waiting[i].fill(s)
	}
	return waiting, err
}
