// Package agenttest runs the real Claude Code, Codex and Gemini CLI against a
// scripted model. Each runs with a throw-away home and telemetry off, in a network
// namespace that has only loopback.
//
//	p := agenttest.NewProject(t)
//	p.Sh("dsm init; dsm hook install " + agent.Name)
//	p.Run(agent, agenttest.Turn{Replies: agenttest.Calls(agent.Shell("exit 3"))})
package agenttest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// turnTimeout ends an agent that hangs.
const turnTimeout = 3 * time.Minute

// Project is a git work tree with one commit, and the home of its user.
type Project struct {
	// Dir holds calc.py. A test that moves the project sets it.
	Dir, Home string
	// Env is added to the environment of commands and agents.
	Env []string
	// Served is what the model has answered in all turns.
	Served Usage

	t    *testing.T
	path string
	ids  atomic.Int64
}

// NewProject returns a project whose user has dsm on PATH and has run none of it.
func NewProject(t *testing.T) *Project {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	storetest.Check(t, err)
	p := &Project{Dir: filepath.Join(root, "project"), Home: filepath.Join(root, "home"), t: t}
	p.path = filepath.Dir(testenv.Binary(t)) + string(os.PathListSeparator) + os.Getenv("PATH")
	testenv.Tool(t, "git")
	p.WriteFile(filepath.Join(p.Home, ".gitconfig"), "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
	p.WriteFile("calc.py", "def add(a, b):\n    return a - b\n")
	p.Sh("git init -q; git add -A; git commit -qm start")
	return p
}

// Path returns the full path of a file, which may be relative to the project.
func (p *Project) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.Dir, name)
}

// WriteFile writes a file and makes its folders.
func (p *Project) WriteFile(name, content string) {
	p.t.Helper()
	name = p.Path(name)
	storetest.Check(p.t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(content), 0o600)))
}

func (p *Project) environment() []string {
	return slices.Concat(testenv.NoAWS(), []string{"HOME=" + p.Home, "PATH=" + p.path, "SHELL=/bin/bash", "LANG=C.UTF-8", "TERM=dumb"}, p.Env)
}

// Output is how a command or a turn ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Try runs shell text in the project. It stops at the first command that fails.
func (p *Project) Try(script string) Output {
	p.t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = p.Dir, p.environment()
	return p.collect(cmd, cmd.Run)
}

// Sh is Try for text that must succeed, and returns its standard output.
func (p *Project) Sh(script string) string {
	p.t.Helper()
	out := p.Try(script)
	if out.Code != 0 {
		p.t.Fatalf("%s: exit %d\n%s%s", script, out.Code, out.Stdout, out.Stderr)
	}
	return strings.TrimSpace(out.Stdout)
}

func (p *Project) collect(cmd *exec.Cmd, run func() error) Output {
	p.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := run(); cmd.ProcessState == nil {
		p.t.Fatalf("%s: %v", cmd, err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Turn is one prompt, and what the model does about it.
type Turn struct {
	// Dir is where the agent starts, if not in the project's root.
	Dir    string
	Prompt string
	// Replies are given in order. After the last, the model says that it is done.
	Replies []Reply
	// Resume continues the session with that ID, and Fork does so under a new one.
	Resume string
	Fork   bool
	// Forbid are programs that the agent's own rules refuse to run.
	Forbid []string
	// Servers are stdio MCP servers by name, each a program and its arguments.
	Servers map[string][]string
	// InterruptAt is a file. Once that exists, the agent gets SIGINT.
	InterruptAt string
	// Untrusted leaves out what makes the agent trust the project and its hooks.
	Untrusted bool
	// Args are further arguments of the agent.
	Args []string
}

// Run has the agent take a turn, and waits for it to exit.
func (p *Project) Run(agent *Agent, turn Turn) Output {
	p.t.Helper()
	turn.Dir, turn.Prompt = p.Path(turn.Dir), cmp.Or(turn.Prompt, "Mend the calculator.")
	ctx, cancel := context.WithTimeout(p.t.Context(), turnTimeout)
	defer cancel()
	argv, env := agent.prepare(p, turn)
	cmd := exec.CommandContext(ctx, argv[0], slices.Concat(argv[1:], turn.Args)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = turn.Dir, append(env, p.environment()...), 5*time.Second
	model := newModel(agent, turn, &p.ids)
	out := p.collect(cmd, func() error {
		listener, err := startIsolated(cmd)
		if err != nil {
			testenv.Missing(p.t, "a network namespace ("+err.Error()+")")
		}
		server := &http.Server{Handler: model}
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // ends with Close
		if turn.InterruptAt != "" {
			go interruptAt(ctx, cmd.Process, p.Path(turn.InterruptAt))
		}
		defer awaitHooks(ctx, p.Home)
		return cmd.Wait()
	})
	if left := model.finish(&p.Served); left > 0 && turn.InterruptAt == "" && !turn.Untrusted {
		p.t.Fatalf("%s exited with %d before %d of the model's replies\n%s%s", agent.Name, out.Code, left, out.Stdout, out.Stderr)
	}
	return out
}

// awaitHooks waits for the user's hooks that outlive their agent.
func awaitHooks(ctx context.Context, home string) {
	isHook := func(process string) bool {
		line, _ := os.ReadFile(filepath.Join(process, "cmdline")) // it may have exited
		if !bytes.Contains(bytes.ReplaceAll(line, []byte{0}, []byte(" ")), []byte("/dsm hook")) {
			return false
		}
		env, _ := os.ReadFile(filepath.Join(process, "environ"))
		return slices.Contains(strings.Split(string(env), "\x00"), "HOME="+home)
	}
	for ctx.Err() == nil {
		if processes, _ := filepath.Glob("/proc/[0-9]*"); !slices.ContainsFunc(processes, isHook) {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func interruptAt(ctx context.Context, agent *os.Process, file string) {
	for ctx.Err() == nil {
		if _, err := os.Stat(file); err == nil {
			_ = agent.Signal(os.Interrupt) // it may have exited
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// program returns an installed file of an agent, given as a pattern under node_modules.
func (p *Project) program(pattern string) string {
	p.t.Helper()
	found, _ := filepath.Glob(filepath.Join(testenv.ToolsDir(p.t), "agents", "node_modules", pattern))
	if len(found) == 0 {
		testenv.Missing(p.t, pattern)
	}
	return found[0]
}
