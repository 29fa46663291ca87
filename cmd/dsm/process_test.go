//go:build unix

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// shell runs dsm as a user's shell would, in one fresh repository.
type shell struct {
	t   *testing.T
	dir string
}

func newShell(t *testing.T) *shell {
	t.Parallel()
	sh := &shell{t, t.TempDir()}
	sh.run(0, "", "init")
	return sh
}

// command finds dsm on PATH, where testscript.Main has put this test binary.
func (sh *shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(sh.t.Context(), "dsm", args...)
	cmd.Env = append(os.Environ(), "DSM_DATA_DIR="+filepath.Join(sh.dir, ".dsm"), "DSM_KEY_DIR="+filepath.Join(sh.dir, "keys"), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (sh *shell) check(err error) {
	sh.t.Helper()
	storetest.Check(sh.t, err)
}

// run requires an exit code and returns stdout.
func (sh *shell) run(code int, stdin string, args ...string) string {
	sh.t.Helper()
	cmd := sh.command(args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != code {
		sh.t.Fatalf("dsm %v: %v, want exit code %d\n%.2000s%s", args, err, code, out, &stderr)
	}
	return string(out)
}

// running is a dsm process with pipes on both ends.
type running struct {
	*shell
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.Closer
	lines  *bufio.Reader
	stderr bytes.Buffer
}

func (sh *shell) start(args ...string) *running {
	p := &running{shell: sh, cmd: sh.command(args...)}
	stdin, err1 := p.cmd.StdinPipe()
	stdout, err2 := p.cmd.StdoutPipe()
	p.stdin, p.stdout, p.lines, p.cmd.Stderr = stdin, stdout, bufio.NewReader(stdout), &p.stderr
	sh.check(errors.Join(err1, err2, p.cmd.Start()))
	return p
}

func (p *running) line() string {
	p.t.Helper()
	line, err := p.lines.ReadString('\n')
	p.check(err)
	return line
}

func (p *running) endsWith(state, stderr string) {
	p.t.Helper()
	_ = p.cmd.Wait() // the state tells
	got := p.stderr.String()
	if p.cmd.ProcessState.String() != state || !strings.Contains(got, stderr) || stderr == "" && got != "" {
		p.t.Errorf("ended with %v and %q, want %s and %q", p.cmd.ProcessState, got, state, stderr)
	}
}

func TestLivePipeIsAcknowledgedLineByLine(t *testing.T) {
	sh := newShell(t)
	p := sh.start("append", "a", "--stdin")
	for i := range 3 {
		fmt.Fprintln(p.stdin, i)
		if acknowledged, tip := p.line(), sh.run(0, "", "rev-parse", "a"); acknowledged != tip {
			t.Fatalf("acknowledged %s but the tip is %s", acknowledged, tip)
		}
	}
	sh.check(p.cmd.Process.Signal(os.Interrupt))
	p.endsWith("exit status 130", "3 entries stored")
	sh.run(0, "", "fsck")
}

func TestAppendSaysSoWhenItsReaderLeaves(t *testing.T) {
	sh := newShell(t)
	p := sh.start("append", "a", "--stdin")
	sh.check(p.stdout.Close())
	fmt.Fprintln(p.stdin, 1)
	p.endsWith("exit status 2", "broken pipe")
	sh.run(0, "", "fsck")
}

func TestAppendWorksAgainAfterTheDiskRefusedAWrite(t *testing.T) {
	sh := newShell(t)
	first := sh.run(0, "", "append", "a", "1")
	limited := sh.command("-c", "ulimit -f 8 && exec dsm append a -")
	limited.Path, limited.Stdin = "/bin/sh", strings.NewReader(strings.Repeat("x", 20_000))
	out, _ := limited.CombinedOutput()
	if limited.ProcessState.ExitCode() != 2 || !bytes.Contains(out, []byte("file too large")) || bytes.Contains(out, []byte("v1:")) {
		t.Fatalf("%v: %s", limited.ProcessState, out)
	}
	second := sh.run(0, "", "append", "a", "2")
	if got := sh.run(0, "", "rev-list", "a"); got != second+first {
		t.Errorf("the shard holds\n%s", got)
	}
	sh.run(0, "", "fsck")
}

func TestLogEndsQuietlyWhenItsReaderLeaves(t *testing.T) {
	sh := newShell(t)
	sh.run(0, strings.Repeat("1\n", 3000), "append", "a", "--stdin")
	p := sh.start("log")
	p.line()
	sh.check(p.stdout.Close())
	p.endsWith("signal: broken pipe", "")
}

func TestFollow(t *testing.T) {
	sh := newShell(t)
	sh.run(0, strings.Repeat("1\n", 12), "append", "a", "--stdin")
	p := sh.start("log", "--follow", "--oneline")
	expect := func(place string) {
		if line := p.line(); !strings.Contains(line, " "+place+" ") {
			t.Fatalf("got %s, want %s", line, place)
		}
	}
	for seq := 2; seq < 12; seq++ {
		expect(fmt.Sprint("a@", seq))
	}
	sh.run(0, "", "append", "a", "later")
	expect("a@12")
	sh.run(0, "", "append", "b", "a new shard")
	expect("b@0")
	sh.check(p.cmd.Process.Signal(syscall.SIGTERM))
	p.endsWith("exit status 143", "")
}

func TestFollowingAnAgentOutlastsItsKey(t *testing.T) {
	sh := newShell(t)
	sh.run(0, "", "key", "add", "--agent", "bot", "--shard", "a")
	sh.run(0, "", "append", "a", "before", "--as", "bot")
	p := sh.start("log", "a", "--follow", "--oneline", "--agent", "bot")
	first := p.line()
	sh.run(0, "", "key", "rotate", "bot")
	sh.run(0, "", "append", "a", "another's")
	sh.run(0, "", "append", "a", "after", "--as", "bot")
	if second := p.line(); !strings.HasSuffix(first, " before\n") || !strings.HasSuffix(second, " after\n") {
		t.Errorf("got %q and %q", first, second)
	}
	sh.check(p.cmd.Process.Signal(syscall.SIGTERM))
	p.endsWith("exit status 143", "")
}

func TestCatFileBatchAnswersBeforeItsInputEnds(t *testing.T) {
	p := newShell(t).start("cat-file", "--batch")
	fmt.Fprintln(p.stdin, "nowhere")
	if line := p.line(); line != "nowhere missing\n" {
		t.Errorf("got %q", line)
	}
	p.check(p.stdin.Close())
	p.endsWith("exit status 0", "")
}
