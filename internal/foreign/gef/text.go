package gef

import (
	"bufio"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/verdict"
)

// Verdict returns VALID or INVALID.
func (r *Report) Verdict() string {
	if r.Valid {
		return "VALID"
	}
	return "INVALID"
}

// Headline sums the report up.
func (r *Report) Headline() verdict.Headline {
	h := verdict.Headline{Status: r.Verdict(), Passed: r.Valid, Extent: fmt.Sprintf("%d of %d records verified", r.Verified, r.OriginalCount)}
	if !r.KeyPinned {
		h.Unchecked = append(h.Unchecked, verdict.Signer)
	}
	if r.Valid && r.KnownHeadSequence == nil { // only a kept head shows a cut tail
		h.Unchecked = append(h.Unchecked, "end of ledger")
	}
	return h
}

// Compact returns GuardClaw's one-line form of the report.
func (r *Report) Compact() string {
	return fmt.Sprintf("%-8s  %-30s  %10d entries  %d violations  %.3fs  %d/sec",
		r.Verdict(), text.Line(filepath.Base(r.Ledger)), r.Total, r.ViolationCount, r.Seconds, r.Rate)
}

// WriteText writes the report as "key: value" lines, all but the verdict.
func (r *Report) WriteText(w *bufio.Writer) {
	line := func(key, format string, args ...any) {
		fmt.Fprintf(w, "%s: %s\n", key, text.Line(fmt.Sprintf(format, args...)))
	}
	line("ledger", "%s", r.Ledger)
	if r.Dialect != "" {
		line("format", "GEF %s, dialect %s", version, r.Dialect)
	}
	line("total_entries", "%d", r.OriginalCount)
	if r.Valid || r.Verified == 0 {
		line("verified", "%d", r.Verified)
	} else {
		line("verified", "%d (the good prefix, with head %s)", r.Verified, *r.BoundaryHash)
	}
	for _, signer := range r.Signers {
		line("signer", "%s", signer)
	}
	if r.Valid {
		line("chain_head", "%s (sequence %d)", *r.HeadHash, *r.HeadSequence)
	}
	if r.Filter != nil {
		line("filter", "%s keeps %d of %d records below; all were checked", *r.Filter, r.Total, r.OriginalCount)
	}
	if r.FirstTimestamp != nil {
		line("agents", "%s", strings.Join(r.Agents, ", "))
		line("record_types", "%s", r.typeCounts())
		line("period", "%s to %s", *r.FirstTimestamp, *r.LastTimestamp)
	}
	for _, w := range r.Warnings {
		line("warning", "line %d: %s: %s", w.Line, w.Type, w.Detail)
	}
	if more := r.WarningCount - uint64(len(r.Warnings)); more > 0 {
		line("warning", "%d more are not listed", more)
	}
	for _, v := range r.Violations {
		line("violation", "%s", v)
	}
	if more := r.ViolationCount - uint64(len(r.Violations)); more > 0 {
		line("violation", "%d more are not listed", more)
	}
	if r.Valid {
		for _, limit := range r.Scope {
			line("scope", "%s", limit)
		}
	}
}

func (s *Summary) typeCounts() string {
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(s.Types)) {
		counts = append(counts, fmt.Sprintf("%s %d", kind, s.Types[kind]))
	}
	return strings.Join(counts, ", ")
}

func (v Violation) String() string {
	if v.Line == nil {
		return v.Type + ": " + v.Detail
	}
	return fmt.Sprintf("line %d: %s: %s", *v.Line, v.Type, v.Detail)
}
