package batch

import (
	"encoding/base64"
	"fmt"
	"os"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

// operation is one value of a request's "op". It has one of event, capture and run.
type operation struct {
	// members are those it takes besides op and id. Any other is refused.
	members []string
	// event returns an entry to append, which may share a commit with others.
	event func(*server, *request) (shard string, event *store.Event, err error)
	// capture is event for what goes through the recorder, and so needs no open repository.
	capture func(*server, *request) (shard string, event *captured, err error)
	// run is called once every earlier request is committed.
	run func(*server, *request) (result, error)
}

var operations = map[string]operation{
	"append": {
		members: []string{"shard", "content", "encoding", "type", "session_id", "source", "metadata", "links", "attach", "redact"},
		event:   (*server).appendEvent,
	},
	"show": {members: []string{"rev"}, run: (*server).show},

	"session.start": {
		members: []string{"shard", "session_id", "actions_per_day", "cooldown_seconds", "source", "metadata", "attach", "redact"},
		run:     (*server).startSession,
	},
	"session.act": {
		members: []string{"shard", "session_id", "action", "args", judgedMember, "source", "metadata", "attach", "redact"},
		run:     (*server).act,
	},
	"session.confirm": {
		members: []string{"shard", "intent", "outcome", "result", "source", "metadata", "attach", "redact"},
		run:     (*server).confirm,
	},
	"session.snapshot": {
		members: []string{"shard", "session_id", "content", "source", "metadata", "attach", "redact"},
		run:     (*server).snapshot,
	},
	"session.end": {
		members: []string{"shard", "session_id", "source", "metadata", "attach", "redact"},
		run:     (*server).endSession,
	},
	"memory.add": {
		members: []string{"shard", "kind", "statement", "confidence", "depends_on", "supersedes", "source_refs", "allow_missing", "session_id", "source", "metadata", "attach", "redact"},
		run:     (*server).addMemory,
	},

	"capture.intent": {
		members: []string{"shard", "action", "args", "session_id", "source", "metadata", "redact", "strict", "ask", "call_id", "resumes"},
		capture: (*server).captureIntent,
	},
	"capture.result": {
		members: []string{"shard", "intent", "outcome", "result", "session_id", "source", "metadata", "redact"},
		capture: (*server).captureResult,
	},
	"capture.model_call": {
		members: []string{"shard", "model", "text", "usage", "session_id", "source", "metadata", "redact"},
		capture: (*server).captureModelCall,
	},
	"capture.event": {
		members: []string{"shard", "type", "content", "links", "session_id", "source", "metadata", "redact", "strict", "action", "args"},
		capture: (*server).captureEvent,
	},
}

func (s *server) appendEvent(r *request) (string, *store.Event, error) {
	shard := r.required("shard", s.defaults.Shard)
	event := s.defaults.Labels
	event.Type = r.text("type", event.Type)
	event.SessionID = r.text("session_id", event.SessionID)
	event.Source = r.text("source", event.Source)
	event.Content, event.Encoding = r.raw("content"), r.text("encoding", "")
	if metadata := r.optional("metadata"); metadata != nil {
		event.Metadata = metadata
	}
	if r.optional("links") != nil {
		event.Links = r.ids("links")
	}
	if event.Content == nil && len(r.texts("attach")) == 0 {
		r.fail(fault.Invalid("the request has no content"))
	}
	if event.Encoding == objects.Base64 && !isBase64(event.Content) {
		r.fail(fault.Invalid("content must be a string of padded base64, since encoding says so"))
	}
	r.fail(objects.CheckShardName(shard))
	r.fail(redact.CheckLabels(event.Type, event.SessionID, event.Source))
	if rules := r.optional("redact"); rules != nil && string(rules) != "false" {
		r.fail(s.redactAppended(rules, &event))
	}
	event.Blobs = s.attachAll(r)
	return shard, &event, r.err
}

// redactAppended removes the secrets of an append, which keeps them unless it asks.
func (s *server) redactAppended(rules []byte, event *store.Event) error {
	if event.Encoding != "" {
		return fault.Invalid("encoded content cannot be redacted")
	}
	err := s.recording.setRules(rules)
	if err == nil {
		event.Metadata = s.recording.redactor.Together(event.Metadata, (*[]byte)(&event.Content))
	}
	return err
}

// attachAll stores the files that a request names, unless it has failed already.
func (s *server) attachAll(r *request) (blobs []objects.Blob) {
	paths := r.texts("attach")
	for i := 0; i < len(paths) && r.err == nil; i++ {
		if r.fail(checkRegular(paths[i])); r.err == nil && s.collector == nil {
			blob, err := s.store.Attach(paths[i])
			r.fail(err)
			blobs = append(blobs, blob)
		}
	}
	return blobs
}

// checkRegular refuses pipes and devices, which could stall the stream or swallow it.
func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return fault.Invalid("attach: %w", err)
	}
	return nil
}

func isBase64(content []byte) bool {
	text, isString := jsonx.String(content)
	_, err := base64.StdEncoding.DecodeString(text)
	return isString && err == nil
}

func (s *server) show(r *request) (result, error) {
	rev := r.required("rev", "")
	if r.err != nil {
		return result{}, r.err
	}
	record, err := s.store.Resolve(rev)
	if err != nil {
		return result{}, err
	}
	return result{id: record.ID, more: []member{{"entry", record.AppendJSON(nil)}}}, nil
}
