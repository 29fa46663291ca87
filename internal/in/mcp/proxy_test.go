//go:build unix

package mcp

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// proxied is dsm mcp proxy in front of a shell script.
type proxied struct {
	*exec.Cmd
	*recordtest.Trail
	t  *testing.T
	in io.WriteCloser
	// out and errs end only when every descendant is gone.
	out, errs *bufio.Reader
}

func startProxy(t *testing.T, script string, flags ...string) *proxied {
	p := &proxied{Cmd: exec.Command(testenv.Binary(t), append(append([]string{"mcp", "proxy"}, flags...), "--", "sh", "-c", script)...), t: t}
	p.Trail = recordtest.New(t)
	pipe := func(end *io.Writer) *bufio.Reader {
		r, w, err := os.Pipe()
		storetest.Check(t, err)
		t.Cleanup(func() { _ = r.Close() })
		*end = w
		return bufio.NewReader(r)
	}
	p.out, p.errs = pipe(&p.Stdout), pipe(&p.Stderr)
	var err error
	p.in, err = p.StdinPipe()
	storetest.Check(t, err)
	storetest.Check(t, p.Start())
	t.Cleanup(func() { _ = p.Process.Kill() })
	_, _ = p.Stdout.(io.Closer).Close(), p.Stderr.(io.Closer).Close()
	return p
}

// exchange sends a line and returns the next that comes back.
func (p *proxied) exchange(line string) string {
	_, err := io.WriteString(p.in, line+"\n")
	storetest.Check(p.t, err)
	reply, err := p.out.ReadString('\n')
	storetest.Check(p.t, err)
	return strings.TrimSuffix(reply, "\n")
}

// finish requires an exit code, and returns the rest of both streams.
func (p *proxied) finish(code int) (stdout, stderr string) {
	p.t.Helper()
	out, _ := io.ReadAll(p.out)
	errs, _ := io.ReadAll(p.errs)
	if _ = p.Wait(); p.ProcessState.ExitCode() != code {
		p.t.Errorf("%v, want code %d\n%s", p.ProcessState, code, errs)
	}
	return string(out), string(errs)
}

// Behind the proxy, cat lets a test speak for the server too.
func TestBytesPassUnchanged(t *testing.T) {
	p := startProxy(t, "echo 'ready!'; echo log >&2; cat; printf 'no end of line'; exit 7")
	if noise, _ := p.out.ReadString('\n'); noise != "ready!\n" {
		t.Fatalf("got %q", noise)
	}
	var results []string
	for _, size := range []int{70 << 10, 12 << 20} {
		results = append(results, `{"content":[{"text":"`+strings.Repeat("x", size)+`"}]}`)
		for _, line := range []string{
			" " + callLine("1", "read", `"arguments":{ "req":{"headers":[{"Authorization":"Bearer CANARY-1"}]}, "s":"\ud800<" }`) + "\r",
			`{"id":1,"result":` + results[len(results)-1] + `}`,
		} {
			if got := p.exchange(line); got != line {
				t.Fatalf("%.200q became %.200q", line, got)
			}
		}
	}
	_ = p.in.Close()
	if stdout, stderr := p.finish(7); stdout != "no end of line" || stderr != "log\n" {
		t.Errorf("then stdout %q and stderr %q", stdout, stderr)
	}
	records := p.Expect("session_start", "unparsed", "intent read", "ok<2", "intent read", "ok<4", "unparsed", "session_end")
	for i, want := range results {
		if string(shape.ParseResult(records[3+2*i].Content).Value) != want || bytes.Contains(records[2+2*i].Content, []byte("CANARY")) {
			t.Errorf("call %d was recorded as %s and %.200s", i, records[2+2*i].Content, records[3+2*i].Content)
		}
	}
}

func TestIntentIsStoredBeforeTheServerSeesTheCall(t *testing.T) {
	p := startProxy(t, "read call; '"+testenv.Binary(t)+"' log --json --type intent >&2; kill -KILL $PPID")
	_, _ = io.WriteString(p.in, callLine("1", "deploy")+"\n")
	if _, seen := p.finish(-1); !strings.Contains(seen, `"action":"deploy"`) {
		t.Errorf("the server saw %q", seen)
	}
	p.Expect("session_start", "intent deploy")
}

func TestNoDescendantSurvives(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		signal os.Signal
		code   int
	}{
		"the server is told to end":  {"read call; echo; sleep 300; true", syscall.SIGTERM, 143},
		"the server will not end":    {"trap '' TERM; read call; echo; sleep 300; true", syscall.SIGTERM, 137},
		"the server leaves a child":  {"read call; sleep 300 & echo; exit 3", nil, 3},
		"and that child will not go": {"trap '' TERM; read call; sleep 300 & echo", nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, c.script)
			p.exchange(callLine("1", "slow"))
			if _ = p.in.Close(); c.signal != nil {
				storetest.Check(t, p.Process.Signal(c.signal))
			}
			p.finish(c.code)
			p.Expect("session_start", "intent slow", "unknown<1", "session_end")
		})
	}
}

func TestAServerDoesNotOutstayItsClient(t *testing.T) {
	p := startProxy(t, "sleep 300; true")
	_ = p.in.Close()
	p.finish(143)
	p.Expect("session_start", "session_end")
}

func TestACallOutlastsItsClient(t *testing.T) {
	p := startProxy(t, fmt.Sprintf(`read call; sleep %.0f; echo '{"id":1,"result":{}}'`, (idleWait+time.Second).Seconds()))
	_, _ = io.WriteString(p.in, callLine("1", "slow")+"\n")
	_ = p.in.Close()
	p.finish(0)
	p.Expect("session_start", "intent slow", "ok<1", "session_end")
}

func TestUnwritableStore(t *testing.T) {
	for _, strict := range []bool{false, true} {
		flags, want := []string{"--session-id=s"}, []string{"server_start", "intent during", "ok<1", "intent after", "unknown<3", "server_exit"}
		if strict {
			flags, want[2] = append(flags, "--strict"), "denied<1"
		}
		p := startProxy(t, "cat", flags...)
		p.exchange(`{"method":"ping"}`)
		mend := p.Break()
		const during = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"during"}}`
		if got := p.exchange(during); strict != strings.Contains(got, "cannot be recorded") || strict == (got == during) {
			t.Errorf("strict %v: got %s", strict, got)
		}
		if !strict {
			p.exchange(`{"id":1,"result":{}}`)
		}
		mend()
		p.exchange(callLine("2", "after"))
		_ = p.in.Close()
		if _, stderr := p.finish(0); !strings.Contains(stderr, "intent not recorded") {
			t.Errorf("no warning in %q", stderr)
		}
		p.Expect(want...)
	}
}
