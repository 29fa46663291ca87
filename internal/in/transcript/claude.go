package transcript

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

const claudeSideCalls = "calls.jsonl.record"

var claudeFormat = Format{
	Agent: "claude", parse: parseClaude, identify: identifyClaude, candidates: claudeCandidates,
	asides: []string{
		"agent-color", "agent-name", "agent-setting", "ai-title", "api-request", "api-request-blob", "api-request-route",
		"api-request-shape", "atis-latch", "attachment", "call-started", "cost-state", "custom-title", "file-history-snapshot",
		"last-prompt", "mode", "permission-mode", "pr-link", "progress", "summary", "system", "tag", "tools-used", "worktree-state",
	},
	children: func(path, _ string) (string, string) {
		return filepath.Join(strings.TrimSuffix(path, ".jsonl"), "subagents"), "agent-"
	},
	delegates: []string{"Agent", "Task"},
	parent: func(h Head) string {
		if dir := filepath.Dir(h.Path); filepath.Base(dir) == "subagents" {
			return filepath.Dir(dir) + ".jsonl"
		}
		return filepath.Join(filepath.Dir(h.Path), filepath.Base(h.Session)+".jsonl")
	},
}

func identifyClaude(f jsonx.Fields, h *Head) bool {
	kind := f.Text("type")
	speaks := (kind == "user" || kind == "assistant") && f.Object("message").Has("role")
	if kind == "" || !speaks && !f.Has("sessionId") {
		return false
	}
	if h.Dir == "" && f.Has("agentId") && f.True("isSidechain") {
		if h.Child = true; filepath.Base(h.Path) != claudeSideCalls {
			h.Thread = f.Text("agentId")
		}
	}
	// A resumed session's file may begin with the records of the one before.
	if name := stem(h.Path); len(name) == 36 && strings.Count(name, "-") == 4 {
		h.Session = name
	}
	h.Session, h.Dir = cmp.Or(h.Session, f.Text("sessionId")), cmp.Or(h.Dir, f.Text("cwd"))
	return true
}

func claudeCandidates(home string, p Project, _ time.Time) (files []string) {
	for _, dir := range disk.Glob(home, "projects/*") {
		if slices.ContainsFunc(p.Folders, func(folder string) bool { return strings.HasPrefix(filepath.Base(dir), claudeName(folder)) }) {
			files = append(files, disk.Glob(dir, "*.jsonl")...)
		}
	}
	return files
}

// claudeName returns how the name of a folder's transcripts starts.
func claudeName(folder string) string {
	name := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, folder)
	return name[:min(len(name), 200)]
}

func parseClaude(f jsonx.Fields, said *line) {
	switch said.dir = f.Text("cwd"); f.Text("type") {
	case "assistant":
		said.known = true
		parseClaudeReply(f, said)
	case "user":
		said.known, said.turn = true, f.Text("promptId")
		parseClaudeUser(f, said)
	case "queue-operation":
		if said.known = true; f.Text("operation") == "enqueue" {
			said.notified(f.Text("content"))
		}
	case "attachment":
		if said.want&Talk != 0 {
			parseClaudeAttachment(f, said)
		}
	}
}

func parseClaudeReply(f jsonx.Fields, said *line) {
	message := f.Object("message")
	if f.True("isApiErrorMessage") && !f.True("isSidechain") { // a sub-agent's is its call's result
		said.failure = &Failure{Message: textOf(message["content"])}
	}
	texts := []string{message.Text("content")}
	for _, block := range message.Objects("content") {
		if kind := block.Text("type"); kind == "tool_use" {
			said.asked = append(said.asked, Call{ID: block.Text("id"), Name: block.Text("name"), Args: block["input"]})
		} else if kind == "text" && said.want&Talk != 0 {
			texts = append(texts, block.Text("text"))
		}
	}
	if said.want&Talk == 0 || message.Text("model") == "<synthetic>" || f.True("isApiErrorMessage") {
		return
	}
	session := f.Text("sessionId")
	origin := cmp.Or(f.Text("requestSessionId"), session)
	said.piece = &piece{Reply: Reply{
		ID: cmp.Or(message.Text("id"), f.Text("requestId"), f.Text("uuid")), Session: origin, Copied: origin != session,
		ModelCall: shape.ModelCall{Model: message.Text("model"), Text: strings.Join(texts, ""), Usage: claudeUsage(message.Object("usage"))},
		Whole:     string(message["stop_reason"]) != "null",
	}}
}

// claudeUsage adds the cache to the input, which the API counts without it.
func claudeUsage(usage jsonx.Fields) shape.Usage {
	u := shape.Usage{
		OutputTokens:    countOf(usage["output_tokens"]),
		CacheReadTokens: countOf(usage["cache_read_input_tokens"]), CacheWriteTokens: countOf(usage["cache_creation_input_tokens"]),
	}
	if uncached := countOf(usage["input_tokens"]); uncached != nil {
		u.InputTokens = shape.Sum(uncached, u.CacheReadTokens, u.CacheWriteTokens)
	}
	return u
}

