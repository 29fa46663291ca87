package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

type statusCmd struct {
	Shard string `arg:"" optional:"" help:"Read this whole shard, and count its sessions, actions and outcomes."`
	JSON  bool   `help:"Print JSON."`
}

func (c *statusCmd) Help() string {
	return "Without SHARD, status looks only at the end of each shard, and exits 1 if it sees a problem there. It is not a verdict: verify is."
}

type repositoryStatus struct {
	Dir     string            `json:"directory,omitempty"`
	Origin  string            `json:"origin,omitempty"`
	Signed  bool              `json:"signed"`
	Mirror  *store.Mirror     `json:"mirror,omitempty"`
	Shards  []store.ShardInfo `json:"shards"`
	Summary *trail.Summary    `json:"summary,omitempty"`
	// Gaps is by shard, for those that have any.
	Gaps map[string]record.Losses `json:"gaps,omitempty"`
	// Findings are those about this user's mark, and a mirror's conflicts.
	Findings []verdict.Finding `json:"findings,omitempty"`
}

func (c *statusCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	shards, err := r.Shards()
	if err != nil {
		return err
	}
	status := repositoryStatus{Shards: append([]store.ShardInfo{}, shards...)}
	var doubts store.Doubts
	if c.Shard != "" {
		status.Shards = slices.DeleteFunc(status.Shards, func(s store.ShardInfo) bool { return s.Name != c.Shard })
		summary, err := trail.Summarize(e.Context(), r, c.Shard, doubts.Marked)
		if err != nil {
			return err
		}
		status.Summary = &summary
	}
	if s, ok := r.(*store.Store); ok {
		if err := status.findGaps(s, c.Shard != ""); err != nil {
			return err
		}
		identity, err := s.Identity()
		if err != nil {
			return err
		}
		status.Dir, status.Origin, status.Signed = s.Dir(), identity.Origin, identity.Signed
		if mirror, err := s.Mirror(); err == nil {
			status.Mirror = &mirror
		}
		if err := s.AddExtents(status.Shards); err != nil {
			return err
		}
		if status.Findings, err = s.CheckMark(); err != nil {
			return err
		}
		conflicts, err := s.Conflicts()
		if err != nil {
			return err
		}
		status.Findings = append(status.Findings, conflicts...)
	}
	if c.JSON {
		err = e.PrintJSON(status)
	} else {
		err = cmp.Or(status.print(e), printSummary(e, status.Summary))
		for _, f := range status.Findings {
			show.Field(e, "finding", show.FindingText(f))
		}
	}
	if err = cmp.Or(err, doubts.Err()); err == nil && (len(status.Findings) > 0 || slices.ContainsFunc(status.Shards, func(s store.ShardInfo) bool { return s.Problem != "" })) {
		e.Notef("hint: see what still stands with: dsm verify")
		return cli.ErrFailed
	}
	return err
}

// findGaps reads whole shards, or else only the end of each.
func (s *repositoryStatus) findGaps(r store.Reader, whole bool) error {
	const end = 4096
	s.Gaps = map[string]record.Losses{}
	for _, shard := range s.Shards {
		if shard.Pruned || shard.Entries == 0 || objects.Reserved(shard.Name) {
			continue
		}
		var from uint64
		if !whole && shard.Entries > end {
			from = shard.Entries - end
		}
		if losses, err := record.LossesOf(r, shard.Name, from); err != nil {
			return err
		} else if losses.Gaps > 0 {
			s.Gaps[shard.Name] = losses
		}
	}
	return nil
}

func (s *repositoryStatus) print(e *env) error {
	if s.Dir != "" {
		signing := "signed"
		if !s.Signed {
			signing = "unsigned"
		}
		if s.Mirror != nil {
			signing += ", a mirror of " + text.Line(cmp.Or(s.Mirror.Origin, "what is pushed to it"))
		}
		e.Printf("Repository %s (%s, %s)\n\n", text.Line(s.Dir), text.Line(s.Origin), signing)
	}
	if len(s.Shards) == 0 && s.Summary == nil {
		e.Printf("No shards yet. `dsm append SHARD CONTENT` starts one.\n")
		return nil
	}
	rows := [][]string{{"SHARD", "ENTRIES", "TIP", "LAST ENTRY", "SIZE", "PIN"}}
	anchored := slices.ContainsFunc(s.Shards, func(shard store.ShardInfo) bool { return shard.Checkpointed > 0 })
	if anchored {
		rows[0] = append(rows[0], "CHECKPOINTED", "WITNESSED", "TIMESTAMPED")
	}
	for _, shard := range s.Shards {
		row := []string{
			shard.Name, strconv.FormatUint(shard.Entries, 10), show.ShortID(shard.Tip),
			show.Time(shard.Last), show.Size(shard.Bytes), string(shard.PinStatus),
		}
		if anchored {
			row = append(row, strconv.FormatUint(shard.Checkpointed, 10), reachText(shard.Witnessed), reachText(shard.Timestamped))
		}
		rows = append(rows, row)
	}
	err := show.Table(e, rows)
	if slices.ContainsFunc(s.Shards, func(shard store.ShardInfo) bool { return shard.Witnessed != nil || shard.Timestamped != nil }) {
		show.Field(e, "note", unbelievedNote)
	}
	for _, shard := range s.Shards {
		if shard.Truncations > 0 {
			show.Field(e, "note", fmt.Sprintf("%s has %s on record", shard.Name, text.Count(shard.Truncations, "truncation", "truncations")))
		}
		if l := s.Gaps[shard.Name]; l.Gaps > 0 {
			note := fmt.Sprintf("%s lost %s in %s", shard.Name, text.Count(l.Lost, "event", "events"), text.Count(l.Gaps, "gap", "gaps"))
			if l.From > 0 {
				note += fmt.Sprintf(" among its last %d entries", shard.Entries-l.From)
			}
			show.Field(e, "note", note+"; see when with: dsm log "+shard.Name+" --type gap")
		}
		if shard.Lifecycle != "" {
			show.Field(e, "note", shard.Name+" is "+show.LifecycleText(shard.Lifecycle, shard.Pruned))
		}
		if shard.Pending != "" {
			show.Field(e, "pending", shard.Name+": "+shard.Pending)
		}
		if shard.Problem != "" {
			show.Field(e, "problem", shard.Name+": "+shard.Problem)
		}
	}
	return err
}

func printSummary(e *env, s *trail.Summary) error {
	if s == nil {
		return nil
	}
	e.Printf("\nsessions: %d\nactions: %d\nfailures: %d\ndenied: %d\norphans: %d\n", s.Sessions, s.Actions, s.Failures, s.Denied, s.Orphans)
	e.Printf("cancelled: %d\npaused: %d\nunknown: %d\n", s.Cancelled, s.Paused, s.Unknown)
	if s.Unverified > 0 {
		e.Printf("unverified: %d\n", s.Unverified)
	}
	if len(s.TopActions) == 0 {
		return nil
	}
	e.Printf("\n")
	rows := [][]string{{"ACTION", "COUNT", "FAILURES"}}
	for _, a := range s.TopActions {
		rows = append(rows, []string{a.Action, strconv.FormatUint(a.Count, 10), strconv.FormatUint(a.Failures, 10)})
	}
	return show.Table(e, rows)
}

func reachText(x *verdict.Extent) string {
	if x == nil {
		return "0"
	}
	return strconv.FormatUint(x.Entries, 10)
}
