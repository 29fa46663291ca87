package memory

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/text"
)

const limitations = `
## Trust Model / Limitations
- Verification shows that the records are the ones that were written. It cannot show that a statement is true, or that a conclusion follows.
- A confidence is the agent's own figure.
- Sources were looked for, but their shards were not verified.
- This text is no proof: anyone can edit it. The hint under Verification repeats the check.
- No outside witness or timestamp was consulted, so a rollback of the whole repository would not show here.
`

// Markdown returns what [Explanation.JSON] holds, as an audit report.
func (e *Explanation) Markdown() string { return e.contract().markdown() }

func (r *contract) markdown() string {
	m := &markdown{failing: map[string]bool{}}
	m.line("# Agent Memory Audit Report\n")
	for _, w := range r.Warnings {
		if w.Code == codeIntegrity {
			m.line("**Do not rely on this report: %s**\n", text.Markdown(strings.TrimSpace(w.Message)))
			for _, hash := range w.Hashes {
				m.failing[hash] = true
			}
		}
	}
	m.line("- Contract: %s\n- Status: %s", code(r.Schema), code(r.Status))
	m.line("\n## Query\n- Decision hash: %s\n- Shard: %s\n- Depth: %d", code(r.Query.Decision), code(r.Query.Shard), r.Query.Depth)
	if r.Error != nil {
		m.line("\n## Error\n- Error code: %s\n- Error message: %s", code(r.Error.Code), text.Markdown(r.Error.Message))
		return m.String() + limitations
	}
	m.line("\n## Decision")
	m.record(r.Decision)
	m.records("Supporting Facts", "Fact", r.Support.Facts)
	m.records("Hypotheses", "Hypothesis", r.Support.Hypotheses)
	m.records("Inferences", "Inference", r.Support.Inferences)
	if len(r.Support.Decisions) > 0 {
		m.records("Supporting Decisions", "Decision", r.Support.Decisions)
	}
	m.section("Source References", len(r.Sources))
	for _, s := range r.Sources {
		m.line("- %s %s -> %s", text.Markdown(string(s.OwnerKind)), code(s.OwnerHash), sourceText(s.SourceRef))
	}
	m.section("Warnings", len(r.Warnings))
	for _, w := range r.Warnings {
		m.warning(w)
	}
	v := r.Verification
	m.line("\n## Verification\n- Local status: %s\n- Verification hint: %s\n- Scope: %s", v.Status, code(v.Hint), text.Markdown(v.Scope))
	return m.String() + limitations
}

type markdown struct {
	strings.Builder
	failing map[string]bool
}

func (m *markdown) line(format string, args ...any) { fmt.Fprintf(m, format+"\n", args...) }

func (m *markdown) section(title string, items int) {
	if m.line("\n## %s", title); items == 0 {
		m.line("- None")
	}
}

func (m *markdown) records(title, noun string, records []Record) {
	m.section(title, len(records))
	for i, r := range records {
		if i > 0 {
			m.line("")
		}
		m.line("### %s %d", noun, i+1)
		m.record(r)
	}
}

func (m *markdown) record(r Record) {
	if m.failing[r.Hash] {
		m.line("- **Fails verification**")
	}
	m.line("- Statement:\n  ```text")
	// Zero-width spaces keep the statement from closing its fence. A long run of
	// backticks takes up to three rounds.
	statement := r.Statement
	for strings.Contains(statement, "```") {
		statement = strings.ReplaceAll(statement, "```", "`\u200b``")
	}
	for _, line := range statementLines(statement) {
		m.line("  %s", line)
	}
	m.line("  ```\n- Entry hash: %s", code(r.Hash))
	if r.Confidence == nil {
		m.line("- Confidence: not provided")
	} else {
		m.line("- Confidence: %s (the agent's own figure)", canon.Float(*r.Confidence))
	}
	sublist(m, "", "Depends on", r.DependsOn, code)
	sublist(m, "", "Source refs", r.SourceRefs, sourceText)
}

// statementLines splits at everything that some reader takes for a line break,
// and escapes the other control characters.
func statementLines(statement string) []string {
	statement = strings.Map(func(r rune) rune {
		if strings.ContainsRune("\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", r) {
			return '\n'
		}
		return r
	}, strings.ReplaceAll(statement, "\r\n", "\n"))
	return strings.Split(text.Text(strings.TrimSuffix(statement, "\n")), "\n")
}

func sublist[T any](m *markdown, indent, name string, items []T, text func(T) string) {
	if m.line("%s- %s:", indent, name); len(items) == 0 {
		m.line("%s  - none", indent)
	}
	for _, item := range items {
		m.line("%s  - %s", indent, text(item))
	}
}

func (m *markdown) warning(w Warning) {
	m.line("- %s: %s", code(w.Code), text.Markdown(w.Message))
	if w.Hash != "" {
		m.line("  - entry_hash: %s", code(w.Hash))
	}
	if w.Hashes != nil {
		sublist(m, "  ", "entry_hashes", w.Hashes, code)
	}
	if w.hasRef() {
		m.line("  - ref: %s", code(w.Ref))
	}
	if w.Shard != "" {
		m.line("  - shard: %s", code(w.Shard))
	}
}

func sourceText(s SourceRef) string { return "shard=" + code(s.Shard) + " entry_hash=" + code(s.Entry) }

// code returns text as a code span, in which a backtick is escaped as a control
// character would be, so that it cannot end the span.
func code(literal string) string {
	if literal == "" {
		return "not provided"
	}
	return "`" + strings.ReplaceAll(text.Line(literal), "`", `\u0060`) + "`"
}
