package main

import (
	"bufio"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
)

type replayCmd struct {
	Shard string `arg:"" optional:"" help:"The shard to play. Default: sessions and its successors."`
	sessionFlag
	Full bool `help:"Cut no text, output or diff short."`
	JSON bool `help:"Print a line of JSON per step: its entry, its results and file changes, and its parent."`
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
	err = e.List(c.JSON, func(w *bufio.Writer) error {
		shown := &show.Conversation{W: w, Palette: e.Colours(), Full: c.Full}
		defer shown.End()
		play := shown.Step
		if c.JSON {
			play = func(s trail.Step) error {
				_, err := w.Write(append(s.AppendJSON(w.AvailableBuffer()), '\n'))
				return err
			}
		}
		return trail.Replay(e.Context(), r, c.Shard, session, c.Key, play)
	})
	return source.HintAtSession(e.Context(), r, c.Shard, err, "dsm replay --session")
}
