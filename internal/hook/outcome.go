package hook

import (
	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/capture"
	"github.com/dsmlog/dsm/internal/jsonx"
)

// result keeps the tool's input too, since another hook may have rewritten it.
func (p *Payload) result() capture.Result {
	member := p.resultMember()
	return capture.Result{Outcome: p.outcome(p.members[member]), Value: p.members[member], Metadata: p.rest(member)}
}

func (p *Payload) resultMember() string {
	for _, name := range []string{"tool_output", "error_message", "error", "reason"} {
		if p.members["tool_response"] == nil && p.members[name] != nil {
			return name
		}
	}
	return "tool_response"
}

func (p *Payload) outcome(response []byte) string {
	switch {
	case p.is("PermissionDenied") || p.text("failure_type") == "permission_denied":
		return activity.Denied
	case string(p.members["is_interrupt"]) == "true":
		return activity.Cancelled
	case p.is("PostToolUseFailure"):
		return activity.ToolError
	}
	text, isText := jsonx.String(response)
	if isText { // Cursor puts JSON in a string
		response = []byte(text)
	}
	if outcome := p.reported(response); outcome != "" && (!isText || p.agent == cursor) {
		return outcome
	}
	if isText && p.agent == codex {
		return activity.Unknown // Codex has no event for a failure, and sends a command's output without its exit code
	}
	return activity.OK
}

// reported returns the failure that a response object admits to, or "".
func (p *Payload) reported(response []byte) (outcome string) {
	err := jsonx.Members(response, func(name, raw []byte) {
		switch name, value := string(name), string(raw); {
		case name == "interrupted" && value == "true":
			outcome = activity.Cancelled
		case outcome != "" || value == "null":
		case (name == "isError" || name == "is_error") && value == "true",
			name == "success" && value == "false",
			(name == "exit_code" || name == "exitCode") && value != "0",
			name == "error" && p.agent == gemini:
			outcome = activity.ToolError
		}
	})
	if err != nil {
		return ""
	}
	return outcome
}
