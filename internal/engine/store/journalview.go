package store

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// journalView is a whole journal that verifies, with its Merkle tree.
type journalView struct {
	s *Verifier
	*replayed
	tree *merkle.Index
}

func (s *Verifier) journalView() (*journalView, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return s.viewOf(r), nil
}

func (s *Verifier) viewOf(r *replayed) *journalView {
	v := &journalView{s: s, replayed: r, tree: merkle.NewIndex(0, nil, nil)}
	for _, id := range r.ids {
		v.tree.Add(id)
	}
	return v
}

// mustExtend fails if the journal has been cut since it ended at a mark.
func (v *journalView) mustExtend(mark journal.Mark) error {
	if v.At.Size < mark.Size || v.ids[mark.Size-1] != mark.Tip {
		return errUnsteady
	}
	return nil
}

// contradiction says why a checkpoint is not of this journal or a prefix of it.
func (v *journalView) contradiction(c *checkpoint.Checkpoint) error {
	switch root, _ := v.tree.Root(min(c.Size, v.At.Size)); {
	case c.Origin != v.Identity.Origin:
		return fault.Damaged("the checkpoint is of %s, and this repository is %s", c.Origin, v.Identity.Origin)
	case c.Size > v.At.Size:
		return fault.Damaged("the checkpoint covers %d entries of %s, and only %d remain: this copy was rolled back, or is older than the checkpoint", c.Size, journal.Shard, v.At.Size)
	case root != c.Root:
		return fault.Damaged("the first %d entries of %s are not the ones in the checkpoint: history was rewritten", c.Size, journal.Shard)
	}
	return nil
}

// signerOf returns the admin key that signed a checkpoint. The key may have ended since.
func (v *journalView) signerOf(c *checkpoint.Checkpoint) (keys.Public, bool) {
	for _, key := range v.Keys {
		if key.Role == journal.Admin && c.SignedBy(key.Public) {
			return key.Public, true
		}
	}
	return keys.Public{}, false
}

// records returns the journal's records that match a query, oldest first.
func (v *journalView) records(q Query) (found []*objects.Record, err error) {
	sc := scope{shard: journal.Shard, seqRange: seqRange{q.From, v.At.Size}}
	if q.To > 0 {
		sc.to = min(q.To, sc.to)
	}
	for r, err := range v.s.readScope(sc, &q) {
		if err != nil {
			return nil, err
		}
		if r.ID != v.ids[r.Seq] {
			return nil, errUnsteady
		}
		found = append(found, r)
	}
	return found, nil
}
