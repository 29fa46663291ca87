package main

import (
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type restoreCmd struct {
	Archive string `arg:"" help:"An archive of one of this repository's shards."`
	JSON    bool   `help:"Print JSON."`
	signerFlag
}

func (c *restoreCmd) Help() string {
	return "The entries come back with the same IDs, less the bodies erased since. The shard stays sealed."
}

func (c *restoreCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	t, changed, err := seal.Restore(e.Context(), (*repo.Repo)(s), c.Archive)
	switch {
	case err != nil:
	case c.JSON:
		err = e.PrintJSON(map[string]any{"restored": changed, "tombstone": t})
	case changed:
		e.Printf("Restored %s: %s.\n", t.Shard, text.Count(t.Entries, "entry", "entries"))
	default:
		e.Printf("%s is whole. Nothing to restore.\n", t.Shard)
	}
	return err
}
