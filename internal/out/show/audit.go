package show

import (
	"fmt"
	"io"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/govern/audit"
	"github.com/dsmlog/dsm/verdict"
)

// Audit writes what an audit found.
func Audit(w io.Writer, p Palette, report *audit.Report) {
	printFindings := func(findings []verdict.Finding) {
		for _, f := range findings {
			Remark(w, p, "finding", f.Code+": "+f.Message)
		}
	}
	Headline(w, p, report.Headline())
	if len(report.Repositories) > 0 {
		rows := [][]string{{"REPOSITORY", "STATUS"}}
		for _, r := range report.Repositories {
			rows = append(rows, []string{r.Name, r.Status})
		}
		_ = Table(w, p, rows) // as with the other lines, the writer keeps the error
		fmt.Fprintln(w)
	}
	for _, s := range report.Shards {
		if s.Repository != "" && s.Status == audit.Compliant && len(s.Asked) == 0 {
			continue
		}
		Field(w, "repository", s.Repository)
		Field(w, "shard_id", s.ID)
		fmt.Fprintf(w, "total_entries: %d\nactions_checked: %d\nsessions_checked: %d\nunchecked: %d\ntruncations: %d\nlost: %d\nviolation_count: %d\n",
			s.Total, s.Actions, s.Sessions, s.Unchecked, s.Truncations, s.Lost, s.Count)
		if s.Withheld > 0 {
			fmt.Fprintf(w, "withheld: %d\n", s.Withheld)
		}
		for _, v := range s.Violations {
			if v.Outcome != "" {
				v.Detail += " (outcome: " + v.Outcome + ")"
			}
			Remark(w, p, "violation", violationText(s.ID, v))
		}
		for _, v := range s.Asked {
			Remark(w, p, "asked", violationText(s.ID, v))
		}
		printFindings(s.Findings)
		StatusField(w, p, "status", s.Status)
		fmt.Fprintln(w)
	}
	printFindings(report.Findings)
	if report.Waiting > 0 {
		Remark(w, p, "waiting", text.Count(report.Waiting, "event", "events")+" not yet on record; write what waits with: dsm flush")
	}
	Field(w, "shards_left_out", strings.Join(report.LeftOut, ", "))
	AuditPeriod(w, report.Period)
	Field(w, "trust", string(report.Trust))
	StatusField(w, p, "audit", report.Status)
	Field(w, "scope", report.Scope)
}

// AuditPeriod writes what an audit covered.
func AuditPeriod(w io.Writer, p audit.Period) {
	if !p.Since.IsZero() {
		Field(w, "since", Time(p.Since))
	}
	if p.AllowUnchecked {
		Field(w, "allow_unchecked", "true")
	}
}

// violationText names the rule once.
func violationText(shard string, v audit.Violation) string {
	return fmt.Sprintf("%s %s@%d %s: %s", v.Entry.Short(), shard, v.Seq, v.Rule, strings.TrimPrefix(v.Detail, v.Rule+" of "))
}
