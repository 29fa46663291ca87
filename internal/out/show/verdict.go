package show

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/verdict"
)

// Verdict writes a report as lines of "key: value": the headline, a block
// for each shard, then one for the whole.
func Verdict(w io.Writer, p Palette, report *verdict.Report) error {
	return (&verdictText{colours: p}).write(w, report)
}

// fewShards have blocks that fit a screen.
const fewShards = 3

// BriefVerdict is [Verdict] with a line for each of many shards, and a block only for those that fail.
func BriefVerdict(w io.Writer, p Palette, report *verdict.Report) error {
	return (&verdictText{colours: p, brief: len(report.Shards) > fewShards}).write(w, report)
}

func (t *verdictText) write(w io.Writer, report *verdict.Report) error {
	buffer := bufio.NewWriter(w)
	t.w = buffer
	t.report(report)
	return buffer.Flush()
}

type verdictText struct {
	w       io.Writer
	colours Palette
	brief   bool
	hints   []string // each is given once, at the end
}

// Headline prints the line with which every verdict starts.
func Headline(w io.Writer, p Palette, h verdict.Headline) {
	paint := p.Alarm
	if h.Passed {
		paint = p.Green
	}
	h.Status, h.Extent = paint(text.Line(h.Status)), text.Line(h.Extent)
	fmt.Fprintf(w, "verdict: %s\n\n", h)
}

func (t *verdictText) report(r *verdict.Report) {
	Headline(t.w, t.colours, r.Headline())
	if t.brief {
		t.table(r.Shards)
	}
	for _, shard := range r.Shards {
		if !t.brief || failsByItself(shard) {
			t.shard(shard)
		}
	}
	switch {
	case r.Journal == nil || slices.Contains(r.Shards, r.Journal):
	case r.Journal.Status != verdict.OK:
		t.shard(r.Journal)
	default:
		t.cuts("journal_", r.Journal.Cuts)
		t.findings("note", r.Journal.Notes)
	}
	t.findings("finding", r.Findings)
	t.findings("note", r.Notes)
	for _, answer := range cmp.Or(r.Witnesses, new(verdict.Witnesses)).Answers {
		Field(t.w, "witness", witnessText(answer))
	}
	if r.Bundle != nil {
		t.bundle(r.Bundle)
	}
	for _, hold := range r.Holds {
		Field(t.w, "hold", holdText(hold))
	}
	Field(t.w, "repository", r.Repository)
	Field(t.w, "machine", r.Machine)
	Field(t.w, "newest_entry", Time(r.Last))
	if r.Trust == verdict.TrustRepository && !slices.Contains(r.Unchecked, verdict.Signer) {
		Field(t.w, "trust", "repository (it is the one that this user wrote at this path)")
	} else {
		Field(t.w, "trust", TrustText(r.Trust))
	}
	Field(t.w, "scope", r.Scope)
	t.advise()
}

func (t *verdictText) hint(hint string) {
	if hint != "" && !slices.Contains(t.hints, hint) {
		t.hints = append(t.hints, hint)
	}
}

func (t *verdictText) advise() {
	for _, hint := range t.hints {
		Remark(t.w, t.colours, "next", hint)
	}
}

// failsByItself is false of a shard that only shares in what the journal's block says.
func failsByItself(s *verdict.Shard) bool {
	return slices.ContainsFunc(s.Findings, func(f verdict.Finding) bool {
		return s.ID == journal.Shard || f.Code != "journal_failed" && f.Code != "untrusted_key"
	})
}

func (t *verdictText) table(shards []*verdict.Shard) {
	rows := [][]string{{"SHARD", "STATUS", "ENTRIES", "VERIFIED", "WITNESSED", "TIMESTAMPED", "REMARKS"}}
	reach := func(x *verdict.Extent) string {
		if x == nil {
			return ""
		} else if x.Trust != verdict.TrustPinned {
			return text.Number(x.Entries) + ", on the repository's word"
		}
		return text.Number(x.Entries)
	}
	for _, s := range shards {
		rows = append(rows, []string{
			s.ID, string(s.Status), text.Number(s.Total), text.Number(s.Verified), reach(s.Witnessed), reach(s.Timestamped), strings.Join(shardRemarks(s), "; "),
		})
		if len(s.Notes)+s.Truncations > 0 && s.Status == verdict.OK {
			t.hint("for what a remark means, run: dsm verify --shard SHARD")
		}
	}
	_ = Table(t.w, t.colours, withoutEmptyColumns(rows)) // the buffer keeps the error
	fmt.Fprintln(t.w)
}

// shardRemarks name all that a shard's block would tell of, beyond its size and signers.
func shardRemarks(s *verdict.Shard) (remarks []string) {
	if s.Lifecycle != "" {
		remarks = append(remarks, s.Lifecycle)
	}
	for _, count := range []struct {
		n         uint64
		one, many string
	}{
		{s.Erased, "erased", "erased"}, {s.Withheld, "withheld", "withheld"},
		{uint64(s.Truncations), "truncation", "truncations"}, {s.LostEvents, "event lost", "events lost"},
	} {
		if count.n > 0 {
			remarks = append(remarks, text.Count(count.n, count.one, count.many))
		}
	}
	for _, note := range s.Notes {
		if !slices.Contains(remarks, note.Code) {
			remarks = append(remarks, note.Code)
		}
	}
	return remarks
}

func holdText(h verdict.Hold) string {
	what := "shard " + h.Shard
	if h.Shard == "" {
		what = "session " + h.Session
	}
	return fmt.Sprintf("%s, on %s since %s: %s", h.Name, what, Time(h.Since), h.Reason)
}

