package mcp

import (
	"cmp"
	"context"
	"errors"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

type reply = map[string]any

func (s *server) offerWriting(to *sdk.Server) {
	offer(to, "dsm_start_session", "Start a session, ending any that is under way. The other tools start one if need be.",
		false, writing(s, s.Shard, shape.TypeStart, s.startSession))
	offer(to, "dsm_end_session", "End the session under way.",
		false, writing(s, s.Shard, shape.TypeEnd, s.endSession))
	offer(to, "dsm_log_action", "Record an action before you take it, and do not take it if this fails. Pass the intent_id to dsm_confirm_action afterwards.",
		false, writing(s, s.Shard, shape.TypeIntent, s.logAction))
	offer(to, "dsm_confirm_action", "Record how a logged action ended.",
		false, writing(s, s.Shard, shape.TypeResult, s.confirmAction))
	offer(to, "dsm_snapshot", "Record your present state.",
		false, writing(s, s.Shard, shape.TypeSnapshot, s.snapshot))
	offer(to, "dsm_remember", "Record a fact, hypothesis, inference or decision, with the records that it rests on.",
		false, writing(s, memory.DefaultShard, "memory", s.remember))
}

// writing runs one tool at a time, and keeps count of what the store could not take.
func writing[In any](s *server, shard, kind string, run func(In) (reply, error)) func(context.Context, In) (any, error) {
	return func(_ context.Context, in In) (r any, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err = s.gaps[shard].Report(s.store); err == nil {
			r, err = run(in)
		}
		if err != nil && !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, fault.ErrNotFound) && !errors.Is(err, fault.ErrRefused) {
			s.gaps[shard].Note(kind, s.active, err)
		}
		return r, err
	}
}

// unparsed records a line that is not a message. If that fails, the gap is noted.
func (s *server) unparsed(line []byte) {
	_, _ = writing(s, s.Shard, "unparsed", func(line []byte) (reply, error) {
		event, err := s.composer.Unparsed(record.Labels{SessionID: s.active, Source: s.Source}, line)
		if err == nil {
			_, err = s.store.Append(s.currentShard(), event)
		}
		return nil, err
	})(context.Background(), line)
}

// details hands what the composer made of an event to the session's recorder,
// which checks it against what is stored.
func (s *server) details(e store.Event) session.Details {
	return session.Details{Source: s.Source, Metadata: e.Metadata, Blobs: e.Blobs, Redaction: repo.Redaction{Off: true}} // the composer has redacted it
}

// embedded returns the JSON in an argument's text. Other text becomes a member.
func embedded(text, member string) []byte {
	if strings.TrimSpace(text) == "" {
		return []byte("{}")
	}
	if value, err := jsonx.Compact(nil, []byte(text)); err == nil {
		return value
	}
	return jsonx.Object{}.WithText(member, text)
}

type startArgs struct {
	Label string `json:"session_label,omitempty" jsonschema:"What the session is for."`
}

func (s *server) startSession(in startArgs) (reply, error) {
	err := s.endActive()
	if err == nil {
		err = s.ensureActive(in.Label)
	}
	return reply{"status": "started", "session_id": s.active, "agent_id": s.Source, "session_label": in.Label, "data_dir": s.store.Dir()}, err
}

func (s *server) ensureActive(label string) error {
	shard := s.currentShard()
	if s.active != "" && s.activeIn == shard {
		return nil
	} else if err := s.endActive(); err != nil {
		return err
	}
	event, err := s.composer.Event(shape.TypeStart, record.Labels{Metadata: jsonx.Object{}.WithText("label", label)}, nil)
	if err != nil {
		return err
	}
	id, _, err := s.sessions.Start(session.Options{Details: s.details(event)})
	if err == nil {
		s.active, s.activeIn = id, shard
	}
	return err
}

func (s *server) endActive() error {
	if s.active == "" {
		return nil
	}
	// It may have been ended, or its shard sealed, from outside.
	if _, err := s.sessions.End(s.active, session.Details{}); err != nil && !errors.Is(err, fault.ErrRefused) && !errors.Is(err, fault.ErrNotFound) {
		return err
	}
	s.active = ""
	return nil
}

// endSession rolls no digests, because dsm computes them when asked.
func (s *server) endSession(struct{}) (reply, error) {
	if s.active == "" {
		return reply{"status": "no_active_session", "digests_rolled": 0}, nil
	}
	return reply{"status": "ended", "session_id": s.active, "digests_rolled": 0}, s.endActive()
}

