// Package rule reads a policy and is the one evaluator of what it says of a call. Enforcement,
// review, audit and "policy test" all ask it, so a change here changes the meaning of stored decisions.
package rule

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// A rule names a tool of one MCP server as mcp__SERVER__TOOL, whatever the recorder.
const (
	toolPrefix    = "mcp__"
	toolSeparator = "__"
)

// Tool is a tool of an MCP server. The zero Tool stands for any other action.
type Tool struct {
	// Server is empty if the recorder does not say.
	Server string `json:"server,omitempty"`
	Name   string `json:"name"`
	// Ambiguous means that the action's name also splits in other ways.
	Ambiguous bool `json:"ambiguous,omitzero"`
}

// Action is what a rule on actions sees.
type Action struct {
	// Name is as the recorder gave it.
	Name string
	Tool Tool
	// Program is the base name of a command that was run under another name.
	Program string
}

// ActionOf finds out from an intent which MCP tool it calls or program it runs, if any.
func ActionOf(name string, args, metadata []byte) Action {
	a := Action{Name: name}
	if program := programOf(args, metadata); program != name {
		a.Program = program
	}
	gemini := jsonx.Member(jsonx.Member(metadata, "hook"), "mcp_context")
	if proxy := jsonx.Member(metadata, "mcp"); proxy != nil {
		a.Tool = Tool{Server: jsonx.Text(proxy, "server"), Name: name}
	} else if tool := jsonx.Text(gemini, "tool_name"); tool != "" {
		a.Tool = Tool{Server: jsonx.Text(gemini, "server_name"), Name: tool}
	} else if tools := spelledTools(name); len(tools) > 0 {
		a.Tool = tools[0]
		a.Tool.Ambiguous = len(tools) > 1
	}
	return a
}

// programOf knows a command by the arguments that "dsm run" records. Those of a
// hook's or a proxy's tool mean what the tool likes.
func programOf(args, metadata []byte) string {
	if jsonx.Member(metadata, "hook") != nil || jsonx.Member(metadata, "mcp") != nil {
		return ""
	}
	var argv []json.RawMessage
	if list := jsonx.Member(args, "argv"); list == nil || jsonx.Member(args, "cwd") == nil || json.Unmarshal(list, &argv) != nil || len(argv) == 0 {
		return ""
	}
	program, _ := jsonx.String(argv[0])
	return program[strings.LastIndexAny(program, `/\`)+1:]
}

// names returns the action under each name that the rules must allow, so that a
// label lifts no denial.
func (a Action) names() []Action {
	if a.Program == "" {
		return []Action{a}
	}
	return []Action{{Name: a.Name, Tool: a.Tool}, {Name: a.Program}}
}

// spelledTools returns each tool that a coding agent's name for one could mean.
func spelledTools(name string) (tools []Tool) {
	// maxSplits is more than a name has that fits a decision. It keeps an audit linear.
	const maxSplits = 256
	if tool, cursor := strings.CutPrefix(name, "MCP:"); cursor && tool != "" {
		return []Tool{{Name: tool}}
	}
	separator := toolSeparator // Claude Code and Codex
	rest, found := strings.CutPrefix(name, toolPrefix)
	if !found {
		separator = "_" // Gemini CLI
		rest, found = strings.CutPrefix(name, "mcp_")
	}
	for at := 1; found && at < len(rest)-len(separator) && len(tools) < maxSplits; at++ {
		if tool, splits := strings.CutPrefix(rest[at:], separator); splits {
			tools = append(tools, Tool{Server: rest[:at], Name: tool})
		}
	}
	return tools
}

// stoppedBy reports whether the action is on a list of what is forbidden or held.
// A tool's bare name stops it on every server. In doubt about which tool it is, or
// whose, the rule holds.
func (a Action) stoppedBy(patterns []string) bool {
	if stops(patterns, a.Name) || a.Program != "" && stops(patterns, a.Program) {
		return true
	}
	if a.Tool.Name == "" {
		return false
	}
	tools := []Tool{a.Tool}
	if a.Tool.Ambiguous {
		tools = spelledTools(a.Name)
	}
	return slices.ContainsFunc(tools, func(t Tool) bool {
		t.Server, t.Name = fold(t.Server), fold(t.Name)
		return slices.ContainsFunc(patterns, func(pattern string) bool { return t.stoppedBy(fold(pattern)) })
	})
}

func (t Tool) stoppedBy(pattern string) bool {
	rest, qualified := strings.CutPrefix(pattern, toolPrefix)
	switch {
	case !qualified:
		return fits(pattern, t.Name)
	case t.Server != "":
		return fits(pattern, t.Qualified())
	}
	tools := spelledTools(pattern)
	return len(tools) == 0 && strings.HasSuffix(rest, "*") ||
		slices.ContainsFunc(tools, func(named Tool) bool { return fits(named.Name, t.Name) })
}

// Qualified returns the name by which a rule means this server's tool alone.
func (t Tool) Qualified() string { return toolPrefix + t.Server + toolSeparator + t.Name }

// fold drops what agents do not keep of a name: they turn punctuation into _.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '*' || 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r > 0x7f {
			return r
		}
		return '_'
	}, strings.ToLower(name))
}

// allowedBy reports whether the action passes an allow-list, which may be absent.
// A tool's bare name does not do: a server's Read is not the agent's own.
func (a Action) allowedBy(patterns []string) bool {
	return (Allows(patterns, a.Name) || a.Tool.namedIn(patterns)) && (a.Program == "" || Allows(patterns, a.Program))
}

// namedIn reports whether a pattern surely names the tool with its server.
func (t Tool) namedIn(patterns []string) bool {
	return t.Name != "" && !t.Ambiguous && slices.ContainsFunc(patterns, func(pattern string) bool {
		return strings.HasPrefix(pattern, toolPrefix) && fits(pattern, t.Qualified())
	})
}

// Remark returns what to add to a refusal that the action's name may not explain.
func (a Action) Remark() string {
	switch {
	case a.Program != "":
		return fmt.Sprintf("; it runs the program %.256q", a.Program)
	case a.Tool.Name != "" && a.Tool.Server == "":
		return "; its MCP server is not known, so it could be any"
	}
	return ""
}

// Allows reports whether a name passes an allow-list, which may be absent.
func Allows(patterns []string, name string) bool { return patterns == nil || Matches(patterns, name) }

// stops reports whether a name is on a list of what is forbidden or held. Case does
// not count: an owner who writes bash means Bash too, and some systems run RM as rm.
func stops(patterns []string, name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(patterns, func(pattern string) bool { return fits(strings.ToLower(pattern), name) })
}

// Matches reports whether a name fits one of the patterns.
func Matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return fits(pattern, name) })
}

// fits reports whether a name fits a pattern, in which * is any text. Unlike
// path.Match it gives no meaning to /, ?, [ or \, which tools' names hold.
func fits(pattern, name string) bool {
	head, pattern, more := strings.Cut(pattern, "*")
	rest, found := strings.CutPrefix(name, head)
	if !more {
		return found && rest == ""
	}
	for found {
		if head, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(rest, head)
		}
		_, rest, found = strings.Cut(rest, head)
	}
	return false
}
