package batch

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/session"
)

// judgedMember has an action's arguments as they were, for the policy alone.
const judgedMember = "args_to_judge"

// ErrCannotRead is the error for reading with a token.
var ErrCannotRead = fault.Refused("a token cannot read: it only adds to the collector's trail").
	WithHint("read the trail where the collector runs, or name a clone of it with --data-dir")

// ServeClient is [ServeRecorder] for a collector.
func ServeClient(to *client.Client, in io.Reader, out io.Writer, defaults Defaults) error {
	srv := newServer(to.Dir(), out, defaults)
	srv.collector = to
	return srv.serve(input.NewLines(in, math.MaxInt/2))
}

// Ask has a collector answer one request on a session or on memory. sessionID is that of one which it starts.
func Ask(to *client.Client, request map[string]any) (id objects.ID, sessionID string, _ error) {
	for name, value := range request {
		if text, isText := value.(string); isText && !utf8.ValidString(text) { // encoding would change it
			return id, "", fault.Invalid("%s is not UTF-8 text", name)
		}
	}
	line, err := jsonx.Marshal(request)
	if err != nil {
		return id, "", fault.Invalid("the metadata or the content is not JSON")
	}
	r, _, err := parseRequest(line, "id")
	if err != nil {
		return id, "", err
	}
	srv := newServer(to.Dir(), io.Discard, Defaults{})
	srv.collector = to
	got, err := srv.forward(r)
	if len(got.more) > 0 {
		sessionID, _ = jsonx.String(got.more[0].value)
	}
	return got.id, sessionID, err
}

// forward has the collector run an operation that is a commit of its own.
func (s *server) forward(r *request) (result, error) {
	name, ctx := r.text("op", ""), context.Background()
	if name == "show" {
		return result{}, ErrCannotRead
	} else if len(r.texts("attach")) > 0 {
		return result{}, fault.Invalid("through a collector, only append takes attachments").WithHint("append the file, and name that entry")
	}
	if r.fail(s.recording.setRules(r.optional("redact"))); r.err != nil {
		return result{}, r.err
	}
	line := jsonx.Object{}.WithText(keyMember, rand.Text())
	secrets, args := *s.recording.redactor, r.raw("args")
	var intent plan.Ref
	if name == "session.act" {
		secrets = secrets.ForCall(".", args)
		standing, err := s.collector.Greet(ctx, r.text("shard", session.DefaultShard))
		if err != nil {
			return result{}, err
		} else if standing.Bound {
			line = line.With(judgedMember, r.judged())
		}
	} else if name == "session.confirm" && intent.UnmarshalText([]byte(r.text("intent", ""))) == nil {
		_, secrets, _ = s.recording.calls.Recall(intent, secrets)
	}
	// The defaults that the operation would take here.
	if name == "session.start" || name == "memory.add" {
		r.fill("source", s.defaults.Labels.Source)
	}
	if name != "session.start" && name != "session.confirm" {
		r.fill("session_id", s.defaults.Labels.SessionID)
	}
	var values []*[]byte
	for i, m := range r.members {
		if m.name == "args" || m.name == "result" || m.name == "content" || m.name == "statement" {
			values = append(values, &r.members[i].value)
		}
	}
	line = line.With("metadata", secrets.Together(r.optional("metadata"), values...))
	for _, m := range r.members {
		if m.name != "id" && m.name != "metadata" && m.name != judgedMember {
			line = line.Add(m.name, m.value)
		}
	}
	got, err := s.exchange(ctx, line)
	if err == nil && name == "session.act" {
		s.recording.calls.Remember(plan.Ref{ID: got.id}, secrets)
	}
	return got, err
}

// fill gives a member that is absent a text, unless that is empty.
func (r *request) fill(name, text string) {
	if r.raw(name) == nil && text != "" {
		r.set(name, jsonx.Quote(nil, text))
	}
}

