package govern

import (
	"errors"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/sessions"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

// Mode says when a recorder asks the policy, and whether it obeys.
type Mode int

const (
	// Enforce obeys once the signer's owner has set a policy, or has revoked the signer.
	Enforce Mode = iota
	// Require also stops a signer that no policy binds.
	Require
	// Watch asks as Enforce does, and stops nothing.
	Watch
)

// Apply gives a recorder's options their gate.
func (m Mode) Apply(o record.Options) record.Options {
	if o.Gate, o.Watch = Gate, m == Watch; m != Require {
		o.Binds = (&binding{agent: o.Store.Agent}).holds
	}
	return o
}

// Sessions is a session recorder whose Act asks the policy. One goroutine uses it at a time.
type Sessions struct {
	*session.Recorder
	store   *store.Store
	shard   string
	watch   bool
	binding binding
	// confined hides from the caller why the policy could not be asked.
	confined bool
}

// Sessions returns a recorder of the shard. Require means no more than Enforce here.
func (m Mode) Sessions(s *store.Store, shard string) *Sessions {
	return &Sessions{Recorder: session.NewRecorder((*repo.Repo)(s), shard), store: s, shard: shard, watch: m == Watch}
}

// Confine is [sessions.Writer.Confine].
func (g *Sessions) Confine(agent string) {
	(*sessions.Writer)(g.Recorder).Confine(agent)
	g.binding.agent, g.confined = agent, true
}

// Act is [session.Recorder.Act], but an action that the policy stops gets its result,
// and gives [record.ErrStopped]. args are the intent's as JSON, with their secrets.
func (g *Sessions) Act(id string, intent session.Intent, args []byte) (objects.ID, error) {
	entry, err := g.Recorder.Act(id, intent)
	if err != nil {
		return entry, err
	}
	return g.Permit(entry, args)
}

// Permit is the part of Act that follows the intent's entry.
func (g *Sessions) Permit(entry objects.ID, args []byte) (objects.ID, error) {
	if !g.binding.holds(g.store.Dir(), g.store, g.shard) {
		return entry, nil
	}
	decision, err := g.ask(entry, args)
	if err != nil && g.confined {
		decision = record.CannotCheck(errors.New("the rules cannot be read or the decision written"))
	} else if err != nil {
		decision = record.CannotCheck(err)
	}
	if decision.Allows() || g.watch {
		return entry, nil
	}
	redactor, _ := redact.ForProcess(redact.Rules{}) // only a user's rule can be wrong
	_, err = (*sessions.Writer)(g.Recorder).Confirm(record.Composer{Redactor: redactor}, entry.String(), "", decision.Result())
	return objects.ID{}, errors.Join(decision.Err(), err)
}

func (g *Sessions) ask(intent objects.ID, args []byte) (record.Decision, error) {
	entry, err := record.FindEntry(g.store, g.shard, intent.String())
	if err != nil {
		return record.Decision{}, err
	}
	r := Request{Shard: entry.Shard, Entry: intent, Type: shape.TypeIntent, Model: modelOf(entry.Metadata)}
	if action := recordedAction(entry); !strings.Contains(action.Name, redact.Mark) {
		r.setAction(action)
	}
	return ask(g.store, r, entry.SessionID, record.Action{Labels: record.Labels{Metadata: entry.Metadata}, Name: r.Action, Args: args})
}
