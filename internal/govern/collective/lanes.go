// Package collective shares admitted entries between agents. Each agent has a
// lane of its own, so none waits for another, and readers merge the lanes.
//
// A lane holds only pointers. Their text is read from the entries they name, so
// an agent cannot share other words than those admitted, and an erasure reaches
// the collective too.
package collective

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	projectionType = "projection"
	mergeType      = "merge"
)

type projection struct {
	Shard    string     `json:"shard"`
	Seq      uint64     `json:"seq"`
	Entry    objects.ID `json:"entry"`
	Decision objects.ID `json:"decision"`
}

// Push admits entries and projects those that are allowed into their agents'
// lanes, each once. report gets a zero projection for the others.
func Push(ctx context.Context, s *store.Store, revs []string, report func(d *govern.Decision, projection objects.ID) error) error {
	return govern.Admit(ctx, s, revs, func(entry *objects.Record, d *govern.Decision) (err error) {
		var id objects.ID
		if d.Verdict == govern.Allow {
			if id, err = project(s, entry, d); err != nil {
				return err
			}
		}
		return report(d, id)
	})
}

func project(s *store.Store, entry *objects.Record, d *govern.Decision) (existing objects.ID, err error) {
	lane := govern.LanePrefix + d.Agent
	ids, err := s.TransactReserved(lane, false, func(*keys.Private) ([]store.Event, error) {
		for earlier, err := range s.Log(lane, chain.Query{Since: d.Time, Grep: entry.ID.String()}) {
			if err == nil {
				existing = earlier.ID
			}
			if !errors.Is(err, fault.ErrNotFound) {
				return nil, err
			}
		}
		body, err := store.Marshal(projection{entry.Shard, entry.Seq, entry.ID, d.ID}, nil)
		return []store.Event{{Type: projectionType, Source: d.Agent, SessionID: entry.SessionID, Links: []objects.ID{entry.ID, d.ID}, Body: body}}, err
	})
	if len(ids) > 0 {
		return ids[0], err
	}
	return existing, err
}

type merge struct {
	Lanes map[string]journal.Mark `json:"lanes"`
	Hash  objects.ID              `json:"merge_hash"`

	time time.Time
}

func hashOfLanes(lanes map[string]journal.Mark) objects.ID {
	var text []byte
	for _, agent := range slices.Sorted(maps.Keys(lanes)) {
		text = fmt.Appendf(text, "%s %d %s\n", agent, lanes[agent].Size, lanes[agent].Tip)
	}
	return objects.Sum(text)
}

// Merge verifies the lanes and records their tips, after which no agent can
// take back or change what it has shared without that showing.
func Merge(ctx context.Context, s *store.Store) (objects.ID, error) {
	ids, err := s.TransactReserved(govern.MergeShard, false, func(*keys.Private) ([]store.Event, error) {
		v, err := Open(ctx, s)
		if err != nil {
			return nil, err
		}
		lanes := map[string]journal.Mark{}
		for agent, lane := range v.lanes {
			lanes[agent] = journal.Mark{Size: uint64(len(lane)), Tip: lane[len(lane)-1].ID}
		}
		if len(lanes) == 0 {
			return nil, fault.NotFound("no agent has shared anything").WithHint("share an entry with: dsm collective push REV")
		}
		body, err := store.Marshal(merge{Lanes: lanes, Hash: hashOfLanes(lanes)}, nil)
		return []store.Event{{Type: mergeType, Body: body}}, err
	})
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}
