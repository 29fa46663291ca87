// Package hook records the events that coding agents send to a hook command.
//
// Hooks come first, and the agent's transcript fills in: it gives the outcomes that
// they leave out, and the calls that fired none.
package hook

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// The agents, by the names that are their entries' source.
const (
	claude = "claude"
	codex  = "codex"
	gemini = "gemini"
	cursor = "cursor"
)

// Payload is what an agent sends for one event.
type Payload struct {
	data []byte
	// members is nil if data is not a JSON object.
	members      jsonx.Fields
	agent, event string
	// visiting says that the session began outside the project whose trail was found.
	visiting bool
	arrived  time.Time
}

// Parse reads a payload. One agent may run another's hooks, so the sender is taken
// from the payload, and is assumed only where that does not show it.
func Parse(data []byte, assumed string) *Payload {
	p := &Payload{data: input.TrimMark(data), arrived: time.Now()}
	if p.members = jsonx.FieldsOf(p.data); p.members == nil {
		p.data = data
	}
	p.event = p.text("hook_event_name")
	switch {
	case p.members["cursor_version"] != nil || p.event != "" && p.event[0] >= 'a':
		p.agent = cursor
	case strings.HasPrefix(p.event, "Before") || strings.HasPrefix(p.event, "After"):
		p.agent = gemini
	case assumed != "":
		p.agent = assumed
	case p.members["turn_id"] != nil || strings.Contains(p.text("transcript_path"), "rollout-"):
		p.agent = codex
	case p.members["timestamp"] != nil:
		p.agent = gemini
	default:
		p.agent = claude
	}
	return p
}

func (p *Payload) text(name string) string { return p.members.Text(name) }

func (p *Payload) session() string { return cmp.Or(p.text("conversation_id"), p.text("session_id")) }

// is compares the event's name, which Cursor spells with a small first letter.
func (p *Payload) is(events ...string) bool {
	return slices.ContainsFunc(events, func(event string) bool { return strings.EqualFold(event, p.event) })
}

// MayAct reports whether an action waits for the reply. An unreadable payload may be one.
func (p *Payload) MayAct() bool {
	return p.members == nil || p.is("PreToolUse", "BeforeTool", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile", "beforeTabFileRead")
}

// rest returns the metadata that keeps the members which have no place of their own.
func (p *Payload) rest(placed ...string) jsonx.Object {
	var rest jsonx.Object
	_ = jsonx.Members(p.data, func(name, value []byte) { // it has parsed before
		if !slices.Contains(placed, string(name)) {
			rest = rest.Add(string(name), value)
		}
	})
	return jsonx.Object{}.With("hook", rest)
}

// FindTrail returns the repository that the user has named, else that of the project
// which the event comes from, though it be gone, else "".
func (p *Payload) FindTrail(named string) string {
	if named = cmp.Or(named, os.Getenv("DSM_DATA_DIR")); named != "" {
		return named
	}
	start, now := p.startDir(), p.text("cwd")
	if start == "" && now == "" {
		now, _ = os.Getwd() // then there is none
	}
	for _, dir := range []string{start, now} {
		if dir == "" {
			continue
		}
		if trail, err := store.DiscoverFrom(dir); err == nil || store.IsGone(err) {
			p.visiting = start != "" && dir != start
			return trail
		}
	}
	return ""
}

// startDir returns where the session runs, if the event's cwd may be elsewhere: that
// follows a cd, and a session must not be split between two trails.
func (p *Payload) startDir() (dir string) {
	switch p.agent {
	case claude:
		dir = os.Getenv("CLAUDE_PROJECT_DIR")
	case codex:
		// Codex starts the hook there. Whoever only passes on its events has no transcript.
		if _, err := os.Stat(p.text("transcript_path")); err == nil {
			dir, _ = os.Getwd()
		}
	case cursor:
		if roots := jsonx.Elements(p.members["workspace_roots"]); len(roots) > 0 {
			dir, _ = jsonx.String(roots[0])
		}
	}
	return dir
}
