package trail

import (
	"cmp"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/objects"
)

// The coding agents' own payloads are tested where those run, in the package hook.
func TestGists(t *testing.T) {
	const hooked = `{"hook":{}}`
	for _, c := range []struct {
		entry, metadata string
		kind            Kind
		// want is the outcome or name, paths, text, diff, exit code and data that are not empty.
		want string
	}{
		{`intent {"action":"deploy","args":{"argv":["sh","-c","a b"],"cwd":"/"}}`, "", Command, "deploy|sh -c 'a b'"},
		{`intent {"action":"Bash","args":{"command":"ls","dangerouslyDisableSandbox":true}}`, hooked, Command, `Bash|ls|{"dangerouslyDisableSandbox":true}`},
		{`intent {"action":"Bash","args":{"command":"ls"}}`, `{"mcp":{}}`, Call, `Bash|{"command":"ls"}`},
		{`intent {"action":"Bash","args":{"misspelt":1}}`, hooked, Call, `Bash|{"misspelt":1}`},
		{`intent {"action":"MultiEdit","args":{"file_path":"f","edits":[{"old_string":"a","new_string":"b"},{"old_string":"c"}]}}`, hooked, Edit, "MultiEdit|f|-a\n+b\n@@\n-c\n"},
		{`intent {"action":"send","args":{"role":"admin","content":"hi"}}`, "", Call, `send|{"role":"admin","content":"hi"}`},
		{`intent {"action":"model:m","args":{"messages":[[{"type":"human","content":"old"},{"type":"tool","content":"new"}]]}}`, "", Call, "model:m|new"},
		{`intent [1]`, "", Other, "intent|[1]"},
		{`result {"outcome":"ok","result":{"generations":[[{"text":"hello","message":{}}]],"llm_output":null}}`, "", Result, "ok|hello"},
		{`result {"outcome":"ok","result":{"content":[{"type":"text","text":"see"},{"type":"image","data":"AAAA","mimeType":"image/png"}]}}`, "", Result, "ok|see\n[image/png]"},
		{`result {"outcome":"ok","result":{"content":"a page","id":7}}`, "", Result, `ok|{"content":"a page","id":7}`},
		{`result {"outcome":"tool_error","result":{"exit_code":2,"stdout":"a","stderr":"b"}}`, "", Result, "tool_error|a\nb|2"},
		{`result {"outcome":"tool_error","result":{"type":"KeyError","message":"k"}}`, "", Result, "tool_error|KeyError: k"},
		{`result {"outcome":"tool_error","result":"Exit code 3\nboom"}`, hooked, Result, "tool_error|boom|3"},
		{`result {"outcome":"ok","result":"Exit code 3"}`, hooked, Result, "ok|Exit code 3"},
		{`result "no object"`, "", Result, "unknown|no object"},
		{`prompt {"text":"unforeseen"}`, "", Prompt, `prompt|{"text":"unforeseen"}`},
		{`run_start {"input":{"messages":[["user","Where is it?"]]}}`, "", Event, "run_start|Where is it?"},
		{`run_start {"name":"desk","input":{"order":7}}`, "", Event, `run_start desk|{"input":{"order":7}}`},
		{`run_end {"error":{"message":"no"}}`, "", Event, `run_end|{"error":{"message":"no"}}`},
		{`run_end [1]`, "", Other, "run_end|[1]"},
		{`task_completed {"task_name":"serve","output":{"raw":"done","summary":"…"}}`, "", Event, "task_completed serve|done"},
		{`flow_started {"flow_name":"Desk","inputs":{}}`, "", Event, "flow_started Desk"},
		{`model_input {"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Go"}]}`, "", Event, "model_input|system: Be brief.\nuser: Go"},
		{`file_change {"path":"b","from":"a","before":"1","after":"2","unattributed":"other","no_diff":"why"}`, "", Change,
			"renamed a to b|b|no diff: why\na person or another session may have done this"},
	} {
		kind, content, _ := strings.Cut(c.entry, " ")
		g := GistOf(&objects.Record{Entry: objects.Entry{Type: kind}, Body: objects.Body{Content: []byte(content), Metadata: []byte(c.metadata)}})
		if got := strings.Join(nonEmpty(cmp.Or(g.Outcome, g.Name), strings.Join(g.Paths, " "), g.Text, g.Diff, g.ExitCode, string(g.Data)), "|"); got != c.want || g.Kind != c.kind {
			t.Errorf("%s is of kind %d and says %q", c.entry, g.Kind, got)
		}
	}
}
