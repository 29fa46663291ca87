package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Env is what a command runs in.
type Env struct {
	Stdin, Stdout, Stderr *os.File
	DataDir               string // from --data-dir, or ""
	stdinTaken            bool   // by a file named "-"

	ctx      context.Context
	cleanups []func() error
	screen   screenFlags // the command's, if it has any

	mu          sync.Mutex // guards the rest, and keeps lines of output whole
	writeErr    error      // the first failed write to stdout
	unpaged     bool       // it is too late to start a pager, or none is wanted
	pager       *pager
	progressing bool // a progress line is on the screen
}

// Context returns a context that Ctrl-C or SIGTERM cancels; a second signal
// ends the process. Until a command asks for it, the first one does.
func (e *Env) Context() context.Context {
	if e.ctx != nil {
		return e.ctx
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	e.ctx = ctx
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		number, _ := (<-signals).(syscall.Signal)
		signal.Stop(signals)
		cancel(errors.Join(context.Canceled, ExitCode(128+int(number))))
	}()
	return ctx
}

// Interruption returns the shell's code for the signal that cancelled the
// context, or 0.
func (e *Env) Interruption() (code ExitCode) {
	if e.ctx != nil && errors.As(context.Cause(e.ctx), &code) {
		return code
	}
	return 0
}

// CatchClosedPipe makes a write to a closed stdout an error. Otherwise it ends
// the process quietly, which is what "dsm log | head" wants. The signal is
// caught, not ignored, because child processes would inherit the latter.
func CatchClosedPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// ignoreClosedPipe does the same without the three threads that catching a signal
// starts. A command that runs a user's program must call [CatchClosedPipe] too.
func ignoreClosedPipe() { signal.Ignore(syscall.SIGPIPE) }

// AtExit has cleanup run when the command returns.
func (e *Env) AtExit(cleanup func() error) { e.cleanups = append(e.cleanups, cleanup) }

// finish releases what the command opened and returns the first error, so
// that output which could not be written never passes for success.
func (e *Env) finish(err error) error {
	e.mu.Lock()
	e.clearProgress()
	if err == nil {
		err = e.writeErr
	}
	e.mu.Unlock()
	for _, cleanup := range slices.Backward(e.cleanups) {
		if failure := cleanup(); err == nil {
			err = failure
		}
	}
	return err
}
