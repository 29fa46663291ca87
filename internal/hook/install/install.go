// Package install puts the hook command in the settings of coding agents, and finds it there.
package install

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/export"
	"github.com/dsmlog/dsm/internal/fault"
)

const (
	claude = "claude"
	codex  = "codex"
	gemini = "gemini"
	cursor = "cursor"
)

// Agent is a coding agent whose settings take hooks.
type Agent struct {
	Name string
	// dir and file name its settings, in a project or in the home directory. The
	// variable homeVar, if set, stands for dir in the latter.
	dir, file, homeVar string
	// events are those to record. The first comes before a tool runs.
	events string
	// failClosed is the option that blocks a tool when the hook crashes or is missing.
	failClosed string
	// Note is what the user has yet to do.
	Note string
}

var agents = [...]Agent{
	{
		Name: claude, dir: ".claude", file: "settings.json", homeVar: "CLAUDE_CONFIG_DIR", failClosed: `"onFailure":"block"`,
		events: "PreToolUse PostToolUse PostToolUseFailure PermissionDenied SessionStart SessionEnd UserPromptSubmit SubagentStart SubagentStop Stop PostToolBatch StopFailure",
	},
	{
		Name: codex, dir: ".codex", file: "hooks.json", homeVar: "CODEX_HOME", Note: "Codex skips a new hook until you trust it with /hooks",
		events: "PreToolUse PostToolUse SessionStart SessionEnd UserPromptSubmit SubagentStart SubagentStop Stop Interrupt",
	},
	{Name: gemini, dir: ".gemini", file: "settings.json", events: "BeforeTool AfterTool SessionStart SessionEnd BeforeAgent AfterAgent"},
	{
		Name: cursor, dir: ".cursor", file: "hooks.json", failClosed: `"failClosed":true`,
		events: "preToolUse postToolUse postToolUseFailure sessionStart sessionEnd beforeSubmitPrompt subagentStart subagentStop stop afterAgentResponse afterFileEdit",
	},
}

// FindAgent returns the agent with a name, which may end in -code or -cli.
func FindAgent(name string) (Agent, error) {
	for _, agent := range agents {
		if agent.Name == strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), "-code"), "-cli") {
			return agent, nil
		}
	}
	return Agent{}, fault.Invalid("unknown agent %.80q", name).WithHint("use one of: claude, codex, cursor, gemini")
}

// Settings returns the agent's file for the working directory, or for the user.
func (a Agent) Settings(global bool) (string, error) {
	if !global {
		return filepath.Join(a.dir, a.file), nil
	}
	if dir := os.Getenv(a.homeVar); dir != "" {
		return filepath.Join(dir, a.file), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, a.dir, a.file), err
}

// Program returns the path by which an agent can start this dsm, whatever its
// own PATH. A link on the user's PATH outlasts an upgrade, so that is preferred.
func Program() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if found, err := exec.LookPath("dsm"); err == nil && filepath.IsAbs(found) {
		a, errA := os.Stat(found)
		b, errB := os.Stat(self)
		if errA == nil && errB == nil && os.SameFile(a, b) {
			return found, nil
		}
	}
	return self, nil
}

// Change is what a settings file holds, and what it should. Nil is no file.
type Change struct {
	Path          string
	Before, After []byte
}

// Install returns the change that makes the agent run program with flags for each
// event, in place of any earlier dsm hook.
func (a Agent) Install(path, program string, flags []string, strict bool) (*Change, error) {
	words := append([]string{filepath.ToSlash(program), "hook", "--agent", a.Name}, flags...)
	for i, word := range words {
		words[i] = shellWord(word)
	}
	command := `"command":` + string(capture.Quote(strings.Join(words, " ")))
	var wanted []registration
	for i, event := range strings.Fields(a.events) {
		handler := command
		if i == 0 && strict && a.failClosed != "" {
			handler += "," + a.failClosed
		}
		if a.Name != cursor { // a group with no matcher takes every tool
			handler = `"hooks":[{"type":"command",` + handler + `}]`
		}
		wanted = append(wanted, registration{event, "{" + handler + "}"})
	}
	return a.change(path, wanted)
}

// Uninstall returns the change that takes every dsm hook out of the file.
func (a Agent) Uninstall(path string) (*Change, error) { return a.change(path, nil) }

func (a Agent) change(path string, wanted []registration) (*Change, error) {
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// A program that has been renamed is known by the flag that Install gives it.
	program := regexp.MustCompile(`^(('[^']*|'\\''|"[^"]*|\S)*[/\\])?['"]?dsm(\.exe)?['"]? hook( |$)|^('[^']*'|"[^"]*"|\S)+ hook --agent \w+ .*--data-dir=`)
	// A line that goes on to another command is the user's own work.
	alone := regexp.MustCompile(`^('[^']*'|"[^"]*"|\\.|>&|[^'"\\;&|\n])*$`)
	after, err := rewrite(before, wanted, a.Name == cursor, func(command string) bool {
		return program.MatchString(command) && alone.MatchString(command)
	})
	if err != nil {
		return nil, fault.Invalid("%s: %w", path, err).WithHint("nothing was changed; mend the file and run this again")
	}
	return &Change{path, before, after}, nil
}

// Needed reports whether the file is to change.
func (c *Change) Needed() bool { return !bytes.Equal(c.Before, c.After) }

// Apply replaces the file atomically. It keeps the file's mode, and follows a link.
func (c *Change) Apply() error {
	if c.After == nil {
		if link, err := os.Lstat(c.Path); err != nil || link.Mode().IsRegular() {
			return os.Remove(c.Path)
		}
		c.After = []byte("{}\n")
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(c.Path); err == nil {
		mode = info.Mode().Perm()
	} else if target, err := os.Readlink(c.Path); err == nil {
		return fault.Invalid("%s is a link to %s, which is not there", c.Path, target).WithHint("create that file or remove the link, and run this again")
	} else if err := disk.MakeRoot(filepath.Dir(c.Path), 0o755); err != nil {
		return err
	}
	err := export.ToFile(c.Path, func(w io.Writer) error {
		_, err := w.Write(c.After)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	return os.Chmod(c.Path, mode)
}

// shellWord quotes an argument for the shell that agents run a hook in.
func shellWord(word string) string {
	plain := func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-_./=:", r)
	}
	switch {
	case word != "" && strings.TrimFunc(word, plain) == "":
		return word
	case runtime.GOOS == "windows":
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
