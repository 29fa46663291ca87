package merkle

import (
	"slices"

	"github.com/dsmlog/dsm/objects"
)

// TileHeight gives tiles of 256 entries.
const TileHeight = 8

// Tiled is what an [Index] needs of a tree: the root of each whole tile, and the
// entries after those. It is a value: adding to a clone leaves the original as it is.
type Tiled struct {
	tiles []Hash
	rest  []objects.ID
}

// Clone copies no hash.
func (t Tiled) Clone() Tiled { return Tiled{slices.Clip(t.tiles), slices.Clip(t.rest)} }

// Add appends an entry.
func (t *Tiled) Add(id objects.ID) {
	if t.rest = append(t.rest, id); len(t.rest) == 1<<TileHeight {
		t.tiles, t.rest = append(t.tiles, rootOf(t.rest)), nil
	}
}

// Index returns the tree. What fetch gives is held to the tile's root.
func (t Tiled) Index(fetch func(from, to uint64) ([]objects.ID, error)) *Index {
	x := NewIndex(TileHeight, t.tiles, fetch)
	x.rest = slices.Clone(t.rest)
	return x
}

// Encode returns the hashes, one after another.
func (t Tiled) Encode() (data []byte) {
	for _, hash := range slices.Concat(t.tiles, t.rest) {
		data = append(data, hash[:]...)
	}
	return data
}

// DecodeTiled reads a tree of some size from the start of data, and returns what follows.
func DecodeTiled(size uint64, data []byte) (t Tiled, after []byte, ok bool) {
	tiles := size >> TileHeight
	count := tiles + size%(1<<TileHeight)
	if count > uint64(len(data)/len(Hash{})) {
		return Tiled{}, nil, false
	}
	hashes := make([]Hash, count)
	for i := range hashes {
		data = data[copy(hashes[i][:], data):]
	}
	return Tiled{hashes[:tiles:tiles], hashes[tiles:]}, data, true
}