type actionArgs struct {
	Name        string `json:"action_name" jsonschema:"A short name for the kind of action, such as edit_file."`
	Description string `json:"description,omitempty" jsonschema:"Why you take it."`
	Params      string `json:"params,omitempty" jsonschema:"Its arguments, as JSON text."`
}

func (s *server) logAction(in actionArgs) (reply, error) {
	labels := record.Labels{Metadata: jsonx.Object{}.WithText("description", in.Description)}
	event, err := s.composer.Intent(record.Action{Labels: labels, Name: in.Name, Args: embedded(in.Params, "raw"), Dir: "."})
	if err = cmp.Or(err, s.ensureActive("")); err != nil {
		return nil, err
	}
	intent := shape.ParseIntent(event.Content)
	id, err := s.sessions.Act(s.active, session.Intent{Action: intent.Action, Args: intent.Args, Details: s.details(event)}, embedded(in.Params, "raw"))
	return reply{"status": "logged", "intent_id": id, "action_name": in.Name, "description": in.Description}, err
}

type confirmArgs struct {
	Intent  string `json:"intent_id" jsonschema:"As dsm_log_action returned it."`
	Result  string `json:"result,omitempty" jsonschema:"What came of it, as JSON text."`
	Success *bool  `json:"success,omitempty" jsonschema:"Whether it worked. Always say so if you know: left out, the outcome is recorded as unknown."`
}

func (s *server) confirmAction(in confirmArgs) (reply, error) {
	outcome := session.Unknown
	if in.Success != nil && *in.Success {
		outcome = session.OK
	} else if in.Success != nil {
		outcome = session.ToolError
	}
	event, err := s.composer.Result(objects.ID{}, "", "", record.Result{Outcome: string(outcome), Value: embedded(in.Result, "raw_output")})
	if err != nil {
		return nil, err
	}
	id, err := s.sessions.Confirm(in.Intent, session.Result{Outcome: outcome, Value: shape.ParseResult(event.Content).Value, Details: s.details(event)})
	return reply{"status": "confirmed", "intent_id": in.Intent, "entry_id": id, "entry_hash": id, "success": in.Success, "outcome": outcome}, err
}

type snapshotArgs struct {
	Data string `json:"data,omitempty" jsonschema:"The state, as JSON text."`
}

func (s *server) snapshot(in snapshotArgs) (reply, error) {
	event, err := s.composer.Event(shape.TypeSnapshot, record.Labels{}, embedded(in.Data, "raw"))
	if err = cmp.Or(err, s.ensureActive("")); err != nil {
		return nil, err
	}
	id, err := s.sessions.Snapshot(s.active, event.Content, s.details(event))
	return reply{"status": "snapshotted", "entry_id": id, "entry_hash": id}, err
}

type rememberArgs struct {
	Kind       string   `json:"kind" jsonschema:"fact, hypothesis, inference or decision."`
	Statement  string   `json:"statement" jsonschema:"What to remember, in words that you would search for."`
	Confidence *float64 `json:"confidence,omitempty" jsonschema:"From 0 to 1."`
	DependsOn  []string `json:"depends_on,omitempty" jsonschema:"The entry_hash of each memory record that it follows from."`
	Supersedes []string `json:"supersedes,omitempty" jsonschema:"The entry_hash of each memory record that it corrects or replaces."`
	SourceRefs []string `json:"source_refs,omitempty" jsonschema:"The entry_hash of each other entry that it cites, such as an action's result."`
}

func (s *server) remember(in rememberArgs) (reply, error) {
	statement, secrets := s.Redactor.Apply([]byte(in.Statement))
	claim := memory.Claim{
		Kind: memory.Kind(in.Kind), Statement: string(statement), Confidence: in.Confidence, DependsOn: in.DependsOn,
		Supersedes: in.Supersedes, SessionID: s.active, Source: s.Source, Redaction: repo.Redaction{Off: true},
	}
	if secrets > 0 {
		claim.Metadata = map[string]int{"redacted": secrets}
	}
	for _, entry := range in.SourceRefs {
		claim.SourceRefs = append(claim.SourceRefs, memory.SourceRef{Entry: entry})
	}
	id, err := memory.Add((*repo.Repo)(s.store), memory.DefaultShard, claim)
	return reply{"status": "remembered", "kind": in.Kind, "entry_hash": id}, err
}
