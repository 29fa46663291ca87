// Package transcript reads what Claude Code, Codex and Gemini CLI write down of a
// session, knows each one's signs of success and failure, and imports past sessions.
//
// The formats are private to those programs, so a record of an unknown kind is
// passed over, and a last line that is unfinished is left for the next reading.
package transcript

import (
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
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
	// Dir is where it ran, and Session that of the reply which asked for it. Either may be "".
	Dir, Session string
	End
	Edits []worktree.Edit
	// again says that earlier news had it as open.
	again bool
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
	session       string
}

// Format is one agent's way of writing.
type Format struct {
	// Agent is the name that is its entries' source.
	Agent string
	parse func(fields jsonx.Fields, said *line)
	// asides are the other kinds of record, which hold nothing to be recorded.
	asides []string
	// identify adds to a head what one of the first lines shows, and reports whether the line is this agent's.
	identify func(fields jsonx.Fields, h *Head) bool
	// inherited, if set, returns the cursor after the history that a file begins with.
	inherited func(path string) Cursor
	// children says where the sub-agents' files lie, if their hooks do not name them.
	children func(path, session string) (dir, prefix string)
	// parent returns the transcript of whoever started a sub-agent, which it does with one of the delegates.
	parent    func(h Head) string
	delegates []string
	// candidates returns the transcripts under the agent's home that may be a project's and end after some time.
	candidates func(home string, p Project, after time.Time) []string
}

var formats = []*Format{&claudeFormat, &codexFormat, &geminiFormat}

// FormatOf returns nil for an agent whose transcripts are not read.
func FormatOf(agent string) *Format {
	for _, f := range formats {
		if f.Agent == agent {
			return f
		}
	}
	return nil
}

func (f *Format) isAside(fields jsonx.Fields) bool {
	return slices.ContainsFunc(f.asides, func(kind string) bool { return fields[kind] != nil && fields["type"] == nil }) ||
		slices.Contains(f.asides, fields.Text("type"))
}

// line is what one record says.
type line struct {
	want  Want
	known bool
	time  time.Time
	// These are set where they begin or go on.
	turn, dir, model string

	asked   []Call
	ends    []ending
	failure *Failure

	prompt *Prompt
	piece  *piece
	// closes says that the reply under way is over.
	closes bool
	// total is a running one, and last its latest term, if known. itemized says that this version writes each call's too.
	total    *shape.Usage
	last     shape.Usage
	itemized bool
}

type ending struct {
	id string
	End
	// judge, if set, gives the outcome, which depends on the tool.
	judge func(tool string) string
	// edits, if set, gives the tool's word on files, if it has succeeded.
	edits func(Call) []worktree.Edit
	// child is the sub-agent that the call has started.
	child string
}

// textOf returns a string, or the texts in a list of content blocks.
func textOf(content []byte) string { return joinedText(content, "") }

func joinedText(content []byte, between string) string {
	if text, isText := jsonx.String(content); isText {
		return text
	}
	var texts []string
	for _, element := range jsonx.Elements(content) {
		if block := jsonx.FieldsOf(element); block.Has("text") && !block.True("thought") {
			texts = append(texts, block.Text("text"))
		}
	}
	return strings.Join(texts, between)
}

// countOf reads a number of tokens, which a gateway may have sent as a string.
func countOf(value []byte) *int64 {
	if text, isText := jsonx.String(value); isText {
		value = []byte(text)
	}
	return shape.Count(value)
}

// textBytes returns a member that is a string, even an empty one, and else nil.
func textBytes(f jsonx.Fields, name string) []byte {
	if text, isText := jsonx.String(f[name]); isText {
		return append([]byte{}, text...)
	}
	return nil
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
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
