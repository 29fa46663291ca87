package verify

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
)

// Inclusion is the two steps from an entry to a checkpoint.
type Inclusion struct {
	*Vouched
	// Proof leads from the entry to Head's root.
	Proof  merkle.Proof
	Head   checkpoint.ProvenHead
	Anchor *Anchor
}

// Prove is [Reader.Vouch] with a proof. Of the stored checkpoints that cover the
// entry it takes the latest with the most outside evidence, or else has cover make one.
// If evidence is wanted, it takes only one that has it.
func (rd *Reader) Prove(ctx context.Context, rev string, wanted Believed, cover func() error) (in *Inclusion, err error) {
	err = rd.Steadily(func() error {
		in, err = rd.prove(ctx, rev, wanted, cover)
		return err
	})
	return in, err
}

func (rd *Reader) prove(ctx context.Context, rev string, wanted Believed, cover func() error) (*Inclusion, error) {
	r, err := rd.Resolve(rev)
	if err != nil {
		return nil, err
	}
	a, err := rd.anchorOver(r, wanted)
	if err == nil && a == nil {
		if err = cover(); err == nil {
			a, err = rd.anchorOver(r, wanted)
		}
	}
	if a == nil {
		return nil, cmp.Or(err, view.ErrUnsteady)
	}
	in := &Inclusion{Vouched: &Vouched{Record: r, View: a.View}, Anchor: a}
	if err := in.verify(ctx); err != nil {
		return nil, err
	}
	head := LastHead(a.View.History(r.Shard), a.Checkpoint.Size)
	if r.Seq >= head.Size {
		return nil, view.ErrUnsteady
	}
	if in.Proof, err = in.Tree.Inclusion(r.Seq, head.Size); err != nil {
		return nil, err
	}
	records, err := a.View.records(chain.Query{From: head.Record, To: head.Record + 1})
	if err != nil || len(records) == 0 {
		return nil, cmp.Or(err, view.ErrUnsteady)
	}
	in.Head, err = a.proveHead(records[0])
	return in, err
}

// anchorOver returns nil if no checkpoint covers the entry, and a new one would do.
func (rd *Reader) anchorOver(r *objects.Record, wanted Believed) (*Anchor, error) {
	if r.Shard == journal.Shard {
		return nil, notOfAShard(r)
	}
	names, proven, err := rd.AnchorsAndJournal()
	if err != nil {
		return nil, err
	}
	history := proven.History(r.Shard)
	first := slices.IndexFunc(history.Claims, func(c journal.Claim) bool { return isHead(c) && c.Size > r.Seq })
	names = slices.DeleteFunc(names, func(n AnchorName) bool { return first < 0 || n.Size <= history.Claims[first].Record })
	slices.SortStableFunc(names, func(a, b AnchorName) int { return b.kindsOfEvidence() - a.kindsOfEvidence() })
	witnessed, timestamped := wanted.Policy != nil && wanted.Policy.NeedsWitnesses(), wanted.Roots != nil
	for _, name := range names {
		a, err := proven.Open(name)
		if err != nil {
			return nil, err
		}
		if signer, _ := proven.Key(a.Signer); a.Holds && signer.Status != journal.Revoked &&
			(!witnessed || wanted.Witnessed(a.Checkpoint, nil) != nil) && (!timestamped || wanted.Timestamped(a.Checkpoint, a.Tokens) != nil) {
			return a, nil
		}
	}
	if witnessed || timestamped {
		return nil, fault.Refused("no checkpoint that covers the entry has the cosignatures and the timestamp that were asked for").
			WithHint("get them with: dsm anchor witness, then dsm anchor timestamp")
	}
	return nil, nil
}
