package hook_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// story returns what a trail says was said and done, in the order of its times. Each
// line has its session's number, and a sub-agent's the tool that it is under.
func story(entries []kit.Entry) (lines []string) {
	timeOf := func(e kit.Entry) time.Time {
		asked, _ := time.Parse(time.RFC3339Nano, fmt.Sprint(e.Metadata["asked_at"]))
		return cmp.Or(asked, e.Time)
	}
	slices.SortStableFunc(entries, func(a, b kit.Entry) int { return timeOf(a).Compare(timeOf(b)) })
	tools, sessions := map[any]any{nil: ""}, []string{}
	for _, e := range entries {
		if e.Metadata["node"] != nil {
			tools[e.Metadata["node"]] = e.Content["action"]
		}
	}
	for _, e := range entries {
		if !slices.Contains(sessions, e.Session) {
			sessions = append(sessions, e.Session)
		}
		args, _ := e.Content["args"].(kit.Object)
		text := map[string]any{"prompt": e.Content["prompt"], "model_call": e.Content["text"], "intent": args["command"]}[e.Type]
		if text, _ := text.(string); strings.HasPrefix(text, "echo") || strings.HasSuffix(text, "!") {
			lines = append(lines, fmt.Sprintf("%d %v>%s", slices.Index(sessions, e.Session), tools[e.Metadata["parent"]], text))
		}
	}
	return lines
}

func TestTheWholeRunIsCountedOnceByHooksAndByImport(t *testing.T) {
	const secret = "ghp_" + "Ab3dEf6hIj9kLm2nOp5qRs8tUvWxYz012345"
	forEachAgent(t, func(t *testing.T, r *run) {
		a, calc := r.agent, r.Path("calc.py")
		delegate := a.Subagent("Help with it.", kit.Reply{Text: "Child here!", Calls: []kit.Call{a.Shell("echo child")}})
		replies := []kit.Reply{
			{Text: "I will look!", Calls: []kit.Call{a.Read(calc), a.Shell("echo one")}},
			{Text: "It has " + secret, Calls: []kit.Call{a.Edit(calc, "    return a - b", "    return a + b")}},
			{Calls: []kit.Call{a.Write(r.Path("new.txt"), "new\n\tindented\n")}},
			{Calls: []kit.Call{a.Shell("exit 3"), {Name: "nosuch", Args: kit.Object{}}}},
			{Calls: []kit.Call{delegate}},
		}
		if a == kit.Codex {
			replies = append(replies, kit.Calls(a.Shell(a.Await("task_complete")))...)
		}
		r.Run(a, kit.Turn{Prompt: "Mend it!", Replies: append(replies, kit.Reply{Text: "Mended!"})})
		session := r.count(t, "prompt", 1)[0].Session
		r.Run(a, kit.Turn{Resume: session, Prompt: "Go on!", Replies: []kit.Reply{{Text: "Again!", Calls: []kit.Call{a.Shell("echo two")}}}})
		want := []string{
			"0 >Mend it!", "0 >I will look!", "0 >echo one", "0 " + delegate.Name + ">Child here!", "0 " + delegate.Name + ">echo child",
			"0 >Mended!", "0 >Go on!", "0 >Again!", "0 >echo two",
		}
		if a != kit.Gemini { // it cannot fork, and keeps no record of a compaction's call
			r.Run(a, kit.Turn{Resume: session, Fork: true, Prompt: "Fork!", Replies: []kit.Reply{{Text: "Forked!", Calls: []kit.Call{a.Shell("echo three")}}}})
			want = append(want, "1 >Fork!", "1 >Forked!", "1 >echo three")
			compact := kit.Turn{Resume: session, Args: []string{"-c", "model_auto_compact_token_limit=50"}}
			if a == kit.Claude {
				wantCcusage(t, r.Project) // which does not count a compaction
				compact = kit.Turn{Resume: session, Prompt: "/compact"}
			}
			r.Run(a, compact)
			r.Run(a, kit.Turn{Resume: session, Fork: true, Prompt: "After!"})
			want = append(want, "2 >After!")
		}
		check := func(how string) {
			t.Helper()
			if got := r.Usage(); got != r.Served {
				t.Errorf("%s: the trail counts %+v, and the model %+v", how, got, r.Served)
			}
			if got := story(r.Entries()); !slices.Equal(got, want) {
				t.Errorf("%s: the trail tells\n%q, want\n%q", how, got, want)
			}
			if again := r.Sh("dsm import --agent " + a.Name + " 2>&1"); !strings.Contains(again, "\nadded: 0\n") || strings.Count(again, "\n") != 3 {
				t.Errorf("%s, and then an import: %s", how, again)
			}
			if stored := r.Sh("dsm verify; dsm orphans; dsm log --json"); strings.Contains(stored, secret) {
				t.Errorf("%s: the secret is stored", how)
			}
		}
		check("by hooks")
		actions, prompts := r.Actions(), len(r.OfType("prompt"))

		r.Sh("mv .dsm ~/hooked; dsm init; dsm import --agent " + a.Name)
		check("by import")
		r.ExpectActions(actions...)
		r.count(t, "prompt", prompts)
		changes := r.count(t, "file_change", 2)
		for i, diff := range []string{"-    return a - b\n+    return a + b\n", "+new\n+\tindented\n"} {
			if c := changes[i].Content; c["path"] != []string{"calc.py", "new.txt"}[i] || c["reported"] != true || !strings.HasSuffix(fmt.Sprint(c["diff"]), diff) {
				t.Errorf("the change is %v", c)
			}
		}

		r.Sh("rm -r .dsm; dsm init; find " + a.Transcripts + " -name '*.jsonl*' -printf '%T@ %p\n' | sort -rn | cut -d' ' -f2 | xargs -n1 dsm import")
		check("by imports of one file each, the newest first")
	})
}

func wantCcusage(t *testing.T, p *kit.Project) {
	program := filepath.Join(testenv.ToolsDir(t), "ccusage", "node_modules", "ccusage", "src", "cli.js")
	if _, err := os.Stat(program); err != nil {
		testenv.Missing(t, "ccusage")
	}
	var report struct {
		Totals struct{ InputTokens, OutputTokens, CacheReadTokens, CacheCreationTokens int }
	}
	out := p.Isolated(fmt.Sprintf("%q %q claude daily --json --offline", testenv.Tool(t, "node"), program), http.NotFoundHandler())
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil {
		t.Fatalf("ccusage: %v: %+v", err, out)
	}
	got, theirs := p.Usage(), report.Totals
	input := theirs.InputTokens + theirs.CacheReadTokens + theirs.CacheCreationTokens
	if want := (kit.Usage{Calls: got.Calls, Input: input, Output: theirs.OutputTokens, CacheRead: theirs.CacheReadTokens, CacheWrite: theirs.CacheCreationTokens}); got != want || input == 0 {
		t.Errorf("the trail counts %+v, and ccusage %+v", got, want)
	}
}
