package batch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/session"
)

// recording is what the capture operations keep between requests.
type recording struct {
	// redactor was made from rules, which a client repeats in each request.
	rules    string
	parsed   redact.Rules
	redactor *redact.Redactor
	// recorders are by shard.
	recorders map[string]*record.Recorder
	calls     *record.OpenCalls
	// isRemote means that the calls run on another machine, with its own files and environment.
	isRemote bool
}

// captured is a capture request on its way to the recorder.
type captured struct {
	event record.Prepared
	// secrets is set for an intent, and knows the values that its arguments gave away.
	secrets *redact.Redactor
}

func (s *server) captureIntent(r *request) (string, *captured, error) {
	action, strict, ask := r.required("action", ""), r.flag("strict"), true
	r.decode("ask", "true or false", &ask)
	callID, resumes := r.text("call_id", ""), r.flag("resumes")
	if resumes && (callID == "" || s.remote == nil && s.collector == nil) {
		r.fail(fault.Invalid("resumes takes a call_id and a collector").WithHint("with a repository, find the intent and link a resume to it"))
	}
	shard, labels, err := s.captureLabels(r)
	if err != nil {
		return "", nil, err
	}
	a := record.Action{Labels: labels, Name: action, Args: r.raw("args"), Dir: ".", Key: callID, KeyRepeats: true}
	event, secrets := record.PrepareIntent(*s.recording.redactor, a, strict)
	if resumes {
		event = event.OrResume()
	}
	if ask {
		event = event.Before(a)
	}
	return shard, &captured{event, &secrets}, nil
}

func (s *server) captureResult(r *request) (string, *captured, error) {
	var intent plan.Ref
	name, outcome := r.required("intent", ""), r.text("outcome", shape.OK)
	r.fail(s.parseRef(name, &intent))
	r.fail(shape.CheckOutcome(outcome))
	shard, labels, err := s.captureLabels(r)
	if err != nil {
		return "", nil, err
	}
	intent, secrets, known := s.recording.calls.Recall(intent, *s.recording.redactor)
	if !known && s.remote == nil && s.collector == nil && (intent.IsZero() || !intent.ID.IsZero()) {
		if err := s.checkIntent(shard, intent.ID); err != nil {
			return "", nil, err
		}
	}
	if shape.Closes(outcome) {
		s.recording.calls.Forget(intent)
	}
	result := record.Result{Outcome: outcome, Value: r.raw("result"), Metadata: labels.Metadata}
	return shard, &captured{event: record.PrepareResult(*s.recording.redactor, secrets, intent, labels, result)}, nil
}

func (s *server) captureEvent(r *request) (string, *captured, error) {
	kind, strict := r.required("type", ""), r.flag("strict")
	var links []plan.Ref
	for _, name := range r.texts("links") {
		links = append(links, plan.Ref{})
		r.fail(s.parseRef(name, &links[len(links)-1]))
	}
	action := r.text("action", "")
	if action != "" && len(links) == 0 {
		r.fail(fault.Invalid("an action that goes on needs its intent in links"))
	}
	r.fail((&objects.Entry{Type: "event", Links: make([]objects.ID, len(links))}).Check())
	shard, labels, err := s.captureLabels(r)
	if err != nil {
		return "", nil, err
	}
	secrets := *s.recording.redactor
	if len(links) > 0 {
		links[0], secrets, _ = s.recording.calls.Recall(links[0], secrets)
		if kind == "resume" && !links[0].ID.IsZero() {
			// It repeats the call, whose intent another process may have written.
			secrets = secrets.Learn(r.raw("content"))
			s.recording.calls.Remember(links[0], secrets)
		}
	}
	event := record.PrepareEvent(*s.recording.redactor, secrets, kind, labels, r.raw("content"), links, strict)
	if action != "" {
		event = event.Before(record.Action{Labels: labels, Name: action, Args: r.raw("args")})
	}
	return shard, &captured{event: event}, nil
}

func (s *server) captureModelCall(r *request) (string, *captured, error) {
	call := shape.ModelCall{Model: r.text("model", ""), Text: r.text("text", "")}
	if given := r.optional("usage"); given != nil {
		var ok bool
		if call.Usage, ok = shape.StrictUsage(given); !ok {
			r.fail(fault.Invalid("usage must be an object with only the counts input_tokens, output_tokens, cache_read_tokens and cache_write_tokens"))
		}
	}
	shard, labels, err := s.captureLabels(r)
	if err != nil {
		return "", nil, err
	}
	return shard, &captured{event: record.PrepareModelCall(*s.recording.redactor, labels, call)}, nil
}

