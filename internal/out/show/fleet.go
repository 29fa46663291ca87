package show

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/verdict"
)

// Fleet writes the headline, a line for each place, and then why any fails.
func Fleet(w io.Writer, p Palette, v *fleet.Verdict) error {
	buffer := bufio.NewWriter(w)
	Headline(buffer, p, v.Headline())
	rows := [][]string{{"REPOSITORY", "MACHINE", "STATUS", "ENTRIES", "NEWEST", "REMARKS"}}
	for _, m := range v.Repositories {
		var entries uint64
		for _, shard := range m.Shards {
			entries += shard.Total
		}
		rows = append(rows, []string{m.Repository, m.Machine, string(m.Status), text.Number(entries), Time(m.Last), strings.Join(placeRemarks(m), "; ")})
	}
	if err := Table(buffer, p, withoutEmptyColumns(rows)); err != nil {
		return err
	}
	if v.Status != verdict.OK {
		fmt.Fprintln(buffer)
		FleetFailures(buffer, p, v)
	}
	return buffer.Flush()
}

func placeRemarks(m *fleet.Member) (remarks []string) {
	if m.CopyOf != "" {
		remarks = append(remarks, "copy of "+m.CopyOf)
	}
	var sum verdict.Shard
	for _, shard := range m.AllShards() {
		sum.Erased, sum.Withheld, sum.Truncations = sum.Erased+shard.Erased, sum.Withheld+shard.Withheld, sum.Truncations+shard.Truncations
		sum.Notes = append(sum.Notes, shard.Notes...)
	}
	sum.LostEvents, sum.Notes = m.LostEvents, append(sum.Notes, m.Notes...)
	if remarks = append(remarks, shardRemarks(&sum)...); len(m.Holds) > 0 {
		remarks = append(remarks, text.Count(len(m.Holds), "hold", "holds"))
	}
	return append(remarks, m.Witnesses.Remarks()...)
}

// FleetFailures writes lines that each name a place or a machine, and say what is wrong with it.
func FleetFailures(w io.Writer, p Palette, v *fleet.Verdict) {
	t := &verdictText{w: w, colours: p}
	for _, m := range v.Repositories {
		given := len(t.hints)
		if m.Error != "" {
			Remark(w, p, "error", placeName(m.Report)+": "+m.Error)
			t.hint(m.Hint)
		}
		t.failures(m.Report)
		for _, hint := range t.hints[given:] { // under the first place that it is for
			Remark(w, p, "next", hint)
		}
	}
	for _, key := range v.Missing {
		Remark(w, p, "missing", key.Absence())
	}
}

// Failures is [FleetFailures] for one place.
func Failures(w io.Writer, p Palette, report *verdict.Report) {
	t := &verdictText{w: w, colours: p}
	t.failures(report)
	t.advise()
}

func (t *verdictText) failures(r *verdict.Report) {
	const listed = 5
	var lines []string
	add := func(prefix string, findings []verdict.Finding) {
		for _, f := range findings {
			if f.Code == "journal_failed" { // which the journal's own findings say
				continue
			}
			if f.Code == "untrusted_key" { // which every shard has
				prefix = ""
			}
			if line := prefix + FindingText(f); len(lines) <= listed && !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	add("", r.Findings)
	for _, f := range r.Findings {
		t.hint(f.Hint)
	}
	for _, shard := range r.AllShards() {
		if add("shard "+shard.ID+": ", shard.Findings); shard.Status == verdict.Flagged { // perhaps by what only the other copies show
			for _, f := range shard.Findings {
				t.hint(f.Hint)
			}
		} else if shard.Status != verdict.OK {
			t.hint("for all that is wrong with a repository, and its remedy, run dsm verify on it alone")
		}
	}
	if len(lines) > listed {
		lines[listed] = "and more"
	}
	for _, line := range lines {
		Remark(t.w, t.colours, "finding", placeName(r)+": "+line)
	}
}

func placeName(r *verdict.Report) string {
	if r.Machine == "" {
		return r.Repository
	}
	return r.Repository + " (" + r.Machine + ")"
}
