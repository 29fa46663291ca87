package transcript

import (
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

func parseClaude(line jsonx.Fields, r *record) bool {
	switch line.Text("type") {
	case "assistant":
		if line.True("isApiErrorMessage") && !line.True("isSidechain") { // a sub-agent's is its call's result
			r.failure = &Failure{Message: textOf(line.Object("message")["content"])}
		}
		for _, block := range line.Object("message").Objects("content") {
			if block.Text("type") == "tool_use" {
				r.asked = append(r.asked, Call{ID: block.Text("id"), Name: block.Text("name"), Args: block["input"]})
			}
		}
	case "user":
		message := line.Object("message")
		r.turn = line.Text("promptId")
		for _, block := range message.Objects("content") {
			if block.Text("type") == "tool_result" {
				r.ends = append(r.ends, ending{id: block.Text("tool_use_id"), End: End{Outcome: claudeOutcome(line, block), Result: block["content"]}})
			}
		}
		if line.Object("origin").Text("kind") == "task-notification" {
			r.notified(textOf(message["content"]))
		}
	case "queue-operation":
		if line.Text("operation") == "enqueue" {
			r.notified(line.Text("content"))
		}
	default:
		return false
	}
	return true
}

func (r *record) notified(text string) {
	if call, _ := ClaudeNotice(text); call.Outcome != "" {
		r.ends = append(r.ends, ending{id: call.ID, End: call.End})
	}
}

func claudeOutcome(line, result jsonx.Fields) string {
	switch ended, denial := line.Text("toolCallEnded"), line.Text("toolDenialKind"); {
	case ended == "stopped_during_run" || denial == "cancelled" || denial == "interrupted":
		return shape.Cancelled // it also says that the user rejected it, though it ran
	case denial != "":
		return shape.Denied
	case result.True("is_error"):
		if outcome := ClaudeRefusal(result["content"]); outcome != "" {
			return outcome
		}
		return shape.ToolError
	case line.Has("toolUseResult"):
		outcome, _ := ClaudeResponse(line["toolUseResult"])
		return outcome
	case hasAnyPrefix(textOf(result["content"]), "Command running in background with ID: ", "Async agent launched"):
		return shape.Paused // a sub-agent's records have only the text
	}
	return shape.OK
}

// ClaudeRefusal returns the outcome of a call that Claude Code did not run, from
// the content that the model got, or "" if that does not show one.
func ClaudeRefusal(content []byte) string {
	switch text, refused := strings.CutPrefix(textOf(content), "<tool_use_error>"); {
	case !refused:
		return ""
	case hasAnyPrefix(text, "Error: No such tool available", "InputValidationError"):
		return shape.ProtocolError
	case hasAnyPrefix(text, "Cancelled", "Error: Streaming fallback"):
		return shape.Cancelled
	}
	return shape.ToolError
}

// ClaudeResponse returns the outcome of a call that Claude Code reports as having
// succeeded, and the ID of the task under which it goes on, if it does.
func ClaudeResponse(response []byte) (outcome, task string) {
	fields := jsonx.FieldsOf(response)
	switch status := fields.Text("status"); {
	case fields.Has("backgroundTaskId"):
		return shape.Paused, fields.Text("backgroundTaskId")
	case status == "async_launched" || status == "remote_launched":
		return shape.Paused, textOf(orElse(fields, "agentId", "taskId"))
	}
	if outcome := Admitted(fields); outcome != "" {
		return outcome, ""
	}
	return shape.OK, ""
}

// Admitted returns the failure that a tool's response admits to, or "".
func Admitted(response jsonx.Fields) string {
	switch code := orElse(response, "exit_code", "exitCode"); {
	case response.True("interrupted"):
		return shape.Cancelled
	case response.True("isError"), response.True("is_error"), string(response["success"]) == "false", code != nil && string(code) != "0":
		return shape.ToolError
	}
	return ""
}

// ClaudeNotice reads the message by which Claude Code tells its model of a
// background task. The call has no outcome if the task goes on.
func ClaudeNotice(text string) (call Call, isNotice bool) {
	head, isNotice := strings.CutPrefix(strings.TrimSpace(text), "<task-notification>")
	if !isNotice {
		return call, false
	}
	head, _, _ = strings.Cut(head, "<summary>") // what follows quotes the task
	element := func(name string) string {
		_, rest, _ := strings.Cut(head, "<"+name+">")
		value, _, _ := strings.Cut(rest, "<")
		return value
	}
	call = Call{ID: element("tool-use-id"), End: End{Result: jsonx.Quote(nil, text), Conclusive: true}}
	switch element("status") {
	case "completed":
		call.Outcome = shape.OK
	case "failed":
		call.Outcome = shape.ToolError
	case "killed", "stopped":
		call.Outcome = shape.Cancelled
	}
	return call, true
}
