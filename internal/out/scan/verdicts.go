package scan

import (
	"context"
	"encoding/json"
	"io"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/verdict"
)

// Verdict is a row of the table of verdicts. That on a journal stands for its place as a
// whole, and one with no shard is on a key that has no repository.
type Verdict struct {
	Shard      string            `json:"shard,omitempty"`
	CopyOf     string            `json:"copy_of,omitempty"`
	Status     verdict.Status    `json:"status"`
	Trust      verdict.Trust     `json:"trust,omitempty"`
	Entries    uint64            `json:"entries"`
	Verified   uint64            `json:"verified"`
	Erased     uint64            `json:"erased"`
	Withheld   uint64            `json:"withheld"`
	LostEvents uint64            `json:"lost_events"`
	Pruned     bool              `json:"pruned"`
	Findings   []verdict.Finding `json:"findings"`
	Notes      []verdict.Finding `json:"notes"`
}

// verdictOn gives a shard the status of its whole report, since that decides whether it is read.
func verdictOn(shard string, report *verdict.Report) Verdict {
	v := Verdict{Shard: shard, Status: report.Status, Trust: report.Trust, Findings: append([]verdict.Finding{}, report.AllFindings()...), Notes: []verdict.Finding{}}
	if shard == journal.Shard {
		v.Notes = append(v.Notes, report.Notes...)
	}
	for _, s := range report.AllShards() {
		if s.ID == shard {
			v.Entries, v.Verified, v.Erased, v.Withheld, v.LostEvents = s.Total, s.Verified, s.Erased, s.Withheld, s.LostEvents
			v.Pruned, v.Notes = s.Pruned || s.PrunedRest > 0, append(v.Notes, s.Notes...)
		}
	}
	return v
}

func placeVerdict(m *fleet.Member) Verdict {
	v := verdictOn(journal.Shard, m.Report)
	if v.CopyOf = m.CopyOf; m.Error != "" {
		v.Findings = append(v.Findings, verdict.Finding{Code: fleet.CodeUnread, Message: m.Error, Hint: m.Hint})
	}
	return v
}

func missingVerdict(key fleet.Key) Verdict {
	return Verdict{Status: verdict.Unpinned, Notes: []verdict.Finding{},
		Findings: []verdict.Finding{{Code: fleet.CodeMissing, Message: key.Absence()}}}
}

func (p *Part) writeVerdict(ctx context.Context, source verify.Source, w io.Writer) error {
	report, err := source.Verify(ctx, verify.Options{Shards: p.names(), Keys: p.Keys})
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(verdictOn(p.Shards[0].Name, report))
}
