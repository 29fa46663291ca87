package transcript

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// CodexShell is the name that Codex's hooks give its shell tool.
const CodexShell = "Bash"

func parseCodex(line jsonx.Fields, r *record) bool {
	switch line.Text("type") {
	case "response_item":
		parseCodexItem(line.Object("payload"), r)
	case "event_msg":
		switch event := line.Object("payload"); event.Text("type") {
		case "item_completed":
			if item := event.Object("item"); item.Has("status") {
				r.ends = append(r.ends, ending{id: item.Text("id"), End: codexEnd(item)})
			}
		case "task_complete":
			if event.Has("error") {
				r.failure = &Failure{Turn: event.Text("turn_id"), Message: cmp.Or(event.Object("error").Text("message"), string(event["error"]))}
			}
		}
	default:
		return false
	}
	return true
}

func parseCodexItem(item jsonx.Fields, r *record) {
	id := item.Text("call_id")
	switch kind := item.Text("type"); kind {
	case "function_call":
		r.asked = append(r.asked, codexFunction(item))
	case "custom_tool_call":
		r.asked = append(r.asked, Call{ID: id, Name: item.Text("name"), Args: asCommand(item["input"])})
	case "tool_search_call":
		r.asked = append(r.asked, Call{ID: id, Name: "tool_search", Args: item["arguments"]})
	case "tool_search_output":
		r.ends = append(r.ends, ending{id: id, End: End{Outcome: codexStatus(item), Result: item["tools"]}})
	case "web_search_call": // the provider runs it, so it fires no hook
		r.asked = append(r.asked, Call{ID: item.Text("id"), Name: "web_search", Args: item["action"]})
		r.ends = append(r.ends, ending{id: item.Text("id"), End: End{Outcome: codexStatus(item)}})
	case "function_call_output", "custom_tool_call_output":
		text := textOf(item["output"])
		r.ends = append(r.ends, ending{id, End{Result: item["output"]}, func(tool string) string { return codexOutput(tool, text) }})
	}
}

func codexFunction(item jsonx.Fields) Call {
	call := Call{ID: item.Text("call_id"), Name: item.Text("name"), Args: []byte(item.Text("arguments"))}
	if namespace := item.Text("namespace"); strings.HasPrefix(namespace, "mcp__") {
		call.Name = strings.TrimSuffix(namespace, "__") + "__" + call.Name
	}
	if args := jsonx.FieldsOf(call.Args); args == nil {
		call.Args = item["arguments"]
	} else if call.Name == "exec_command" && args.Has("cmd") {
		call.Name, call.Args = CodexShell, asCommand(args["cmd"])
		var options []byte
		for _, name := range slices.Sorted(maps.Keys(args)) {
			if name != "cmd" {
				options = fmt.Appendf(options, ",%s:%s", jsonx.Quote(nil, name), args[name])
			}
		}
		if options != nil {
			call.Options = fmt.Appendf(nil, "{%s}", options[1:])
		}
	}
	return call
}

func asCommand(text []byte) []byte {
	if text == nil {
		return nil
	}
	return append(append([]byte(`{"command":`), text...), '}')
}

func codexEnd(item jsonx.Fields) End {
	end := End{Outcome: codexStatus(item), ExitCode: orElse(item, "exit_code"), Conclusive: true}
	if end.Result = orElse(item, "aggregated_output", "result", "error"); end.Outcome != shape.OK && item.Text("stderr") != "" && end.Result == nil {
		end.Result = item["stderr"]
	} else if end.Result == nil {
		end.Result = item["stdout"]
	}
	switch code := string(end.ExitCode); {
	case end.Outcome == shape.Denied || code == "" || code == "0":
	case code == "-1" && !strings.HasPrefix(textOf(end.Result), "Failed to create"): // Codex itself ended the process
		end.Outcome = shape.Cancelled
	default:
		end.Outcome = shape.ToolError
	}
	return end
}

func codexStatus(item jsonx.Fields) string {
	switch item.Text("status") {
	case "completed":
		return shape.OK
	case "declined":
		return shape.Denied
	case "failed":
		if hasAnyPrefix(item.Object("error").Text("message"), "user rejected MCP tool call", "user cancelled MCP tool call") {
			return shape.Denied
		}
		return shape.ToolError
	}
	return shape.Unknown
}

// codexOutput judges a call that has no item by the text that the model got.
func codexOutput(tool, text string) string {
	// Only what comes before a command's own output is Codex's word.
	head, _, _ := strings.Cut(text, "\nOutput:")
	first, _, _ := strings.Cut(head, ":")
	switch {
	case hasAnyPrefix(head, "Command blocked by PreToolUse hook", "Tool call blocked by PreToolUse hook", "patch rejected", "exec command rejected"),
		first == "exec_command failed" && strings.Contains(head, "Rejected("),
		strings.HasPrefix(head, "approval policy is ") && strings.Contains(head, "; reject command"):
		return shape.Denied
	case hasAnyPrefix(head, "unsupported call", "unsupported custom tool call", "failed to parse function arguments"):
		return shape.ProtocolError
	case strings.HasSuffix(first, " failed") || hasAnyPrefix(head, "failed to ", "unable to "):
		return shape.ToolError
	case strings.HasPrefix(head, "aborted by user") || strings.HasSuffix(head, "\naborted by user"):
		return shape.Cancelled
	}
	_, code, exited := strings.Cut(head, "\nProcess exited with code ")
	if !exited {
		code, exited = strings.CutPrefix(head, "Exit code: ")
	}
	switch running := strings.Contains(head, "\nProcess running with session ID "); {
	case tool == "write_stdin" && (running || exited): // how the process ends belongs to the call that started it
		return shape.OK
	case running:
		return shape.Paused
	case exited && (code == "0" || strings.HasPrefix(code, "0\n")):
		return shape.OK
	case exited:
		return shape.ToolError
	}
	return shape.Unknown
}

// CodexResponse returns the outcome that Codex's PostToolUse shows. That event
// follows a success, and also any command, whose response is its output alone.
func CodexResponse(tool string, response []byte) string {
	text, isText := jsonx.String(response)
	switch {
	case !isText:
		return cmp.Or(Admitted(jsonx.FieldsOf(response)), shape.OK)
	case tool == CodexShell || tool == "":
		return shape.Unknown
	case tool == "apply_patch":
		return codexOutput(tool, text)
	}
	return shape.OK
}
