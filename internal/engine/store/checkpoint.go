package store

import (
	"context"
	"errors"
	"maps"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/keys"
)

var errUnsteady = errors.New("the repository kept changing meanwhile; try again")

// Checkpoint journals the head of each shard that has changed, then signs and
// stores a checkpoint of the journal. With nothing new it gives the last again.
// Entries are verified with no lock held, so writers do not wait for it.
func (s *Store) Checkpoint(ctx context.Context) (a *Anchor, err error) {
	err = s.steadily(func() error {
		names, view, err := s.anchorsAndJournal()
		if err != nil {
			return err
		}
		if _, err := s.checkpointKey(view.State); err != nil {
			return err
		}
		if err := view.mustExtendAnchors(names); err != nil {
			return err
		}
		if err := s.refuseBehindMark(); err != nil {
			return err
		}
		heads, err := s.newHeads(ctx, view.State)
		if err != nil {
			return err
		}
		return s.locked(shared, "", func() error {
			a, err = s.signJournal(view.State, heads, names)
			return err
		})
	})
	return a, err
}

// refuseBehindMark keeps a signature, which others will hold the repository to, off a
// trail that is known to have lost entries.
func (s *Store) refuseBehindMark() error {
	findings, err := s.CheckMark()
	if err != nil || len(findings) == 0 {
		return err
	}
	return fault.Damaged("no checkpoint was signed: %s: %s", findings[0].Code, findings[0].Message).WithHint("%s", findings[0].Hint)
}

func (s *Store) checkpointKey(state *journal.State) (*keys.Private, error) {
	if !state.Identity.Signed {
		return nil, fault.Refused("a checkpoint needs a key, and the repository is not signed")
	}
	return s.admin(state, "a checkpoint")
}

// newHeads returns a head for each shard that is pinned beyond its last.
func (s *Store) newHeads(ctx context.Context, state *journal.State) (heads []*journal.Head, err error) {
	names, err := s.names(state)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		mark, err := s.pinnedMark(name)
		if err != nil {
			return nil, err
		}
		if mark.Size <= lastHead(state.History(name), unbounded).Size {
			continue
		}
		root, err := s.rootAt(ctx, state, name, mark)
		if err != nil {
			return nil, err
		}
		if !root.IsZero() {
			heads = append(heads, &journal.Head{Shard: name, Mark: mark, Root: root})
		}
	}
	return heads, nil
}

// rootAt verifies a shard and returns its root at a mark. A pruned shard has only
// its tombstone's, and so none if it was truncated after the seal.
func (s *Verifier) rootAt(ctx context.Context, state *journal.State, shard string, mark journal.Mark) (root merkle.Hash, err error) {
	if gone, err := s.prunedAway(state.Shard(shard)); err != nil || gone {
		if tombstone := state.History(shard).Tombstone; tombstone.Mark == mark {
			root = tombstone.Root
		}
		return root, err
	}
	tree, err := s.treeOf(ctx, state, shard)
	if err != nil {
		return root, err
	}
	if tree.Size() < mark.Size {
		return root, errUnsteady
	}
	s.saveTiles(shard, tree.Tiles())
	return tree.Root(mark.Size)
}

// pinnedMark checks a shard's tip, and moves a pin that lags it.
func (s *Store) pinnedMark(shard string) (mark journal.Mark, err error) {
	err = s.locked(shared, shard, func() error {
		state, err := s.writersJournal(s.quickJournal)
		if err != nil {
			return err
		}
		t, err := s.loadTail(state, shard)
		if err == nil {
			mark = t.at
			t.close()
		}
		return err
	})
	return mark, err
}

// signJournal records heads that were verified against an earlier state, and
// signs the pinned part of the journal. The caller holds the repository's lock.
func (s *Store) signJournal(earlier *journal.State, heads []*journal.Head, names []anchorName) (*Anchor, error) {
	state, err := s.writersJournal(s.fullJournal)
	if err != nil {
		return nil, err
	}
	key, err := s.checkpointKey(state)
	if err != nil {
		return nil, err
	}
	_, err = s.record(key, func(state *journal.State) (records []journal.Record, _ error) {
		for _, head := range heads {
			was, is := earlier.Shard(head.Shard), state.Shard(head.Shard)
			if is.Truncations != was.Truncations || !maps.Equal(is.Cutoffs, was.Cutoffs) {
				return nil, errUnsteady
			}
			if is.Anchored == was.Anchored || is.Anchored < head.Size { // or another checkpoint has done it
				records = append(records, head)
			}
		}
		return records, nil
	})
	if err != nil {
		return nil, err
	}
	view, err := s.journalView()
	if err != nil {
		return nil, err
	}
	if err := view.mustExtend(earlier.At); err != nil {
		return nil, err
	}
	size := view.check.pin.Size
	root, err := view.tree.Root(size)
	if err != nil {
		return nil, err
	}
	return view.saveCheckpoint(checkpoint.Sign(view.Identity.Origin, size, root, key), names)
}
