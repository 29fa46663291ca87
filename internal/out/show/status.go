package show

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/verdict"
)

// Status writes a table of the shards, what is to be said of them, and the summary if there is one.
func Status(w io.Writer, p Palette, s *source.Status) error {
	err := cmp.Or(shards(w, p, s), summary(w, p, s.Summary))
	for _, h := range s.Holds {
		held := "the session " + cmp.Or(h.Sessions...)
		if h.Shard != "" {
			held = h.Shard
		}
		Remark(w, p, "hold", fmt.Sprintf("%s keeps %s since %s: %s", h.Name, held, Time(h.Since), h.Reason))
	}
	for _, rule := range s.Retention {
		Remark(w, p, "retention", fmt.Sprintf("%s: least age %s, greatest %s", rule.Shard, Age(rule.Min), Age(rule.Max)))
	}
	for _, f := range s.Findings {
		Remark(w, p, "finding", FindingText(f))
	}
	return err
}

func shards(w io.Writer, p Palette, s *source.Status) error {
	if s.Dir != "" {
		signing := "signed"
		if !s.Signed {
			signing = "unsigned"
		}
		if s.Mirror != nil {
			signing += ", a mirror of " + text.Line(cmp.Or(s.Mirror.Origin, "what is pushed to it"))
		}
		fmt.Fprintf(w, "Repository %s (%s, %s)\n\n", text.Line(s.Dir), text.Line(s.Origin), signing)
	}
	if len(s.Shards) == 0 && s.Summary == nil {
		fmt.Fprintf(w, "No shards yet. `dsm append SHARD CONTENT` starts one.\n")
		return nil
	}
	rows := [][]string{{"SHARD", "ENTRIES", "TIP", "LAST ENTRY", "SIZE", "PIN"}}
	anchored := slices.ContainsFunc(s.Shards, func(shard view.ShardInfo) bool { return shard.Checkpointed > 0 })
	if anchored {
		rows[0] = append(rows[0], "CHECKPOINTED", "WITNESSED", "TIMESTAMPED")
	}
	for _, shard := range s.Shards {
		row := []string{
			shard.Name, strconv.FormatUint(shard.Entries, 10), ShortID(shard.Tip),
			Time(shard.Last), Size(shard.Bytes), string(shard.PinStatus),
		}
		if anchored {
			row = append(row, strconv.FormatUint(shard.Checkpointed, 10), reachText(shard.Witnessed), reachText(shard.Timestamped))
		}
		rows = append(rows, row)
	}
	err := Table(w, p, rows)
	if slices.ContainsFunc(s.Shards, func(shard view.ShardInfo) bool { return shard.Witnessed != nil || shard.Timestamped != nil }) {
		Remark(w, p, "note", Unbelieved)
	}
	for _, shard := range s.Shards {
		if shard.Truncations > 0 {
			Remark(w, p, "note", fmt.Sprintf("%s has %s on record", shard.Name, text.Count(shard.Truncations, "truncation", "truncations")))
		}
		if l := s.Gaps[shard.Name]; l.Gaps > 0 {
			note := fmt.Sprintf("%s lost %s in %s", shard.Name, text.Count(l.Lost, "event", "events"), text.Count(l.Gaps, "gap", "gaps"))
			if l.From > 0 {
				note += fmt.Sprintf(" among its last %d entries", shard.Entries-l.From)
			}
			Remark(w, p, "note", note+"; see when with: dsm log "+shard.Name+" --type gap")
		}
		if shard.Lifecycle != "" {
			Remark(w, p, "note", shard.Name+" is "+LifecycleText(shard.Lifecycle, shard.Pruned))
		}
		if shard.Pending != "" {
			Remark(w, p, "pending", shard.Name+": "+shard.Pending)
		}
		if shard.Problem != "" {
			Remark(w, p, "problem", shard.Name+": "+shard.Problem)
		}
	}
	return err
}

func summary(w io.Writer, p Palette, s *trail.Summary) error {
	if s == nil {
		return nil
	}
	fmt.Fprintf(w, "\nsessions: %d\nactions: %d\nfailures: %d\ndenied: %d\norphans: %d\n", s.Sessions, s.Actions, s.Failures, s.Denied, s.Orphans)
	fmt.Fprintf(w, "cancelled: %d\npaused: %d\nunknown: %d\n", s.Cancelled, s.Paused, s.Unknown)
	if s.Withheld > 0 {
		fmt.Fprintf(w, "withheld: %d\n", s.Withheld)
	}
	if s.Unverified > 0 {
		fmt.Fprintf(w, "unverified: %d\n", s.Unverified)
	}
	if len(s.TopActions) == 0 {
		return nil
	}
	fmt.Fprintf(w, "\n")
	rows := [][]string{{"ACTION", "COUNT", "FAILURES"}}
	for _, a := range s.TopActions {
		rows = append(rows, []string{a.Action, strconv.FormatUint(a.Count, 10), strconv.FormatUint(a.Failures, 10)})
	}
	return Table(w, p, rows)
}

func reachText(x *verdict.Extent) string {
	if x == nil {
		return "0"
	}
	return strconv.FormatUint(x.Entries, 10)
}

// Unbelieved goes with any listing of witnesses or timestamps.
const Unbelieved = "witnesses and timestamps are on the repository's word; check them with: dsm anchor verify --policy FILE --roots FILE"
