// Package wrap runs a program under a recorder, so that its caller sees the same
// streams, signals and exit code as without one.
package wrap

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// The exit codes of a program that never ran, as env and the shells give them.
const (
	ExitOwn         = 125 // dsm refused to run it, or failed
	exitNotRunnable = 126
	exitNotFound    = 127
)

// StartFailure returns the exit code for an error of [exec.Cmd.Start].
func StartFailure(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitNotRunnable
}

// Command returns the command for argv. Where the system allows, it dies with dsm.
func Command(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) { // the user's PATH says so, and a shell would obey
		cmd.Err = nil
	}
	cmd.SysProcAttr = attributes()
	return cmd
}

// Describe returns the JSON that records a command line.
func Describe(argv []string) jsonx.Object {
	list := []byte{'['}
	for _, arg := range argv {
		list = append(append(list, jsonx.Verbatim(arg)...), ',')
	}
	list[len(list)-1] = ']'
	dir, _ := os.Getwd()
	return jsonx.Object{}.With("argv", list).WithText("cwd", dir)
}

// Exit is how a program ended.
type Exit struct {
	// Code is as a shell gives it: 128 plus the number of a fatal signal.
	Code   int
	Signal syscall.Signal
}

// Wait waits for a command that was started on files, and not on other streams.
func Wait(cmd *exec.Cmd) Exit {
	_ = cmd.Wait() // the state says it all
	if cmd.ProcessState == nil {
		return Exit{Code: ExitOwn}
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Exit{128 + int(status.Signal()), status.Signal()}
	}
	return Exit{Code: cmd.ProcessState.ExitCode()}
}

// JSON returns the exit as it is recorded.
func (e Exit) JSON() jsonx.Object {
	o := jsonx.Object{}.With("exit_code", strconv.AppendInt(nil, int64(e.Code), 10))
	if e.Signal != 0 {
		o = o.WithText("signal", e.Signal.String())
	}
	return o
}

// CatchSignals returns the signals to pass on. One that dsm was started ignoring,
// as under nohup, stays ignored for the program too.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, s := range relayed {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

// Stops reports whether a signal asks a program to end.
func Stops(s os.Signal) bool {
	return s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGHUP || s == syscall.SIGQUIT
}
