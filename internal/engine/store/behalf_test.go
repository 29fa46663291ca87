package store

import (
	"slices"
	"testing"

	"github.com/dsmlog/dsm/keys"
)

func TestABlockHasOneSignerAndKeepsAResultWithItsIntent(t *testing.T) {
	one, other := keys.Generate(), keys.Generate()
	drafts := []draft{{key: one}, {key: one}, {key: one, back: []int{1}}, {key: one}, {key: other}, {key: other}, {key: other}}
	var counts []int
	for len(drafts) > 0 {
		count, _ := firstBlock(drafts, 2*entryBytes)
		counts, drafts = append(counts, count), drafts[count:]
	}
	if !slices.Equal(counts, []int{3, 1, 2, 1}) {
		t.Fatalf("the blocks have %v entries", counts)
	}
}
