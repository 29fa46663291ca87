package transcript

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

const geminiShell = "run_shell_command"

var geminiFormat = Format{
	Agent: "gemini", parse: parseGemini, identify: identifyGemini, candidates: geminiCandidates,
	asides: []string{"sessionId", "$set", "$patch", "$rewindTo", "info", "warning", "error"},
	children: func(path, session string) (string, string) {
		return filepath.Join(filepath.Dir(path), filepath.Base(session)), ""
	},
	delegates: []string{"invoke_agent"}, parent: geminiParent,
}

func identifyGemini(f jsonx.Fields, h *Head) bool {
	if !f.Has("sessionId") || !f.Has("projectHash") && !f.Has("startTime") || f.Has("type") {
		return f.Text("type") == "gemini"
	}
	chats := filepath.Dir(h.Path)
	if h.Session, h.Start = f.Text("sessionId"), timeOf(f, "startTime"); f.Text("kind") == "subagent" {
		h.Child, h.Thread, h.Session, chats = true, h.Session, filepath.Base(chats), filepath.Dir(chats)
	}
	h.Dir = geminiFolder(filepath.Dir(chats))
	return true
}

func geminiFolder(dir string) string {
	text, _ := os.ReadFile(filepath.Join(dir, ".project_root")) // a copied transcript has none
	return strings.TrimSpace(string(text))
}

func geminiCandidates(home string, p Project, _ time.Time) (files []string) {
	for _, dir := range disk.Glob(home, "tmp/*") {
		if folder := geminiFolder(dir); folder != "" && p.Holds(folder) {
			files = append(files, disk.Glob(dir, "chats/session-*.jsonl")...)
		}
	}
	return files
}

// geminiParent takes the oldest, since a resume starts a file that does not stay.
func geminiParent(child Head) string {
	if files := disk.Glob(filepath.Dir(filepath.Dir(child.Path)), "session-*-"+child.Session[:min(8, len(child.Session))]+".jsonl"); len(files) > 0 {
		return files[0]
	}
	return ""
}

// parseGemini reads a log of updates, in which a message comes again as its calls advance.
func parseGemini(f jsonx.Fields, said *line) {
	switch f.Text("type") {
	case "gemini":
		said.known = true
		if tokens := f.Object("tokens"); tokens != nil && said.want&Talk != 0 { // one with none is a filler
			usage := shape.Usage{
				InputTokens: countOf(tokens["input"]), CacheReadTokens: countOf(tokens["cached"]),
				OutputTokens: shape.Sum(countOf(tokens["output"]), countOf(tokens["thoughts"])),
			}
			call := shape.ModelCall{Model: f.Text("model"), Text: textOf(f["content"]), Usage: usage}
			said.piece = &piece{Reply: Reply{ID: f.Text("id"), ModelCall: call, Whole: true}, replaces: true}
		}
		if said.want&Calls != 0 {
			parseGeminiCalls(f.Objects("toolCalls"), said)
		}
	case "user":
		said.known = true
		parseGeminiUser(f, said)
	}
}

func parseGeminiCalls(calls []jsonx.Fields, said *line) {
	for _, call := range calls {
		said.asked = append(said.asked, Call{ID: call.Text("id"), Name: call.Text("name"), Args: call["args"]})
		if status := call.Text("status"); status == "success" || status == "error" || status == "cancelled" {
			var response jsonx.Fields
			if parts := call.Objects("result"); len(parts) > 0 {
				response = parts[0].Object("functionResponse").Object("response")
			}
			end := geminiEnding(call.Text("id"), status, response, call["resultDisplay"])
			end.Ended, end.child = timeOf(call, "timestamp"), call.Text("agentId")
			end.edits = func(Call) []worktree.Edit { return geminiEdits(call) }
			said.ends = append(said.ends, end)
		}
	}
}

func parseGeminiUser(f jsonx.Fields, said *line) {
	answers := false
	for _, part := range f.Objects("content") {
		answer := part.Object("functionResponse")
		// A sub-agent's call to a tool that it lacks ends only here.
		if answers = answers || answer != nil; answer.Object("response").Has("error") {
			said.ends = append(said.ends, geminiEnding(answer.Text("id"), "error", answer.Object("response"), nil))
		}
	}
	if answers || said.want&Talk == 0 {
		return
	}
	// The content has the files that the prompt names, and what is displayed has not.
	if text := joinedText(orElse(f, "displayContent", "content"), "\n"); text != "" && !strings.HasPrefix(text, "<session_context>") {
		said.prompt = &Prompt{ID: f.Text("id"), Text: text}
	}
}

