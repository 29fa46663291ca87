//go:build unix

package wrap

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

var relayed = [...]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// NewGroup makes a command lead a process group, which [SignalGroup] reaches whole.
func NewGroup(cmd *exec.Cmd) { cmd.SysProcAttr.Setpgid = true }

// SignalGroup signals what is left of a command and its descendants.
func SignalGroup(cmd *exec.Cmd, s os.Signal) { _ = syscall.Kill(-cmd.Process.Pid, s.(syscall.Signal)) }

// fromKeyboard reports whether a signal is likely to be Ctrl-C or Ctrl-\, which the
// terminal has sent to the whole foreground job, the wrapped program included.
func fromKeyboard(s os.Signal, streams ...*os.File) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	for _, stream := range streams {
		if group, err := unix.IoctlGetInt(int(stream.Fd()), unix.TIOCGPGRP); err == nil {
			return group == syscall.Getpgrp()
		}
	}
	return false
}
