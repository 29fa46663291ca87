// Package capture is what all recorders share. It writes an action as an intent
// before it runs and a result after, with the secrets removed, whatever their
// size or form. When the store cannot be written it lets the agent go on and
// records the gap later, or in strict mode stops the action.
package capture

import (
	"fmt"
	"sync"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/redact"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// A Gate decides whether an action may run. It sees the action with its secrets,
// before the intent is written, and may be called from several goroutines. An
// error denies the action.
type Gate func(s *store.Store, shard string, a Action) (Decision, error)

// Decision is a gate's answer. The zero Decision allows.
type Decision struct {
	// Outcome is empty to allow, activity.Denied, or activity.Paused for an action that awaits approval.
	Outcome string
	// Reason is told to the agent and recorded in the result.
	Reason string
	// Detail is JSON that the intent keeps as its metadata's "decision", or nil.
	Detail []byte
}

// Allows reports whether the action may run.
func (d Decision) Allows() bool { return d.Outcome == "" }

// Message is what the agent is told of an action that does not run.
func (d Decision) Message() string {
	if d.Outcome == activity.Paused {
		return "dsm is holding this action for approval: " + d.Reason
	}
	return "dsm denied this action: " + d.Reason
}

// Options configures a [Recorder].
type Options struct {
	// Dir is the repository, or "" to discover it.
	Dir      string
	Store    store.Options
	Shard    string
	Redactor redact.Redactor
	// Strict stops an action whose intent cannot be written.
	Strict bool
	// Gate, if set, is asked before each action.
	Gate Gate
	// Warn is told of each event that could not be written.
	Warn func(error)
}

// Recorder writes one shard. It is safe for concurrent use.
type Recorder struct {
	options Options

	mu    sync.Mutex
	store *store.Store
	gaps  *Gaps
}

// NewRecorder returns a recorder that opens the repository when it first writes,
// and tries again at each event for as long as that fails.
func NewRecorder(options Options) *Recorder { return &Recorder{options: options} }

// Close releases the repository.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.store == nil {
		return nil
	}
	return r.store.Close()
}

// open returns the gaps even with an error, unless no repository is named or found.
func (r *Recorder) open() (Composer, *Gaps, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.store == nil {
		dir, err := store.Discover(r.options.Dir)
		if err != nil {
			return Composer{}, r.gaps, err
		}
		if r.gaps == nil {
			r.gaps = NewGaps(dir, r.options.Shard)
		}
		if r.store, err = store.Open(dir, r.options.Store); err != nil {
			return Composer{}, r.gaps, err
		}
	}
	return Composer{r.store, r.options.Redactor}, r.gaps, nil
}

// write appends one event durably, or warns and notes the gap.
func (r *Recorder) write(what string, compose func(Composer) (store.Event, error)) (objects.ID, error) {
	c, gaps, err := r.open()
	var ids []objects.ID
	if err == nil {
		var event store.Event
		if event, err = compose(c); err == nil {
			ids, err = gaps.Append(c.Store, event)
		}
	}
	if err == nil {
		return ids[0], nil
	}
	if gaps != nil {
		gaps.Note(what, err)
	}
	r.options.Warn(fmt.Errorf("%s not recorded: %w", what, err))
	return objects.ID{}, err
}

// Event records something that is not an action, such as the start of a session.
func (r *Recorder) Event(kind string, labels Labels, content []byte) error {
	_, err := r.write(kind, func(c Composer) (store.Event, error) { return c.Event(kind, labels, content) })
	return err
}

// Unparsed records input that the recorder could not make sense of, as text if
// it is UTF-8 and as bytes if not. It may hide an action, so the decision is to
// deny it wherever a gate would have been asked.
func (r *Recorder) Unparsed(labels Labels, data []byte) Decision {
	_, err := r.write("unparsed", func(c Composer) (store.Event, error) { return c.unparsed(labels, data) })
	if r.options.Gate != nil {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be read, and so cannot be checked"}
	}
	return r.unrecorded(err)
}

// unrecorded is the decision on an action after the attempt to record it.
func (r *Recorder) unrecorded(err error) Decision {
	if err != nil && r.options.Strict {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be recorded: " + err.Error()}
	}
	return Decision{}
}

// Call is an action that has begun.
type Call struct {
	// Intent is zero while that is not recorded.
	Intent objects.ID

	recorder *Recorder
	action   Action
}

// Begin is the one point at which an action is let through. It asks the gate and
// makes the intent durable. If the decision does not allow the action, its result
// is recorded too and the call is nil.
func (r *Recorder) Begin(a Action) (*Call, Decision) {
	decision := r.ask(a)
	a.Metadata = Object(a.Metadata).With("decision", decision.Detail)
	call := r.Resume(a, objects.ID{})
	err := call.writeIntent()
	if decision.Allows() {
		decision = r.unrecorded(err)
	}
	if decision.Allows() {
		return call, decision
	}
	if err == nil {
		_ = call.End(Result{Outcome: decision.Outcome, Value: Object{}.With("reason", Quote(decision.Reason))}) // it has warned
	}
	return nil, decision
}

func (r *Recorder) ask(a Action) (decision Decision) {
	if r.options.Gate == nil {
		return decision
	}
	c, _, err := r.open()
	if err == nil {
		decision, err = r.options.Gate(c.Store, r.options.Shard, a)
	}
	if err != nil {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be checked: " + err.Error()}
	}
	return decision
}

// Resume returns the call of an action that began elsewhere. Its intent is zero
// if none was recorded.
func (r *Recorder) Resume(a Action, intent objects.ID) *Call {
	return &Call{Intent: intent, recorder: r, action: a}
}

func (c *Call) writeIntent() (err error) {
	c.Intent, err = c.recorder.write(activity.TypeIntent, func(composer Composer) (store.Event, error) { return composer.Intent(c.action) })
	if err == nil {
		c.action.Args = nil
	}
	return err
}

// End records the result. An intent that is missing is written first, marked late.
func (c *Call) End(result Result) error {
	_, err := c.recorder.write(activity.TypeResult, func(composer Composer) (store.Event, error) {
		if c.Intent == (objects.ID{}) {
			if err := c.writeLateIntent(composer); err != nil {
				return store.Event{}, err
			}
		}
		return composer.Result(c.Intent, c.action.SessionID, c.action.Source, result)
	})
	return err
}

func (c *Call) writeLateIntent(composer Composer) error {
	late := c.action
	late.Metadata = Object(late.Metadata).With("late", []byte("true"))
	event, err := composer.Intent(late)
	if err != nil {
		return err
	}
	ids, err := c.recorder.gaps.Append(composer.Store, event)
	if err == nil {
		c.Intent = ids[0]
	}
	return err
}
