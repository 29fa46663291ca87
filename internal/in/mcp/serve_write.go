package mcp

import (
	"context"
	"errors"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/sessions"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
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
		err = s.gaps[shard].Write(s.store, kind, &s.active, func() (err error) {
			r, err = run(in)
			return err
		})
		return r, err
	}
}

// unparsed records a line that is not a message. If that fails, the gap is noted.
func (s *server) unparsed(line []byte) {
	_, _ = writing(s, s.Shard, shape.TypeUnparsed, func(line []byte) (reply, error) {
		_, err := s.sessions.Unparsed(s.composer, s.labels(nil), line)
		return nil, err
	})(context.Background(), line)
}

func (s *server) labels(metadata []byte) record.Labels {
	return record.Labels{SessionID: s.active, Source: s.Source, Metadata: metadata}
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
	id, _, err := s.sessions.Start(s.composer, s.labels(jsonx.Object{}.WithText("label", label)), sessions.Limits{})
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
	if _, err := s.sessions.Add(s.composer, shape.TypeEnd, s.labels(nil), []byte("{}")); err != nil && !errors.Is(err, fault.ErrRefused) && !errors.Is(err, fault.ErrNotFound) {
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
	if err := s.ensureActive(""); err != nil {
		return nil, err
	}
	a := record.Action{Labels: s.labels(jsonx.Object{}.WithText("description", in.Description)), Name: in.Name, Args: embedded(in.Params, "raw"), Dir: "."}
	id, err := s.sessions.Act(s.composer, a)
	if err == nil {
		id, err = s.policy.Permit(id, a.Args)
	}
	return reply{"status": "logged", "intent_id": id, "action_name": in.Name, "description": in.Description}, err
}

type confirmArgs struct {
	Intent  string `json:"intent_id" jsonschema:"As dsm_log_action returned it."`
	Result  string `json:"result,omitempty" jsonschema:"What came of it, as JSON text."`
	Success *bool  `json:"success,omitempty" jsonschema:"Whether it worked. Always say so if you know: left out, the outcome is recorded as unknown."`
}

func (s *server) confirmAction(in confirmArgs) (reply, error) {
	outcome := shape.Unknown
	if in.Success != nil && *in.Success {
		outcome = shape.OK
	} else if in.Success != nil {
		outcome = shape.ToolError
	}
	id, err := s.sessions.Confirm(s.composer, in.Intent, s.Source, record.Result{Outcome: outcome, Value: embedded(in.Result, "raw_output")})
	return reply{"status": "confirmed", "intent_id": in.Intent, "entry_id": id, "entry_hash": id, "success": in.Success, "outcome": outcome}, err
}

type snapshotArgs struct {
	Data string `json:"data,omitempty" jsonschema:"The state, as JSON text."`
}

func (s *server) snapshot(in snapshotArgs) (reply, error) {
	if err := s.ensureActive(""); err != nil {
		return nil, err
	}
	id, err := s.sessions.Add(s.composer, shape.TypeSnapshot, s.labels(nil), embedded(in.Data, "raw"))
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
