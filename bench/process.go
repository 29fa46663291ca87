package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// command is a process to measure.
type command struct {
	program   string // "" is the dsm binary
	args      []string
	env       []string
	dir       string
	stdinPath string
	stdout    io.Writer // nil is the null device
	exitCode  int       // any other is an error
}

func program(name string, args ...string) command { return command{program: name, args: args} }

// reading gives the command a file as its standard input.
func (c command) reading(path string) command {
	c.stdinPath = path
	return c
}

// usage is what a process cost, from its start to its exit.
type usage struct {
	wall, cpu time.Duration
	peakBytes int64 // resident
}

// run measures one process, through the launcher.
func (e *env) run(c command) (usage, error) {
	cmd, err := e.launch(c)
	if err != nil {
		return usage{}, err
	}
	if c.stdinPath != "" {
		input, err := os.Open(c.stdinPath)
		if err != nil {
			return usage{}, err
		}
		defer input.Close()
		cmd.Stdin = input
	}
	report, reportEnd, err := os.Pipe()
	if err != nil {
		return usage{}, err
	}
	defer report.Close()
	var stderr bytes.Buffer
	cmd.Stderr, cmd.ExtraFiles = &stderr, []*os.File{reportEnd}
	err = cmd.Run()
	_ = reportEnd.Close()

	var u usage
	var exitCode int
	if err == nil {
		_, err = fmt.Fscan(report, &exitCode, &u.wall, &u.cpu, &u.peakBytes)
	}
	if err == nil && exitCode != c.exitCode {
		err = fmt.Errorf("exit code %d, want %d", exitCode, c.exitCode)
	}
	if err != nil {
		return u, fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args[1:], " "), err, &stderr)
	}
	return u, nil
}

func (e *env) launch(c command) (*exec.Cmd, error) {
	launcher, err := e.launcher()
	if err == nil && c.program == "" {
		c.program, err = e.binary()
	}
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(e.ctx, launcher, append([]string{c.program}, c.args...)...)
	cmd.Env = append(append(os.Environ(), "DSM_KEY_DIR="+e.keyDir), c.env...)
	cmd.Dir, cmd.Stdout = c.dir, c.stdout
	// An interrupted run must end the launcher's child too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd, nil
}

// output runs a command and returns what it printed.
func (e *env) output(c command) (string, error) {
	var out strings.Builder
	c.stdout = &out
	_, err := e.run(c)
	return out.String(), err
}

// process returns a trial that times the command as a whole process.
func (e *env) process(c command) trial { return e.peaking(c, new(int64)) }

// peaking is process that raises peak to the most memory that a run has taken.
func (e *env) peaking(c command, peak *int64) trial {
	return func() (time.Duration, error) {
		u, err := e.run(c)
		*peak = max(*peak, u.peakBytes)
		return u.wall, err
	}
}
