package mcp

import (
	"bytes"
	"context"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/wrap"
)

// bridge carries a stdio client's messages to a server of Streamable HTTP, and the answers back.
type bridge struct {
	*relay
	*Remote
	ctx context.Context
	// working counts the requests that have an end.
	working sync.WaitGroup
	// gone is closed once the client no longer reads.
	gone  chan struct{}
	leave func()

	// renewing is held while a session that has expired is replaced.
	renewing sync.Mutex

	mu sync.Mutex
	// session and revision come from the answer to opening, which is the client's initialize.
	session, revision string
	opening           []byte
	// open are the requests under way, by ID.
	open map[string]*exchange
	// mirrored has, by tool, the arguments that are also sent as headers.
	mirrored map[string][]mirror
}

// ProxyRemote is [Proxy] for a server at a URL. It returns once the client has left.
func ProxyRemote(recorder *record.Recorder, job wrap.Job, name string, remote *Remote) int {
	signals := wrap.CatchSignals()
	defer signal.Stop(signals)
	ended := startSession(recorder, &job.Labels, jsonx.Object{}.WithText("url", remote.shown))
	ctx, stop := context.WithCancel(context.Background())
	calls := newTracker(recorder, job.Labels, newIdentity(recorder, name, []string{remote.shown}))
	b := &bridge{
		relay: &relay{calls: calls, client: job.Stdout, left: make(chan struct{})}, Remote: remote, ctx: ctx,
		gone: make(chan struct{}), open: map[string]*exchange{}, mirrored: map[string][]mirror{},
	}
	b.leave = sync.OnceFunc(func() { close(b.gone) })
	finished, abandoned := make(chan struct{}), make(chan struct{}, 1)
	go func() {
		eachLine(job.Stdin, b.fromClient)
		close(b.left)
		b.working.Wait()
		close(finished)
	}()
	go b.watchAbandonment(abandoned, ctx.Done())
	var exit wrap.Exit
	for waiting := true; waiting; {
		select {
		case s := <-signals:
			if waiting = !wrap.Stops(s); !waiting {
				exit.Signal, _ = s.(syscall.Signal)
				exit.Code = 128 + int(exit.Signal)
			}
		case <-finished:
			waiting = false
		case <-abandoned:
			waiting = false
		case <-b.gone:
			waiting = false
		}
	}
	calls.close("the proxy was stopped before the server replied")
	stop()
	_ = recorder.Event(ended, job.Labels, exit.JSON()) // it has warned
	b.hangUp()
	return exit.Code
}

func (b *bridge) fromClient(line []byte) error {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	forward, refusal := b.calls.fromClient(line)
	if !forward {
		return b.send(refusal)
	}
	x := b.newExchange(line)
	if x.method == "notifications/cancelled" && b.cancel(jsonx.Member(x.params, "requestId")) {
		x.end()
		return nil
	}
	// What follows a handshake or a notification may depend on it.
	if len(x.awaited) == 0 || x.method == "initialize" {
		defer time.AfterFunc(busyWait, x.abort).Stop()
		x.run()
	} else if x.method == "subscriptions/listen" {
		go x.run()
	} else {
		b.working.Go(x.run)
	}
	<-x.written
	return nil
}

// cancel reports whether that is all it takes: from the revision that has no sessions
// on, a request is cancelled by closing its stream.
func (b *bridge) cancel(id []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	x := b.open[idKey(id)]
	if x == nil {
		return b.opening == nil
	}
	if x.cancelled.Store(true); x.revision != "" {
		x.abort()
	} else { // it need never be answered, and a late reply is still recorded
		time.AfterFunc(idleWait, x.abort)
	}
	return x.revision != ""
}

// deliver records a message of the server's and passes it on, as one line.
func (b *bridge) deliver(message []byte) {
	line := make([]byte, 0, len(message)+1)
	for _, c := range message {
		if c == '\n' || c == '\r' { // in JSON they are only ever space
			c = ' '
		}
		line = append(line, c)
	}
	b.calls.fromServer(line)
	if b.send(append(line, '\n')) != nil {
		b.leave()
	}
}

// fail answers a request that the server has not. The record says that the words are dsm's,
// and that the tool may have run unless the server turned the request away.
func (b *bridge) fail(id []byte, f *failure) {
	outcome, value := shape.ProtocolError, reason(f.why).With("error", f.error)
	if f.mayHaveRun {
		outcome = shape.Unknown
	}
	if !b.calls.failed(id, outcome, value) {
		return
	}
	told := f.error
	if told == nil {
		told = jsonx.Object{}.With("code", []byte("-32603")).WithText("message", "dsm: "+f.why)
	}
	reply, err := jsonx.Compact(nil, jsonx.Object{}.WithText("jsonrpc", "2.0").With("id", id).With("error", told))
	if err == nil && b.send(append(reply, '\n')) != nil {
		b.leave()
	}
}

// failed ends a request to which no reply will come, and reports whether the client waits for one.
func (t *tracker) failed(id []byte, outcome string, value []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || len(t.requests[idKey(id)]) == 0 {
		return false
	}
	r := shift(t.requests, idKey(id))
	if r.call != nil && !r.call.ended {
		r.call.end(outcome, value)
	}
	return !r.cancelled
}