// captureLabels reads the members that the capture operations share, and comes last.
func (s *server) captureLabels(r *request) (shard string, labels record.Labels, _ error) {
	shard = r.text("shard", session.DefaultShard)
	labels = record.Labels{
		SessionID: r.text("session_id", s.defaults.Labels.SessionID), Source: r.text("source", s.defaults.Labels.Source),
		Metadata: r.optional("metadata"),
	}
	if s.remote != nil {
		r.fail(s.remote.Permit(shard))
	} else if r.fail(store.CheckShardIn(s.dir, shard)); objects.Reserved(shard) {
		r.fail(fault.Invalid("shard %q is reserved for dsm", shard))
	}
	r.fail(s.recording.setRules(r.optional("redact")))
	return shard, labels, r.err
}

func (s *server) parseRef(name string, ref *plan.Ref) (err error) {
	if s.remote == nil {
		return ref.UnmarshalText([]byte(name))
	}
	if ref.ID, err = objects.ParseID(name); err == nil && ref.IsZero() { // a collector spools nothing
		return record.ErrNotOwn
	}
	return err
}

// checkIntent refuses the ID of anything but an intent of the shard. While the repository
// cannot be read it passes any, so that the result is spooled.
func (s *server) checkIntent(shard string, id objects.ID) error {
	if _, err := s.opened(); err != nil {
		return nil //nolint:nilerr // the recorder tells of it
	}
	entry, err := record.FindEntry(s.store, shard, id.String())
	if errors.Is(err, fault.ErrNotFound) {
		return fault.NotFound("shard %q has no intent %s", shard, id.Short()).WithHint("see the open ones with: dsm orphans")
	} else if err == nil && entry.Type != shape.TypeIntent {
		return fault.Refused("%s is of type %q, and only an intent takes a result", id.Short(), entry.Type)
	}
	return nil
}

func (s *server) recorder(shard string) *record.Recorder {
	if s.remote != nil {
		return s.remote.Host.Recorder(shard)
	} else if s.recording.recorders[shard] == nil && s.collector != nil {
		s.recording.recorders[shard] = record.NewRecorder(record.Options{Collector: s.collector, Shard: shard})
	} else if s.recording.recorders[shard] == nil {
		s.recording.recorders[shard] = record.NewRecorder(s.defaults.Mode.Apply(record.Options{
			Dir: s.dir, Open: s.opened, Store: store.Options{Agent: s.defaults.Agent}, Shard: shard,
		}))
	}
	return s.recording.recorders[shard]
}

// record hands calls to the shard's recorder, which spools what it cannot write.
func (s *server) record(shard string, calls []*call) {
	events := make([]record.Prepared, len(calls))
	for i, c := range calls {
		events[i] = c.captured.event
	}
	s.recorder(shard).WriteAll(events)
	for _, c := range calls {
		ref, err := c.captured.event.Outcome()
		if c.result.id, c.err = ref.ID, cmp.Or(c.captured.event.Decision().Err(), err); ref.IsZero() {
			continue
		} else if ref.ID.IsZero() {
			c.spooled, c.err = ref.String(), cmp.Or(c.err, errors.New("the event went through the spool"))
		}
		if secrets := c.captured.secrets; secrets != nil {
			s.recording.calls.Remember(ref, *secrets)
		}
	}
}

func (c *recording) close() {
	for _, recorder := range c.recorders {
		_ = recorder.Close() // the handle is not its own
	}
}

// setRules takes a request's "redact": absent or true, false, or an object.
func (c *recording) setRules(given []byte) error {
	if c.redactor != nil && string(given) == c.rules {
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
	parsed := redact.Rules{Off: off, Keys: more.Keys, Patterns: more.Patterns, Files: more.Files}
	newRedactor := redact.ForProcess
	if c.isRemote {
		newRedactor = redact.ForRemote
	}
	redactor, err := newRedactor(parsed)
	if err == nil {
		c.rules, c.parsed, c.redactor = string(given), parsed, &redactor
	}
	return err
}
