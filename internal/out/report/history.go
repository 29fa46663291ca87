package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// maxRows bounds a table. The page says how many rows it leaves out.
const maxRows = 1000

// history is what the trail says of itself: its keys, and what it has lost.
type history struct {
	state *journal.State
	// stuck means that a record of the journal could not be applied, nor any after it.
	stuck    bool
	erasures []loss
	gaps     []loss
	// gapCount and missed count all gaps, and the events that they admit to.
	gapCount, missed int
}

// loss is a row of the table of what is not in the record.
type loss struct {
	Kind, Shard  string
	Time         time.Time
	What, Reason string
	// seq is that of the entry that tells of it.
	seq uint64
	// entries are those of an erasure.
	entries []verdict.Range
}

func (h *history) addJournal(r *objects.Record) {
	if h.stuck = h.stuck || r.Seq != h.state.At.Size || h.state.Apply(r) != nil; h.stuck || r.Type != new(journal.Erasure).Type() {
		return
	}
	record, _ := journal.Decode(r) // Apply has
	if erasure, ok := record.(*journal.Erasure); ok {
		h.erasures = append(h.erasures, loss{"Erasure", erasure.Shard, r.Time, "The content of " + ranges(erasure.Entries), text.Shorten(erasure.Reason, maxText), r.Seq, erasure.Entries})
	}
}

func (h *history) addGap(r *objects.Record) {
	row := loss{"Gap", r.Shard, r.Time, fmt.Sprintf("A recorder missed events before entry %d. The details are not here", r.Seq), "", r.Seq, nil}
	var gap shape.Gap
	if json.Unmarshal(r.Content, &gap) == nil && gap.Lost > 0 {
		h.missed += gap.Lost
		row.What = fmt.Sprintf("A recorder missed %s, %s", count(gap.Lost, "event", "events"), period(gap.First, gap.Last))
		row.Reason = strings.Clone(text.Shorten(strings.Join(gap.Reasons, "; "), maxText))
	}
	if h.gapCount++; len(h.gaps) < maxRows {
		h.gaps = append(h.gaps, row)
	}
}

// losses returns every truncation and erasure of the verified shards, and the gaps.
func (h *history) losses(v *verdict.Report, e *exposure) []loss {
	rows := slices.Clone(h.gaps)
	for _, shard := range v.AllShards() {
		for _, cut := range shard.Cuts {
			what := fmt.Sprintf("Cut from %s to %s", number(cut.OldSize), count(cut.NewSize, "entry", "entries"))
			if cut.Pending {
				what += " (not finished)"
			}
			row := loss{Kind: "Truncation", Shard: shard.ID, Time: cut.Time, What: what, Reason: notShown}
			if e.explainsCut(cut) {
				row.Reason = text.Shorten(cut.Reason, maxText)
			}
			rows = append(rows, row)
		}
	}
	for _, row := range h.erasures {
		if v.Journal.Stands(row.seq) && slices.ContainsFunc(v.Shards, func(s *verdict.Shard) bool { return s.ID == row.Shard }) {
			if !e.explainsErasure(row.Shard, row.entries) {
				row.Reason = notShown
			}
			rows = append(rows, row)
		}
	}
	for i := range rows {
		if !e.names(rows[i].Shard) {
			rows[i].Shard, rows[i].Reason = "Another", notShown
		}
	}
	slices.SortStableFunc(rows, func(a, b loss) int { return a.Time.Compare(b.Time) })
	return rows
}

// ranges returns "entry 4" or "entries 4–7, 9".
func ranges(list []verdict.Range) string {
	const shown = 12
	if len(list) == 1 && list[0].First == list[0].Last {
		return fmt.Sprintf("entry %d", list[0].First)
	}
	var parts []string
	var more uint64
	for i, r := range list {
		switch {
		case i >= shown:
			more += r.Last - r.First + 1
		case r.First == r.Last:
			parts = append(parts, fmt.Sprint(r.First))
		default:
			parts = append(parts, fmt.Sprintf("%d–%d", r.First, r.Last))
		}
	}
	if more > 0 {
		return fmt.Sprintf("entries %s and %s more", strings.Join(parts, ", "), number(more))
	}
	return "entries " + strings.Join(parts, ", ")
}
