package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/session"
)

const (
	keyMember = "idempotency_key"
	// maxRules bounds the patterns that a caller has the collector compile and run.
	maxRules = 4 << 10
	// MaxWaiting is how many of a body's requests are prepared before they are committed.
	MaxWaiting = 2048
)

// ErrUnavailable stands for any trouble of the collector's own, of which a caller is told no more.
var ErrUnavailable = errors.New("the collector cannot store it now")

// Host is the collector, as one agent's requests see it.
type Host interface {
	// Recorder returns one with a relay.
	Recorder(shard string) *record.Recorder
	// Earlier returns the labels of the agent's entry with a tag, or nil. It fails
	// if there is none and the shard would not take one.
	Earlier(shard string, tag plan.Tag) (*objects.Record, error)
	// Failed is told the cause of an [ErrUnavailable].
	Failed(cause error)
}

// Remote answers one agent on another machine, which may write and never read. It is
// safe for concurrent use.
type Remote struct {
	Host Host
	// Store signs as the agent that its options name.
	Store *store.Store

	calls record.OpenCalls
	// alone guards sessions, and is held for each request that is a commit of its own.
	alone    sync.Mutex
	sessions map[string]*govern.Sessions
}

// Caller is the bearer of one of the agent's tokens.
type Caller struct {
	// Token is kept out of the trail, even where a request asks for no redaction.
	Token []byte
	// Shard, if set, is that of the requests that name none.
	Shard string
	// Permit refuses a shard that is not the token's.
	Permit func(shard string) error
}

// Answer is a reply for each request.
type Answer struct {
	Replies []byte
	// Failed counts the errors, and Unavailable says that one may pass.
	Failed      int
	Unavailable bool
}

// remote is what a server has when it answers one body for a collector.
type remote struct {
	*Remote
	Caller
	Answer
}

// Serve answers the requests in a body, one to a line.
func (rm *Remote) Serve(body []byte, caller Caller) Answer {
	s := &server{
		store: rm.Store, recording: recording{calls: &rm.calls, isRemote: true}, remote: &remote{Remote: rm, Caller: caller},
	}
	if body = bytes.TrimSpace(input.TrimMark(body)); bytes.IndexByte(body, '\n') > 0 && json.Valid(body) {
		body = bytes.ReplaceAll(body, []byte("\n"), []byte(" ")) // one request, indented
	}
	for line := range bytes.Lines(body) {
		if line = bytes.Trim(line, " \t\r\n"); len(line) > 0 {
			s.acceptRemote(line)
		}
		if len(s.waiting) >= MaxWaiting {
			s.flushRemote()
		}
	}
	s.flushRemote()
	return s.remote.Answer
}

func (s *server) acceptRemote(line []byte) {
	r, op, err := parseRequest(line, keyMember)
	c, key := &call{requestID: r.raw("id"), err: err}, r.text(keyMember, "")
	if err == nil {
		c.err = s.remote.screen(r, line)
	} else if line[0] != '{' || !json.Valid(line) {
		c.err = fault.Wrap(err).WithHint("send one JSON object on each line; curl keeps a file's lines with --data-binary, and not with -d")
	}
	switch {
	case c.err != nil:
	case op.event != nil:
		c.shard, c.captured, c.err = s.verbatim(op.event(s, r))
	case op.capture != nil:
		c.shard, c.captured, c.err = op.capture(s, r)
	default:
		s.flushRemote()
		c.result, c.err = s.runAlone(r, op, key)
	}
	if c.captured != nil {
		c.captured.event.Keyed(key)
	}
	s.waiting = append(s.waiting, c)
}

// screen refuses what only a caller on this machine may ask.
func (rm *remote) screen(r *request, line []byte) error {
	if rm.Shard != "" && r.optional("shard") == nil {
		r.set("shard", jsonx.Quote(nil, rm.Shard))
	}
	switch rules := r.optional("redact"); {
	case r.text("op", "") == "show":
		return fault.Refused("a token cannot read")
	case len(r.texts("attach")) > 0:
		return fault.Refused("attach names files, and a token may name none on the collector").WithHint("send the data as content, with \"encoding\":\"base64\"")
	case len(rules) > maxRules:
		return fault.Invalid("redact is longer than the limit of %d KiB", maxRules>>10)
	case r.optional(keyMember) != nil && r.text(keyMember, "") == "":
		r.fail(fault.Invalid("%s is empty", keyMember))
	case (rules == nil || string(rules) == "false") && len(rm.Token) > 0 && bytes.Contains(line, rm.Token):
		r.set("redact", []byte("true"))
	}
	return r.err
}

