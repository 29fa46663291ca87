package mcp

import (
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// lastReplies bounds the wait for the requests that are open when the input ends.
const lastReplies = time.Minute

// stdio stands between the client and the SDK, which on its own would stop at a
// line that it cannot read, and abandon open requests at the end of the input.
type stdio struct {
	// unparsed is given each line that the SDK is spared.
	unparsed func(line []byte)

	mu   sync.Mutex
	out  io.Writer
	open map[string]bool
	// settled is closed, if not nil, once no request is open.
	settled chan struct{}
}

// feed passes the client's messages to the SDK.
func (s *stdio) feed(client io.Reader, to *io.PipeWriter) {
	eachLine(client, func(line []byte) error {
		f := parseFrame(line)
		readable := len(f.messages) > 0
		for _, m := range f.messages {
			_, err := jsonrpc.DecodeMessage(m.raw)
			readable = readable && err == nil
		}
		if !readable && !f.doubtful && len(f.messages) == 0 { // a blank line
			return nil
		} else if !readable || f.doubtful {
			s.unparsed(line)
			_, err := s.Write(f.refusal("dsm cannot read this message"))
			return err
		}
		for _, m := range f.messages {
			if m.method == "notifications/cancelled" {
				s.mark(jsonx.Member(m.params, "requestId"), false)
			} else if m.id != nil && m.method != "" && m.method != "subscriptions/listen" { // that has no end
				s.mark(m.id, true)
			}
		}
		_, err := to.Write(line)
		return err
	})
	settled := make(chan struct{})
	s.mu.Lock()
	s.settled = settled
	s.mu.Unlock()
	s.mark(nil, false)
	select {
	case <-settled:
	case <-time.After(lastReplies):
	}
	_ = to.Close()
}

func (s *stdio) mark(id []byte, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if open {
		s.open[idKey(id)] = true
	} else if delete(s.open, idKey(id)); len(s.open) == 0 && s.settled != nil {
		close(s.settled)
		s.settled = nil
	}
}

// Write takes one whole line for the client.
func (s *stdio) Write(line []byte) (int, error) {
	s.mu.Lock()
	n, err := s.out.Write(line)
	s.mu.Unlock()
	for _, m := range parseFrame(line).messages {
		if m.method == "" {
			s.mark(m.id, false)
		}
	}
	return n, err
}

// Close leaves the output to its owner.
func (s *stdio) Close() error { return nil }
