package batch

import (
	"io"
	"math"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// ServeRecorder is [Serve] for a client that must lose no event unseen. A request
// may be of any length. For as long as open fails so does each request, and
// captured events wait in the spool of the repository in dir.
func ServeRecorder(dir string, open func() (*store.Store, error), in io.Reader, out io.Writer, defaults Defaults) error {
	srv := newServer(dir, out, defaults)
	srv.open = open
	return srv.serve(input.NewLines(in, math.MaxInt/2))
}

// opened returns the repository, which it tries to open if need be.
func (s *server) opened() (_ *store.Store, err error) {
	if s.store == nil {
		s.store, err = s.open()
	}
	return s.store, err
}
