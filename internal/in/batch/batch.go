// Package batch serves "dsm append --batch", the protocol through which other
// languages write: a JSON request per line, and a reply per line, in order,
// once the request's entry is durable. docs/scripting.md specifies it.
//
// One goroutine reads, commits and replies, so a caller that waits for each
// reply pays for no hand-over. Requests that have already arrived share a commit.
package batch

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/objects"
)

// maxRequest leaves room for the labels around the largest body.
const maxRequest = objects.MaxBody + 1<<20

// Defaults stand in for the members that a request leaves out.
type Defaults struct {
	Shard  string
	Labels store.Event
	// Agent is the one as whom the repository was opened, and whose spool is used.
	Agent string
	// Mode says how the policy applies to the actions that requests announce.
	Mode govern.Mode
}

type server struct {
	dir string
	// store is nil until open has worked.
	store    *store.Store
	open     func() (*store.Store, error)
	defaults Defaults
	out      *bufio.Writer
	waiting  []*call // read but not yet answered, in order
	// recorders are kept by shard, for what they remember of its sessions.
	recorders map[string]*govern.Sessions
	recording recording
	// remote is set in a collector.
	remote *remote
	// collector, if set, takes the store's place.
	collector *client.Client
}

// call is a request on its way to a reply.
type call struct {
	requestID []byte
	shard     string
	event     *store.Event // what to commit, if anything
	captured  *captured
	// files are the event's attachments, on their way to a collector.
	files []string
	// spooled names a captured event that waits to be written.
	spooled string
	result  result
	err     error
}

// Serve answers the requests of in until it ends. A request that fails gets an
// error reply; only a failure to read or to reply ends the stream.
func Serve(s *store.Store, in io.Reader, out io.Writer, defaults Defaults) error {
	srv := newServer(s.Dir(), out, defaults)
	srv.store = s
	return srv.serve(input.NewLines(in, maxRequest))
}

func newServer(dir string, out io.Writer, defaults Defaults) *server {
	return &server{
		dir: dir, defaults: defaults, out: bufio.NewWriter(out), recorders: map[string]*govern.Sessions{},
		recording: recording{recorders: map[string]*record.Recorder{}, calls: new(record.OpenCalls)},
	}
}

func (s *server) serve(requests *input.Lines) error {
	defer s.recording.close()
	for {
		line, err := requests.Next()
		switch {
		case errors.Is(err, io.EOF):
			return s.flush()
		case errors.Is(err, fault.ErrInvalid):
			s.waiting = append(s.waiting, &call{err: err})
		case err != nil:
			return errors.Join(err, s.flush())
		default:
			if err := s.accept(line); err != nil {
				return err
			}
		}
		// The reader's buffer bounds how much can be waiting.
		if !requests.Ready() {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
}

func (s *server) accept(line []byte) error {
	r, op, err := parseRequest(append(room.Make(len(line)), line...), "id")
	if err == nil && op.capture == nil && s.collector == nil {
		_, err = s.opened()
	}
	c := &call{requestID: bytes.Clone(r.raw("id")), err: err}
	switch {
	case err != nil:
	case op.event != nil:
		if c.shard, c.event, c.err = op.event(s, r); s.collector != nil {
			c.files = r.texts("attach")
		}
	case op.capture != nil:
		c.shard, c.captured, c.err = op.capture(s, r)
	default:
		if err := s.flush(); err != nil {
			return err
		}
		if s.collector != nil {
			op.run = (*server).forward
		}
		c.result, c.err = op.run(s, r)
	}
	s.waiting = append(s.waiting, c)
	return nil
}

// commitWaiting makes one commit for each shard that has events waiting, or one for
// each run of them where some are captured and some are not.
func (s *server) commitWaiting() {
	var shards []string
	groups := map[string][]*call{}
	for _, c := range s.waiting {
		if c.event == nil && c.captured == nil || c.err != nil {
			continue
		}
		if groups[c.shard] == nil {
			shards = append(shards, c.shard)
		}
		groups[c.shard] = append(groups[c.shard], c)
	}
	for _, shard := range shards {
		for calls := groups[shard]; len(calls) > 0; {
			n := 1
			for n < len(calls) && (calls[n].event == nil) == (calls[0].event == nil) {
				n++
			}
			if calls[0].event == nil {
				s.record(shard, calls[:n])
			} else if s.collector != nil {
				s.send(shard, calls[:n])
			} else {
				s.commit(shard, calls[:n])
			}
			calls = calls[n:]
		}
	}
}

// commit appends the calls' events together. The store writes nothing if one is
// invalid, so halving the group finds that one and spares its neighbours.
func (s *server) commit(shard string, calls []*call) {
	events := make([]store.Event, len(calls))
	for i, c := range calls {
		events[i] = *c.event
	}
	if len(calls) == 1 { // it is not tried again, so a large request need not outlive its copy in the store
		calls[0].event, events[0].Metadata = nil, bytes.Clone(events[0].Metadata)
	}
	ids, err := s.store.Append(shard, events...)
	if half := len(calls) / 2; half > 0 && errors.Is(err, fault.ErrInvalid) {
		s.commit(shard, calls[:half])
		s.commit(shard, calls[half:])
		return
	}
	for i, c := range calls {
		if c.err = err; err == nil {
			c.result.id = ids[i]
		}
	}
}

func (s *server) flush() error {
	s.commitWaiting()
	for _, c := range s.waiting {
		if _, err := s.out.Write(c.appendReply(s.out.AvailableBuffer())); err != nil {
			return err
		}
	}
	clear(s.waiting)
	s.waiting = s.waiting[:0]
	return s.out.Flush()
}
