package govern

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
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
}

// Sessions returns a recorder of the shard. Require means no more than Enforce here.
func (m Mode) Sessions(s *store.Store, shard string) *Sessions {
	return &Sessions{Recorder: session.NewRecorder((*repo.Repo)(s), shard), store: s, shard: shard, watch: m == Watch}
}

// Act is [session.Recorder.Act], but an action that the policy stops gets its result,
// and gives [record.ErrStopped]. args are the intent's as JSON, with their secrets.
func (g *Sessions) Act(id string, intent session.Intent, args []byte) (objects.ID, error) {
	entry, err := g.Recorder.Act(id, intent)
	if err != nil || !g.binding.holds(g.store.Dir(), g.store, g.shard) {
		return entry, err
	}
	decision, err := g.ask(entry, args)
	if err != nil {
		decision = record.CannotCheck(err)
	}
	if decision.Allows() || g.watch {
		return entry, nil
	}
	result := decision.Result()
	_, err = g.Confirm(entry.String(), session.Result{
		Outcome: session.Outcome(result.Outcome), Value: json.RawMessage(result.Value), Details: session.Details{Metadata: json.RawMessage(result.Metadata)},
	})
	return objects.ID{}, errors.Join(decision.Err(), err)
}

func (g *Sessions) ask(intent objects.ID, args []byte) (record.Decision, error) {
	entry, err := record.FindEntry(g.store, g.shard, intent)
	if err != nil {
		return record.Decision{}, err
	}
	r := Request{Shard: entry.Shard, Entry: intent, Type: shape.TypeIntent, Model: modelOf(entry.Metadata)}
	if action := recordedAction(entry); !strings.Contains(action.Name, redact.Mark) {
		r.setAction(action)
	}
	return ask(g.store, r, entry.SessionID, record.Action{Labels: record.Labels{Metadata: entry.Metadata}, Name: r.Action, Args: args})
}
