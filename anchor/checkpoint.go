// Package anchor ties a repository to evidence that its operator does not control.
//
// Whoever holds the files and the key can roll a repository back or sign another
// history, and a plain verification passes. A checkpoint is a few signed lines
// that commit to every shard. Keep one ([Create]), have witnesses cosign it
// ([Witness]) or an authority date it ([Timestamp]), and [Verify] shows any later
// history that departs from it.
//
// Checkpoints, cosignatures and policies follow the C2SP transparency-log
// specifications, and timestamps RFC 3161. No address is built in, and recording
// never waits for any of this.
package anchor

import (
	"context"
	"maps"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/repo"
)

// Checkpoint is a signed head of a repository's journal, and through it of every shard.
type Checkpoint struct{ kept *verify.KeptCheckpoint }

// Create verifies what is new in each shard, journals its head, then signs and
// stores a checkpoint. With nothing new it gives the last again. It takes an admin's or an anchor's key.
func Create(ctx context.Context, r *repo.Repo) (*Checkpoint, error) {
	a, err := sign(ctx, (*store.Store)(r))
	if err != nil {
		return nil, err
	}
	return wrap(a.Keep())
}

// ParseCheckpoint reads a kept checkpoint, as a note or as JSON. Its signatures
// are for [Verify] to check.
func ParseCheckpoint(saved []byte) (*Checkpoint, error) { return wrap(verify.ParseKept(saved)) }

func wrap(kept *verify.KeptCheckpoint, err error) (*Checkpoint, error) {
	if err != nil {
		return nil, err
	}
	return &Checkpoint{kept}, nil
}

// Size returns the number of journal entries that the checkpoint covers.
func (c *Checkpoint) Size() uint64 { return c.kept.Checkpoint.Size }

// Note returns the C2SP signed note, with any cosignatures.
func (c *Checkpoint) Note() []byte { return c.kept.Checkpoint.Note() }

// MarshalJSON returns the note with each shard's head, so that a rewrite of the
// journal can still be traced to the shards that differ.
func (c *Checkpoint) MarshalJSON() ([]byte, error) { return c.kept.MarshalJSON() }

// LogKey returns the verifier key that a witness must be given before it cosigns,
// and again after a rotation.
func LogKey(r *repo.Repo) (string, error) {
	s := (*store.Store)(r)
	state, err := s.Reader().OwnJournal()
	if err != nil {
		return "", err
	}
	key, err := s.CurrentKey()
	if atHand, _ := s.Checkpointer(state); atHand != nil { // with none, it is the key that would sign
		key = atHand.Public()
	}
	return checkpoint.LogKey{Origin: state.Identity.Origin, Public: key}.String(), err
}

// sign journals the head of each shard that has changed, then signs and
// stores a checkpoint of the journal. With nothing new it gives the last again.
// Entries are verified with no lock held, so writers do not wait for it.
func sign(ctx context.Context, s *store.Store) (a *verify.Anchor, err error) {
	var list verify.AnchorList
	err = s.Reader().Steadily(func() (err error) {
		var proven *verify.Journal
		if list, proven, err = s.Reader().AnchorsAndJournal(s.Reader().ResumedJournal); err != nil {
			return err
		}
		if _, err := s.Checkpointer(proven.State); err != nil {
			return err
		}
		if err := proven.MustExtendAnchors(list); err != nil {
			return err
		}
		if err := refuseBehindMark(s); err != nil {
			return err
		}
		heads, err := newHeads(ctx, s, proven.State)
		if err != nil {
			return err
		}
		return s.Locked(store.Shared, "", func() error {
			a, err = signJournal(s, proven.State, heads, list)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	if err := a.View.Roll(list); err != nil { // the checkpoint stands all the same
		s.Notify("older checkpoints stay loose in anchors/: %v", err)
	}
	return a, nil
}

// refuseBehindMark keeps a signature, which others will hold the repository to, off a
// trail that is known to have lost entries.
func refuseBehindMark(s *store.Store) error {
	findings, err := s.Reader().CheckMark()
	if err != nil || len(findings) == 0 {
		return err
	}
	return fault.Damaged("no checkpoint was signed: %s: %s", findings[0].Code, findings[0].Message).WithHint("%s", findings[0].Hint)
}

// newHeads returns a head for each shard that is pinned beyond its last.
func newHeads(ctx context.Context, s *store.Store, state *journal.State) (heads []*journal.Head, err error) {
	names, err := view.Names(s.Files(), state)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		mark, err := pinnedMark(s, name)
		if err != nil {
			return nil, err
		}
		if mark.Size <= verify.LastHead(state.History(name), seqs.Unbounded).Size {
			continue
		}
		root, err := s.Reader().RootAt(ctx, state, name, mark)
		if err != nil {
			return nil, err
		}
		if !root.IsZero() {
			heads = append(heads, &journal.Head{Shard: name, Mark: mark, Root: root})
		}
	}
	return heads, nil
}

// pinnedMark checks a shard's tip, and moves a pin that lags it.
func pinnedMark(s *store.Store, shard string) (mark journal.Mark, err error) {
	err = s.Locked(store.Shared, shard, func() error {
		state, err := s.WritersJournal(s.Reader().QuickJournal)
		if err != nil {
			return err
		}
		t, err := s.LoadTail(state, shard)
		if err == nil {
			mark = t.At
			t.Close()
		}
		return err
	})
	return mark, err
}

// signJournal records heads that were verified against an earlier state, and
// signs the pinned part of the journal. The caller holds the repository's lock.
func signJournal(s *store.Store, earlier *journal.State, heads []*journal.Head, list verify.AnchorList) (*verify.Anchor, error) {
	state, err := s.WritersJournal(s.Reader().RecentJournal)
	if err != nil {
		return nil, err
	}
	key, err := s.Checkpointer(state)
	if err != nil {
		return nil, err
	}
	_, err = s.Record(key, func(state *journal.State) (records []journal.Record, _ error) {
		for _, head := range heads {
			was, is := earlier.Shard(head.Shard), state.Shard(head.Shard)
			if is.Truncations != was.Truncations || !maps.Equal(is.Cutoffs, was.Cutoffs) {
				return nil, view.ErrUnsteady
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
	proven, err := s.Reader().ResumedJournal()
	if err != nil {
		return nil, err
	}
	if err := proven.MustExtend(earlier.At); err != nil {
		return nil, err
	}
	size := proven.Check.Pin.Size
	root, err := proven.Tree.Root(size)
	if err != nil {
		return nil, err
	}
	return proven.SaveCheckpoint(checkpoint.Sign(proven.Identity.Origin, size, root, key), list)
}
