package trail

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Kind is what an entry is to someone who follows the run.
type Kind uint8

// The kinds.
const (
	// Other is an entry of a type that has no meaning here.
	Other Kind = iota
	Erased
	// Event is a milestone, such as a session's start, a hook's event or a span.
	Event
	Prompt
	// Reply is a model call. Its Text may be empty.
	Reply
	// Command, Edit, Read and Task are the intents of known tools, and Call those of any other.
	Command
	Edit
	Read
	Task
	Call
	Result
	Change
	Error
	Gap
)

// Gist is what a record says, whichever recorder wrote it and whatever its agent calls
// things. It leaves out the envelope that came with it, and is derived: the record is the evidence.
type Gist struct {
	Kind Kind
	// Name is the action, the model, what became of a file, or else the event or the type.
	Name string
	// Text is the prompt, reply, command line, sub-agent's task, output, message or statement.
	// That of a Change says what it does not show.
	Text string
	// Data is the JSON that the rest does not stand for, or nil. It shares the record's memory.
	Data []byte
	// Paths are the files that an Edit or a Read names, or that of a Change.
	Paths []string
	// Diff has lines that start with +, -, a space or @@. That of an Edit is what was asked
	// for, and only a Change tells what was done.
	Diff string
	// Outcome is that of a result, even an erased one. ExitCode and Signal may be "".
	Outcome, ExitCode, Signal string
	// Says is set for an Event whose Text is the agent's last reply, which a Reply may have too.
	Says bool

	Usage shape.Usage
	Gap   shape.Gap
}

// Absence says in a word why a record that is marked as erased has no body.
func Absence(r *objects.Record) string {
	if r.Withheld {
		return "withheld"
	}
	return "erased"
}

// GistOf reads a record.
func GistOf(r *objects.Record) Gist {
	g := Gist{Name: r.Type}
	if r.Type == shape.TypeResult {
		g.Outcome = shape.Unknown
	}
	switch {
	case r.Erased:
		g.Kind = Erased
		return g
	case r.Encoding != "":
	case r.Type == shape.TypeIntent:
		if intent := shape.ParseIntent(r.Content); intent.Action != "" {
			return intentGist(intent, r.Metadata)
		}
	case r.Type == shape.TypeResult:
		return resultGist(r)
	case r.Type == shape.TypePrompt:
		if g.Kind, g.Text = Prompt, shape.PromptText(r.Content); g.Text != "" {
			return g
		}
	case r.Type == shape.TypeModelCall:
		call := shape.ParseModelCall(r.Content)
		return Gist{Kind: Reply, Name: call.Model, Text: call.Text, Usage: call.Usage}
	case r.Type == shape.TypeFileChange:
		if change, ok := shape.ParseFileChange(r); ok {
			return changeGist(change)
		}
	case r.Type == shape.TypeError:
		if g.Kind, g.Text = Error, shape.ErrorMessage(r.Content); g.Text != "" {
			g.Data = without(r.Content, "message")
			return g
		}
	case r.Type == shape.TypeGap:
		gap := shape.GapOf(r)
		return Gist{Kind: Gap, Name: r.Type, Text: strings.Join(gap.Reasons, "\n"), Gap: gap}
	case shape.IsMemory(r.Type):
		if memory, ok := shape.ParseMemory(r); ok {
			g.Text = memory.Statement
			return g
		}
	default:
		if event, ok := eventGist(r); ok {
			return event
		}
	}
	return g.saying(r.Content)
}

// saying gives a gist a value: as its text if it is a message of some kind, and else as data.
func (g Gist) saying(value []byte) Gist {
	var isText bool
	if g.Text, isText = messageOf(value); !isText && !IsEmpty(value) {
		g.Data = value
	}
	return g
}

