package batch

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/lines"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/session"
)

// unopened is a repository that the next request tries to open.
type unopened struct {
	dir  string
	open func() (*store.Store, error)
}

// ServeRecorder is [Serve] for a client that must lose no event unseen. A request
// may be of any length. For as long as open fails so does each request, and
// captured events are counted as a gap that outlives the process.
func ServeRecorder(dir string, open func() (*store.Store, error), in io.Reader, out io.Writer, defaults Defaults) error {
	srv := newServer(out, defaults)
	srv.unopened = &unopened{dir, open}
	return srv.serve(lines.NewReader(in, math.MaxInt/2))
}

func (s *server) ensureOpen(r *request, op operation) (err error) {
	if s.unopened == nil {
		return nil
	}
	if s.store, err = s.unopened.open(); err == nil {
		s.unopened = nil
		return nil
	}
	// The client counts what is invalid.
	shard := r.text("shard", session.DefaultShard)
	if op.captures != "" && !errors.Is(err, fault.ErrInvalid) && objects.CheckShardName(shard) == nil {
		s.recording.gapsOf(s.unopened.dir, shard).Note(op.captures, err)
	}
	return err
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
