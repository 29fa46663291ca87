// Package merkle computes the RFC 6962 root over a stream of entry IDs.
package merkle

import (
	"crypto/sha256"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/dsmlog/dsm/objects"
)

// Hash is a leaf or interior hash.
type Hash = objects.ID

// Leaf hashes an entry's 32-byte digest (RFC 6962, section 2.1). It is
// [tlog.RecordHash] in one write, which is quicker, and every entry takes it.
func Leaf(id objects.ID) Hash {
	var in [1 + sha256.Size]byte
	copy(in[1:], id[:])
	return sha256.Sum256(in[:])
}

// Node hashes two children.
func Node(left, right Hash) Hash { return Hash(tlog.NodeHash(tlog.Hash(left), tlog.Hash(right))) }

// Tree keeps only the roots of its perfect subtrees, largest first.
type Tree struct {
	size  uint64
	peaks []Hash
}

// Add appends an entry.
func (t *Tree) Add(id objects.ID) {
	hash := Leaf(id)
	for range bits.TrailingZeros64(^t.size) {
		last := len(t.peaks) - 1
		hash, t.peaks = Node(t.peaks[last], hash), t.peaks[:last]
	}
	t.peaks = append(t.peaks, hash)
	t.size++
}

// Size returns the number of entries.
func (t *Tree) Size() uint64 { return t.size }

// Peaks returns what [Resume] needs.
func (t *Tree) Peaks() (peaks []byte) {
	for i := range t.peaks {
		peaks = append(peaks, t.peaks[i][:]...)
	}
	return peaks
}

// Resume returns the tree of that size with those peaks, or nil if they do not fit it.
func Resume(size uint64, peaks []byte) *Tree {
	if len(peaks) != bits.OnesCount64(size)*sha256.Size {
		return nil
	}
	t := &Tree{size: size}
	for peak := range slices.Chunk(peaks, sha256.Size) {
		t.peaks = append(t.peaks, Hash(peak))
	}
	return t
}

// Root returns the root over the entries added so far.
func (t *Tree) Root() Hash {
	if len(t.peaks) == 0 {
		return sha256.Sum256(nil)
	}
	root := t.peaks[len(t.peaks)-1]
	for i := len(t.peaks) - 2; i >= 0; i-- {
		root = Node(t.peaks[i], root)
	}
	return root
}
