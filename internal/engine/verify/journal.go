package verify

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Journal is a whole journal that verifies, with its Merkle tree.
type Journal struct {
	S *Reader
	*view.Replayed
	Tree *merkle.Index
}

// Journal returns the whole journal, and fails unless that verifies.
func (rd *Reader) Journal() (*Journal, error) {
	r, err := rd.FullJournal()
	if err != nil {
		return nil, err
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	return rd.viewOf(r), nil
}

func (rd *Reader) viewOf(r *view.Replayed) *Journal {
	v := &Journal{S: rd, Replayed: r, Tree: merkle.NewIndex(0, nil, nil)}
	for _, id := range r.IDs {
		v.Tree.Add(id)
	}
	return v
}

// MustExtend fails if the journal has been cut since it ended at a mark.
func (v *Journal) MustExtend(mark journal.Mark) error {
	if v.At.Size < mark.Size || v.IDs[mark.Size-1] != mark.Tip {
		return view.ErrUnsteady
	}
	return nil
}

// contradiction says why a checkpoint is not of this journal or a prefix of it.
func (v *Journal) contradiction(c *checkpoint.Checkpoint) error {
	switch root, _ := v.Tree.Root(min(c.Size, v.At.Size)); {
	case c.Origin != v.Identity.Origin:
		return fault.Damaged("the checkpoint is of %s, and this repository is %s", c.Origin, v.Identity.Origin)
	case c.Size > v.At.Size:
		return fault.Damaged("the checkpoint covers %d entries of %s, and only %d remain: this copy was rolled back, or is older than the checkpoint", c.Size, journal.Shard, v.At.Size)
	case root != c.Root:
		return fault.Damaged("the first %d entries of %s are not the ones in the checkpoint: history was rewritten", c.Size, journal.Shard)
	}
	return nil
}

// signerOf returns the admin's or anchor's key that signed a checkpoint. The key may have ended since.
func (v *Journal) signerOf(c *checkpoint.Checkpoint) (keys.Public, bool) {
	for _, key := range v.Keys {
		if key.Checkpoints() && c.SignedBy(key.Public) {
			return key.Public, true
		}
	}
	return keys.Public{}, false
}

// records returns the journal's records that match a query, oldest first.
func (v *Journal) records(q chain.Query) (found []*objects.Record, err error) {
	sc := view.Scope{Shard: journal.Shard, Span: seqs.Span{From: q.From, To: v.At.Size}}
	if q.To > 0 {
		sc.To = min(q.To, sc.To)
	}
	for r, err := range v.S.ReadScope(sc, &q) {
		if err != nil {
			return nil, err
		}
		if r.ID != v.IDs[r.Seq] {
			return nil, view.ErrUnsteady
		}
		found = append(found, r)
	}
	return found, nil
}
