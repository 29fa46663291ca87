package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// View is the lanes, verified and merged.
type View struct {
	// LeftOut says which lane entries no sound decision allows, and why.
	LeftOut []string
	// Suspect means that an agent with such an entry has not been revoked.
	Suspect bool

	s      *store.Store
	rules  *govern.Rules
	lanes  map[string][]*shared
	merges map[objects.ID]merge
	merged []*shared
}

// shared is an entry of a lane.
type shared struct {
	projection
	ID    objects.ID
	agent string
	place uint64
	// time never goes back within a lane, so that sorting by it keeps the lane's order.
	time time.Time
	// decision is nil unless it allows this very entry.
	decision *govern.Request
}

// Open reads merges, then lanes, then decisions: each names only what was written before it.
func Open(ctx context.Context, s *store.Store) (*View, error) {
	v := &View{s: s, lanes: map[string][]*shared{}, merges: map[objects.ID]merge{}}
	_, err := govern.Verified(ctx, s, []string{govern.MergeShard}, nil, func(entry *objects.Record) error {
		m := merge{time: entry.Time}
		err := govern.Decode(entry, &m)
		v.merges[entry.ID] = m
		return err
	})
	if err != nil {
		return nil, err
	}
	if v.rules, err = govern.Load(ctx, s); err != nil {
		return nil, err
	}
	var names []string
	for _, agent := range v.rules.Agents() {
		names = append(names, govern.LanePrefix+agent)
	}
	verdicts, err := govern.Verified(ctx, s, names, nil, v.take)
	if err = cmp.Or(err, v.checkMerges(verdicts)); err != nil {
		return nil, err
	}
	for _, agent := range v.rules.Agents() {
		before := len(v.LeftOut)
		if err := v.admit(ctx, agent); err != nil {
			return nil, err
		}
		v.Suspect = v.Suspect || len(v.LeftOut) > before && v.rules.MustBeActive(agent) == nil
	}
	slices.SortFunc(v.merged, func(a, b *shared) int {
		return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.agent, b.agent), cmp.Compare(a.place, b.place))
	})
	return v, nil
}

func (v *View) take(entry *objects.Record) error {
	item := &shared{ID: entry.ID, agent: strings.TrimPrefix(entry.Shard, govern.LanePrefix), place: entry.Seq, time: entry.Time}
	if entry.Type != projectionType || govern.Decode(entry, &item.projection) != nil {
		item.projection = projection{}
	}
	lane := v.lanes[item.agent]
	if n := len(lane); n > 0 && item.time.Before(lane[n-1].time) {
		item.time = lane[n-1].time
	}
	v.lanes[item.agent] = append(lane, item)
	return nil
}

func (v *View) checkMerges(verdicts map[string]*verdict.Shard) error {
	for id, m := range v.merges {
		if m.Hash != hashOfLanes(m.Lanes) {
			return fault.Damaged("merge %s does not match its own hash", id.Short())
		}
		for agent, mark := range m.Lanes {
			lane, shard := v.lanes[agent], verdicts[govern.LanePrefix+agent]
			holds := mark.Size > 0 && mark.Size <= uint64(len(lane)) && lane[mark.Size-1].ID == mark.Tip
			if !holds && (shard == nil || !govern.WasCut(shard.Cuts, mark, m.time)) {
				return fault.Damaged("the lane of %q was cut or rewritten: merge %s saw %d entries, ending with %s", agent, id.Short(), mark.Size, mark.Tip).
					WithHint("restore the lane from a mirror")
			}
		}
	}
	return nil
}

// admit lets in what the agent's decisions allow. One agent's forgery costs only its own lane.
func (v *View) admit(ctx context.Context, agent string) error {
	lane, wanted := v.lanes[agent], map[objects.ID]*govern.Request{}
	if len(lane) == 0 {
		return nil
	}
	for _, item := range lane {
		wanted[item.Decision] = nil
	}
	err := v.rules.Decisions(ctx, v.s, agent, func(d *govern.Decision) {
		if _, cited := wanted[d.ID]; cited && d.Verdict == govern.Allow {
			wanted[d.ID] = new(d.Request)
		}
	})
	if errors.Is(err, fault.ErrDamaged) {
		v.LeftOut = append(v.LeftOut, fmt.Sprintf("the lane of %q is left out: %v", agent, err))
		return nil
	}
	seen := map[objects.ID]bool{}
	for _, item := range lane {
		switch item.decision = wanted[item.Decision]; {
		case item.decision == nil || item.decision.Entry != item.Entry || item.decision.Shard != item.Shard:
			v.LeftOut = append(v.LeftOut, fmt.Sprintf("%s%s@%d is left out: no decision allows it", govern.LanePrefix, agent, item.place))
		case !seen[item.Entry]:
			v.merged, seen[item.Entry] = append(v.merged, item), true
		}
	}
	return err
}

// Filter narrows a view. The zero Filter keeps all.
type Filter struct {
	Agent        string
	Since, Until time.Time
	// After is the revision of a merge or of a lane's entry.
	After string
}

func (v *View) pick(f Filter) ([]*shared, error) {
	if f.Agent != "" && !slices.Contains(v.rules.Agents(), f.Agent) {
		return nil, v.rules.MustBeActive(f.Agent)
	}
	picked, err := v.after(f.After)
	return slices.DeleteFunc(picked, func(item *shared) bool {
		return f.Agent != "" && item.agent != f.Agent || item.time.Before(f.Since) || !f.Until.IsZero() && item.time.After(f.Until)
	}), err
}

// after goes by the lanes' sizes for a merge, so no late or backdated entry is missed.
func (v *View) after(rev string) ([]*shared, error) {
	all := slices.Clone(v.merged)
	if rev == "" {
		return all, nil
	}
	point, err := v.s.Resolve(rev)
	if err != nil {
		return nil, err
	}
	if m, isMerge := v.merges[point.ID]; isMerge {
		return slices.DeleteFunc(all, func(item *shared) bool { return item.place < m.Lanes[item.agent].Size }), nil
	}
	if i := slices.IndexFunc(all, func(item *shared) bool { return item.ID == point.ID }); i >= 0 {
		return all[i+1:], nil
	}
	return nil, fault.NotFound("%s is neither a merge nor an entry of the collective", point.ID.Short()).WithHint("list the entries with: dsm collective read")
}
