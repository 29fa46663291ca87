package source

import (
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Status is what a look at the end of each shard shows. It is no verdict.
type Status struct {
	Dir     string               `json:"directory,omitempty"`
	Origin  string               `json:"origin,omitempty"`
	Signed  bool                 `json:"signed"`
	Mirror  *view.MirrorSettings `json:"mirror,omitempty"`
	Shards  []view.ShardInfo     `json:"shards"`
	Summary *trail.Summary       `json:"summary,omitempty"`
	// Gaps is by shard, for those that have any.
	Gaps map[string]record.Losses `json:"gaps,omitempty"`
	// Holds and Retention are those in force.
	Holds     []journal.Held      `json:"holds,omitempty"`
	Retention []journal.Retention `json:"retention,omitempty"`
	// Findings are those about this user's mark, and a mirror's conflicts.
	Findings []verdict.Finding `json:"findings,omitempty"`

	doubts view.Doubts
}

// StatusOf describes every shard, or reads all of the one named and sums it up.
func StatusOf(ctx context.Context, r verify.Source, shard string) (*Status, error) {
	shards, err := r.Shards()
	if err != nil {
		return nil, err
	}
	status := &Status{Shards: append([]view.ShardInfo{}, shards...)}
	if shard != "" {
		status.Shards = slices.DeleteFunc(status.Shards, func(s view.ShardInfo) bool { return s.Name != shard })
		summary, err := trail.Summarize(ctx, r, shard, status.doubts.Marked)
		if err != nil {
			return nil, err
		}
		status.Summary = &summary
	}
	if s := r.Reader(); s != nil {
		if err := status.findGaps(s, shard != ""); err != nil {
			return nil, err
		}
		identity, err := s.Identity()
		if err != nil {
			return nil, err
		}
		status.Dir, status.Origin, status.Signed = s.Dir(), identity.Origin, identity.Signed
		j, err := s.FullJournal()
		if err != nil {
			return nil, err
		}
		status.Holds, status.Retention = j.Holds, j.Retention
		if mirror, err := s.MirrorSettings(); err == nil {
			status.Mirror = &mirror
		}
		if err := s.AddExtents(status.Shards); err != nil {
			return nil, err
		}
		if status.Findings, err = s.CheckMark(); err != nil {
			return nil, err
		}
		conflicts, err := s.Conflicts()
		if err != nil {
			return nil, err
		}
		status.Findings = append(status.Findings, conflicts...)
	}
	return status, nil
}

// Sound reports whether no problem was seen. The error is that of an entry which is not verified.
func (s *Status) Sound() (bool, error) {
	return len(s.Findings) == 0 && !slices.ContainsFunc(s.Shards, func(s view.ShardInfo) bool { return s.Problem != "" }), s.doubts.Err()
}

// findGaps reads whole shards, or else only the end of each.
func (s *Status) findGaps(r verify.Source, whole bool) error {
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
