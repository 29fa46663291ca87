// Package session records what an agent does, action by action.
//
// A session is the entries of one shard that share a session ID. An action is an
// intent, durable before the action runs, and a result that links to it. An intent
// with no result is an orphan: the agent meant to act, and the trail does not say
// how that ended.
//
// Secrets are removed from all but attachments, unless [Details] say otherwise.
//
// Any number of goroutines and processes may record in one session. Every rule is
// checked under the shard's lock.
package session

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/sessions"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// DefaultShard is the shard that an empty name stands for. Once it is draining or
// sealed, new sessions go to "sessions-2", then "sessions-3", and so on.
const DefaultShard = view.SessionShard

// Outcome is how an action ended.
type Outcome string

// The outcomes. Only Paused leaves an intent open for another result.
const (
	OK            Outcome = shape.OK
	ToolError     Outcome = shape.ToolError     // the tool ran and failed
	ProtocolError Outcome = shape.ProtocolError // the call was malformed or never reached the tool
	Denied        Outcome = shape.Denied        // a person or a rule refused it
	Cancelled     Outcome = shape.Cancelled
	Paused        Outcome = shape.Paused // it waits for input or approval
	Unknown       Outcome = shape.Unknown
)

// Details are what any entry of a session may carry besides its content.
type Details struct {
	// Source is who acted. The default is that of the session, or for a result
	// that of its intent.
	Source string
	// Metadata is nil, or marshals to a JSON object.
	Metadata any
	// Blobs come from [repo.Repo.Attach].
	Blobs []objects.Blob
	// Redaction applies to the content and the metadata. The secrets of an intent
	// also go from its result, if one Recorder writes both.
	Redaction repo.Redaction
}

// Limits bound a session's actions. They are stored in its first entry, so they
// hold for every process. Zero means no limit, and refused actions do not count.
type Limits struct {
	// ActionsPerDay counts the intents of one UTC day.
	ActionsPerDay int
	// Cooldown is the least time from one intent to the next.
	Cooldown time.Duration
}

// Options describes a new session.
type Options struct {
	// ID is made up if empty. It can never be erased.
	ID string
	Limits
	Details
}

// Intent is an action about to run.
type Intent struct {
	Action string
	// Args is anything that encoding/json can marshal.
	Args any
	Details
}

// Result is how an action ended.
type Result struct {
	// Outcome is OK if empty.
	Outcome Outcome
	// Value is anything that encoding/json can marshal.
	Value any
	Details
}

// Recorder writes sessions to one shard. It is safe for concurrent use. Keep one
// for as long as you record, because it remembers what it need not read again.
type Recorder sessions.Writer

// NewRecorder returns a recorder for a shard.
func NewRecorder(r *repo.Repo, shard string) *Recorder {
	return (*Recorder)(sessions.NewWriter((*store.Store)(r), cmp.Or(shard, DefaultShard)))
}

// Start begins a session, and returns its ID with that of the entry. An ID that
// the shard has seen before gives [repo.ErrRefused].
func (r *Recorder) Start(o Options) (session string, entry objects.ID, err error) {
	c, labels, err := o.composer(o.ID)
	if err = cmp.Or(err, redact.CheckLabels("", o.ID, "")); err != nil {
		return "", entry, err
	}
	return (*sessions.Writer)(r).Start(c, labels, sessions.Limits(o.Limits))
}

// Act records an intent and returns its ID once it is durable. Run the action
// only then. Past one of the session's [Limits], Act records the intent as
// denied and returns [repo.ErrRefused].
func (r *Recorder) Act(session string, intent Intent) (objects.ID, error) {
	args, err := marshal("args", intent.Args)
	c, labels, badDetails := intent.composer(session)
	if err = cmp.Or(err, badDetails); err != nil {
		return objects.ID{}, err
	}
	return (*sessions.Writer)(r).Act(c, record.Action{Labels: labels, Name: intent.Action, Args: args, Dir: "."})
}

// Confirm records the result of an intent, which is named as for [repo.Repo.Get].
// An unknown intent gives [repo.ErrNotFound], and one that has its final result
// [repo.ErrRefused]. The session may have ended.
func (r *Recorder) Confirm(intent string, result Result) (objects.ID, error) {
	outcome := string(cmp.Or(result.Outcome, OK))
	value, err := marshal("result", result.Value)
	c, labels, badDetails := result.composer("")
	if err = cmp.Or(err, shape.CheckOutcome(outcome), badDetails); err != nil {
		return objects.ID{}, err
	}
	return (*sessions.Writer)(r).Confirm(c, intent, labels.Source, record.Result{Outcome: outcome, Value: value, Metadata: labels.Metadata})
}

// Snapshot records an agent's state: anything that encoding/json can marshal.
func (r *Recorder) Snapshot(session string, data any, d Details) (objects.ID, error) {
	return r.add(shape.TypeSnapshot, session, data, d)
}

// End closes a session. It then takes only the results of its open intents.
func (r *Recorder) End(session string, d Details) (objects.ID, error) {
	return r.add(shape.TypeEnd, session, struct{}{}, d)
}

func (r *Recorder) add(entryType, session string, data any, d Details) (objects.ID, error) {
	content, err := marshal(entryType, data)
	c, labels, badDetails := d.composer(session)
	if err = cmp.Or(err, badDetails); err != nil {
		return objects.ID{}, err
	}
	return (*sessions.Writer)(r).Add(c, entryType, labels, content)
}

// composer refuses what a recorder would make fit, since this caller can be told.
func (d Details) composer(session string) (record.Composer, record.Labels, error) {
	metadata, err := marshal("metadata", d.Metadata)
	if string(metadata) == "null" {
		metadata = nil
	} else if len(metadata) > 0 && metadata[0] != '{' {
		err = fault.Invalid("metadata must be a JSON object")
	}
	redactor, badRules := redact.ForProcess(redact.Rules(d.Redaction))
	return record.Composer{Redactor: redactor, Evidence: d.Blobs, Inline: true}, record.Labels{SessionID: session, Source: d.Source, Metadata: metadata},
		cmp.Or(err, badRules, redact.CheckLabels("", "", d.Source))
}

// marshal checks even a json.RawMessage.
func marshal(what string, value any) ([]byte, error) {
	text, err := jsonx.Marshal(value)
	if err != nil {
		return nil, fault.Invalid("%s: %w", what, err)
	}
	if len(text) == 0 {
		return nil, nil
	}
	if text, err = jsonx.Compact(nil, text); err != nil {
		return nil, fault.Invalid("%s is %w", what, err)
	}
	return text, nil
}
