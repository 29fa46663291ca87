package main

import (
	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/repo"
)

type checkpointCmd struct {
	JSON bool `help:"Print JSON with each shard's head, so that --against can tell which shards were rewritten."`
	signerFlag
}

func (c *checkpointCmd) Help() string {
	return "It takes an admin's or an anchor's key, and verifies what is new first. With nothing new it prints the last checkpoint again. See docs/anchoring.md."
}

func (c *checkpointCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	created, err := anchor.Create(e.Context(), (*repo.Repo)(s))
	switch {
	case err != nil:
		return err
	case c.JSON:
		return e.PrintJSON(created)
	}
	_, err = e.Write(created.Note())
	return err
}