// verbatim checks now what the store would, since a refusal there has others' commit made again.
func (s *server) verbatim(shard string, e *store.Event, err error) (string, *captured, error) {
	if err == nil {
		err = (&objects.Entry{Type: e.Type, SessionID: e.SessionID, Source: e.Source, Links: e.Links}).Check()
	}
	switch {
	case err != nil:
		return "", nil, err
	case len(e.Metadata) > 0 && e.Metadata[0] != '{':
		return "", nil, fault.Invalid("metadata is not a JSON object")
	case e.Encoding != "" && e.Encoding != objects.Base64:
		return "", nil, fault.Invalid("unknown content encoding %.80q", e.Encoding)
	}
	return shard, &captured{event: record.PrepareVerbatim(*e)}, s.remote.Permit(shard)
}

// runAlone runs an operation that is a commit of its own, unless its key has been seen.
func (s *server) runAlone(r *request, op operation, key string) (result, error) {
	rm, name, shard := s.remote, r.text("op", ""), r.text("shard", session.DefaultShard)
	if name == "memory.add" {
		shard = r.text("shard", memory.DefaultShard)
	}
	if r.fail(rm.Permit(shard)); r.err != nil {
		return result{}, r.err
	}
	tag := plan.TagFor(rm.Store.Options.Agent, shard, key)
	if metadata := r.optional("metadata"); metadata != nil && metadata[0] != '{' {
		return result{}, fault.Invalid("metadata must be a JSON object")
	} else if metadata = tag.On(metadata); metadata != nil {
		r.set("metadata", metadata)
	}
	rm.alone.Lock()
	defer rm.alone.Unlock()
	if rm.sessions == nil {
		rm.sessions = map[string]*govern.Sessions{}
	}
	s.recorders = rm.sessions
	earlier, err := rm.Host.Earlier(shard, tag)
	if err != nil {
		return result{}, err
	} else if earlier == nil {
		return op.run(s, r)
	}
	again := result{id: earlier.ID}
	switch name {
	case "session.start":
		again.more = []member{{"session_id", jsonx.Quote(nil, earlier.SessionID)}}
	case "session.act":
		stopped, err := record.RefusalOf(rm.Store, earlier, earlier.ID)
		if err = errors.Join(err, stopped.Err()); err == nil {
			_, err = s.sessionsOf(shard).Permit(earlier.ID, r.judged())
		}
		return again, err
	}
	return again, nil
}

// checkClaim lets a memory record rest only on the agent's own entries, or it could find out what others wrote.
func (rm *remote) checkClaim(c *memory.Claim) error {
	refs := append(c.DependsOn[:len(c.DependsOn):len(c.DependsOn)], c.Supersedes...)
	for _, source := range c.SourceRefs {
		refs = append(refs, source.Entry)
	}
	for _, ref := range refs {
		id, err := objects.ParseID(ref)
		if err != nil {
			return record.ErrNotOwn
		} else if _, err := record.FindOwn(rm.Store, rm.Store.Options.Agent, "", id); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) flushRemote() {
	s.commitWaiting()
	rm := s.remote
	for _, c := range s.waiting {
		if c.err != nil {
			rm.note(c)
		}
		rm.Replies = c.appendReply(rm.Replies)
	}
	clear(s.waiting)
	s.waiting = s.waiting[:0]
}

// note counts a failure, and hides its cause unless that lies in the request.
func (rm *remote) note(c *call) {
	rm.Failed++
	switch errorCode(c.err) {
	case "invalid", "not_found", "refused", "denied":
		return
	}
	if !errors.Is(c.err, ErrUnavailable) {
		rm.Host.Failed(c.err)
	}
	c.err, rm.Unavailable = ErrUnavailable, true
}
