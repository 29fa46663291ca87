package batch

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/redact"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/session"
)

// recording is what the capture operations keep between requests.
type recording struct {
	// redactor was made from rules, which a client repeats in each request.
	rules    string
	redactor redact.Redactor
	gaps     map[string]*capture.Gaps
}

func (s *server) captureIntent(r *request) (string, *store.Event, error) {
	action := r.required("action", "")
	return s.captured(r, activity.TypeIntent, func(c capture.Composer, labels capture.Labels) (store.Event, error) {
		return c.Intent(capture.Action{Labels: labels, Name: action, Args: r.raw("args")})
	})
}

func (s *server) captureResult(r *request) (string, *store.Event, error) {
	intent, err := objects.ParseID(r.required("intent", ""))
	outcome := r.text("outcome", activity.OK)
	r.fail(err)
	r.fail(activity.CheckOutcome(outcome))
	return s.captured(r, activity.TypeResult, func(c capture.Composer, labels capture.Labels) (store.Event, error) {
		return c.Result(intent, labels.SessionID, labels.Source, capture.Result{Outcome: outcome, Value: r.raw("result"), Metadata: labels.Metadata})
	})
}

func (s *server) captureEvent(r *request) (string, *store.Event, error) {
	kind, links := r.required("type", ""), r.ids("links")
	return s.captured(r, kind, func(c capture.Composer, labels capture.Labels) (store.Event, error) {
		event, err := c.Event(kind, labels, r.raw("content"))
		event.Links = links
		return event, err
	})
}

// captured reads the members that the capture operations share.
func (s *server) captured(r *request, kind string, compose func(capture.Composer, capture.Labels) (store.Event, error)) (string, *store.Event, error) {
	shard := r.text("shard", session.DefaultShard)
	labels := capture.Labels{
		SessionID: r.text("session_id", s.defaults.Labels.SessionID), Source: r.text("source", s.defaults.Labels.Source),
		Metadata: r.optional("metadata"),
	}
	r.fail(objects.CheckShardName(shard))
	r.fail(s.recording.setRules(r.optional("redact")))
	if r.err != nil {
		return "", nil, r.err
	}
	gaps := s.recording.gapsOf(s.store.Dir(), shard)
	event, err := compose(capture.Composer{Store: s.store, Redactor: s.recording.redactor}, labels)
	if err != nil {
		gaps.Note(kind, err)
	}
	return shard, &event, err
}

func (c *recording) gapsOf(dir, shard string) *capture.Gaps {
	if c.gaps == nil {
		c.gaps = map[string]*capture.Gaps{}
	}
	if c.gaps[shard] == nil {
		c.gaps[shard] = capture.NewGaps(dir, shard)
	}
	return c.gaps[shard]
}

// setRules takes a request's "redact": absent or true, false, or an object.
func (c *recording) setRules(given []byte) error {
	if string(given) == c.rules {
		return nil
	}
	var more struct {
		Keys     []string `json:"keys"`
		Patterns []string `json:"patterns"`
		Files    []string `json:"files"`
	}
	off := string(given) == "false"
	if given != nil && !off && string(given) != "true" {
		decoder := json.NewDecoder(bytes.NewReader(given))
		if decoder.DisallowUnknownFields(); decoder.Decode(&more) != nil {
			return fault.Invalid("redact must be true, false, or an object with the arrays of strings keys, patterns and files")
		}
	}
	redactor, err := redact.New(redact.Rules{Off: off, Keys: more.Keys, Patterns: more.Patterns, Files: more.Files})
	if err == nil {
		c.rules, c.redactor = string(given), redactor
	}
	return err
}

// append commits events. In a shard that captured events go to, it also keeps
// count of those that are lost, and records the gap.
func (s *server) append(shard string, events []store.Event) ([]objects.ID, error) {
	gaps := s.recording.gaps[shard]
	if gaps == nil {
		return s.store.Append(shard, events...)
	}
	var ids []objects.ID
	err := gaps.Report(s.store)
	if err == nil {
		ids, err = s.store.Append(shard, events...)
	}
	if err != nil && !errors.Is(err, fault.ErrInvalid) {
		for _, event := range events {
			gaps.Note(event.Type, err)
		}
	}
	return ids, err
}
