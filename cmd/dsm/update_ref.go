package main

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
)

type updateRefCmd struct {
	Shard string `arg:"" help:"The shard."`
	Rev   string `arg:"" help:"Its new newest entry."`
	truncationFlags
}

func (c *updateRefCmd) Run(e *env) error {
	return c.repair(e, func(s *store.Store, t upkeep.Truncation) ([]store.Repair, error) {
		return upkeep.UpdateRef(e.Context(), s, c.Shard, c.Rev, t)
	})
}
