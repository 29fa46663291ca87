package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/agenttest"
)

// differsByRun matches IDs, times and durations.
var differsByRun = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{12}\b|\d{4}-\d\d-\d\dT[\d:]{8}Z|after [\d.]+m?s`)

// TestReadmeShowsARealSession types the README's console block, with the real Claude Code,
// and expects its output. A line of "…" stands for any lines.
func TestReadmeShowsARealSession(t *testing.T) {
	t.Parallel()
	pages := manual(t)
	readme := pages[slices.IndexFunc(pages, func(p *page) bool { return p.name() == "README" })]
	var console strings.Builder
	for _, line := range readme.lines {
		if line.fence == "console" {
			console.WriteString("\n" + line.text)
		}
	}
	steps := strings.Split(console.String(), "\n$ ")[1:]
	if len(steps) == 0 {
		t.Fatal("the README shows no session")
	}

	p := agenttest.NewProject(t)
	p.WriteFile("test_calc.py", "from calc import add\n\nassert add(2, 3) == 5\nprint('passed')\n")
	p.Sh("git add -A; git commit -qm test")
	for _, step := range steps {
		command, shown, _ := strings.Cut(step, "\n")
		if prompt, ok := strings.CutPrefix(command, "claude -p "); ok {
			p.Run(agenttest.Claude, agenttest.Turn{Prompt: p.Sh("echo " + prompt), Replies: []agenttest.Reply{
				{Calls: []agenttest.Call{agenttest.Claude.Shell("sed -i 's/a - b/a + b/' calc.py && python3 -B test_calc.py")}},
				{Text: "add() subtracted. Now it adds, and the test passes."},
			}})
			continue
		}
		got := p.Sh(command)
		if shown == "" {
			continue
		}
		pattern := regexp.QuoteMeta(differsByRun.ReplaceAllString(shown, "X"))
		pattern = "^" + strings.NewReplacer("\n…", `(?:\n.*)*`, "…\n", `(?:.*\n)*`).Replace(pattern) + "$"
		if !regexp.MustCompile(pattern).MatchString(differsByRun.ReplaceAllString(got, "X")) {
			t.Errorf("%s prints\n%s\nand the README shows\n%s", command, got, shown)
		}
	}
}
