package record

import (
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Losses sums up the gaps among a shard's entries from the seq From on.
type Losses struct {
	Gaps int    `json:"gaps"`
	Lost int    `json:"lost"`
	From uint64 `json:"from_seq"`
}

// LossesOf reads a shard from a seq on. It passes over damage, which is for a verdict to tell.
func LossesOf(r verify.Source, shard string, from uint64) (Losses, error) {
	l := Losses{From: from}
	for entry, err := range r.Log(shard, chain.Query{From: from, Types: []string{shape.TypeGap}}) {
		if err == nil {
			l.Gaps, l.Lost = l.Gaps+1, l.Lost+shape.GapOf(entry).Lost
		} else if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrNotFound) {
			return l, err
		}
	}
	return l, nil
}
