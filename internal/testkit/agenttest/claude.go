package agenttest

import "strings"

// Claude is Claude Code.
var Claude = &Agent{
	Name:        "claude",
	Transcripts: "~/.claude/projects",
	Shell:       func(command string) Call { return Call{Name: "Bash", Args: Object{"command": command}} },
	Background: func(command string) Call {
		return Call{Name: "Bash", Args: Object{"command": command, "run_in_background": true}}
	},
	Read: func(path string) Call { return Call{Name: "Read", Args: Object{"file_path": path}} },
	Write: func(path, content string) Call {
		return Call{Name: "Write", Args: Object{"file_path": path, "content": content}}
	},
	Edit: func(path, old, replacement string) Call {
		return Call{Name: "Edit", Args: Object{"file_path": path, "old_string": old, "new_string": replacement}}
	},
	MCP: func(server, tool string, args Object) Call {
		return Call{Name: "mcp__" + server + "__" + tool, Args: args}
	},
	Subagent: func(prompt string, replies ...Reply) Call {
		args := Object{"description": "Help", "prompt": prompt, "subagent_type": "general-purpose", "run_in_background": false}
		return Call{Name: "Agent", Args: args, child: &script{prompt, replies}}
	},
	prepare: prepareClaude,
	answers: func(path string) bool { return path == "/v1/messages" },
	events:  claudeEvents,
}

func prepareClaude(p *Project, turn Turn) (argv, env []string) {
	allowed := []string{"Bash"}
	argv = []string{
		p.program("@anthropic-ai/claude-code-linux-*/claude"),
		"-p", turn.Prompt, "--model", "claude-opus-5-6", "--permission-mode", "acceptEdits",
	}
	for _, program := range turn.Forbid {
		argv = append(argv, "--disallowedTools=Bash("+program+":*)")
	}
	for name, server := range turn.Servers {
		allowed = append(allowed, "mcp__"+name)
		argv = append(argv, "--mcp-config="+marshal(Object{"mcpServers": Object{name: Object{"command": server[0], "args": server[1:]}}}))
	}
	if turn.Resume != "" {
		argv = append(argv, "--resume", turn.Resume)
	}
	if turn.Fork {
		argv = append(argv, "--fork-session")
	}
	return append(argv, "--allowedTools="+strings.Join(allowed, ",")), []string{
		"ANTHROPIC_BASE_URL=" + modelURL, "ANTHROPIC_API_KEY=scripted", "CLAUDE_CODE_MAX_RETRIES=0",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_TMPDIR=" + p.Home,
	}
}

func claudeEvents(reply Reply, tokens Usage, newID func(string) string) ([]Object, Usage) {
	events := []Object{{"type": "message_start", "message": Object{
		"id": newID("msg"), "type": "message", "model": "claude-opus-5-6", "role": "assistant", "content": []any{},
		"usage": Object{
			"input_tokens": tokens.Input - tokens.CacheRead - tokens.CacheWrite, "output_tokens": 1,
			"cache_read_input_tokens": tokens.CacheRead, "cache_creation_input_tokens": tokens.CacheWrite,
			"cache_creation": Object{"ephemeral_5m_input_tokens": tokens.CacheWrite, "ephemeral_1h_input_tokens": 0},
		},
	}}}
	index, stop := 0, "end_turn"
	block := func(start, delta Object) {
		events = append(events,
			Object{"type": "content_block_start", "index": index, "content_block": start},
			Object{"type": "content_block_delta", "index": index, "delta": delta},
			Object{"type": "content_block_stop", "index": index})
		index++
	}
	if reply.Text != "" {
		block(Object{"type": "text", "text": ""}, Object{"type": "text_delta", "text": reply.Text})
	}
	for _, call := range reply.Calls {
		stop = "tool_use"
		block(Object{"type": "tool_use", "id": newID("toolu"), "name": call.Name, "input": Object{}},
			Object{"type": "input_json_delta", "partial_json": marshal(call.Args)})
	}
	return append(events,
		Object{"type": "message_delta", "delta": Object{"stop_reason": stop}, "usage": Object{"output_tokens": tokens.Output}},
		Object{"type": "message_stop"}), tokens
}
