package install

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// The agents, by the names that are their entries' source.
const (
	Claude = "claude"
	Codex  = "codex"
	Gemini = "gemini"
	Cursor = "cursor"
)

// Agent is a coding agent whose settings take hooks.
type Agent struct {
	Name, Title string
	// dir holds its settings, in a project and in the home directory. file is their
	// name, and local that of a project's second file, which is not for sharing.
	dir, file, local string
	// events are those to record. The first comes before a tool runs.
	events string
	// failClosed is the option that blocks a tool when the hook crashes or is missing.
	failClosed string
}

var agents = [...]Agent{
	{
		Name: Claude, Title: "Claude Code", dir: ".claude", file: "settings.json", local: "settings.local.json", failClosed: `"onFailure":"block"`,
		events: "PreToolUse PostToolUse PostToolUseFailure PermissionDenied SessionStart SessionEnd UserPromptSubmit SubagentStart SubagentStop Stop PostToolBatch StopFailure",
	},
	{
		Name: Codex, Title: "Codex", dir: ".codex", file: "hooks.json",
		events: "PreToolUse PostToolUse SessionStart SessionEnd UserPromptSubmit SubagentStart SubagentStop Stop Interrupt",
	},
	{
		Name: Gemini, Title: "Gemini CLI", dir: ".gemini", file: "settings.json",
		events: "BeforeTool AfterTool SessionStart SessionEnd BeforeAgent AfterAgent",
	},
	{
		Name: Cursor, Title: "Cursor", dir: ".cursor", file: "hooks.json", failClosed: `"failClosed":true`,
		events: "preToolUse postToolUse postToolUseFailure sessionStart sessionEnd beforeSubmitPrompt subagentStart subagentStop stop afterAgentResponse afterFileEdit",
	},
}

// Agents returns every agent.
func Agents() []Agent { return slices.Clone(agents[:]) }

// FindAgent returns the agent with a name, which may end in -code or -cli.
func FindAgent(name string) (Agent, error) {
	for _, agent := range agents {
		if agent.Name == strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), "-code"), "-cli") {
			return agent, nil
		}
	}
	return Agent{}, fault.Invalid("unknown agent %.80q", name).WithHint("use one of: claude, codex, cursor, gemini")
}

// Events returns the events that a hook is installed for.
func (a Agent) Events() []string { return strings.Fields(a.events) }

// Home returns the folder of the user's own settings and transcripts.
func (a Agent) Home() (string, error) {
	switch {
	case a.Name == Claude && os.Getenv("CLAUDE_CONFIG_DIR") != "":
		return filepath.Abs(os.Getenv("CLAUDE_CONFIG_DIR"))
	case a.Name == Codex && os.Getenv("CODEX_HOME") != "":
		return filepath.Abs(os.Getenv("CODEX_HOME"))
	case a.Name == Gemini && os.Getenv("GEMINI_CLI_HOME") != "":
		return filepath.Abs(filepath.Join(os.Getenv("GEMINI_CLI_HOME"), a.dir))
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, a.dir), err
}

// userFile returns the settings that hold in every project.
func (a Agent) userFile() (string, error) {
	home, err := a.Home()
	return filepath.Join(home, a.file), err
}

// fileIn returns the file in a folder that the hook belongs in.
func (a Agent) fileIn(folder string) string {
	return filepath.Join(folder, a.dir, cmp.Or(a.local, a.file))
}

// Prefers reports whether a project's settings file is the one that the hook belongs in.
func (a Agent) Prefers(path string) bool { return filepath.Base(path) == cmp.Or(a.local, a.file) }

// filesIn returns every file in a folder that takes hooks, the one that prevails first.
func (a Agent) filesIn(folder string) []string {
	return slices.Compact([]string{a.fileIn(folder), filepath.Join(folder, a.dir, a.file)})
}

// timeout returns the seconds to ask for where the agent's default would kill a
// hook that closes a turn, or 0. Claude Code gives 1.5. Codex gives 1, and at most 3.
func (a Agent) timeout(event string) int {
	switch {
	case a.Name == Claude && event == "SessionEnd":
		return 15
	case a.Name == Codex && (event == "SessionEnd" || event == "Interrupt"):
		return 3
	}
	return 0
}

// registrations returns what makes the agent run a command for each event.
func (a Agent) registrations(command string, strict bool) (wanted []registration) {
	for i, event := range a.Events() {
		handler := `"command":` + string(jsonx.Verbatim(command))
		if i == 0 && strict && a.failClosed != "" {
			handler += "," + a.failClosed
		}
		if seconds := a.timeout(event); seconds > 0 {
			handler += `,"timeout":` + strconv.Itoa(seconds)
		}
		if a.Name != Cursor { // a group with no matcher takes every tool
			handler = `"hooks":[{"type":"command",` + handler + `}]`
		}
		wanted = append(wanted, registration{event, "{" + handler + "}"})
	}
	return wanted
}
