package transcript

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const geminiShell = "run_shell_command"

// parseGemini reads a log of updates, in which a message comes again as its calls advance.
func parseGemini(line jsonx.Fields, r *record) bool {
	switch line.Text("type") {
	case "gemini":
		for _, call := range line.Objects("toolCalls") {
			r.asked = append(r.asked, Call{ID: call.Text("id"), Name: call.Text("name"), Args: call["args"]})
			if status := call.Text("status"); status == "success" || status == "error" || status == "cancelled" {
				var response jsonx.Fields
				if parts := call.Objects("result"); len(parts) > 0 {
					response = parts[0].Object("functionResponse").Object("response")
				}
				r.ends = append(r.ends, geminiEnding(call.Text("id"), status, response, call["resultDisplay"]))
			}
		}
	case "user": // a sub-agent's call to a tool that it lacks ends only here
		for _, part := range line.Objects("content") {
			if answer := part.Object("functionResponse"); answer.Object("response").Has("error") {
				r.ends = append(r.ends, geminiEnding(answer.Text("id"), "error", answer.Object("response"), nil))
			}
		}
	default:
		return false
	}
	return true
}

func geminiEnding(id, status string, response jsonx.Fields, display []byte) ending {
	result := orElse(response, "error", "output")
	text := textOf(result)
	return ending{id, End{Result: result}, func(tool string) string {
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