func (s *server) exchange(ctx context.Context, request []byte) (got result, _ error) {
	line, err := jsonx.Compact(nil, request)
	if err != nil {
		return got, fault.Invalid("the request is %w", err)
	}
	reply, err := s.collector.Batch(ctx, line)
	if err != nil {
		return got, err
	}
	reply = bytes.TrimSpace(reply)
	if failure := jsonx.Member(reply, "error"); failure != nil {
		return got, errorOf(jsonx.Text(failure, "code"), jsonx.Text(failure, "message"), jsonx.Text(failure, "hint"))
	}
	if got.id, err = objects.ParseID(jsonx.Text(reply, "id")); err != nil {
		return got, fmt.Errorf("%s does not answer as a collector does", s.collector)
	}
	if started := jsonx.Member(reply, "session_id"); started != nil {
		got.more = []member{{"session_id", started}}
	}
	return got, nil
}

// errorOf is the error of which [errorCode] gives that code.
func errorOf(code, message, hint string) error {
	switch code {
	case "denied":
		return record.Stopped(message)
	case "invalid":
		return fault.Invalid("%s", message).WithHint("%s", hint)
	case "not_found":
		return fault.NotFound("%s", message).WithHint("%s", hint)
	case "refused":
		return fault.Refused("%s", message).WithHint("%s", hint)
	}
	return errors.New(message)
}

// send is commit for a collector.
func (s *server) send(shard string, calls []*call) {
	var events []record.Prepared
	var sent []*call
	for _, c := range calls {
		var event record.Prepared
		if event, c.err = record.PrepareAppend(*c.event, c.files...); c.err == nil {
			events, sent = append(events, event), append(sent, c)
		}
	}
	s.recorder(shard).Append(context.Background(), events...)
	for i, c := range sent {
		var ref plan.Ref
		ref, c.err = events[i].Outcome()
		c.result.id = ref.ID
	}
}

// Append stores one entry through a collector, with these files.
func Append(ctx context.Context, to *client.Client, shard string, event store.Event, files []string) (objects.ID, error) {
	prepared, err := record.PrepareAppend(event, files...)
	if err != nil {
		return objects.ID{}, err
	}
	record.NewRecorder(record.Options{Collector: to, Shard: shard}).Append(ctx, prepared)
	ref, err := prepared.Outcome()
	return ref.ID, err
}

// AppendLines is [store.Store.AppendLines] through a collector. Lines that have already arrived share a request.
func AppendLines(ctx context.Context, to *client.Client, shard string, in io.Reader, labels store.Event, ack func([]objects.ID) error) (stored int, _ error) {
	recorder := record.NewRecorder(record.Options{Collector: to, Shard: shard})
	groups := make(chan lineGroup)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go readGroups(ctx, input.NewLines(in, objects.MaxBody), labels, groups)
	for {
		var group lineGroup
		select {
		case group = <-groups:
		case <-ctx.Done():
			return stored, ctx.Err()
		}
		if len(group.events) > 0 {
			recorder.Append(ctx, group.events...)
		}
		var ids []objects.ID
		var failure error
		for i, event := range group.events {
			if ref, err := event.Outcome(); err == nil {
				ids = append(ids, ref.ID)
			} else if failure == nil {
				failure = fmt.Errorf("line %d: %w", group.numbers[i], err)
			}
		}
		stored += len(ids)
		if err := errors.Join(ack(ids), failure); err != nil {
			return stored, err
		} else if errors.Is(group.end, io.EOF) {
			return stored, nil
		} else if group.end != nil {
			return stored, group.end
		}
	}
}

type lineGroup struct {
	events  []record.Prepared
	numbers []int
	// end is why no line follows.
	end error
}

func readGroups(ctx context.Context, lines *input.Lines, labels store.Event, groups chan<- lineGroup) {
	for group := (lineGroup{}); ; {
		line, err := lines.Next()
		if group.end = err; err == nil {
			if labels.Content, err = jsonx.Compact(nil, line); err != nil {
				group.end = fmt.Errorf("line %d: %w", lines.Number(), input.Explain(line, fault.Invalid("content is %w", err)))
			} else {
				group.events, group.numbers = append(group.events, record.PrepareVerbatim(labels)), append(group.numbers, lines.Number())
			}
		}
		if group.end == nil && lines.Ready() {
			continue
		}
		select {
		case groups <- group:
		case <-ctx.Done():
			return
		}
		if group.end != nil {
			return
		}
		group = lineGroup{}
	}
}
