package store

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
)

// The cache of a shard's tree holds the root of every 256 entries. It has no
// checksum: it is used only if it gives the root that the journal has signed.
const (
	tileHeight = 8
	hashSize   = len(merkle.Hash{})
)

func tilesFile(shard string) string { return path.Join(cacheDir, "merkle", shard) }

// cachedTiles returns the first count tiles, or none.
func (s *Verifier) cachedTiles(shard string, count uint64) (tiles []merkle.Hash) {
	data, err := disk.ReadFile(s.FS, tilesFile(shard), int64(count)*int64(hashSize))
	if err != nil || uint64(len(data)) != count*uint64(hashSize) {
		return nil
	}
	for hash := range slices.Chunk(data, hashSize) {
		tiles = append(tiles, merkle.Hash(hash))
	}
	return tiles
}

// saveTiles may fail at the cost of time alone.
func (s *Verifier) saveTiles(shard string, tiles []merkle.Hash) {
	data := make([]byte, 0, len(tiles)*hashSize)
	for i := range tiles {
		data = append(data, tiles[i][:]...)
	}
	if len(data) > 0 {
		_ = disk.WriteCache(s.FS, tilesFile(shard), data)
	}
}

func isHead(c journal.Claim) bool { return c.Type == new(journal.Head).Type() }

// lastHead returns a shard's last head among the journal's first entries that
// no truncation has superseded. Its size is 0 if there is none.
func lastHead(history *journal.History, journalSize uint64) journal.Claim {
	for _, claim := range slices.Backward(history.Claims) {
		if isHead(claim) && claim.Record < journalSize {
			return claim
		}
	}
	return journal.Claim{}
}

// treeOf returns the tree of a shard, having verified every entry that its last
// head does not vouch for. The tree may run past the pin.
func (s *Verifier) treeOf(ctx context.Context, state *journal.State, shard string) (*merkle.Index, error) {
	history := state.History(shard)
	head := lastHead(history, unbounded)
	// A revocation since the head may have disowned entries under it.
	disowned := slices.ContainsFunc(history.Claims, func(c journal.Claim) bool {
		return c.Type == new(journal.KeyRevoke).Type() && c.Record > head.Record && c.Size < head.Size
	})
	if tiles := s.cachedTiles(shard, (max(head.Size, 1)-1)>>tileHeight); len(tiles) > 0 && !disowned {
		tree, err := s.growTree(ctx, state, shard, tiles)
		if err != nil {
			return nil, err
		}
		if root, err := tree.Root(head.Size); err != nil || root == head.Root {
			return tree, err
		}
	}
	tree, err := s.growTree(ctx, state, shard, nil) // from the start, the check compares every root
	if err == nil {
		s.saveTiles(shard, tree.Tiles())
	}
	return tree, err
}

// growTree verifies a shard from the end of some tiles on, and adds what it finds.
func (s *Verifier) growTree(ctx context.Context, state *journal.State, shard string, tiles []merkle.Hash) (*merkle.Index, error) {
	tree := merkle.NewIndex(tileHeight, tiles, func(from, to uint64) ([]objects.ID, error) { return s.idsOf(shard, seqRange{from, to}) })
	if len(tiles) > 0 {
		return tree, s.checkRest(ctx, state, shard, tree.Size(), Hooks{Took: tree.Add})
	}
	c, exists, err := s.checkShard(ctx, state, shard, Hooks{Took: tree.Add})
	if err != nil || !exists {
		return nil, cmp.Or(err, noSuchShard(shard))
	}
	return tree, asError(c.result)
}

// idsOf returns the hashes of the entries that are stored in a range.
func (s *Files) idsOf(shard string, r seqRange) (ids []objects.ID, err error) {
	d := &decoding{shard: shard}
	for _, f := range d.decodeAll(slices.Collect(s.fetch(shard, whole(r), false))) {
		if f.err != nil {
			return nil, f.err
		}
		if f.damage != "" {
			return nil, damaged(shard, f.file, describe(f.want)+" cannot be read: "+f.damage)
		}
		for _, l := range f.links {
			ids = append(ids, l.id)
		}
	}
	return ids, nil
}

// steadily repeats work that found damage while the journal moved, since a new
// key, an erasure or a truncation may explain it.
func (s *View) steadily(work func() error) error {
	for looks := 1; ; looks++ {
		before, err := s.journalStamps()
		if err != nil {
			return err
		}
		err = work()
		if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, errUnsteady) || looks == maxLooks {
			return err
		}
		if moved, _ := s.movedSince(before); !moved {
			return err
		}
	}
}
