package rule

import (
	"regexp"
	"strings"
	"testing"
)

func proxied(server string) string { return `{"mcp":{"server":"` + server + `","command":"c0"}}` }

func byGemini(server, tool string) string {
	return `{"hook":{"mcp_context":{"server_name":"` + server + `","tool_name":"` + tool + `"}}}`
}

func TestRulesNameAToolWhateverTheRecorder(t *testing.T) {
	// Each of stops and allows lists those of the patterns that have that effect.
	patterns := strings.Fields("drop DROP *op old-drop Read mcp__db__drop mcp__db__* mcp__web__drop mcp__*__drop mcp__* mcp__db__old_drop")
	const dbDrop = "mcp__db__drop mcp__db__* mcp__*__drop mcp__*"
	for _, c := range []struct{ name, metadata, stops, allows string }{
		{"mcp__db__drop", "", "drop DROP *op " + dbDrop, "*op " + dbDrop},
		{"mcp_db_drop", "", "drop DROP *op " + dbDrop, "*op " + dbDrop},
		{"mcp_db_d...", byGemini("db", "drop"), "drop DROP *op " + dbDrop, dbDrop},
		{"drop", proxied("db"), "drop DROP *op " + dbDrop, "drop *op " + dbDrop},
		{"drop", proxied("web"), "drop DROP *op mcp__web__drop mcp__*__drop mcp__*", "drop *op mcp__web__drop mcp__*__drop mcp__*"},
		{"MCP:drop", "", "drop DROP *op mcp__db__drop mcp__db__* mcp__web__drop mcp__*__drop mcp__*", "*op mcp__*__drop mcp__*"},
		{"drop", "", "drop DROP *op", "drop *op"},
		{"mcp__web__Read", "", "Read mcp__*", "mcp__*"},
		{"MCP:Read", "", "Read mcp__db__* mcp__*", "mcp__*"},
		{"Read", "", "Read", "Read"},
		{"mcp__web__dropped", "", "mcp__*", "mcp__*"},
		{"mcp_db_old_drop", byGemini("db", "old.drop"), "*op old-drop mcp__db__* mcp__* mcp__db__old_drop", "*op mcp__db__* mcp__*"},
		// It is db's old_drop, or db_old's drop.
		{"mcp_db_old_drop", "", "drop DROP *op old-drop mcp__db__* mcp__*__drop mcp__* mcp__db__old_drop", "*op"},
	} {
		a := ActionOf(c.name, nil, []byte(c.metadata))
		var stops, allows []string
		for _, pattern := range patterns {
			if a.stoppedBy([]string{pattern}) {
				stops = append(stops, pattern)
			}
			if a.allowedBy([]string{pattern}) {
				allows = append(allows, pattern)
			}
		}
		if stops, allows := strings.Join(stops, " "), strings.Join(allows, " "); stops != c.stops || allows != c.allows {
			t.Errorf("%s %s is stopped by %q and allowed by %q", c.name, c.metadata, stops, allows)
		}
	}
}

func FuzzMatches(f *testing.F) {
	for _, seed := range [][2]string{{"a*a", "a"}, {"*", ""}, {"mcp__*__read", "mcp__fs/x__read"}, {"a*b*b", "abb"}, {"[a]?", "[a]?"}, {"ab", "abc"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		oracle, err := regexp.Compile(`(?s)\A` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `\z`)
		if err != nil || strings.ContainsRune(pattern, '\ufffd') {
			t.Skip()
		}
		if got := Matches([]string{pattern}, name); got != oracle.MatchString(name) {
			t.Errorf("Matches(%q, %q) = %v", pattern, name, got)
		}
	})
}
