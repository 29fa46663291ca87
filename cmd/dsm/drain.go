package main

import (
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type drainCmd struct {
	Shard  string `arg:"" help:"The shard to drain. This cannot be undone."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *drainCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	e.flushFirst(s.Dir())
	id, err := seal.Drain((*repo.Repo)(s), c.Shard, c.Reason)
	if err == nil {
		e.PrintID(id)
	}
	return err
}
