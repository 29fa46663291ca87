package verify

import (
	"cmp"
	"context"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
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

// HashSize is the room that a root takes in the cache of a tree.
const HashSize = len(merkle.Hash{})

// tilesFile is the cache of a shard's tree, which holds the root of every 256 entries. It has no
// checksum: it is used only if it gives the root that the journal has signed.
func tilesFile(shard string) string { return path.Join(chain.CacheDir, "merkle", shard) }

// cachedTiles returns the first count tiles, or none.
func (rd *Reader) cachedTiles(shard string, count uint64) (tiles []merkle.Hash) {
	data, err := disk.ReadFile(rd.Files.FS, tilesFile(shard), int64(count)*int64(HashSize))
	if err != nil || uint64(len(data)) != count*uint64(HashSize) {
		return nil
	}
	for hash := range slices.Chunk(data, HashSize) {
		tiles = append(tiles, merkle.Hash(hash))
	}
	return tiles
}

// saveTiles may fail at the cost of time alone.
func (rd *Reader) saveTiles(shard string, tiles []merkle.Hash) {
	data := make([]byte, 0, len(tiles)*HashSize)
	for i := range tiles {
		data = append(data, tiles[i][:]...)
	}
	if len(data) > 0 {
		_ = disk.WriteCache(rd.Files.FS, tilesFile(shard), data)
	}
}

func isHead(c journal.Claim) bool { return c.Type == new(journal.Head).Type() }

// LastHead returns a shard's last head among the journal's first entries that
// no truncation has superseded. Its size is 0 if there is none.
func LastHead(history *journal.History, journalSize uint64) journal.Claim {
	for _, claim := range slices.Backward(history.Claims) {
		if isHead(claim) && claim.Record < journalSize {
			return claim
		}
	}
	return journal.Claim{}
}

// treeOf returns the tree of a shard, having verified every entry that its last
// head does not vouch for. The tree may run past the pin.
func (rd *Reader) treeOf(ctx context.Context, state *journal.State, shard string) (*merkle.Index, error) {
	history := state.History(shard)
	head := LastHead(history, seqs.Unbounded)
	// A revocation since the head may have disowned entries under it.
	disowned := slices.ContainsFunc(history.Claims, func(c journal.Claim) bool {
		return c.Type == new(journal.KeyRevoke).Type() && c.Record > head.Record && c.Size < head.Size
	})
	if tiles := rd.cachedTiles(shard, (max(head.Size, 1)-1)>>merkle.TileHeight); len(tiles) > 0 && !disowned {
		tree, err := rd.growTree(ctx, state, shard, tiles)
		if err != nil {
			return nil, err
		}
		if root, err := tree.Root(head.Size); err != nil || root == head.Root {
			return tree, err
		}
	}
	tree, err := rd.growTree(ctx, state, shard, nil) // from the start, the check compares every root
	if err == nil {
		rd.saveTiles(shard, tree.Tiles())
	}
	return tree, err
}

// growTree verifies a shard from the end of some tiles on, and adds what it finds.
func (rd *Reader) growTree(ctx context.Context, state *journal.State, shard string, tiles []merkle.Hash) (*merkle.Index, error) {
	tree := merkle.NewIndex(merkle.TileHeight, tiles, func(from, to uint64) ([]objects.ID, error) {
		return rd.Files.IDsOf(shard, seqs.Span{From: from, To: to})
	})
	if len(tiles) > 0 {
		return tree, rd.Files.CheckRest(ctx, state, shard, tree.Size(), chain.Hooks{Took: tree.Add})
	}
	c, exists, err := rd.CheckShard(ctx, state, shard, chain.Hooks{Took: tree.Add})
	if err != nil || !exists {
		return nil, cmp.Or(err, view.NoSuchShard(shard))
	}
	return tree, chain.AsError(c.Result)
}

// RootAt verifies a shard and returns its root at a mark. A pruned shard has only
// its tombstone's, and so none if it was truncated after the seal.
func (rd *Reader) RootAt(ctx context.Context, state *journal.State, shard string, mark journal.Mark) (root merkle.Hash, err error) {
	if gone, err := rd.PrunedAway(state.Shard(shard)); err != nil || gone {
		if tombstone := state.History(shard).Tombstone; tombstone.Mark == mark {
			root = tombstone.Root
		}
		return root, err
	}
	tree, err := rd.treeOf(ctx, state, shard)
	if err != nil {
		return root, err
	}
	if tree.Size() < mark.Size {
		return root, view.ErrUnsteady
	}
	rd.saveTiles(shard, tree.Tiles())
	return tree.Root(mark.Size)
}

// Vouched is an entry that has been verified, for a statement about it.
type Vouched struct {
	*objects.Record
	// Root is that of the shard's entries up to and including this one.
	Root merkle.Hash

	View *Journal
	Tree *merkle.Index
}

// Vouch resolves a revision and verifies its entry: by its signature or, under a
// journaled head, by that head's root.
func (rd *Reader) Vouch(ctx context.Context, rev string) (v *Vouched, err error) {
	v = new(Vouched)
	return v, rd.Steadily(func() (err error) {
		if v.Record, err = rd.Resolve(rev); err != nil {
			return err
		}
		if v.Shard == journal.Shard {
			return notOfAShard(v.Record)
		}
		if v.View, err = rd.Journal(); err != nil {
			return err
		}
		return v.verify(ctx)
	})
}

func (v *Vouched) verify(ctx context.Context) (err error) {
	s, state := v.View.S, v.View.State
	if v.Tree, err = s.treeOf(ctx, state, v.Shard); err != nil {
		return err
	}
	if v.Seq >= v.Tree.Size() {
		return view.ErrUnsteady
	}
	if v.Root, err = v.Tree.Root(v.Seq + 1); err != nil {
		return err
	}
	proof, err := v.Tree.Inclusion(v.Seq, v.Seq+1)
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

func notOfAShard(r *objects.Record) error {
	return fault.Refused("%s is a record of the journal, which a checkpoint covers by itself", r.ID).WithHint("make one with: dsm checkpoint")
}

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
	proven, err := a.proveHeads([]shardHead{{record: head.Record}})
	if err != nil {
		return nil, err
	}
	in.Head = proven[0]
	return in, nil
}

// anchorOver returns nil if no checkpoint covers the entry, and a new one would do.
func (rd *Reader) anchorOver(r *objects.Record, wanted Believed) (*Anchor, error) {
	if r.Shard == journal.Shard {
		return nil, notOfAShard(r)
	}
	list, proven, err := rd.AnchorsAndJournal(rd.Journal)
	if err != nil {
		return nil, err
	}
	history := proven.History(r.Shard)
	first := slices.IndexFunc(history.Claims, func(c journal.Claim) bool { return isHead(c) && c.Size > r.Seq })
	witnessed, timestamped := wanted.Policy != nil && wanted.Policy.NeedsWitnesses(), wanted.Roots != nil
	var best *Anchor
	for name, err := range rd.anchorNames(list, always) {
		if err != nil {
			return nil, err
		} else if first < 0 || name.Size <= history.Claims[first].Record || best != nil && best.name.kindsOfEvidence() == 2 {
			break
		} else if best != nil && name.kindsOfEvidence() <= best.name.kindsOfEvidence() {
			continue
		}
		a, err := proven.Open(name)
		if err != nil {
			return nil, err
		}
		if signer, _ := proven.Key(a.Signer); a.Holds && signer.Status != journal.Revoked &&
			(!witnessed || wanted.Witnessed(a.Checkpoint, nil) != nil) && (!timestamped || wanted.Timestamped(a.Checkpoint, a.Tokens) != nil) {
			best = a
		}
	}
	if best == nil && (witnessed || timestamped) {
		return nil, fault.Refused("no checkpoint that covers the entry has the cosignatures and the timestamp that were asked for").
			WithHint("get them with: dsm anchor witness, then dsm anchor timestamp")
	}
	return best, nil
}
