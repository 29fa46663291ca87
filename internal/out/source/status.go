package source

import (
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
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
	status := &Status{Gaps: map[string]record.Losses{}}
	s := r.Reader()
	// In a directory, which may have thousands of shards, the look at their ends finds the gaps too.
	atOnce := shard == "" && s != nil && (s.IsHome() || s.IsMirror())
	shards, err := status.look(r, atOnce)
	if err != nil {
		return nil, err
	}
	status.Shards = append([]view.ShardInfo{}, shards...)
	if shard != "" {
		status.Shards = slices.DeleteFunc(status.Shards, func(s view.ShardInfo) bool { return s.Name != shard })
		summary, err := index.Using(r).Summarize(ctx, shard, &status.doubts)
		if err != nil {
			return nil, err
		}
		status.Summary = &summary
	}
	if s != nil && !atOnce {
		if err := status.findGaps(s, shard != ""); err != nil {
			return nil, err
		}
	}
	if s != nil {
		identity, err := s.Identity()
		if err != nil {
			return nil, err
		}
		status.Dir, status.Origin, status.Signed = s.Dir(), identity.Origin, identity.Signed
		j, err := s.RecentJournal()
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
		if status.Findings, err = s.Recollect().Check(s.View, shards); err != nil {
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

// gapWindow is how many of a shard's last entries are searched for gaps.
const gapWindow = 4096

func (s *Status) look(r verify.Source, forGaps bool) ([]view.ShardInfo, error) {
	if !forGaps {
		return r.Shards()
	}
	glance, err := view.GlanceAt(r.Reader().View, view.Sought{Type: shape.TypeGap, Within: gapWindow})
	for _, shard := range glance.Shards {
		for _, gap := range glance.Found[shard.Name] {
			losses := s.Gaps[shard.Name]
			losses.From = shard.Entries - min(shard.Entries, gapWindow)
			losses.Add(gap)
			s.Gaps[shard.Name] = losses
		}
	}
	return glance.Shards, err
}

// findGaps reads whole shards, or else only the end of each.
func (s *Status) findGaps(r verify.Source, whole bool) error {
	if whole {
		r = index.Guided(r)
	}
	for _, shard := range s.Shards {
		if shard.Pruned || shard.Entries == 0 || objects.Reserved(shard.Name) {
			continue
		}
		var from uint64
		if !whole {
			from = shard.Entries - min(shard.Entries, gapWindow)
		}
		if losses, err := record.LossesOf(r, shard.Name, from); err != nil {
			return err
		} else if losses.Gaps > 0 {
			s.Gaps[shard.Name] = losses
		}
	}
	return nil
}
