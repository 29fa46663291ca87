package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Vouched is an entry that has been verified, for a statement about it.
type Vouched struct {
	*objects.Record
	// Root is that of the shard's entries up to and including this one.
	Root merkle.Hash

	view *journalView
	tree *merkle.Index
}

// Vouch resolves a revision and verifies its entry: by its signature or, under a
// journaled head, by that head's root.
func (s *Verifier) Vouch(ctx context.Context, rev string) (v *Vouched, err error) {
	v = new(Vouched)
	return v, s.steadily(func() (err error) {
		if v.Record, err = s.Resolve(rev); err != nil {
			return err
		}
		if v.Shard == journal.Shard {
			return notOfAShard(v.Record)
		}
		if v.view, err = s.journalView(); err != nil {
			return err
		}
		return v.verify(ctx)
	})
}

func (v *Vouched) verify(ctx context.Context) (err error) {
	s, state := v.view.s, v.view.State
	if v.tree, err = s.treeOf(ctx, state, v.Shard); err != nil {
		return err
	}
	if v.Seq >= v.tree.Size() {
		return errUnsteady
	}
	if v.Root, err = v.tree.Root(v.Seq + 1); err != nil {
		return err
	}
	proof, err := v.tree.Inclusion(v.Seq, v.Seq+1)
	if err != nil {
		return err
	}
	if !merkle.Includes(v.Root, v.Seq+1, v.ID, v.Seq, proof) {
		return fault.Damaged("entry %d of %q is not the one that was signed", v.Seq, v.Shard).WithHint("see what still stands with: dsm verify --shard %s", v.Shard)
	}
	public, _ := keys.ParsePublic(v.Key)
	if size, beyond := state.Authority(public, v.Shard); state.Identity.Signed && v.Seq >= size {
		return beyond
	}
	return nil
}

// Inclusion is the two steps from an entry to a checkpoint.
type Inclusion struct {
	*Vouched
	// Proof leads from the entry to Head's root.
	Proof  merkle.Proof
	Head   checkpoint.ProvenHead
	Anchor *Anchor
}

// Prove is [Store.Vouch] with a proof. Of the stored checkpoints that cover the
// entry it takes the latest with the most outside evidence, or else makes one.
// If evidence is wanted, it takes only one that has it.
func (s *Store) Prove(ctx context.Context, rev string, wanted Outside) (in *Inclusion, err error) {
	err = s.steadily(func() error {
		in, err = s.prove(ctx, rev, wanted)
		return err
	})
	return in, err
}

func (s *Store) prove(ctx context.Context, rev string, wanted Outside) (*Inclusion, error) {
	r, err := s.Resolve(rev)
	if err != nil {
		return nil, err
	}
	a, err := s.anchorOver(ctx, r, wanted)
	if err != nil {
		return nil, err
	}
	in := &Inclusion{Vouched: &Vouched{Record: r, view: a.view}, Anchor: a}
	if err := in.verify(ctx); err != nil {
		return nil, err
	}
	head := lastHead(a.view.History(r.Shard), a.Checkpoint.Size)
	if r.Seq >= head.Size {
		return nil, errUnsteady
	}
	if in.Proof, err = in.tree.Inclusion(r.Seq, head.Size); err != nil {
		return nil, err
	}
	records, err := a.view.records(Query{From: head.Record, To: head.Record + 1})
	if err != nil || len(records) == 0 {
		return nil, cmp.Or(err, errUnsteady)
	}
	in.Head, err = a.proveHead(records[0])
	return in, err
}

func (s *Store) anchorOver(ctx context.Context, r *objects.Record, wanted Outside) (*Anchor, error) {
	if r.Shard == journal.Shard {
		return nil, notOfAShard(r)
	}
	names, view, err := s.anchorsAndJournal()
	if err != nil {
		return nil, err
	}
	history := view.History(r.Shard)
	first := slices.IndexFunc(history.Claims, func(c journal.Claim) bool { return isHead(c) && c.Size > r.Seq })
	names = slices.DeleteFunc(names, func(n anchorName) bool { return first < 0 || n.size <= history.Claims[first].Record })
	slices.SortStableFunc(names, func(a, b anchorName) int { return b.kindsOfEvidence() - a.kindsOfEvidence() })
	witnessed, timestamped := wanted.Policy != nil && wanted.Policy.NeedsWitnesses(), wanted.Roots != nil
	for _, name := range names {
		a, err := view.open(name)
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

func notOfAShard(r *objects.Record) error {
	return fault.Refused("%s is a record of the journal, which a checkpoint covers by itself", r.ID).WithHint("make one with: dsm checkpoint")
}

func (a *Anchor) proveHead(r *objects.Record) (checkpoint.ProvenHead, error) {
	proof, err := a.view.tree.Inclusion(r.Seq, a.Checkpoint.Size)
	return checkpoint.ProvenHead{Entry: string(r.Entry.AppendJSON(nil)), Body: string(r.RawBody), Proof: proof}, err
}

// KeyOf returns what the journal says of a key, with no status if nothing, and
// whether one of the given keys leads to it.
func (s *Verifier) KeyOf(public keys.Public, given []keys.Public) (key journal.Key, trusted bool, err error) {
	view, err := s.journalView()
	if err != nil {
		return key, false, err
	}
	key, known := view.Key(public)
	trust, _ := trustIn(view.State, given)
	return key, known && trust == verdict.TrustPinned, nil
}
