//go:build !linux

package agenttest

import (
	"errors"
	"net"
	"os/exec"
)

func startIsolated(*exec.Cmd) (net.Listener, error) { return nil, errors.New("it needs Linux") }
