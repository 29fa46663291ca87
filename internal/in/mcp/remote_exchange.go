package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const (
	sessionHeader  = "Mcp-Session-Id"
	revisionHeader = "Mcp-Protocol-Version"
	// maxReconnections is how many tries in a row may bring nothing before a stream is given up.
	maxReconnections = 3
)

// exchange is one line of the client's, and all that answers it.
type exchange struct {
	*bridge
	body []byte
	// message is the line's, unless that is a batch.
	message
	// revision is set if the message names its own, as it does where there are no sessions.
	revision string
	// awaited are the IDs of the requests that have had no reply.
	awaited map[string][]byte
	// own is set on one that the client never sent, and is not to hear of.
	own bool

	ctx       context.Context
	abort     func()
	cancelled atomic.Bool
	// written is closed once the server has the request, or never will.
	written chan struct{}
	wrote   func()
}

// failure is why a request has no reply.
type failure struct {
	why string
	// error is the server's own, if it gave one under another ID.
	error      []byte
	mayHaveRun bool
}

func (b *bridge) newExchange(line []byte) *exchange {
	x := &exchange{bridge: b, body: bytes.TrimSpace(line), awaited: map[string][]byte{}, written: make(chan struct{})}
	x.ctx, x.abort = context.WithCancel(b.ctx)
	x.wrote = sync.OnceFunc(func() { close(x.written) })
	f := parseFrame(line)
	if len(f.messages) == 1 && !f.batch {
		x.message = f.messages[0]
		x.revision = jsonx.Text(jsonx.Member(x.params, "_meta"), "io.modelcontextprotocol/protocolVersion")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range f.messages {
		if m.id != nil && m.method != "" {
			x.awaited[idKey(m.id)], b.open[idKey(m.id)] = m.id, x
		}
	}
	return x
}

func (x *exchange) end() {
	x.abort()
	x.wrote()
	x.mu.Lock()
	defer x.mu.Unlock()
	maps.DeleteFunc(x.open, func(_ string, other *exchange) bool { return other == x })
}

func (x *exchange) run() {
	defer x.end()
	f := x.post(true)
	if f == nil && x.method == "notifications/initialized" {
		go x.listen()
	} else if f != nil && len(x.awaited) == 0 && x.bridge.ctx.Err() == nil {
		x.calls.recorder.Options().Warn(errors.New(f.why))
	}
	for _, key := range slices.Sorted(maps.Keys(x.awaited)) {
		x.fail(x.awaited[key], cmp.Or(f, &failure{why: "the server's answer ended before its reply", mayHaveRun: true}))
	}
}

func (x *exchange) post(mayRenew bool) *failure {
	var sent atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }, WroteRequest: func(httptrace.WroteRequestInfo) { x.wrote() }}
	request := x.request(httptrace.WithClientTrace(x.ctx, trace), http.MethodPost, x.body)
	if x.method == "initialize" || x.revision != "" {
		request.Header.Del(sessionHeader)
		request.Header.Del(revisionHeader)
	}
	if x.revision != "" {
		x.addRouting(request.Header)
	}
	response, err := x.http.Do(request)
	if err != nil {
		return &failure{why: "the server cannot be reached: " + endpoint.Cause(err).Error(), mayHaveRun: sent.Load()}
	}
	defer response.Body.Close()
	x.wrote()
	session := request.Header.Get(sessionHeader)
	if response.StatusCode == http.StatusNotFound && session != "" && mayRenew && x.renew(session) {
		return x.post(false)
	} else if response.StatusCode/100 != 2 {
		return x.turnedAway(response)
	} else if x.method == "initialize" {
		x.mu.Lock()
		x.session, x.opening = response.Header.Get(sessionHeader), x.body
		x.mu.Unlock()
	}
	switch kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); {
	case len(x.awaited) == 0:
	case kind == "text/event-stream":
		x.follow(response.Body)
	case kind == "application/json":
		if body, err := io.ReadAll(response.Body); err == nil {
			x.take(body)
		}
	default:
		return &failure{why: fmt.Sprintf("the server answered %s with %.80q, which is not MCP", response.Status, kind), mayHaveRun: true}
	}
	return nil
}

