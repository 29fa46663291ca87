package cli

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// errPagerLeft ends a command whose reader has seen enough, as a closed pipe would.
// It is no success, since what was not read was not checked either.
const errPagerLeft = ExitCode(128 + 13)

// pager is the user's pager, running.
type pager struct {
	cmd         *exec.Cmd
	in          io.WriteCloser
	interrupted chan os.Signal
	notes       strings.Builder // for stderr, once the screen is free
}

// write starts the pager with the first output, so that progress and early errors have the screen.
func (e *Env) write(p []byte) (n int, err error) {
	if !e.unpaged && e.pager == nil && e.screen != nil && e.screen.pages() && isScreen(e.Stdout) {
		if e.pager, err = startPager(e.Stdout, e.Stderr); err != nil {
			return 0, err
		}
	}
	if e.unpaged = true; e.pager == nil {
		return e.Stdout.Write(p)
	}
	if n, err = e.pager.in.Write(p); err != nil {
		return n, errPagerLeft
	}
	return n, nil
}

// startPager follows git: an empty setting, or cat, turns paging off.
func startPager(stdout, stderr *os.File) (_ *pager, err error) {
	line, set := os.LookupEnv("DSM_PAGER")
	if !set {
		line, set = os.LookupEnv("PAGER")
	}
	if _, err := exec.LookPath("less"); !set && err == nil {
		line = "less"
	}
	if line == "" || line == "cat" || runtime.GOOS == "windows" {
		return nil, nil
	}
	p := &pager{cmd: exec.Command("sh", "-c", line), interrupted: make(chan os.Signal, 1)}
	// The user's own settings come later, and so win.
	p.cmd.Env = append([]string{"LESS=FRX", "LV=-c"}, os.Environ()...)
	p.cmd.Stdout, p.cmd.Stderr = stdout, stderr
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	// Ctrl-C is the pager's: to leave before it would strand the terminal.
	signal.Notify(p.interrupted, os.Interrupt)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	return p, nil
}

// closePager waits until the user has left the pager, if there is one.
func (e *Env) closePager() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.pager
	if p == nil {
		return nil
	}
	e.pager = nil
	_ = p.in.Close() // the pager may have gone
	err := p.cmd.Wait()
	_, _ = io.WriteString(e.Stderr, p.notes.String())
	if err == nil || len(p.interrupted) > 0 {
		return nil
	}
	return fault.Blocked("the pager %q failed: %w", p.cmd.Args[2], err).WithHint("name another in DSM_PAGER, or pass --no-pager")
}
