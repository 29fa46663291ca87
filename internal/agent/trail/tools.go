package trail

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// The tools that read a file, and those that start a sub-agent.
var (
	readTools = []string{"Read", "read_file"}
	taskTools = []string{"Agent", "Task", "invoke_agent", "spawn_agent"}
)

// intentGist knows the tools of Claude Code, Codex, Gemini CLI and Cursor by name, and
// "dsm run" by its arguments. A tool of the same name with other arguments is just a call.
func intentGist(intent shape.Intent, metadata []byte) Gist {
	g, kind := Gist{Kind: Call, Name: intent.Action}, shape.KindOfTool(intent.Action)
	reads, delegates := slices.Contains(readTools, g.Name), slices.Contains(taskTools, g.Name)
	var args jsonx.Fields
	if kind != shape.OtherTool || reads || delegates || bytes.Contains(intent.Args, []byte(`"argv"`)) {
		args = jsonx.FieldsOf(intent.Args)
	}
	path := cmp.Or(args.Text("file_path"), args.Text("notebook_path"), args.Text("absolute_path"), args.Text("path"))
	if path != "" {
		path = within(metadata, path)
	}
	command := cmp.Or(args.Text("command"), args.Text("cmd"), commandLine(args["command"]))
	switch {
	case args != nil && jsonx.Member(metadata, "mcp") != nil: // a server's tool means what it likes
	case len(args) == 2 && args.Has("cwd") && args.Has("argv"):
		if g.Text = commandLine(args["argv"]); g.Text != "" {
			g.Kind = Command
			return g
		}
	case kind == shape.ShellTool && command != "":
		g.Kind, g.Text, g.Data = Command, command, without(intent.Args, "command", "cmd", "description")
		return g
	case intent.Action == "apply_patch":
		raw, _ := jsonx.String(intent.Args)
		if patch := cmp.Or(command, args.Text("input"), args.Text("patch"), raw); patch != "" {
			g.Kind = Edit
			g.Paths, g.Diff = readPatch(patch, metadata)
			return g
		}
	case kind == shape.EditTool && path != "":
		g.Kind, g.Paths, g.Diff = Edit, []string{path}, askedDiff(args)
		return g
	case reads && path != "":
		g.Kind, g.Paths, g.Data = Read, []string{path}, without(intent.Args, "file_path", "absolute_path", "path")
		return g
	case delegates:
		if g.Text = cmp.Or(args.Text("prompt"), args.Text("message")); g.Text != "" {
			g.Kind = Task
			return g
		}
	case strings.HasPrefix(intent.Action, "model:"): // the first release's, with the whole conversation
		if g.Text, _ = lastMessage(intent.Args, maxWrapping); g.Text != "" {
			return g
		}
	}
	// No argument is an envelope, though it look like a message.
	if g.Text, _ = jsonx.String(intent.Args); g.Text == "" && !IsEmpty(intent.Args) {
		g.Data = intent.Args
	}
	return g
}

// within returns a path as from the folder that the agent works in, if it is inside that.
func within(metadata []byte, path string) string {
	dir := jsonx.Text(jsonx.Member(metadata, "hook"), "cwd")
	if rest, inside := strings.CutPrefix(path, dir); inside && dir != "" && len(rest) > 1 && (rest[0] == '/' || rest[0] == '\\') {
		return rest[1:]
	}
	return path
}

// commandLine returns an array of words as a shell would take it, or "" for any other value.
func commandLine(argv []byte) string {
	var words []string
	for _, element := range jsonx.Elements(argv) {
		word, isWord := jsonx.String(element)
		if !isWord {
			return ""
		}
		words = append(words, text.Shell(word))
	}
	return strings.Join(words, " ")
}