// turnedAway passes on the reply in an error's body, if it holds one.
func (x *exchange) turnedAway(response *http.Response) *failure {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the status will do
	f := &failure{why: "the server answered " + response.Status, mayHaveRun: response.StatusCode >= http.StatusInternalServerError}
	if response.StatusCode/100 == 3 {
		f.why += ", and no redirect is followed: give the URL that it leads to"
	} else if response.StatusCode == http.StatusUnauthorized {
		f.why += ": give its credentials with --header"
	}
	if said := parseFrame(body).messages; len(said) == 1 && x.awaited[idKey(said[0].id)] != nil {
		x.take(body)
	} else if given := jsonx.Member(bytes.TrimSpace(body), "error"); jsonx.Member(given, "code") != nil && jsonx.Text(given, "message") != "" {
		f.error = given
	}
	return f
}

// follow reads a stream of events, and takes it up again where the server allows that.
func (x *exchange) follow(body io.Reader) {
	stream := &events{retry: time.Second}
	goesOn := func(data []byte) bool { x.take(data); return len(x.awaited) > 0 }
	stream.read(body, goesOn)
	if stream.lastID != "" && x.revision == "" {
		x.reconnect(x.ctx, stream, goesOn, func() bool { return len(x.awaited) > 0 && !x.cancelled.Load() })
	}
}

// take learns what later requests need of a message, before the client can send one.
func (x *exchange) take(data []byte) {
	if len(bytes.TrimSpace(data)) == 0 {
		return
	}
	for _, m := range parseFrame(data).messages {
		if m.method != "" || x.awaited[idKey(m.id)] == nil {
			continue
		}
		delete(x.awaited, idKey(m.id))
		x.mu.Lock()
		switch x.method {
		case "initialize":
			x.bridge.revision = jsonx.Text(m.result, "protocolVersion")
		case "tools/list":
			for _, tool := range jsonx.Elements(jsonx.Member(m.result, "tools")) {
				x.mirrored[jsonx.Text(tool, "name")] = mirrorsOf(jsonx.Member(tool, "inputSchema"), nil)
			}
		}
		x.mu.Unlock()
	}
	if !x.own {
		x.deliver(data)
	}
}

// renew opens another session for one that the server has forgotten, which a stdio client would never know to do.
func (b *bridge) renew(expired string) bool {
	b.renewing.Lock()
	defer b.renewing.Unlock()
	b.mu.Lock()
	session, opening := b.session, b.opening
	b.mu.Unlock()
	if session != expired {
		return true
	}
	for _, line := range [][]byte{opening, []byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)} {
		x := b.newExchange(line)
		x.own = true
		timer := time.AfterFunc(busyWait, x.abort)
		f := x.post(false)
		timer.Stop()
		if x.end(); f != nil {
			return false
		}
	}
	go b.listen()
	return true
}

// listen passes on what the server sends of its own accord, for as long as the session lasts.
func (b *bridge) listen() {
	current := func() string { b.mu.Lock(); defer b.mu.Unlock(); return b.session }
	session := current()
	b.reconnect(b.ctx, new(events), func(data []byte) bool { b.deliver(data); return true }, func() bool { return current() == session })
}

func (b *bridge) reconnect(ctx context.Context, stream *events, take func([]byte) bool, wanted func() bool) {
	for failed := 0; failed < maxReconnections && wanted(); failed++ {
		select {
		case <-time.After(stream.retry):
		case <-ctx.Done():
			return
		}
		stream.retry = cmp.Or(stream.retry, time.Second)
		request := b.request(ctx, http.MethodGet, nil)
		if stream.lastID != "" {
			request.Header.Set("Last-Event-ID", stream.lastID)
		}
		response, err := b.http.Do(request)
		if err != nil {
			continue
		}
		if kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); response.StatusCode == http.StatusOK && kind == "text/event-stream" {
			stream.read(response.Body, take)
			failed = -1
		}
		_ = response.Body.Close() // it was only read
		if response.StatusCode == http.StatusMethodNotAllowed || response.StatusCode == http.StatusNotFound {
			return
		}
	}
}

func (b *bridge) request(ctx context.Context, method string, body []byte) *http.Request {
	request, _ := http.NewRequestWithContext(ctx, method, b.url, bytes.NewReader(body)) // the URL has been parsed
	request.Header = b.header.Clone()
	request.Host = b.header.Get("Host")
	if request.Header.Set("Accept", "application/json, text/event-stream"); body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, value := range map[string]string{sessionHeader: b.session, revisionHeader: b.revision} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	return request
}

// hangUp ends the session, which would otherwise expire.
func (b *bridge) hangUp() {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if request := b.request(ctx, http.MethodDelete, nil); request.Header.Get(sessionHeader) != "" {
		if response, err := b.http.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}
}
