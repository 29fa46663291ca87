package wrap

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

// lastOutput is how long a stopped program's output is waited for, since a
// descendant may hold the pipes open.
const lastOutput = time.Second

// Job is a program to run, and the streams that it takes over.
type Job struct {
	Argv []string
	// Action is the program's base name if empty.
	Action                string
	Labels                record.Labels
	Stdin, Stdout, Stderr *os.File

	// variables are added to its environment.
	variables []string
}

// Run records a job as one action and returns its exit code. With an error the
// program did not run, or its output did not arrive.
func Run(recorder *record.Recorder, job Job) (int, error) {
	if job.Action == "" {
		job.Action = filepath.Base(job.Argv[0])
	}
	if job.Labels.SessionID == "" {
		job.Labels.SessionID = record.NewSessionID(time.Now())
		job.Labels.Metadata = jsonx.Object(job.Labels.Metadata).With(shape.AloneMember, []byte("true"))
	}
	action, files := worktree.Watcher{Recorder: recorder}.Program(record.Action{Labels: job.Labels, Name: job.Action, Args: Describe(job.Argv), Dir: "."})
	call, decision := recorder.Begin(action)
	if !decision.Allows() {
		return ExitOwn, fault.Refused("%s", decision.Message())
	}
	signals := CatchSignals()
	defer signal.Stop(signals)
	job.variables = files.Begin(call)
	streams := []*record.Stream{call.NewStream("stdout"), call.NewStream("stderr")}
	for _, stream := range streams {
		defer stream.Close()
	}
	lost := make(chan error, len(streams))
	started := time.Now()
	exit, stopped, err := job.run(signals, streams, lost)
	took := time.Since(started)
	files.End()
	if err != nil {
		exit.Code = StartFailure(err)
		call.End(record.Result{Outcome: shape.ProtocolError, Value: exit.JSON().WithText("error", err.Error())})
		return exit.Code, err
	}
	result := record.Result{
		Outcome: shape.ToolError, Value: exit.JSON(),
		Metadata: jsonx.Object{}.With("duration_ms", strconv.AppendInt(nil, took.Milliseconds(), 10)),
	}
	if exit.Code == 0 {
		result.Outcome = shape.OK
	} else if stopped || Stops(exit.Signal) {
		result.Outcome = shape.Cancelled
	}
	if len(lost) > 0 { // on its own the program would have seen this fail
		err = fmt.Errorf("the output of %s was not passed on: %w", job.Argv[0], <-lost)
		result.Outcome, result.Value = shape.ProtocolError, exit.JSON().WithText("error", err.Error())
		exit.Code = cmp.Or(exit.Code, ExitOwn)
	}
	for _, stream := range streams {
		stream.End(&result)
	}
	call.End(result)
	return exit.Code, err
}

// run waits for the program and, as tee would, for the end of its output. lost
// is sent why a stream could not be passed on, unless its reader has just left.
func (job Job) run(signals <-chan os.Signal, streams []*record.Stream, lost chan<- error) (exit Exit, stopped bool, err error) {
	cmd := Command(job.Argv)
	cmd.Stdin, cmd.Env = job.Stdin, append(cmd.Environ(), job.variables...)
	var copying sync.WaitGroup
	var ends []*os.File
	for i, out := range []*os.File{job.Stdout, job.Stderr} {
		source, end, pipeErr := os.Pipe()
		if err = pipeErr; err != nil {
			break
		}
		ends = append(ends, end)
		copying.Go(func() {
			if _, err := io.Copy(io.MultiWriter(streams[i], out), source); err != nil && !errors.Is(err, syscall.EPIPE) {
				lost <- err
			}
			disk.Close(source) // if out has gone, the program now finds the same
		})
	}
	if err == nil {
		cmd.Stdout, cmd.Stderr = ends[0], ends[1]
		err = cmd.Start()
	}
	for _, end := range ends {
		disk.Close(end)
	}
	if err != nil {
		return exit, false, err
	}

	exited, copied := make(chan Exit, 1), make(chan struct{})
	go func(done chan Exit) { done <- Wait(cmd) }(exited)
	go func(done chan struct{}) { copying.Wait(); close(done) }(copied)
	var giveUp <-chan time.Time
	for exited != nil || copied != nil {
		select {
		case s := <-signals:
			if stopped = stopped || Stops(s); !fromKeyboard(s, job.Stdin, job.Stdout, job.Stderr) {
				_ = cmd.Process.Signal(s) // it may have ended
			}
		case exit = <-exited:
			exited = nil
		case <-copied:
			copied = nil
		case <-giveUp:
			copied = nil
		}
		if stopped && exited == nil && giveUp == nil {
			giveUp = time.After(lastOutput)
		}
	}
	return exit, stopped, nil
}
