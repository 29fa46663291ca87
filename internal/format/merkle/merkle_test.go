package merkle

import (
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/dsmlog/dsm/objects"
)

// The Go checksum database's tree is an independent RFC 6962.
func TestRootOfEverySmallTreeMatchesTlog(t *testing.T) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	var tree Tree
	for size := range int64(520) {
		if want, err := tlog.TreeHash(size, reader); err != nil || tree.Root() != Hash(want) {
			t.Fatalf("size %d: got %s, want %s, error %v", size, tree.Root(), Hash(want), err)
		}
		id := objects.Sum([]byte{byte(size), byte(size >> 8)})
		hashes, err := tlog.StoredHashes(size, id[:], reader)
		if err != nil {
			t.Fatal(err)
		}
		stored = append(stored, hashes...)
		tree.Add(id)
	}
}