// eventGist knows the milestones that recorders write.
func eventGist(r *objects.Record) (g Gist, known bool) {
	g = Gist{Kind: Event, Name: r.Type}
	switch r.Type {
	case "hook", shape.TypeStart, shape.TypeEnd:
		payload := jsonx.FieldsOf(r.Content)
		event := payload.Text("hook_event_name")
		if argv := commandLine(payload["argv"]); event == "" {
			g.Text = argv
			return g, argv != ""
		} else if r.Type == "hook" {
			g.Name = event
		}
		g.Text = cmp.Or(payload.Text("last_assistant_message"), payload.Text("prompt_response"))
		if g.Says = g.Text != ""; !g.Says {
			g.Text = cmp.Or(payload.Text("prompt"), payload.Text("message"), payload.Text("text"), jsonx.Text(payload["tool_input"], "command"))
		}
		return g, true
	case shape.TypeSpan, "node":
		name := jsonx.Text(r.Content, "name")
		g.Name, g.Text = r.Type+" "+name, jsonx.Text(r.Content, "error")
		return g, name != ""
	case shape.TypeLog:
		name, body := jsonx.Text(r.Content, "name"), jsonx.Member(r.Content, "body")
		switch g.Name = strings.TrimSpace(r.Type + " " + name); {
		case name == "gen_ai.choice":
			g.Text, g.Says = jsonx.Text(jsonx.Member(body, "message"), "content"), true
			return g, true
		case strings.HasPrefix(name, "gen_ai."): // each call repeats the history
			return g, true
		}
		return g.saying(body), body != nil
	}
	return frameworkGist(r)
}

func changeGist(c shape.FileChange) Gist {
	g := Gist{Kind: Change, Name: "changed " + c.Path, Paths: nonEmpty(c.Path), Diff: hunksOf(c.Diff)}
	switch {
	case c.Unseen != "":
		g.Name, g.Text = "not seen: "+cmp.Or(c.Path, "any changes"), c.Unseen
		return g
	case !c.Before.Exists:
		g.Name = "created " + c.Path
	case !c.After.Exists:
		g.Name = "deleted " + c.Path
	case c.From != "":
		g.Name = "renamed " + c.From + " to " + c.Path
	}
	remark := func(holds bool, words string) {
		if holds {
			g.Text = joinLines(g.Text, words)
		}
	}
	remark(c.Before.Mode != "" && c.After.Mode != "" && c.Before.Mode != c.After.Mode, "mode "+c.Before.Mode+" to "+c.After.Mode)
	remark(c.NoDiff != "", "no diff: "+c.NoDiff)
	remark(c.Reported, "as the tool reported it")
	remark(c.Unattributed == shape.ByGit, "git or a patch brought these lines in")
	remark(c.Unattributed == shape.ByCopy, "these lines were copied")
	remark(c.Unattributed == shape.ByOverlap, "another call of the session may have done this")
	remark(c.Unattributed == shape.ByOther, "a person or another session may have done this")
	return g
}

// hunksOf drops the lines with which a unified diff names its files.
func hunksOf(diff string) string {
	if at := strings.Index(diff, "\n@@ "); at >= 0 && strings.HasPrefix(diff, "--- ") {
		return diff[at+1:]
	}
	return diff
}

func nonEmpty(texts ...string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// without returns an object's other members, or nil if there are none.
func without(object []byte, names ...string) (rest jsonx.Object) {
	_ = jsonx.Members(object, func(name, value []byte) { // what is no object has none
		if !slices.Contains(names, string(name)) {
			rest = rest.Add(string(name), value)
		}
	})
	return rest
}

// Replies tells which of a session's events only repeat a reply. A coding agent's hook
// reports the last one of a turn, and is all there is where no transcript was read.
type Replies struct{ recent []string }

// Repeats takes the gist of each step in turn.
func (r *Replies) Repeats(g Gist) bool {
	const remembered = 16
	switch said := strings.TrimSpace(g.Text); {
	case g.Kind == Prompt:
		r.recent = nil
	case g.Kind == Reply && said != "":
		r.recent = append(r.recent[max(len(r.recent)-remembered, 0):], said)
	case g.Says:
		// Gemini CLI reports all of the turn's text.
		return slices.ContainsFunc(r.recent, func(reply string) bool { return strings.HasSuffix(said, reply) })
	}
	return false
}
