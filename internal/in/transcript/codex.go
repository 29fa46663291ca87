package transcript

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

// CodexShell is the name that Codex's hooks give its shell tool.
const CodexShell = "Bash"

var codexFormat = Format{
	Agent: "codex", parse: parseCodex, identify: identifyCodex, candidates: codexCandidates, inherited: codexInherited,
	asides:    []string{"session_meta", "turn_context", "world_state", "compacted"},
	delegates: []string{"spawn_agent"}, parent: codexParent,
}

func identifyCodex(f jsonx.Fields, h *Head) bool {
	kind, meta := f.Text("type"), f.Object("payload")
	if meta == nil || !slices.Contains([]string{"session_meta", "turn_context", "response_item", "event_msg", "token_usage_record"}, kind) {
		return false
	}
	if kind == "session_meta" && h.Session == "" { // a fork may go on with its parent's
		source := meta.Object("source")
		h.Session, h.Child = cmp.Or(meta.Text("session_id"), meta.Text("id")), source.Has("subagent") || meta.Has("parent_thread_id")
		h.From = cmp.Or(meta.Text("parent_thread_id"), source.Object("subagent").Object("thread_spawn").Text("parent_thread_id"), meta.Text("forked_from_id"))
		if h.Session != meta.Text("id") {
			h.Thread = meta.Text("id")
		}
	}
	h.Session, h.Dir = cmp.Or(h.Session, meta.Text("session_id")), cmp.Or(h.Dir, meta.Text("cwd"))
	return true
}

func codexCandidates(home string, _ Project, after time.Time) (files []string) {
	first := filepath.Join(home, "sessions", after.AddDate(0, 0, -1).Format("2006/01/02")) // the days are local
	for _, dir := range disk.Glob(home, "sessions/*/*/*") {
		if dir >= first {
			files = append(files, disk.Glob(dir, "rollout-*.jsonl")...)
		}
	}
	return append(files, disk.Glob(home, "archived_sessions/rollout-*.jsonl")...)
}

func parseCodex(f jsonx.Fields, said *line) {
	switch f.Text("type") {
	case "response_item":
		said.known = true
		parseCodexItem(f.Object("payload"), said)
	case "event_msg":
		said.known = true
		parseCodexEvent(f.Object("payload"), said)
	case "token_usage_record":
		payload := f.Object("payload")
		call := shape.ModelCall{Model: payload.Text("model"), Usage: codexUsage(payload.Object("usage"))}
		said.known, said.itemized = true, true
		said.piece = &piece{Reply: Reply{ID: cmp.Or(payload.Text("response_id"), f.Text("timestamp")+string(f["ordinal"])), ModelCall: call}, ends: true}
	case "turn_context":
		payload := f.Object("payload")
		said.model, said.dir = payload.Text("model"), payload.Text("cwd")
	}
}

func parseCodexEvent(event jsonx.Fields, said *line) {
	switch event.Text("type") {
	case "item_completed":
		item := event.Object("item")
		if item.Has("status") {
			end := ending{id: item.Text("id"), End: codexEnd(item), edits: func(Call) []worktree.Edit { return codexEdits(item.Object("changes")) }}
			if children := jsonx.Elements(item["receiver_thread_ids"]); len(children) > 0 && item.Text("tool") == "spawn_agent" {
				end.child = textOf(children[0])
			}
			said.ends = append(said.ends, end)
		} else if item.Text("type") == "UserMessage" && said.want&Talk != 0 {
			said.prompt = &Prompt{ID: item.Text("id"), Text: joinedText(item["content"], "\n")}
		}
	case "user_message":
		said.prompt = &Prompt{Text: event.Text("message")}
	case "token_count":
		if info := event.Object("info"); info.Has("total_token_usage") && said.want&Talk != 0 {
			said.total, said.last = new(codexUsage(info.Object("total_token_usage"))), codexUsage(info.Object("last_token_usage"))
		}
	case "task_complete", "turn_aborted":
		if said.closes = true; event.Has("error") {
			said.failure = &Failure{Turn: event.Text("turn_id"), Message: cmp.Or(event.Object("error").Text("message"), string(event["error"]))}
		}
	}
}

func codexEdits(changes jsonx.Fields) (edits []worktree.Edit) {
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		change, edit := changes.Object(path), worktree.Edit{Path: path}
		switch change.Text("type") {
		case "add":
			edit.Created, edit.New = true, textBytes(change, "content")
		case "delete":
			edit.Deleted, edit.Old = true, textBytes(change, "content")
		default:
			if edit.Hunks = change.Text("unified_diff"); change.Has("move_path") {
				edit.From, edit.Path = path, change.Text("move_path")
			}
		}
		edits = append(edits, edit)
	}
	return edits
}

func parseCodexItem(item jsonx.Fields, r *line) {
	id, kind := item.Text("call_id"), item.Text("type")
	if kind == "reasoning" || strings.HasSuffix(kind, "_call") {
		r.piece = new(piece)
	}
	switch kind {
	case "message":
		if item.Text("role") == "assistant" && r.want&Talk != 0 {
			r.piece = &piece{Reply: Reply{ModelCall: shape.ModelCall{Text: textOf(item["content"])}}}
		}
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
		r.ends = append(r.ends, ending{id: id, End: End{Result: item["output"]}, judge: func(tool string) string { return codexOutput(tool, text) }})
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
