// Package transcript reads what Claude Code, Codex and Gemini CLI write down of a
// session, and knows each one's signs of success and failure.
//
// The formats are private to those programs, so a record of an unknown kind is
// passed over, and a last line that is unfinished is left for the next reading.
package transcript

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Call is a tool call that the model asked for.
type Call struct {
	// Name and Args are as the agent's hooks would give them. Both are empty for
	// the end of a background call, which may have begun in another transcript.
	ID, Name string
	Args     []byte
	// Options is an object of the arguments that Codex's hooks leave out, or nil.
	Options []byte
	Asked   time.Time
	End
}

// End is how a call ended, or that it went into the background. The zero End is
// that of a call which is still open.
type End struct {
	Outcome string
	Ended   time.Time
	// Result is JSON.
	Result []byte
	// ExitCode is a JSON number, or nil.
	ExitCode []byte
	// Conclusive tells the end of the work from a reply that may only have started it.
	Conclusive bool
}

// Failure is an error that ended a turn.
type Failure struct {
	Turn, Message string
	Time          time.Time
}

// Format is one agent's way of writing.
type Format struct {
	// parse reports whether the record is of a known kind.
	parse func(line jsonx.Fields, r *record) bool
	// children says where the sub-agents' files lie, if their hooks do not name them.
	children func(path, session string) (dir, prefix string)
}

var formats = map[string]*Format{
	"claude": {parseClaude, func(path, _ string) (string, string) {
		return filepath.Join(strings.TrimSuffix(path, ".jsonl"), "subagents"), "agent-"
	}},
	"codex": {parse: parseCodex},
	"gemini": {parseGemini, func(path, session string) (string, string) {
		return filepath.Join(filepath.Dir(path), filepath.Base(session)), ""
	}},
}

// FormatOf returns nil for an agent whose transcripts are not read.
func FormatOf(agent string) *Format { return formats[agent] }

// record is what one line says.
type record struct {
	time time.Time
	// turn is set where one begins or goes on.
	turn    string
	asked   []Call
	ends    []ending
	failure *Failure
}

type ending struct {
	id string
	End
	// judge, if set, gives the outcome, which depends on the tool.
	judge func(tool string) string
}

// textOf returns a string, or the texts in a list of content blocks.
func textOf(content []byte) string {
	if text, isText := jsonx.String(content); isText {
		return text
	}
	var text strings.Builder
	for _, block := range jsonx.Elements(content) {
		text.WriteString(jsonx.FieldsOf(block).Text("text"))
	}
	return text.String()
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

// orElse returns the first of the members that is there.
func orElse(f jsonx.Fields, names ...string) []byte {
	for _, name := range names {
		if f.Has(name) {
			return f[name]
		}
	}
	return nil
}
