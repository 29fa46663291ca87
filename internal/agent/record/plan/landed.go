package plan

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// landed has the entries that operations made earlier, by their time in
// microseconds. An operation's time is its own and outlives an erasure, so the trail
// itself says whether a spooled event was delivered: no receipt can be out of step.
type landed map[int64][]landing

type landing struct {
	at            *Place
	kind, session string
	// agent is set if that agent signed it, and has a relayed operation in the plan.
	agent string
	// digest is nil if the entry is erased.
	digest *Digest
}

// findLanded looks up the operations that were tried, and the spooled entries that any links to.
func findLanded(s *store.Store, stages []view.Stage, ops []*Operation) (landed, error) {
	found, agents := landed{}, map[string]func(*objects.Record) bool{}
	for _, op := range ops {
		if op.Agent != "" {
			agents[op.Agent] = nil
		}
		if op.Tried {
			found[op.Time.UnixMicro()] = nil
		}
		for _, link := range op.Links {
			if link.Time != 0 {
				found[link.Time] = nil
			}
		}
	}
	if len(found) == 0 {
		return found, nil
	}
	for agent := range agents {
		isOwn, err := SignedBy(s, agent)
		if err != nil {
			return nil, err
		}
		agents[agent] = isOwn
	}
	times := slices.Sorted(maps.Keys(found))
	q := chain.Query{Since: time.UnixMicro(times[0]), Until: time.UnixMicro(times[len(times)-1])}
	for _, stage := range stages {
		for r, err := range s.Log(stage.Shard, q) {
			if Unreadable(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			if others, sought := found[r.Time.UnixMicro()]; sought {
				found[r.Time.UnixMicro()] = append(others, landingOf(r, agents))
			}
		}
	}
	return found, nil
}

// Unreadable reports old damage, or a shard that is new or pruned. None must cost the event.
func Unreadable(err error) bool {
	return errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) || errors.Is(err, view.ErrOvertaken)
}

func landingOf(r *objects.Record, agents map[string]func(*objects.Record) bool) landing {
	l := landing{at: &Place{ID: r.ID, Shard: r.Shard}, kind: r.Type, session: r.SessionID}
	for agent, isOwn := range agents {
		if isOwn(r) {
			l.agent = agent
		}
	}
	if !r.Erased {
		sum := recordDigest(r)
		l.digest = &sum
	}
	return l
}

// entry returns where an operation's entry is, or nil.
func (l landed) entry(op *Operation, e *Entry) *Place {
	for _, found := range l[op.Time.UnixMicro()] {
		if e != nil && found.agent == op.Agent && found.session == op.Session && found.kind == e.Composed().Type && (found.digest == nil || *found.digest == e.Digest()) {
			return found.at
		}
	}
	return nil
}

// named returns the entry that went to the spool under a name, or nil.
func (l landed) named(agent string, ref Ref) (erased *Place) {
	for _, found := range l[ref.Time] {
		if found.agent != agent {
			continue
		} else if found.digest == nil && erased == nil {
			erased = found.at
		} else if found.digest != nil && *found.digest == ref.Digest {
			return found.at
		}
	}
	return erased
}

// LookUp gives operations that were tried their call or else their entry, if that is in the trail.
func LookUp(s *store.Store, stages []view.Stage, ops []*Operation) {
	found, _ := findLanded(s, stages, ops) // then none is found
	for _, op := range ops {
		if at := found.entry(op, op.Intent); at != nil {
			op.Call = &Call{At: at}
		} else {
			op.Written = found.entry(op, op.Entry)
		}
	}
}
