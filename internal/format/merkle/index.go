package merkle

import (
	"fmt"
	"sync"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// Proof is the hashes of an RFC 6962 inclusion or consistency proof. As JSON
// each is in base64.
type Proof = []tlog.Hash

// Index gives the root of any prefix of a tree, and proofs. It keeps the hashes
// from the height of a tile upwards, and fetches a tile's entries when needed.
type Index struct {
	height int
	// levels[0] holds the root of each whole tile, and rest the entries after those.
	levels [][]Hash
	rest   []objects.ID
	fetch  func(from, to uint64) ([]objects.ID, error)
	// fetched is the last tile that fetch gave, and fetchedAt its number.
	mu        sync.Mutex
	fetched   []objects.ID
	fetchedAt uint64
}

// NewIndex returns an index that starts with the given tiles of 2^height entries.
// With height 0 it keeps every hash and never calls fetch.
func NewIndex(height int, tiles []Hash, fetch func(from, to uint64) ([]objects.ID, error)) *Index {
	x := &Index{height: height, levels: make([][]Hash, 1), fetch: fetch}
	for _, tile := range tiles {
		x.push(tile)
	}
	return x
}

// Tiles returns the root of each whole tile.
func (x *Index) Tiles() []Hash { return x.levels[0] }

// Size returns the number of entries.
func (x *Index) Size() uint64 { return uint64(len(x.levels[0]))<<x.height + uint64(len(x.rest)) }

// Add appends an entry.
func (x *Index) Add(id objects.ID) {
	if x.rest = append(x.rest, id); len(x.rest) == 1<<x.height {
		x.push(rootOf(x.rest))
		x.rest = x.rest[:0]
	}
}

func (x *Index) push(hash Hash) {
	for level := 0; ; level++ {
		if level == len(x.levels) {
			x.levels = append(x.levels, nil)
		}
		row := append(x.levels[level], hash)
		if x.levels[level] = row; len(row)%2 == 1 {
			return
		}
		hash = Node(row[len(row)-2], hash)
	}
}

// rootOf hashes a perfect subtree.
func rootOf(ids []objects.ID) Hash {
	if len(ids) == 1 {
		return Leaf(ids[0])
	}
	return Node(rootOf(ids[:len(ids)/2]), rootOf(ids[len(ids)/2:]))
}

// ReadHashes implements [tlog.HashReader].
func (x *Index) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, n := tlog.SplitStoredHashIndex(index)
		first, count := uint64(n)<<level, uint64(1)<<level
		if first+count > x.Size() {
			return nil, fmt.Errorf("the tree has %d entries, not %d", x.Size(), first+count)
		}
		if level >= x.height {
			hashes[i] = tlog.Hash(x.levels[level-x.height][n])
			continue
		}
		ids, err := x.tile(first >> x.height)
		if err != nil {
			return nil, err
		}
		hashes[i] = tlog.Hash(rootOf(ids[first%(1<<x.height):][:count]))
	}
	return hashes, nil
}

func (x *Index) tile(n uint64) (ids []objects.ID, err error) {
	if n == uint64(len(x.levels[0])) {
		return x.rest, nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.fetched == nil || x.fetchedAt != n {
		if ids, err = x.fetch(n<<x.height, (n+1)<<x.height); err != nil {
			return nil, err
		}
		if len(ids) != 1<<x.height || rootOf(ids) != x.levels[0][n] {
			return nil, fault.Damaged("entries %d to %d are not the ones in the tree", n<<x.height, (n+1)<<x.height-1).WithHint("see what still stands with: dsm verify")
		}
		x.fetched, x.fetchedAt = ids, n
	}
	return x.fetched, nil
}

// Holds reports whether the entry at seq is id.
func (x *Index) Holds(seq uint64, id objects.ID) (bool, error) {
	if seq >= x.Size() {
		return false, nil
	}
	leaf, err := x.ReadHashes([]int64{tlog.StoredHashIndex(0, int64(seq))})
	return err == nil && Hash(leaf[0]) == Leaf(id), err
}

// Root returns the root over the first size entries.
func (x *Index) Root(size uint64) (Hash, error) {
	root, err := tlog.TreeHash(int64(size), x)
	return Hash(root), err
}

// Inclusion proves that the entry at seq is among the first size.
func (x *Index) Inclusion(seq, size uint64) (Proof, error) {
	return tlog.ProveRecord(int64(size), int64(seq), x)
}

// Consistency proves that the first size entries start with the first old.
func (x *Index) Consistency(old, size uint64) (Proof, error) {
	if old == 0 {
		return nil, nil
	}
	return tlog.ProveTree(int64(size), int64(old), x)
}

// maxSize is the limit on a seq. Far larger sizes would overflow in package tlog.
const maxSize = 1 << 53

// Includes reports whether proof puts an entry at seq in a tree.
func Includes(root Hash, size uint64, id objects.ID, seq uint64, proof Proof) bool {
	return size <= maxSize && tlog.CheckRecord(proof, int64(size), tlog.Hash(root), int64(seq), tlog.Hash(Leaf(id))) == nil
}

// Extends reports whether proof shows that a tree starts with an older one.
func Extends(root Hash, size uint64, oldRoot Hash, old uint64, proof Proof) bool {
	if old == 0 {
		return len(proof) == 0 && (size > 0 || root == new(Tree).Root())
	}
	return size <= maxSize && tlog.CheckTree(proof, int64(size), tlog.Hash(root), int64(old), tlog.Hash(oldRoot)) == nil
}
