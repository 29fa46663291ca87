package store

import (
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// ErrOvertaken is in the error of a read that an admin's act got in the way of. It
// has no class, since it says nothing of the evidence.
var ErrOvertaken = errors.New("while it was read; run it again")

// prunedShard is the cause of the error for a shard of which only the tombstone is left.
type prunedShard string

func (p prunedShard) Error() string {
	return fmt.Sprintf("shard %q was pruned: only its tombstone is here", string(p))
}

func overtakenBy(act, shard string) error {
	return fmt.Errorf("shard %q was %s %w", shard, act, ErrOvertaken)
}

// overtaken fails if the journal, as last read, has removed entries since the read began.
func (g *grounds) overtaken() error {
	switch {
	case g.shard.Truncations != g.atStart.Truncations:
		return overtakenBy("truncated", g.shard.Name)
	case g.shard.Pruned && (!g.atStart.Pruned || g.s.isPruned(g.shard.Name)):
		return overtakenBy("pruned", g.shard.Name)
	}
	return nil
}

// explain returns what a reader should make of damage that it has met.
func (g *grounds) explain(damage error) error {
	if !errors.Is(damage, fault.ErrDamaged) {
		return damage
	}
	if _, err := g.refresh(); err != nil {
		return err
	}
	if err := g.overtaken(); err != nil {
		return err
	}
	return damage
}

// Watcher serves a reader that goes over shards more than once.
type Watcher []*grounds

// Watch notes how some shards stand now.
func (s *View) Watch(shards ...string) (w Watcher, err error) {
	known, err := s.provenJournal()
	if err != nil {
		return nil, err
	}
	for _, shard := range shards {
		w = append(w, s.checking(known, scope{shard: shard}).grounds)
	}
	return w, nil
}

// Explain returns the damage, unless a truncation or a prune since [View.Watch] accounts for it.
func (w Watcher) Explain(damage error) error {
	for _, g := range w {
		damage = g.explain(damage)
	}
	return damage
}

// Listed rewords an error from a shard that was at hand a moment ago: if that is
// pruned now, the prune has overtaken the reader.
func Listed(err error) error {
	if shard, pruned := errors.AsType[prunedShard](err); pruned {
		return overtakenBy("pruned", string(shard))
	}
	return err
}

// PrunedShards returns the shards that a search of all passes over, wholly or in part.
func (s *View) PrunedShards() (names []string, err error) {
	known, err := s.provenJournal()
	if err != nil {
		return nil, err
	}
	for _, name := range known.Shards() {
		gone, err := s.prunedAway(known.Shard(name))
		part, partErr := s.keptPart(known.Shard(name))
		if err = errors.Join(err, partErr); err != nil {
			return nil, err
		} else if gone || part > 0 {
			names = append(names, name)
		}
	}
	return names, nil
}