func geminiEdits(call jsonx.Fields) []worktree.Edit {
	display := call.Object("resultDisplay")
	if !display.Has("fileDiff") {
		return nil
	}
	return []worktree.Edit{{
		Path:    cmp.Or(display.Text("filePath"), call.Object("args").Text("file_path"), display.Text("fileName")),
		Created: display.True("isNewFile") || string(display["originalContent"]) == "null",
		Old:     textBytes(display, "originalContent"), New: textBytes(display, "newContent"),
	}}
}

func geminiEnding(id, status string, response jsonx.Fields, display []byte) ending {
	result := orElse(response, "error", "output")
	text := textOf(result)
	return ending{id: id, End: End{Result: result}, judge: func(tool string) string {
		switch {
		case status == "success": // as it is for a command that failed
			return geminiReply(tool, text, display)
		case hasAnyPrefix(text, "Tool execution denied", "Tool execution blocked:", `Tool execution for "`, "Agent execution stopped by hook"),
			strings.HasPrefix(text, "[Operation Cancelled]") && strings.Contains(text, "User denied execution"):
			return shape.Denied
		case status == "cancelled" || strings.HasPrefix(text, "[Operation Cancelled]"):
			return shape.Cancelled
		case strings.HasPrefix(text, "Unauthorized tool call"), strings.HasPrefix(text, `Tool "`+tool+`" not found`), strings.HasPrefix(text, "params"):
			return shape.ProtocolError
		}
		return shape.ToolError
	}}
}

// GeminiResponse returns the outcome that Gemini CLI's AfterTool shows.
func GeminiResponse(tool string, response []byte) string {
	fields := jsonx.FieldsOf(response)
	if fields.Has("error") {
		return shape.ToolError
	} else if fields == nil {
		return shape.Unknown
	}
	return geminiReply(tool, textOf(fields["llmContent"]), fields["returnDisplay"])
}

// geminiReply judges a reply that carries no error.
func geminiReply(tool, content string, display []byte) string {
	if tool != geminiShell {
		switch progress := jsonx.FieldsOf(display); progress.Text("terminateReason") {
		case "", "GOAL":
			return shape.OK
		case "ABORTED":
			return shape.Cancelled
		}
		return shape.ToolError
	}
	if strings.HasPrefix(content, "<untrusted_context") {
		_, content, _ = strings.Cut(content, "\n")
		content, _, _ = strings.Cut(content, "\n</untrusted_context>") // escaped in the output
	}
	switch {
	case hasAnyPrefix(content, "Command moved to background", "Command is running in background"):
		return shape.Paused
	case strings.HasPrefix(content, "Command was cancelled by user"):
		return shape.Cancelled
	case strings.HasPrefix(content, "Command was automatically cancelled"):
		return shape.ToolError
	case strings.HasPrefix(content, "Command injection detected"):
		return shape.Denied
	}
	output, whole := strings.CutPrefix(content, "Output: ")
	shown := displayed(display)
	if shown == content { // in debug mode
		shown = ""
	}
	// A command may print what looks like the status, and then it is displayed too.
	if failureLines(output) > failureLines(shown) {
		return shape.ToolError
	} else if !whole { // a model has summed it up
		return shape.Unknown
	}
	return shape.OK
}

// displayed returns the text of a display, which from a terminal is rows of styled runs.
func displayed(display []byte) string {
	rows := jsonx.Elements(display)
	if rows == nil {
		return textOf(display)
	}
	var text strings.Builder
	for _, row := range rows {
		text.WriteString(textOf(row) + "\n")
	}
	return text.String()
}

// failureLines counts the exit codes and signals in the status lines that end text.
func failureLines(text string) (count int) {
	for _, line := range slices.Backward(strings.Split(text, "\n")) {
		switch line = strings.TrimSpace(line); {
		case line == "Exit Code: 0" || line == "" || hasAnyPrefix(line, "Process Group PGID: ", "Background PIDs: "):
		case hasAnyPrefix(line, "Exit Code: ", "Signal: "):
			count++
		default:
			return count
		}
	}
	return count
}
