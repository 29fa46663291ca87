package witness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
)

const requestTimeout = 10 * time.Second

// Serve answers on a TCP address until ctx ends. It calls ready once it listens,
// and tells notify of each fork and failure. One server runs on a state at a time.
func (s *State) Serve(ctx context.Context, address string, ready func(net.Addr), notify func(string)) error {
	if _, _, err := net.SplitHostPort(address); err != nil { // or "" would listen everywhere
		return fault.Invalid("%q is not HOST:PORT", address)
	}
	lock := disk.NewLock(s.fs, lockFile)
	defer lock.Close()
	if err := lock.Acquire(true, time.Second); err != nil {
		return fmt.Errorf("another server may be running on this state: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	web := &http.Server{
		Handler: (&server{State: s, notify: notify}).handler(), MaxHeaderBytes: 8 << 10,
		ReadTimeout: requestTimeout, WriteTimeout: 3 * requestTimeout, IdleTimeout: requestTimeout,
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	ready(listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done(): // the lock is held until no request can still write
		return web.Shutdown(context.WithoutCancel(ctx))
	}
}

type server struct {
	*State
	notify func(string)
	// mu spans reading a log's last checkpoint to storing the next.
	mu sync.Mutex
}

type reply struct {
	status int
	body   string
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+addPath, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxNote))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			reply{http.StatusRequestEntityTooLarge, fmt.Sprintf("a request holds at most %d KiB\n", maxNote>>10)}.send(w)
		} else if err != nil {
			reply{http.StatusBadRequest, "the request is incomplete\n"}.send(w)
		} else {
			s.add(body).send(w)
		}
	})
	mux.HandleFunc("GET /{origin}/checkpoint", func(w http.ResponseWriter, r *http.Request) { s.last(r.PathValue("origin")).send(w) })
	return mux
}

func (r reply) send(w http.ResponseWriter) {
	if w.Header().Set("Content-Type", contentType); r.status == http.StatusConflict {
		w.Header().Set("Content-Type", "text/x.tlog.size")
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(r.status)
	_, _ = io.WriteString(w, r.body) // the client asks again
}

func (s *server) failure(err error) reply {
	s.notify(err.Error())
	return reply{http.StatusInternalServerError, "the witness cannot read or store its state\n"}
}

func (s *server) add(body []byte) reply {
	r, err := parseRequest(body)
	if err != nil {
		return reply{http.StatusBadRequest, err.Error() + "\n"}
	}
	c := r.checkpoint
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.load(logDir(c.Origin))
	if err != nil {
		return s.failure(err)
	}
	var last checkpoint.Checkpoint
	if log.Last != nil {
		last = *log.Last
	}
	signed := c.OnlyBy(log.Keys...) // other lines are anyone's, and are not kept
	switch {
	case len(log.Keys) == 0:
		return reply{http.StatusNotFound, "the origin is not registered\n"}
	case signed == nil:
		return reply{http.StatusForbidden, "no key of the origin has signed the checkpoint, or a line of one is not valid\n"}
	case r.old > c.Size:
		return reply{http.StatusBadRequest, "the old size is above the checkpoint's\n"}
	case r.old != last.Size:
		return reply{http.StatusConflict, strconv.FormatUint(last.Size, 10) + "\n"}
	case !merkle.Extends(c.Root, c.Size, last.Root, last.Size, r.proof):
		s.notify(fmt.Sprintf("refused %s at size %d with root %s: it was not shown to extend size %d", c.Origin, c.Size, c.Root, last.Size))
		return reply{http.StatusUnprocessableEntity, "the checkpoint does not extend the last one cosigned\n"}
	}
	cosignature := c.Cosign(s.name, s.key, time.Now())
	if err := disk.WriteFile(s.fs, path.Join(logDir(c.Origin), checkpointFile), signed.With(cosignature).Note()); err != nil {
		return s.failure(err)
	}
	return reply{http.StatusOK, checkpoint.Line(cosignature)}
}

// last gives the cosigned checkpoint of the origin with a SHA-256.
func (s *server) last(digest string) reply {
	none := reply{http.StatusNotFound, "no checkpoint of that origin has been cosigned\n"}
	if _, err := objects.ParseID("v1:" + digest); err != nil {
		return none
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.load(path.Join(logsDir, digest))
	if err != nil {
		return s.failure(err)
	}
	if log.Last == nil {
		return none
	}
	return reply{http.StatusOK, string(log.Last.Note())}
}
