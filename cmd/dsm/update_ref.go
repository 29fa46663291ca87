package main

import "github.com/dsmlog/dsm/internal/engine/store"

type updateRefCmd struct {
	Shard string `arg:"" help:"The shard."`
	Rev   string `arg:"" help:"Its new newest entry."`
	truncationFlags
}

func (c *updateRefCmd) Run(e *env) error {
	return c.repair(e, func(s *store.Store, t store.Truncation) ([]store.Repair, error) {
		return s.UpdateRef(e.Context(), c.Shard, c.Rev, t)
	})
}