func (t *verdictText) shard(s *verdict.Shard) {
	fmt.Fprintf(t.w, "shard_id: %s\ntotal_entries: %d\nverified: %d\ntampered: %d\nchain_breaks: %d\nstatus: %s\n",
		t.colours.Cyan(text.Line(s.ID)), s.Total, s.Verified, s.Tampered, s.ChainBreaks, t.colours.Status(string(s.Status)))
	Field(t.w, "pin_status", string(s.PinStatus))
	for _, signer := range s.Signers {
		Field(t.w, "signer", signer)
	}
	if s.Lifecycle != "" {
		Field(t.w, "lifecycle", LifecycleText(s.Lifecycle, s.Pruned))
	}
	if s.Erased > 0 {
		fmt.Fprintf(t.w, "erased: %d\n", s.Erased)
	}
	if s.Withheld > 0 {
		fmt.Fprintf(t.w, "withheld: %d\n", s.Withheld)
	}
	if s.Attachments > 0 {
		fmt.Fprintf(t.w, "attachments: %d\n", s.Attachments)
	}
	if s.LostEvents > 0 {
		fmt.Fprintf(t.w, "lost_events: %d\n", s.LostEvents)
	}
	if s.Unanchored > 0 {
		fmt.Fprintf(t.w, "unanchored_entries: %d\n", s.Unanchored)
	}
	Field(t.w, "witnessed", outsideText(s.Witnessed, "repository"))
	Field(t.w, "timestamped", outsideText(s.Timestamped, "repository"))
	if s.Truncations > 0 {
		fmt.Fprintf(t.w, "truncations: %d\n", s.Truncations)
	}
	t.cuts("", s.Cuts)
	t.findings("finding", s.Findings)
	t.findings("note", s.Notes)
	if s.Status != verdict.OK {
		Field(t.w, "standing", RangesText(s.Standing))
	}
	fmt.Fprintln(t.w)
}

func (t *verdictText) cuts(prefix string, cuts []verdict.Cut) {
	for _, cut := range cuts {
		name := "truncation"
		if cut.Pending {
			name = "pending_truncation"
		}
		what := fmt.Sprintf("from %d to %d entries", cut.OldSize, cut.NewSize)
		if cut.OldSize < cut.NewSize { // the shard had grown again since the loss
			what = fmt.Sprintf("from %d entries to a fork of %d", cut.OldSize, cut.NewSize)
		}
		Field(t.w, prefix+name, fmt.Sprintf("%s at %s: %s", what, Time(cut.Time), cut.Reason))
	}
}

func (t *verdictText) bundle(b *verdict.Bundle) {
	Field(t.w, "bundle_signer", b.Signer)
	Field(t.w, "bundle_created", Time(b.Created))
	Field(t.w, "bodies_of_session", b.Session)
	Field(t.w, "bodies_since", Time(b.Since))
	Field(t.w, "bodies_until", Time(b.Until))
	Field(t.w, "shards_left_out", strings.Join(b.LeftOut, ", "))
}

func (t *verdictText) findings(name string, list []verdict.Finding) {
	for _, f := range list {
		Remark(t.w, t.colours, name, FindingText(f))
		t.hint(f.Hint)
	}
}

// FindingText returns "code: message (seq 4, file, line 9)".
func FindingText(f verdict.Finding) string {
	var place []string
	if f.Seq != nil {
		place = append(place, fmt.Sprintf("seq %d", *f.Seq))
	}
	if f.File != "" {
		place = append(place, f.File)
	}
	if f.Line != 0 {
		place = append(place, fmt.Sprintf("line %d", f.Line))
	}
	text := f.Code + ": " + f.Message
	if len(place) > 0 {
		text += " (" + strings.Join(place, ", ") + ")"
	}
	return text
}

// RangesText returns "seq 1-4, 9".
func RangesText(ranges []verdict.Range) string {
	const listed = 20
	if len(ranges) == 0 {
		return "no entry"
	}
	var parts []string
	for _, r := range ranges[:min(len(ranges), listed)] {
		if r.First == r.Last {
			parts = append(parts, fmt.Sprint(r.First))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", r.First, r.Last))
		}
	}
	if len(ranges) > listed {
		parts = append(parts, fmt.Sprintf("and %d more runs, which --json lists", len(ranges)-listed))
	}
	return "seq " + strings.Join(parts, ", ")
}

// TrustText says on whose word the signers were taken.
func TrustText(trust verdict.Trust) string {
	switch trust {
	case verdict.TrustPinned:
		return "pinned (signers were checked against the key you gave)"
	case verdict.TrustRepository:
		return "repository (the signer was taken from the repository; pass --key to check it)"
	case verdict.TrustUnsigned:
		return "unsigned (whoever can write the files can rewrite the chain)"
	}
	return string(trust)
}

func witnessText(a verdict.WitnessAnswer) string {
	if a.Outcome == verdict.WitnessUnavailable {
		return fmt.Sprintf("%s: %s (%s)", a.Witness, a.Outcome, a.Message)
	}
	return fmt.Sprintf("%s: %s at checkpoint %d", a.Witness, a.Outcome, a.Checkpoint)
}

// outsideText returns "3 entries as of TIME (NAME)", or "" for no extent.
func outsideText(x *verdict.Extent, source string) string {
	if x == nil {
		return ""
	}
	by := strings.Join(x.By, ", ")
	if x.Trust != verdict.TrustPinned {
		by += ", on the " + source + "'s word"
	}
	return fmt.Sprintf("%s as of %s (%s)", text.Count(x.Entries, "entry", "entries"), Time(x.Time), by)
}

// LifecycleText returns "sealed", or "sealed and pruned".
func LifecycleText(lifecycle string, pruned bool) string {
	if pruned {
		return lifecycle + " and pruned"
	}
	return lifecycle
}
