package main

import (
	"cmp"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
)

type statusCmd struct {
	Shard string `arg:"" optional:"" help:"Read this whole shard, and count its sessions, actions and outcomes."`
	JSON  bool   `help:"Print JSON."`
	cli.Colouring
}

func (c *statusCmd) Help() string {
	return "Without SHARD, status looks only at the end of each shard, and exits 1 if it sees a problem there. It is not a verdict: verify is."
}

func (c *statusCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	status, err := source.StatusOf(e.Context(), r, c.Shard)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(status)
	} else {
		err = show.Status(e, e.Colours(), status)
	}
	sound, doubt := status.Sound()
	if err = cmp.Or(err, doubt); err == nil && !sound {
		e.Notef("hint: see what still stands with: dsm verify")
	}
	return cli.Conclude(sound, err)
}