func parseClaudeUser(f jsonx.Fields, said *line) {
	message := f.Object("message")
	for _, block := range message.Objects("content") {
		if block.Text("type") != "tool_result" {
			continue
		}
		response := f.Object("toolUseResult")
		said.ends = append(said.ends, ending{
			id: block.Text("tool_use_id"), End: End{Outcome: claudeOutcome(f, block, response), Result: block["content"]},
			edits: func(call Call) []worktree.Edit { return claudeEdits(call, f, response) }, child: response.Text("agentId"),
		})
	}
	if f.Object("origin").Text("kind") == "task-notification" {
		said.notified(textOf(message["content"]))
	} else if len(said.ends) == 0 && said.want&Talk != 0 {
		said.prompt = claudePrompt(f, f, message["content"])
	}
}

// claudePrompt returns nil for what no person sent. marks is the object that says who did.
func claudePrompt(f, marks jsonx.Fields, content []byte) *Prompt {
	text, origin := joinedText(content, "\n"), marks.Object("origin").Text("kind")
	if text == "" || origin != "" && origin != "human" ||
		marks.True("isMeta") || f.True("isSidechain") || f.True("isCompactSummary") || f.True("interruptedByCancel") ||
		hasAnyPrefix(text, "<local-command-", "<task-notification>", "<bash-", "[Request interrupted by user") {
		return nil
	}
	p := &Prompt{ID: f.Text("uuid"), Text: text, Session: f.Text("sessionId")}
	p.copied = f.Has("turnPromptId") && f.Text("turnPromptId") != f.Text("promptId")
	if p.command = hasAnyPrefix(text, "<command-name>", "<command-message>"); p.command {
		p.Text = strings.TrimSpace(element(text, "command-name") + " " + element(text, "command-args"))
	}
	return p
}

func element(text, name string) string {
	_, rest, _ := strings.Cut(text, "<"+name+">")
	value, _, _ := strings.Cut(rest, "</"+name+">")
	return value
}

func parseClaudeAttachment(f jsonx.Fields, said *line) {
	// Most are long, and of other kinds.
	if raw := f["attachment"]; !bytes.Contains(raw, []byte(`"model_call"`)) && !bytes.Contains(raw, []byte(`"queued_command"`)) {
		return
	}
	switch attachment := f.Object("attachment"); attachment.Text("type") {
	case "model_call":
		said.known, said.model = true, attachment.Object("sent").Text("model")
		if usage := attachment.Object("came").Object("usage"); usage != nil {
			said.piece = &piece{Reply: Reply{ID: f.Text("uuid"), Session: f.Text("sessionId"), ModelCall: shape.ModelCall{Usage: claudeUsage(usage)}}, ends: true}
		}
	case "queued_command": // sent while the agent was at work
		if attachment.Text("commandMode") == "prompt" {
			said.prompt = claudePrompt(f, attachment, attachment["prompt"])
		}
	}
}

// claudeEdits prefers whole texts, since the tools' own hunks have spaces for tabs.
// A sub-agent's records have no response.
func claudeEdits(call Call, f, response jsonx.Fields) []worktree.Edit {
	if !slices.Contains([]string{"Write", "Edit", "MultiEdit", "NotebookEdit"}, call.Name) {
		return nil
	}
	args := jsonx.FieldsOf(call.Args)
	edit := worktree.Edit{Path: cmp.Or(response.Text("filePath"), args.Text("file_path"), args.Text("notebook_path")), Old: textBytes(response, "originalFile")}
	switch old, replacement := textBytes(response, "oldString"), textBytes(response, "newString"); {
	case call.Name == "Write":
		edit.Created = cmp.Or(response.Text("type"), f.Text("toolResultWriteKind")) == "create"
		if edit.New = textBytes(response, "content"); edit.New == nil {
			edit.New = textBytes(args, "content")
		}
	case len(replacement) == 0 || edit.Old == nil || !bytes.Contains(edit.Old, old): // the tool may take a line end too
	case response.True("replaceAll") && len(old) > 0:
		edit.New = bytes.ReplaceAll(edit.Old, old, replacement)
	default:
		edit.New = bytes.Replace(edit.Old, old, replacement, 1)
	}
	var hunks strings.Builder
	for _, h := range response.Objects("structuredPatch") {
		fmt.Fprintf(&hunks, "@@ -%s,%s +%s,%s @@\n", h["oldStart"], h["oldLines"], h["newStart"], h["newLines"])
		for _, changed := range jsonx.Elements(h["lines"]) {
			hunks.WriteString(textOf(changed) + "\n")
		}
	}
	if edit.Hunks = hunks.String(); edit.Path == "" {
		return nil
	}
	return []worktree.Edit{edit}
}

func (r *line) notified(text string) {
	if call, _ := ClaudeNotice(text); call.Outcome != "" {
		r.ends = append(r.ends, ending{id: call.ID, End: call.End})
	}
}

func claudeOutcome(line, result, response jsonx.Fields) string {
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
		outcome, _ := claudeResponse(response)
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
	return claudeResponse(jsonx.FieldsOf(response))
}

func claudeResponse(fields jsonx.Fields) (outcome, task string) {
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
	call = Call{ID: element(head, "tool-use-id"), End: End{Result: jsonx.Quote(nil, text), Conclusive: true}}
	switch element(head, "status") {
	case "completed":
		call.Outcome = shape.OK
	case "failed":
		call.Outcome = shape.ToolError
	case "killed", "stopped":
		call.Outcome = shape.Cancelled
	}
	return call, true
}
