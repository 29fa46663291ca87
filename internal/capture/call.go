package capture

import (
	"bytes"
	"errors"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/jsonx"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// Call is an action that has begun. One goroutine uses it at a time.
type Call struct {
	recorder *Recorder
	action   Action
	// intent is zero while that is not recorded.
	intent objects.ID
	stands func() bool
}

// MayResume reports whether a paused call can go on under the decision that let
// it begin. If not, it must begin again.
func (c *Call) MayResume() bool { return c.stands == nil || c.stands() }

// Begin is the one point at which an action is let through. It makes the intent
// durable and asks the gate. If the decision does not allow the action, its result
// is recorded too and the call is nil.
func (r *Recorder) Begin(a Action) (*Call, Decision) {
	call := &Call{recorder: r, action: a}
	err := r.write(activity.TypeIntent, call.writeIntent)
	decision := r.Require(err)
	if decision.Allows() {
		decision = r.ask(a, call.intent)
	}
	if decision.Allows() {
		call.stands = decision.Stands
		return call, decision
	}
	if err == nil {
		call.Refuse(decision)
	}
	return nil, decision
}

func (r *Recorder) ask(a Action, intent objects.ID) (decision Decision) {
	if r.options.Gate == nil {
		return decision
	}
	c, _, err := r.open()
	if err == nil {
		decision, err = r.options.Gate(c, r.options.Shard, a, intent)
	}
	if err != nil {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be checked: " + err.Error()}
	}
	return decision
}

func (c *Call) writeIntent(composer Composer) error {
	event, err := composer.Intent(c.action)
	if err != nil {
		return err
	}
	ids, err := composer.Store.Append(c.recorder.options.Shard, event)
	if err == nil {
		c.intent, c.action.Args, c.action.Metadata = ids[0], nil, nil
	}
	return err
}

// follow appends an event that links to the intent. An intent that is missing is
// written first, marked late.
func (c *Call) follow(composer Composer, event store.Event) error {
	if c.intent.IsZero() {
		late := *c
		late.action.Metadata = Object(c.action.Metadata).With("late", []byte("true"))
		if err := late.writeIntent(composer); err != nil {
			return err
		}
		*c = late
	}
	event.Links = []objects.ID{c.intent}
	_, err := composer.Store.Append(c.recorder.options.Shard, event)
	return err
}

// End records the result, or warns.
func (c *Call) End(result Result) {
	_ = c.recorder.write(activity.TypeResult, func(composer Composer) error {
		event, err := composer.Result(c.intent, c.action.SessionID, c.action.Source, result)
		if err != nil {
			return err
		}
		return c.follow(composer, event)
	})
}

// Refuse ends a call that will not run.
func (c *Call) Refuse(d Decision) {
	c.End(Result{Outcome: d.Outcome, Value: Object{}.With("reason", Quote(d.Reason)).With("decision", d.Detail)})
}

// Note records something else that belongs to the call.
func (c *Call) Note(kind string, content []byte) error {
	return c.recorder.write(kind, func(composer Composer) error {
		event, err := composer.Event(kind, Labels{SessionID: c.action.SessionID, Source: c.action.Source}, content)
		if err != nil {
			return err
		}
		return c.follow(composer, event)
	})
}

var errNoIntent = errors.New("no intent awaits the result")

// Answer records the result of an action that another process began: the newest
// of its session that has the same key and no result. If there is none, a stands
// in for it. The search is under the shard's lock, so two equal calls that end
// together get an intent each.
func (r *Recorder) Answer(a Action, result Result) error {
	return r.write(activity.TypeResult, func(c Composer) error {
		event, err := c.Result(objects.ID{}, a.SessionID, a.Source, result)
		if err != nil {
			return err
		}
		_, err = c.Store.Transact(r.options.Shard, func() ([]store.Event, error) {
			intent, err := findIntent(c.Store, r.options.Shard, event.SessionID, a.hashedKey())
			event.Links = []objects.ID{intent}
			return []store.Event{event}, err
		})
		if errors.Is(err, errNoIntent) {
			return (&Call{recorder: r, action: a}).follow(c, event)
		}
		return err
	})
}

func findIntent(s *store.Store, shard, session string, key []byte) (objects.ID, error) {
	answered := map[objects.ID]bool{}
	for r, err := range s.Log(shard, store.Query{NewestFirst: true, Session: session, Types: []string{activity.TypeIntent, activity.TypeResult}}) {
		switch {
		case errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound):
			// Old damage, or a shard that is new, must not cost the result.
		case err != nil:
			return objects.ID{}, err
		case r.Type == activity.TypeResult:
			for _, intent := range r.Links {
				answered[intent] = true
			}
		case !answered[r.ID] && r.SessionID == session && key != nil && bytes.Equal(jsonx.Member(r.Metadata, "call"), key):
			return r.ID, nil
		}
	}
	return objects.ID{}, errNoIntent
}
