package wrap

import (
	"os"
	"os/exec"
	"syscall"
)

var relayed = [...]os.Signal{syscall.SIGINT, syscall.SIGTERM}

// NewGroup does nothing: the console sends its events to the program as well.
func NewGroup(*exec.Cmd) {}

// SignalGroup can only kill, and reaches no descendant.
func SignalGroup(cmd *exec.Cmd, s os.Signal) {
	if s == os.Kill {
		_ = cmd.Process.Kill()
	}
}

func fromKeyboard(os.Signal, ...*os.File) bool { return true }
