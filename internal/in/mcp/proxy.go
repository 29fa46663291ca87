// Package mcp speaks the Model Context Protocol over stdio. [Proxy] records the
// tool calls that a client makes of any server, [ProxyRemote] of one at a URL, and [Serve] offers the trail and
// the memory of a repository as tools.
package mcp

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/wrap"
)

// grace is how long a server has to end after a signal. The official Python and
// TypeScript clients kill the proxy two seconds after theirs, and by then the
// server must be gone and its calls closed.
const grace = 1500 * time.Millisecond

// relay passes lines on as they came. It parses them only to record them, and
// uses no SDK, whose limits and revisions would become its own.
type relay struct {
	calls *tracker

	mu     sync.Mutex // keeps lines to the client whole
	client *os.File

	server *os.File // its output
	exited atomic.Bool
	// left is closed at the end of the client's input.
	left chan struct{}
}

// Proxy runs a server for the client on the job's streams, and returns the
// server's exit code. With an error the server did not start. Without a session
// in the job's labels it starts and ends one. Without a name the server goes by its own.
func Proxy(recorder *record.Recorder, job wrap.Job, name string) (int, error) {
	signals := wrap.CatchSignals()
	defer signal.Stop(signals)
	cmd := wrap.Command(job.Argv)
	cmd.Stderr = job.Stderr
	toServer, fromServer, err := start(cmd)
	if err != nil {
		return wrap.StartFailure(err), err
	}
	ended := startSession(recorder, &job.Labels, wrap.Describe(job.Argv))
	calls := newTracker(recorder, job.Labels, newIdentity(recorder, name, job.Argv))
	r := &relay{calls: calls, client: job.Stdout, server: fromServer, left: make(chan struct{})}
	go r.requests(job.Stdin, toServer)
	exit := r.supervise(cmd, signals)
	r.calls.close("the server ended before it replied")
	_ = recorder.Event(ended, job.Labels, exit.JSON())
	return exit.Code, nil
}

// startSession records that a server is taken up, and returns the type of the entry for its end.
func startSession(recorder *record.Recorder, labels *record.Labels, server []byte) (ended string) {
	began, ended := "server_start", "server_exit"
	if labels.SessionID == "" {
		labels.SessionID, began, ended = record.NewSessionID(time.Now()), shape.TypeStart, shape.TypeEnd
	}
	_ = recorder.Event(began, *labels, server) // it has warned
	return ended
}

func start(cmd *exec.Cmd) (toServer io.WriteCloser, fromServer *os.File, err error) {
	// Wait would close the pipe of StdoutPipe before it is read to the end.
	fromServer, end, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer disk.Close(end)
	cmd.Stdout = end
	wrap.NewGroup(cmd)
	if toServer, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		disk.Close(fromServer)
	}
	return toServer, fromServer, err
}

// supervise returns when the server and its descendants are gone and its output is relayed.
func (r *relay) supervise(cmd *exec.Cmd, signals <-chan os.Signal) (exit wrap.Exit) {
	exited, relayed := make(chan wrap.Exit, 1), make(chan struct{})
	go func(done chan wrap.Exit) { done <- wrap.Wait(cmd) }(exited)
	go func(done chan struct{}) { r.replies(); close(done) }(relayed)
	abandoned, done := make(chan struct{}, 1), make(chan struct{})
	defer close(done)
	go r.watchAbandonment(abandoned, done)
	var deadline <-chan time.Time
	pass := func(s os.Signal) {
		if wrap.SignalGroup(cmd, s); wrap.Stops(s) && deadline == nil {
			deadline = time.After(grace)
		}
	}
	for exited != nil || relayed != nil {
		select {
		case s := <-signals:
			pass(s)
		case <-abandoned:
			if exited != nil {
				pass(syscall.SIGTERM)
			}
		case <-deadline:
			wrap.SignalGroup(cmd, os.Kill)
			relayed = nil
		case exit = <-exited:
			exited = nil
			wrap.SignalGroup(cmd, syscall.SIGTERM)
			r.exited.Store(true)
			_ = r.server.SetReadDeadline(time.Now().Add(grace))
		case <-relayed:
			relayed = nil
		}
	}
	wrap.SignalGroup(cmd, os.Kill)
	return exit
}

// Read reads the server's output. Once the server has exited it gives up on a
// silent pipe, which only a descendant can be holding open.
func (r *relay) Read(data []byte) (int, error) {
	if r.exited.Load() {
		_ = r.server.SetReadDeadline(time.Now().Add(grace))
	}
	return r.server.Read(data)
}

func (r *relay) requests(client io.Reader, server io.WriteCloser) {
	defer close(r.left)
	defer disk.Close(server)
	eachLine(client, func(line []byte) error {
		forward, refusal := r.calls.fromClient(line)
		if !forward {
			return r.send(refusal)
		}
		_, err := server.Write(line)
		return err
	})
}

func (r *relay) replies() {
	eachLine(r, func(line []byte) error {
		r.calls.fromServer(line)
		return r.send(line)
	})
	// Each side learns that the other has gone, as it would without the proxy.
	disk.Close(r.server)
	r.calls.close("the server's output ended before it replied")
	disk.Close(r.client)
}

func (r *relay) send(line []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := r.client.Write(line)
	return err
}

// eachLine passes on lines of any length, with their ends, until reading or handling fails.
func eachLine(source io.Reader, handle func(line []byte) error) {
	lines := bufio.NewReaderSize(source, 64<<10)
	for {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 && handle(line) != nil || err != nil {
			return
		}
	}
}