// askedDiff spells out an edit tool's replacements, or the text that it writes.
func askedDiff(args jsonx.Fields) string {
	var diff strings.Builder
	mark := func(sign, lines string) {
		for line := range strings.Lines(lines) {
			diff.WriteString(sign + strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	mark("+", cmp.Or(args.Text("content"), args.Text("contents"), args.Text("new_source")))
	edits := args.Objects("edits")
	for i, edit := range append(edits, args) {
		if i > 0 && i < len(edits) {
			diff.WriteString("@@\n")
		}
		mark("-", edit.Text("old_string"))
		mark("+", edit.Text("new_string"))
	}
	return diff.String()
}

// readPatch reads the text of Codex's apply_patch, whose lines of three stars become headings.
func readPatch(patch string, metadata []byte) (paths []string, _ string) {
	var diff strings.Builder
	for line := range strings.Lines(patch) {
		heading, isHeading := strings.CutPrefix(line, "*** ")
		if !isHeading {
			diff.WriteString(line)
		} else if what, path, names := strings.Cut(heading, ": "); names {
			path = within(metadata, strings.TrimSpace(path))
			paths = append(paths, path)
			diff.WriteString("@@ " + what + ": " + path + "\n")
		}
	}
	return paths, diff.String()
}

func resultGist(r *objects.Record) Gist {
	result := shape.ParseResult(r.Content)
	g := Gist{Kind: Result, Name: r.Type, Outcome: result.Outcome}
	if result.Value == nil {
		if bytes.HasPrefix(r.Content, []byte("{")) {
			return g.saying(without(r.Content, "outcome"))
		}
		return g.saying(r.Content)
	}
	var fields, metadata jsonx.Fields
	if len(r.Metadata) > len("{}") {
		metadata = jsonx.FieldsOf(r.Metadata)
	}
	hooked := metadata.Has("hook") || metadata.Has("transcript")
	if result.Value[0] == '{' && (hooked || result.Outcome != shape.OK || bytes.Contains(result.Value, []byte(`"exit_code"`))) {
		fields = jsonx.FieldsOf(result.Value)
	}
	switch {
	case hooked:
		g.ExitCode = number(metadata["exit_code"])
		return g.ofCodingAgent(result.Value, fields)
	case number(fields["exit_code"]) != "" && (fields["stdout"] != nil || fields.Has("error")): // as "dsm run" writes it
		g.ExitCode, g.Signal = number(fields["exit_code"]), fields.Text("signal")
		g.Text = joinLines(fields.Text("stdout"), fields.Text("stderr"), fields.Text("error"))
		g.Data = without(result.Value, "exit_code", "signal", "stdout", "stderr", "error")
		return g
	case fields.Text("reason") != "" && without(result.Value, "reason", "decision") == nil: // dsm's own word
		g.Text = fields.Text("reason")
		return g
	case shape.Failed(result.Outcome) && fields.Text("message") != "": // an exception, or an error of JSON-RPC
		g.Text, g.Data = strings.Join(nonEmpty(fields.Text("type"), fields.Text("message")), ": "), without(result.Value, "type", "message")
		return g
	}
	return g.saying(result.Value)
}

// ofCodingAgent takes what the model was told out of a tool's response.
func (g Gist) ofCodingAgent(value []byte, response jsonx.Fields) Gist {
	switch {
	case response["stdout"] != nil:
		g.Text = joinLines(response.Text("stdout"), response.Text("stderr"))
		return g
	case response.Object("file").Has("content"):
		g.Text = response.Object("file").Text("content")
		return g
	case response["structuredPatch"] != nil: // it repeats the edit, with all of the file
		return g
	case response.Text("reason") != "" && without(value, "reason", "decision") == nil:
		g.Text = response.Text("reason")
		return g
	case response["llmContent"] != nil:
		value = response["llmContent"]
	}
	g = g.saying(value)
	// Only a call that failed has a status, so a command that prints one does not get it.
	failed := g.Outcome != shape.OK && g.ExitCode == ""
	if rest, ok := strings.CutPrefix(g.Text, "Exit code "); ok && failed {
		if code, output, _ := strings.Cut(rest, "\n"); number([]byte(code)) != "" {
			g.ExitCode, g.Text = code, output
		}
	} else if strings.HasPrefix(g.Text, "<untrusted_context") {
		g.unwrapGemini(failed)
	} else if strings.HasPrefix(g.Text, "Exit code: 0\nWall time: ") { // Codex's, around a patch's
		if _, output, wrapped := strings.Cut(g.Text, " seconds\nOutput:\n"); wrapped {
			g.Text = output
		}
	}
	return g
}

// unwrapGemini takes off what Gemini CLI puts around a tool's output.
func (g *Gist) unwrapGemini(failed bool) {
	_, inner, _ := strings.Cut(g.Text, "\n")
	inner, closed := strings.CutSuffix(strings.TrimSpace(inner), "</untrusted_context>")
	if !closed {
		return
	}
	g.Text = strings.TrimSuffix(inner, "\n")
	status := func(label string) (value string) {
		if at := strings.LastIndexByte(g.Text, '\n'); at >= 0 && strings.HasPrefix(g.Text[at+1:], label) {
			g.Text, value = g.Text[:at], g.Text[at+1+len(label):]
		}
		return value
	}
	if status("Process Group PGID: ") == "" {
		return
	}
	if status("Background PIDs: "); failed {
		if g.Signal = status("Signal: "); g.Signal == "" {
			g.ExitCode = status("Exit Code: ")
		}
	}
	if g.Text = strings.TrimPrefix(g.Text, "Output: "); g.Text == "(empty)" {
		g.Text = ""
	}
}

// number returns a JSON value that is a whole number, or else "".
func number(value []byte) string {
	if len(value) == 0 {
		return ""
	} else if _, err := strconv.Atoi(string(value)); err != nil {
		return ""
	}
	return string(value)
}

func joinLines(texts ...string) (joined string) {
	for _, text := range nonEmpty(texts...) {
		if joined != "" && !strings.HasSuffix(joined, "\n") {
			joined += "\n"
		}
		joined += text
	}
	return joined
}
