package main

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type drainCmd struct {
	Shard  string `arg:"" help:"The shard to drain. This cannot be undone."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *drainCmd) Run(e *env) error {
	return c.create(e, func(s *store.Store) (objects.ID, error) {
		e.flushFirst(s.Dir())
		return seal.Drain((*repo.Repo)(s), c.Shard, c.Reason)
	})
}
