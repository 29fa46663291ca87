package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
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

// onTerminal returns what a command that succeeds writes to a pseudo-terminal.
func (sh *shell) onTerminal(setting string, args ...string) string {
	sh.t.Helper()
	out, code := sh.atTerminal([]string{setting}, args...)
	if code != 0 {
		sh.t.Fatalf("dsm %v: exit %d after %q", args, code, out)
	}
	return out
}

// atTerminal returns stdout and stderr as a person would see them, and the exit code.
func (sh *shell) atTerminal(settings []string, args ...string) (string, int) {
	terminal, screen := sh.newTerminal()
	cmd := sh.command(args...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(s string) bool { return strings.HasPrefix(s, "LESS=") })
	cmd.Env = slices.Concat(cmd.Env, []string{"TERM=xterm", "NO_COLOR=", "DSM_PAGER="}, settings)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	sh.check(errors.Join(cmd.Start(), terminal.Close()))
	out, _ := io.ReadAll(screen) // ends in EIO once the command has gone
	_ = cmd.Wait()               // the state tells
	return string(out), cmd.ProcessState.ExitCode()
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

var dsmColour = regexp.MustCompile("\x1b\\[(1|2|3[1-6]|1;31)?m")

func TestColourIsOnlyDsmsAndChangesNoText(t *testing.T) {
	// Blink is no colour of dsm's, and green is one.
	const recorded = "word\x1b[5m\x1b[32mOK\x1b[m\x1b]0;title\a\u009b2J\r"
	sh := newShell(t)
	sh.run(0, "", "append", "sessions", recorded, "--type", "prompt", "--session", recorded, "--source", recorded)
	sh.run(0, "", "append", "sessions", recorded, "--type", recorded, "--session", recorded)
	sh.run(0, "", "session", "start", "--id", "s")
	intent := sh.run(0, "", "session", "act", "s", recorded, recorded)
	sh.run(0, "", "session", "confirm", strings.TrimSpace(intent), recorded, "--outcome", "tool_error")
	for kind, content := range map[string]map[string]any{
		"model_call":  {"model": recorded, "text": recorded},
		"file_change": {"path": recorded, "before": "0", "after": "1", "diff": "--- a\n+++ b\n@@ -1 +1 @@\n-" + recorded + "\n+" + recorded + "\n"},
	} {
		encoded, err := json.Marshal(content)
		sh.check(err)
		sh.run(0, "", "append", "sessions", string(encoded), "--type", kind, "--session", "s", "--link", strings.TrimSpace(intent))
	}

	for _, line := range []string{
		"log", "log --oneline", "show sessions@0", "replay", "status", "status sessions", "session list", "reflog sessions",
		"verify", "fsck", "provenance sessions@0", "recall word", "key history", "replay --full", "stats --by model", "stats --by session",
	} {
		args := strings.Fields(line)
		// A terminal may get fewer columns than a pipe, so each is held to its own plain text.
		for _, out := range []struct{ plain, coloured string }{
			{sh.run(0, "", args...), sh.run(0, "", append(args, "--color=always")...)},
			{sh.onTerminal("NO_COLOR=1", args...), sh.onTerminal("NO_COLOR=", args...)},
		} {
			unsafe := strings.ContainsAny(strings.ReplaceAll(out.plain, "\r\n", "\n"), "\x1b\a\u009b\r")
			if unsafe || out.coloured == out.plain || dsmColour.ReplaceAllString(out.coloured, "") != out.plain {
				t.Errorf("%s wrote\n%q in colour and\n%q without", line, out.coloured, out.plain)
			}
		}
	}
	for _, c := range []struct {
		setting, line string
		coloured      bool
	}{
		{"NO_COLOR=1", "log", false},
		{"TERM=dumb", "log", false},
		{"NO_COLOR=", "log --color never", false},
		{"NO_COLOR=", "verify --no-color", false},
		{"NO_COLOR=", "log --color --json", false},
		{"NO_COLOR=1", "log --color sessions", true},
		{"NO_COLOR=", "log --session none", true},
		{"NO_COLOR=", "log --session none --color=never", false},
	} {
		if out := sh.onTerminal(c.setting, strings.Fields(c.line)...); strings.Contains(out, "\x1b") != c.coloured {
			t.Errorf("%s dsm %s wrote %q", c.setting, c.line, out)
		}
	}
	sh.run(2, "", "log", "--color=sometimes")
}

func TestPager(t *testing.T) {
	const marking = "DSM_PAGER=sed s/^/paged:/"
	sh := newShell(t)
	sh.run(0, "", "session", "start", "--id", "s-1")
	// More than a pipe holds, so that a pager which leaves is noticed.
	sh.run(0, strings.Repeat(`"`+strings.Repeat("word ", 400)+"\"\n", 200), "append", "long", "--stdin", "-q")

	for line, want := range map[string]bool{
		"log -1": true, "show long": true, "replay": true, "session list": true, "reflog long": true, "recall word": true, "help --all": true,
		"log -1 --json": false, "session list --json": false, "log -1 --no-pager": false, "--no-pager log -1": false,
		"--no-pager help --all": false, "help": false, "status": false, "verify": false, "cat-file long": false,
	} {
		if out := sh.onTerminal(marking, strings.Fields(line)...); out == "" || strings.HasPrefix(out, "paged:") != want {
			t.Errorf("%s wrote %.200q", line, out)
		}
	}
	for _, c := range []struct {
		settings   []string
		line, want string
		code       int
	}{
		{[]string{marking, "TERM=dumb"}, "log -1", `^entry`, 0},
		{[]string{`DSM_PAGER=cat >/dev/null; echo "$LESS"`}, "log -1", `^FRX\r\n$`, 0},
		{[]string{`DSM_PAGER=cat >/dev/null; echo "$LESS"`, "LESS=-S"}, "log -1", `^-S\r\n$`, 0},
		{[]string{marking}, "show nothing", `^\S*dsm\S*: `, 1},
		{[]string{marking, "NO_COLOR=1"}, "show long nothing", `(?s)^paged:.*\r\ndsm: `, 1},
		{[]string{"DSM_PAGER=true"}, "log", `^$`, 141},
		{[]string{"DSM_PAGER=exit 3"}, "log", `the pager "exit 3" failed`, 2},
	} {
		if out, code := sh.atTerminal(c.settings, strings.Fields(c.line)...); code != c.code || !regexp.MustCompile(c.want).MatchString(out) {
			t.Errorf("%v dsm %s: exit %d after %.200q", c.settings, c.line, code, out)
		}
	}
}
