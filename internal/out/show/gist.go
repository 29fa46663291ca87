package show

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// gistLine returns what a record says, as one line that is not escaped yet.
func gistLine(r *objects.Record) string {
	const longest = 100
	g := trail.GistOf(r)
	var parts []string
	switch g.Kind {
	case trail.Other, trail.Erased:
		if g.Text == "" || r.Encoding != "" {
			label, content := contentOf(r, false)
			g.Text, g.Data = label+string(text.Clip(content, 2*longest)), nil
		}
	case trail.Reply:
		if parts = []string{g.Name + ":"}; g.Text == "" {
			g.Text = usageText(g.Usage)
		}
	case trail.Command:
		parts, g.Data = []string{g.Name, "$"}, nil
	case trail.Edit, trail.Read, trail.Task, trail.Call:
		parts = append([]string{g.Name}, g.Paths...)
	case trail.Result:
		parts = []string{g.Outcome, exitText(g)}
	case trail.Change:
		parts = []string{g.Name + bracketed(g.Text)}
		g.Text = ""
	case trail.Gap:
		parts = []string{lostText(g.Gap) + ":"}
	case trail.Event:
		parts = []string{strings.TrimSpace(strings.TrimPrefix(g.Name, r.Type))}
	}
	said := strings.TrimRight(text.Clip(g.Text, 2*longest), "\r\n")
	parts = append(parts, said, string(text.Clip(g.Data, 2*longest)))
	return text.Shorten(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " "), longest)
}

func exitText(g trail.Gist) string {
	switch {
	case g.Signal != "":
		return "signal " + g.Signal
	case g.ExitCode != "" && g.ExitCode != "0":
		return "exit " + g.ExitCode
	}
	return ""
}

func lostText(gap shape.Gap) string {
	return text.Count(gap.Lost, "event was", "events were") + " not recorded"
}

// usageText leaves out the counts that are not known.
func usageText(u shape.Usage) string {
	var parts []string
	for i, count := range []*int64{u.InputTokens, u.CacheReadTokens, u.OutputTokens} {
		if count != nil && (*count > 0 || i != 1) {
			parts = append(parts, fmt.Sprint(*count, []string{" in", " of them cached", " out"}[i]))
		}
	}
	if parts == nil {
		return ""
	}
	return "tokens: " + strings.Join(parts, ", ")
}
