package agenttest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Gemini is Gemini CLI.
var Gemini = &Agent{
	Name:        "gemini",
	Transcripts: "~/.gemini/tmp",
	Shell:       func(command string) Call { return Call{Name: "run_shell_command", Args: Object{"command": command}} },
	Background: func(command string) Call {
		return Call{Name: "run_shell_command", Args: Object{"command": command, "is_background": true}}
	},
	Read: func(path string) Call { return Call{Name: "read_file", Args: Object{"file_path": path}} },
	Write: func(path, content string) Call {
		return Call{Name: "write_file", Args: Object{"file_path": path, "content": content}}
	},
	Edit: func(path, old, replacement string) Call {
		return Call{Name: "replace", Args: Object{"file_path": path, "old_string": old, "new_string": replacement, "instruction": "Replace it."}}
	},
	MCP: func(server, tool string, args Object) Call {
		return Call{Name: "mcp_" + server + "_" + tool, Args: args}
	},
	Subagent: func(prompt string, replies ...Reply) Call {
		replies = append(replies, Calls(Call{Name: "complete_task", Args: Object{"result": Object{"response": "Done."}}})...)
		return Call{Name: "invoke_agent", Args: Object{"agent_name": "generalist", "prompt": prompt}, child: &script{prompt, replies}}
	},
	prepare: prepareGemini,
	answers: func(path string) bool { return strings.HasSuffix(path, ":streamGenerateContent") },
	events:  geminiEvents,
}

func prepareGemini(p *Project, turn Turn) (argv, env []string) {
	file, settings, servers := filepath.Join(p.Home, ".gemini", "settings.json"), Object{}, Object{}
	if text, err := os.ReadFile(file); err == nil { // it may hold a global hook
		storetest.Check(p.t, json.Unmarshal(text, &settings))
	}
	for name, server := range turn.Servers {
		servers[name] = Object{"command": server[0], "args": server[1:]}
	}
	settings["mcpServers"], settings["privacy"] = servers, Object{"usageStatisticsEnabled": false}
	settings["security"] = Object{"auth": Object{"selectedType": "gemini-api-key"}}
	p.WriteFile(file, marshal(settings))

	var rules strings.Builder
	for _, program := range turn.Forbid {
		fmt.Fprintf(&rules, "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = %q\ndecision = \"deny\"\npriority = 900\n", program)
	}
	p.WriteFile(filepath.Join(p.Home, ".gemini", "policies", "test.toml"), rules.String())

	argv = []string{testenv.Tool(p.t, "node"), p.program("@google/gemini-cli/bundle/gemini.js"), "-p", turn.Prompt, "-m", "gemini-2.5-pro", "--yolo"}
	if turn.Resume != "" {
		argv = append(argv, "--resume", turn.Resume)
	}
	env = []string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=scripted", "GEMINI_CLI_NO_RELAUNCH=true", "TMPDIR=" + p.Home}
	if !turn.Untrusted {
		env = append(env, "GEMINI_CLI_TRUST_WORKSPACE=true")
	}
	return argv, env
}

func geminiEvents(reply Reply, tokens Usage, _ func(string) string) ([]Object, Usage) {
	var parts []Object
	if reply.Text != "" {
		parts = append(parts, Object{"text": reply.Text})
	}
	for _, call := range reply.Calls {
		parts = append(parts, Object{"functionCall": Object{"name": call.Name, "args": call.Args}})
	}
	tokens.CacheWrite = 0
	return []Object{{
		"candidates": []Object{{"content": Object{"role": "model", "parts": parts}, "finishReason": "STOP"}},
		"usageMetadata": Object{
			"promptTokenCount": tokens.Input, "cachedContentTokenCount": tokens.CacheRead, "totalTokenCount": tokens.Input + tokens.Output,
			"candidatesTokenCount": tokens.Output - reasoningTokens, "thoughtsTokenCount": reasoningTokens,
		},
	}}, tokens
}
