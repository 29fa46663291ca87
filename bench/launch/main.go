// Command launch runs a program and writes its exit code, wall time, CPU time
// (nanoseconds) and peak resident bytes to descriptor 3.
//
// Linux starts a child's peak at its parent's. Measured straight from the
// benchmark, every program would seem as large as the benchmark; from here the
// floor is about 2 MB.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const reportDescriptor = 3

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: launch PROGRAM [ARG...] 3>REPORT")
	}
	syscall.CloseOnExec(reportDescriptor)
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// The first start in a Go process also probes the kernel with a child of
	// its own. Finding a process does the same, off the clock.
	_, _ = os.FindProcess(os.Getpid())

	start := time.Now()
	err := cmd.Run()
	wall := time.Since(start)
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		log.Fatal(err)
	}

	state := cmd.ProcessState
	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	cpu := state.UserTime() + state.SystemTime()
	report := os.NewFile(reportDescriptor, "report")
	if _, err := fmt.Fprintln(report, state.ExitCode(), wall.Nanoseconds(), cpu.Nanoseconds(), peak); err != nil {
		log.Fatal(err)
	}
}
