package verify

import (
	"cmp"
	"slices"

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

// Journal is a journal that verifies, with its Merkle tree.
type Journal struct {
	S *Reader
	*view.Replayed
	Tree *merkle.Index
}

// Journal returns the whole journal, and fails unless that verifies.
func (rd *Reader) Journal() (*Journal, error) { return rd.sound(rd.FullJournal()) }

// ResumedJournal is [Reader.Journal] that reads only the records which this user has
// not checked before. It must not decide a verdict.
func (rd *Reader) ResumedJournal() (*Journal, error) { return rd.sound(rd.RecentJournal()) }

func (rd *Reader) sound(r *view.Replayed, err error) (*Journal, error) {
	if err == nil {
		err = r.Err()
	}
	if err != nil {
		return nil, err
	}
	return rd.viewOf(r), nil
}

func (rd *Reader) viewOf(r *view.Replayed) *Journal {
	if r.IDs == nil {
		return rd.JournalOf(r)
	}
	v := &Journal{S: rd, Replayed: r, Tree: merkle.NewIndex(0, nil, nil)}
	for _, id := range r.IDs {
		v.Tree.Add(id)
	}
	return v
}

// JournalOf returns the journal whose state is at hand. Older records are read when
// they are needed, and held to the state's tree.
func (rd *Reader) JournalOf(r *view.Replayed) *Journal {
	return &Journal{S: rd, Replayed: r, Tree: r.State.Tree().Index(func(from, to uint64) ([]objects.ID, error) {
		return rd.Files.IDsOf(journal.Shard, seqs.Span{From: from, To: to})
	})}
}

// MustExtend fails if the journal has been cut since it ended at a mark.
func (v *Journal) MustExtend(mark journal.Mark) error {
	if held, err := v.Tree.Holds(mark.Size-1, mark.Tip); !held {
		return cmp.Or(err, view.ErrUnsteady)
	}
	return nil
}

// ReadSince is [Journal.MustExtend] that also fails unless the records since the mark can still be read.
func (v *Journal) ReadSince(mark journal.Mark) error {
	if err := v.MustExtend(mark); err != nil {
		return err
	}
	for _, err := range v.records(chain.Query{From: mark.Size, To: v.At.Size}) {
		if err != nil {
			return err
		}
	}
	return nil
}

// contradiction says why a checkpoint is not of this journal or a prefix of it. Only
// a journal that reads its older records can fail to tell.
func (v *Journal) contradiction(c *checkpoint.Checkpoint) error {
	switch root, err := v.Tree.Root(min(c.Size, v.At.Size)); {
	case err != nil:
		return err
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

// records yields the journal's records that match a query, each held to the tree.
func (v *Journal) records(q chain.Query) view.Records {
	return func(yield func(*objects.Record, error) bool) {
		sc := view.Scope{Shard: journal.Shard, Span: seqs.Span{From: q.From, To: min(q.To, v.At.Size)}}
		for r, err := range v.S.ReadRanges(sc, chain.Whole(sc.Span), &q) {
			if err == nil {
				err = v.MustExtend(journal.Mark{Size: r.Seq + 1, Tip: r.ID})
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// shardHead is a head, and its place in the journal.
type shardHead struct {
	journal.Head
	record uint64
}

// headsAt returns, by name, each shard's last head among the journal's first entries.
// One that a truncation among the first asOf entries has superseded is passed over.
func (v *Journal) headsAt(size, asOf uint64) (heads []shardHead, err error) {
	// The history lacks the heads that were cut since, and if abridged all but the last.
	sought := map[string]bool{}
	for _, shard := range v.Shards() {
		history := v.History(shard)
		last := LastHead(history, size)
		switch cutSince := slices.ContainsFunc(history.Cuts, func(cut journal.Cut) bool { return cut.Record >= asOf }); {
		case history.Heads == 0:
		case last.Size > 0 && !cutSince:
			heads = append(heads, shardHead{journal.Head{Shard: shard, Mark: last.Mark, Root: last.Root}, last.Record})
		case cutSince || v.IDs == nil && history.Heads > 1:
			sought[shard] = true
		}
	}
	if len(sought) > 0 {
		earlier, err := v.seekHeads(sought, size, asOf)
		if err != nil {
			return nil, err
		}
		heads = append(heads, earlier...)
	}
	slices.SortFunc(heads, func(a, b shardHead) int { return cmp.Compare(a.Shard, b.Shard) })
	return heads, nil
}

// seekHeads reads backwards until each shard sought has shown a head, or its creation.
// Every record is held to the tree, so that none can be hidden by a change of its type.
func (v *Journal) seekHeads(sought map[string]bool, size, asOf uint64) (heads []shardHead, err error) {
	for entry, err := range v.records(chain.Query{To: size, NewestFirst: true}) {
		if err != nil {
			return nil, err
		}
		switch record, _ := journal.Decode(entry); r := record.(type) {
		case *journal.Creation:
			delete(sought, r.Shard)
		case *journal.Head:
			if sought[r.Shard] && !slices.ContainsFunc(v.History(r.Shard).Cuts, func(cut journal.Cut) bool {
				return entry.Seq < cut.Record && cut.Record < asOf && cut.NewSize < r.Size
			}) {
				heads = append(heads, shardHead{*r, entry.Seq})
				delete(sought, r.Shard)
			}
		}
		if len(sought) == 0 {
			break
		}
	}
	return heads, nil
}
