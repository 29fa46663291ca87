package main

import (
	"bufio"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
)

type replayCmd struct {
	Shard string `arg:"" optional:"" help:"The shard to play. Default: sessions and its successors."`
	sessionFlag
	JSON bool `help:"Print a line of JSON per step: its entry and, for an intent, its results."`
	trustFlag
	cli.Paging
}

func (c *replayCmd) Help() string {
	return "No action is run again. A shard that fails verification is not played, and the exit code is 1. The same trail gives the same bytes."
}

func (c *replayCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	shards, err := trail.Played(r, c.Shard)
	if err != nil {
		return err
	}
	session, err := e.session(r, c.Session, shards...)
	if err != nil {
		return err
	}
	colours := e.Colours()
	write := func(w *bufio.Writer) error {
		return trail.Replay(e.Context(), r, c.Shard, session, c.Key, func(s trail.Step) error {
			var line []byte
			if c.JSON {
				line = append(s.AppendJSON(w.AvailableBuffer()), '\n')
			} else {
				show.Step(w, colours, s)
			}
			_, err := w.Write(line) // even an empty write reports the writer's first error
			return err
		})
	}
	return e.List(c.JSON, write)
}
