package bundle

import (
	"strings"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// join has a query for a session choose the traces that its chosen entries join to it, among
// the first so many entries of each shard. Those bodies are in the bundle, so its verifier
// finds the same traces as its maker did.
func join(source verify.Source, chosen *chain.Query, sizes map[string]uint64) {
	if chosen.Session == "" {
		return
	}
	own, traces := *chosen, map[string]bool{}
	own.NeedsBody = shape.MayJoin
	for shard, size := range sizes {
		for r, err := range source.Log(shard, own) {
			// Verification comes after, and judges what cannot be read.
			if err == nil && r.Seq < size && !chosen.Withholds(&r.Entry) && shape.Joins(r) != "" {
				traces[strings.Clone(shape.Joins(r))] = true
			}
		}
	}
	chosen.Join(traces)
}
