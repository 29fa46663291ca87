package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
)

// Inclusion is the two steps from an entry to a checkpoint.
type Inclusion struct {
	*verify.Vouched
	// Proof leads from the entry to Head's root.
	Proof  merkle.Proof
	Head   checkpoint.ProvenHead
	Anchor *verify.Anchor
}

// Prove is [verify.Reader.Vouch] with a proof. Of the stored checkpoints that cover the
// entry it takes the latest with the most outside evidence, or else makes one.
// If evidence is wanted, it takes only one that has it.
func (s *Store) Prove(ctx context.Context, rev string, wanted verify.Believed) (in *Inclusion, err error) {
	err = s.reader.Steadily(func() error {
		in, err = s.prove(ctx, rev, wanted)
		return err
	})
	return in, err
}

func (s *Store) prove(ctx context.Context, rev string, wanted verify.Believed) (*Inclusion, error) {
	r, err := s.Resolve(rev)
	if err != nil {
		return nil, err
	}
	a, err := s.anchorOver(ctx, r, wanted)
	if err != nil {
		return nil, err
	}
	in := &Inclusion{Vouched: &verify.Vouched{Record: r, View: a.View}, Anchor: a}
	if err := in.Verify(ctx); err != nil {
		return nil, err
	}
	head := verify.LastHead(a.View.History(r.Shard), a.Checkpoint.Size)
	if r.Seq >= head.Size {
		return nil, view.ErrUnsteady
	}
	if in.Proof, err = in.Tree.Inclusion(r.Seq, head.Size); err != nil {
		return nil, err
	}
	records, err := a.View.Records(chain.Query{From: head.Record, To: head.Record + 1})
	if err != nil || len(records) == 0 {
		return nil, cmp.Or(err, view.ErrUnsteady)
	}
	in.Head, err = a.ProveHead(records[0])
	return in, err
}

func (s *Store) anchorOver(ctx context.Context, r *objects.Record, wanted verify.Believed) (*verify.Anchor, error) {
	if r.Shard == journal.Shard {
		return nil, verify.NotOfAShard(r)
	}
	names, view, err := s.reader.AnchorsAndJournal()
	if err != nil {
		return nil, err
	}
	history := view.History(r.Shard)
	first := slices.IndexFunc(history.Claims, func(c journal.Claim) bool { return verify.IsHead(c) && c.Size > r.Seq })
	names = slices.DeleteFunc(names, func(n verify.AnchorName) bool { return first < 0 || n.Size <= history.Claims[first].Record })
	slices.SortStableFunc(names, func(a, b verify.AnchorName) int { return b.KindsOfEvidence() - a.KindsOfEvidence() })
	witnessed, timestamped := wanted.Policy != nil && wanted.Policy.NeedsWitnesses(), wanted.Roots != nil
	for _, name := range names {
		a, err := view.Open(name)
		if err != nil {
			return nil, err
		}
		if signer, _ := view.Key(a.Signer); a.Holds && signer.Status != journal.Revoked &&
			(!witnessed || wanted.Witnessed(a.Checkpoint, nil) != nil) && (!timestamped || wanted.Timestamped(a.Checkpoint, a.Tokens) != nil) {
			return a, nil
		}
	}
	if witnessed || timestamped {
		return nil, fault.Refused("no checkpoint that covers the entry has the cosignatures and the timestamp that were asked for").
			WithHint("get them with: dsm anchor witness, then dsm anchor timestamp")
	}
	if _, err := s.checkpointKey(view.State); err != nil && view.Identity.Signed {
		return nil, fault.Refused("no checkpoint covers the entry yet: %w", err).WithHint("have an admin run: dsm checkpoint")
	}
	return s.Checkpoint(ctx)
}
