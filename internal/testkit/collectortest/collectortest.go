// Package collectortest runs a collector on loopback for a test.
package collectortest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// Agent is the one whose token a [Collector] starts with.
const Agent = "bot"

// Collector is a server in this process, on a new trail.
type Collector struct {
	*recordtest.Trail
	// URL stays the same over a restart.
	URL string
	// Token is Agent's, for the shard of the sessions.
	Token string
	// Options are those of the next start.
	Options collector.Options

	t    *testing.T
	stop func()

	mu  sync.Mutex
	log bytes.Buffer
}

// Start returns a running collector. It moves the home directory, so build dsm first.
func Start(t *testing.T) *Collector { return StartWith(t, collector.Options{}) }

// StartWith is Start with options.
func StartWith(t *testing.T, options collector.Options) *Collector {
	c := &Collector{Trail: recordtest.New(t), t: t, Options: options, stop: func() {}}
	if c.Options.Log = slog.New(slog.NewJSONHandler(logWriter{c}, nil)); options.Listen == nil {
		c.Options.Listen = []string{"127.0.0.1:0"}
	}
	c.Token = c.AddToken(Agent)
	c.Restart()
	t.Cleanup(c.Stop)
	return c
}

// AddToken returns a new token.
func (c *Collector) AddToken(agent string, shards ...string) string {
	token, err := collector.AddToken(c.t.Context(), c.Store, agent, shards)
	storetest.Check(c.t, err)
	return token
}

// Stop ends the server, as for an outage.
func (c *Collector) Stop() { c.stop() }

// Restart stops the server if it runs, and starts it again.
func (c *Collector) Restart() {
	c.stop()
	ctx, cancel := context.WithCancel(context.Background())
	home, err := store.Open(c.Dir(), store.Options{}) // which has no key in memory
	storetest.Check(c.t, err)
	server, err := collector.Listen(ctx, home, c.Options)
	storetest.Check(c.t, err)
	c.URL = server.URLs()[0]
	c.Options.Listen[0] = strings.TrimPrefix(strings.TrimPrefix(c.URL, "http://"), "https://")
	done := make(chan error, 1)
	go func() { done <- server.Serve(ctx) }()
	c.stop = sync.OnceFunc(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		storetest.Check(c.t, errors.Join(<-done, home.Close()))
	})
}

// Log returns what the server has logged.
func (c *Collector) Log() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}

type logWriter struct{ *Collector }

func (w logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// Reply is what the server answered.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Do sends a request, with headers as pairs of a name and a value. With token "" it has none.
func (c *Collector) Do(method, path, token string, body io.Reader, headers ...string) Reply {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.URL+path, body)
	storetest.Check(c.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	storetest.Check(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	storetest.Check(c.t, err)
	return Reply{response.StatusCode, response.Header, string(text)}
}

// Batch posts lines to /v1/batch.
func (c *Collector) Batch(token string, lines ...string) Reply {
	c.t.Helper()
	return c.Do(http.MethodPost, "/v1/batch", token, strings.NewReader(strings.Join(lines, "\n")))
}
