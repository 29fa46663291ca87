package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dsmlog/dsm/internal/cli"
)

// newTerminal returns the two ends of a pseudo-terminal.
func (sh *shell) newTerminal() (terminal, screen *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		sh.t.Skip("no pseudo-terminals here:", err)
	}
	sh.t.Cleanup(func() { _ = screen.Close() })
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	sh.check(errors.Join(err, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)))
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	sh.check(err)
	return terminal, screen
}

// onTerminal returns what a command writes to a pseudo-terminal.
func (sh *shell) onTerminal(setting string, args ...string) string {
	terminal, screen := sh.newTerminal()
	cmd := sh.command(args...)
	cmd.Env = append(cmd.Env, "TERM=xterm", "NO_COLOR=", "DSM_PAGER=", setting)
	cmd.Stdout = terminal
	sh.check(errors.Join(cmd.Start(), terminal.Close()))
	out, _ := io.ReadAll(screen) // ends in EIO once the command has gone
	sh.check(cmd.Wait())
	return string(out)
}

func TestProgressShowsOnlyOnLongWork(t *testing.T) {
	t.Setenv("TERM", "xterm")
	sh := &shell{t: t}
	terminal, screen := sh.newTerminal()
	synctest.Test(t, func(*testing.T) {
		e := &cli.Env{Stderr: terminal}
		report := e.Progress("Verifying")
		report(1, 200)
		time.Sleep(time.Second)
		report(100, 200)
		report(101, 200)
		e.Notef("done")
	})
	sh.check(terminal.Close())
	if out, _ := io.ReadAll(screen); string(out) != "\rVerifying: 50% (100/200)\x1b[K\r\x1b[Kdone\r\n" {
		t.Errorf("wrote %q", out)
	}
}

func TestTerminal(t *testing.T) {
	const controls = "\u009b2J\u202e"
	sh := newShell(t)
	sh.run(0, "", "append", "a", controls, "--type", controls)

	for _, line := range []string{"log", "log --oneline", "log --json", "show a", "show a --json", "cat-file a", "cat-file -p a"} {
		out := sh.onTerminal("NO_COLOR=1", strings.Fields(line)...)
		if strings.ContainsAny(out, "\x1b\u009b\u202e") || !strings.Contains(out, `\u009b2J\u202e`) {
			t.Errorf("%s wrote %q", line, out)
		}
	}
	if out := sh.run(0, "", "log", "--json"); !strings.Contains(out, `"content":"`+controls) {
		t.Errorf("a pipe got %q, not the recorded bytes", out)
	}
	if out := sh.onTerminal("NO_COLOR=", "verify"); !strings.Contains(out, "status: \x1b[32mOK\x1b[m") {
		t.Errorf("no colour in %q", out)
	}
	if out := sh.onTerminal("DSM_PAGER=sed s/^/paged:/", "log"); !strings.HasPrefix(out, "paged:\x1b[33mentry") {
		t.Errorf("not paged: %q", out)
	}
}
