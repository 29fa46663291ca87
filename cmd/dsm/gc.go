package main

import (
	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/out/show"
)

type gcCmd struct {
	DropUnattached bool `help:"Also remove the blobs that no entry attaches, such as those of hash-object -w. fsck lists them."`
	Quiet          bool `short:"q" xor:"output" help:"Print nothing."`
	JSON           bool `xor:"output" help:"Print JSON."`
}

func (c *gcCmd) Help() string {
	return "gc also builds the index of sessions, files and words. It drops no entry, and is safe to run beside writers and readers."
}

func (c *gcCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	var progress func(done, total uint64)
	if !c.Quiet {
		progress = e.Progress("Repacking")
	}
	stats, err := index.GC(e.Context(), s, progress)
	if err == nil && c.DropUnattached {
		var dropped int
		dropped, err = upkeep.DropUnattached(e.Context(), s)
		stats.BlobsRemoved += dropped
	}
	switch {
	case err != nil || c.Quiet:
		return err
	case c.JSON:
		return e.PrintJSON(stats)
	}
	e.Printf("%s of %s before, %s of %s now\n",
		text.Count(stats.PacksBefore, "pack", "packs"), show.Size(stats.BytesBefore),
		text.Count(stats.PacksAfter, "pack", "packs"), show.Size(stats.BytesAfter))
	if stats.BlobsRemoved > 0 {
		e.Printf("removed %s\n", text.Count(stats.BlobsRemoved, "unattached blob", "unattached blobs"))
	}
	return nil
}
