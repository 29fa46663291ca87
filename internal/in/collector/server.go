// Package collector is "dsm serve": it records for agents that hold a token and no key.
//
// A request shows its token (tokens.go, routes.go), gets room in memory (budget.go), and is made
// into events by the batch protocol or the OTLP receiver. Those join their shard's next commit
// (lane.go), unless their idempotency keys are known (window.go, earlier.go).
package collector

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/otlp"
)

// DefaultMaxBytes bounds a request, before and after decompression.
const DefaultMaxBytes = 32 << 20

// MemoryGoal is the heap that the collector of garbage should keep a server within.
const MemoryGoal = 224 << 20

const (
	maxConnections = 4096
	// lockTimeout is how long a commit waits for another writer, such as gc, before its clients are told to try again.
	lockTimeout = 10 * time.Second
	// syncInterval is how often the window is made durable.
	syncInterval = time.Second
	// stopTimeout is how long a stop waits for requests that are still arriving.
	stopTimeout = 5 * time.Second
)

// Options configures a [Server]. The zero value listens nowhere.
type Options struct {
	// Listen has addresses, each HOST:PORT or unix:PATH.
	Listen []string
	// Open takes requests with no token, as those of [Anonymous]. Every address must be local.
	Open bool
	// CertFile and KeyFile turn on TLS, except on Unix sockets.
	CertFile, KeyFile string
	// Plaintext allows an address beyond loopback with no TLS.
	Plaintext bool
	// MaxBytes is [DefaultMaxBytes] if zero.
	MaxBytes int
	// Timeout is how long a request may take to arrive. The default is 30 seconds.
	Timeout time.Duration
	// SessionKeys and Redactor are as in [otlp.Options].
	SessionKeys []string
	Redactor    redact.Redactor
	Schedule    Schedule
	Log         *slog.Logger

	// Tests make these small.
	limits      limits
	windowSlots uint64
}

// Server is a collector that listens.
type Server struct {
	options   Options
	log       *slog.Logger
	store     *store.Store
	tokens    *Tokens
	window    *window
	budget    budget
	receiver  *otlp.Receiver
	metrics   metrics
	health    health
	listeners []listener
	tls       *tls.Config
	// requests is held shared by each request that may write.
	requests sync.RWMutex

	mu     sync.Mutex
	agents map[string]*agent
	lanes  map[string]*lane
}

// Listen starts to listen for the repository that home has open. Call [Server.Serve] next.
func Listen(ctx context.Context, home *store.Store, options Options) (_ *Server, err error) {
	options.MaxBytes, options.Timeout = cmp.Or(options.MaxBytes, DefaultMaxBytes), cmp.Or(options.Timeout, 30*time.Second)
	s := &Server{
		options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), agents: map[string]*agent{}, lanes: map[string]*lane{},
		budget:   budget{limits: cmp.Or(options.limits, defaultLimits)},
		receiver: otlp.NewReceiver(otlp.Options{MaxBytes: options.MaxBytes, SessionKeys: options.SessionKeys, Redactor: options.Redactor}),
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if err := home.Reader().RefuseMirror(); err != nil {
		return nil, err
	} else if s.tokens, err = TokensOf(home); err != nil {
		return nil, err
	} else if s.metrics.jobs, err = options.Schedule.jobs(home); err != nil {
		return nil, err
	} else if err := s.listen(ctx); err != nil {
		return nil, err
	}
	if options.Open {
		if err := enrol(ctx, home, Anonymous, anonymous.Shards); err != nil && !errors.Is(err, view.ErrUnsigned) {
			return nil, err
		}
	}
	if s.window, err = openWindow(home.Files().FS, cmp.Or(options.windowSlots, windowSlots)); err != nil {
		return nil, err
	}
	s.tokens.markServed()
	s.store, err = store.Open(home.Dir(), store.Options{
		KeyDir: home.Options.KeyDir, LockTimeout: lockTimeout, Impatient: true, OnLoss: record.LossEvent, Observe: s.window.observe,
		Notify: func(note string) { s.log.Warn("note", "text", note) },
	})
	return s, err
}

// URLs returns where it listens.
func (s *Server) URLs() (urls []string) {
	for _, l := range s.listeners {
		urls = append(urls, l.url)
	}
	return urls
}

// Serve answers until ctx ends. It then finishes the requests under way and releases all that it holds.
func (s *Server) Serve(ctx context.Context) error {
	web := s.httpServer()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var work sync.WaitGroup
	for _, l := range s.listeners {
		work.Go(func() { stop(fault.Wrap(l.serve(web))) })
	}
	work.Go(func() { s.keepWindow(ctx) })
	work.Go(func() { s.keepSchedule(ctx) })
	s.log.Info("serving", "repository", s.store.Dir(), "urls", s.URLs(), "open", s.options.Open)
	<-ctx.Done()
	var failure error
	if broken, ok := context.Cause(ctx).(*fault.Error); ok { //nolint:errorlint // only a listener's is wrapped so
		failure = broken
	}
	s.log.Info("stopping")
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if web.Shutdown(grace) != nil {
		_ = web.Close() // whoever is cut off has no reply, and sends again
	}
	work.Wait()
	s.requests.Lock()
	defer s.requests.Unlock()
	s.finishSchedule(context.WithoutCancel(ctx))
	err := errors.Join(failure, s.close())
	s.log.Info("stopped")
	return err
}

func (s *Server) httpServer() *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: s.routes(), Protocols: protocols, TLSConfig: s.tls, MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: s.options.Timeout / 3, ReadTimeout: s.options.Timeout, WriteTimeout: s.options.Timeout + 2*time.Minute, IdleTimeout: 2 * time.Minute,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 100, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 256 << 10, MaxReceiveBufferPerStream: 256 << 10,
			WriteByteTimeout: s.options.Timeout,
		},
		ErrorLog: s.httpLog(),
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if s.metrics.connections.Add(1) > maxConnections {
					_ = conn.Close()
				}
			case http.StateClosed, http.StateHijacked:
				s.metrics.connections.Add(-1)
			default:
			}
		},
	}
}

// keepWindow reads back the keys that a power cut took, before an erasure can, and then syncs the new ones.
func (s *Server) keepWindow(ctx context.Context) {
	for shard := range s.window.atStart.Reached {
		if ctx.Err() == nil {
			_ = s.lane(shard).catchUp() // its next request tries again, and tells
		}
	}
	every(ctx, syncInterval, func() {
		if err := s.window.sync(); err != nil {
			s.trouble(err)
		}
	})
}

func every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			work()
		}
	}
}

func (s *Server) close() (err error) {
	for _, l := range s.listeners {
		_ = l.Close() // it is closed already if it has served
	}
	for _, a := range s.agents {
		err = errors.Join(err, a.remote.Store.Close())
	}
	if s.store != nil {
		err = errors.Join(err, s.store.Close())
	}
	if s.window != nil {
		err = errors.Join(err, s.window.close())
	}
	return err
}
