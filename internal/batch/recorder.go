package batch

import (
	"bytes"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/lines"
	"github.com/dsmlog/dsm/internal/store"
)

// ServeRecorder is [Serve] for a client that must lose no event unseen. A request
// may be of any length. For as long as open fails so does each request, and
// captured events wait in the spool of the repository in dir.
func ServeRecorder(dir string, open func() (*store.Store, error), in io.Reader, out io.Writer, defaults Defaults) error {
	srv := newServer(dir, out, defaults)
	srv.open = open
	return srv.serve(lines.NewReader(in, math.MaxInt/2))
}

// opened returns the repository, which it tries to open if need be.
func (s *server) opened() (_ *store.Store, err error) {
	if s.store == nil {
		s.store, err = s.open()
	}
	return s.store, err
}

// redactMembers removes the secrets from the named members of a request that
// asks for it, and puts their number in its metadata.
func (s *server) redactMembers(r *request, names []string) error {
	rules := r.optional("redact")
	if rules == nil || string(rules) == "false" {
		return nil
	}
	if r.text("encoding", "") != "" {
		return fault.Invalid("encoded content cannot be redacted")
	}
	if err := s.recording.setRules(rules); err != nil {
		return err
	}
	total := 0
	for i, m := range r.members {
		if slices.Contains(names, m.name) {
			clean, n := s.recording.redactor.Apply(m.value)
			r.members[i].value, total = clean, total+n
		}
	}
	if total == 0 {
		return nil
	}
	metadata := r.optional("metadata")
	if metadata != nil && !bytes.HasPrefix(metadata, []byte("{")) {
		return fault.Invalid("metadata must be an object")
	}
	r.members = slices.DeleteFunc(r.members, func(m member) bool { return m.name == "metadata" })
	r.members = append(r.members, member{"metadata", capture.Object(metadata).With("redacted", []byte(strconv.Itoa(total)))})
	return nil
}
