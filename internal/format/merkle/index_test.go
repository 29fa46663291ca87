package merkle

import (
	"slices"
	"testing"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/dsmlog/dsm/objects"
)

func plain(p Proof) (hashes [][]byte) {
	for _, hash := range p {
		hashes = append(hashes, hash[:])
	}
	return hashes
}

func hundred(height int) (*Index, []objects.ID) {
	var ids []objects.ID
	x := NewIndex(height, nil, func(from, to uint64) ([]objects.ID, error) { return slices.Clone(ids[from:to]), nil })
	for i := range 100 {
		ids = append(ids, objects.Sum([]byte{byte(i)}))
		x.Add(ids[i])
	}
	return x, ids
}

func TestAnotherLibraryAcceptsEveryProof(t *testing.T) {
	for _, height := range []int{0, 3} {
		x, ids := hundred(height)
		var stream Tree
		var roots []Hash
		for size := uint64(1); size <= x.Size(); size++ {
			root, err := x.Root(size)
			if stream.Add(ids[size-1]); err != nil || root != stream.Root() {
				t.Fatalf("the root at %d is %s (%v), want %s", size, root, err, stream.Root())
			}
			roots = append(roots, root)
			for i := range size {
				in, err := x.Inclusion(i, size)
				if err == nil {
					err = proof.VerifyInclusion(rfc6962.DefaultHasher, i, size, rfc6962.DefaultHasher.HashLeaf(ids[i][:]), plain(in), root[:])
				}
				if err != nil || !Includes(root, size, ids[i], i, in) || Includes(root, size, ids[i], i+1, in) {
					t.Fatalf("entry %d of %d: %v", i, size, err)
				}
				from, err := x.Consistency(i+1, size)
				if err == nil {
					err = proof.VerifyConsistency(rfc6962.DefaultHasher, i+1, size, plain(from), roots[i][:], root[:])
				}
				if err != nil || !Extends(root, size, roots[i], i+1, from) || Extends(root, size, ids[i], i+1, from) {
					t.Fatalf("from %d to %d: %v", i+1, size, err)
				}
			}
		}
	}
}

func TestEntriesThatChangedUnderATileGiveNoProof(t *testing.T) {
	x, ids := hundred(3)
	ids[5] = objects.ID{}
	if _, err := x.Inclusion(4, 100); err == nil {
		t.Error("got a proof")
	}
}
