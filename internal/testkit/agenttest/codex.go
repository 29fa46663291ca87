package agenttest

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Codex is OpenAI's Codex CLI.
var Codex = &Agent{
	Name:        "codex",
	Transcripts: "~/.codex/sessions",
	Shell:       codexShell,
	Background: func(command string) Call {
		return Call{Name: "exec_command", Args: Object{"cmd": command, "yield_time_ms": 250}}
	},
	Read: func(path string) Call { return codexShell("cat '" + path + "'") },
	Write: func(path, content string) Call {
		return patch("*** Add File: " + path + "\n+" + strings.ReplaceAll(strings.TrimSuffix(content, "\n"), "\n", "\n+"))
	},
	Edit: func(path, old, replacement string) Call {
		return patch("*** Update File: " + path + "\n@@\n-" + old + "\n+" + replacement)
	},
	MCP: func(server, tool string, args Object) Call {
		return Call{Name: tool, Namespace: "mcp__" + server, Args: args}
	},
	Subagent: func(prompt string, replies ...Reply) Call {
		return Call{Name: "spawn_agent", Namespace: "multi_agent_v1", Args: Object{"message": prompt}, child: &script{prompt, replies}}
	},
	prepare: prepareCodex,
	answers: func(path string) bool { return path == "/v1/responses" },
	events:  codexEvents,
}

func codexShell(command string) Call {
	return Call{Name: "exec_command", Args: Object{"cmd": command, "yield_time_ms": 30000}}
}

func patch(hunks string) Call {
	return Call{Name: "apply_patch", Input: "*** Begin Patch\n" + hunks + "\n*** End Patch\n"}
}

// prepareCodex gives the settings as flags, so that config.toml is the test's own.
func prepareCodex(p *Project, turn Turn) (argv, env []string) {
	settings := []string{
		`model="gpt-5.5"`, `approval_policy="never"`, `sandbox_mode="danger-full-access"`, `model_provider="scripted"`,
		`model_providers.scripted={name="scripted",base_url="` + modelURL + `/v1",wire_api="responses",env_key="SCRIPTED_KEY",` +
			`request_max_retries=0,stream_max_retries=0}`,
		"analytics.enabled=false", "features.plugins=false", "allow_login_shell=false",
	}
	for name, server := range turn.Servers {
		settings = append(settings, fmt.Sprintf("mcp_servers.%s={command=%q,args=%s,required=true}", name, server[0], marshal(server[1:])))
	}
	var rules strings.Builder
	for _, program := range turn.Forbid {
		fmt.Fprintf(&rules, "prefix_rule(pattern=[%q], decision=\"forbidden\")\n", program)
	}
	p.WriteFile(filepath.Join(p.Home, ".codex", "rules", "test.rules"), rules.String())

	argv = []string{testenv.Tool(p.t, "node"), p.program("@openai/codex/bin/codex.js"), "exec"}
	if !turn.Untrusted {
		argv = append(argv, "--dangerously-bypass-hook-trust")
		settings = append(settings, fmt.Sprintf(`projects={%q={trust_level="trusted"}}`, p.Dir))
	}
	for _, setting := range settings {
		argv = append(argv, "-c", setting)
	}
	if turn.Fork {
		argv = append(argv, "fork", turn.Resume)
	} else if turn.Resume != "" {
		argv = append(argv, "resume", turn.Resume)
	}
	return append(argv, turn.Prompt), []string{"SCRIPTED_KEY=scripted"}
}

func codexEvents(reply Reply, tokens Usage, newID func(string) string) ([]Object, Usage) {
	id := newID("resp")
	events := []Object{{"type": "response.created", "response": Object{"id": id}}}
	add := func(item Object) { events = append(events, Object{"type": "response.output_item.done", "item": item}) }
	if reply.Text != "" {
		add(Object{"type": "message", "id": newID("msg"), "role": "assistant", "content": []Object{{"type": "output_text", "text": reply.Text}}})
	}
	for _, call := range reply.Calls {
		item := Object{"type": "function_call", "call_id": newID("call"), "name": call.Name, "arguments": marshal(call.Args)}
		if call.Input != "" {
			item["type"], item["input"] = "custom_tool_call", call.Input
			delete(item, "arguments")
		}
		if call.Namespace != "" {
			item["namespace"] = call.Namespace
		}
		add(item)
	}
	tokens.CacheWrite = 0
	usage := Object{
		"input_tokens": tokens.Input, "output_tokens": tokens.Output, "total_tokens": tokens.Input + tokens.Output,
		"input_tokens_details": Object{"cached_tokens": tokens.CacheRead}, "output_tokens_details": Object{"reasoning_tokens": reasoningTokens},
	}
	return append(events, Object{"type": "response.completed", "response": Object{"id": id, "usage": usage}}), tokens
}
