package agenttest

import "fmt"

// Agent is a coding agent: how to start it, how its model speaks, and its tools.
// Paths given to the tools are full ones.
type Agent struct {
	// Name is the one that "dsm hook install" takes.
	Name string
	// Transcripts is the folder that it writes them under, in shell text.
	Transcripts string

	Shell func(command string) Call
	// Background starts a command and does not wait for it.
	Background func(command string) Call
	// Read must come before a Write or an Edit of a file that exists.
	Read  func(path string) Call
	Write func(path, content string) Call
	// Edit replaces one whole line.
	Edit func(path, old, replacement string) Call
	MCP  func(server, tool string, args Object) Call
	// Subagent starts a sub-agent, which gets those replies. Codex does not wait for it.
	Subagent func(prompt string, replies ...Reply) Call

	// prepare writes the user's settings, and returns the command line and environment.
	prepare func(*Project, Turn) (argv, env []string)
	answers func(path string) bool
	events  func(reply Reply, tokens Usage, newID func(prefix string) string) (events []Object, used Usage)
}

// Await returns a command that runs until one of the agent's transcripts holds a text.
func (a *Agent) Await(text string) string {
	// The command is in a transcript too, so it must not hold the text whole.
	return fmt.Sprintf("until grep -rqF '%s''%s' %s; do sleep 0.1; done", text[:1], text[1:], a.Transcripts)
}

// All are the agents that run on this kit.
var All = []*Agent{Claude, Codex, Gemini}
