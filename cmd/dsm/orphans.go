package main

import (
	"bufio"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/show"
)

type orphansCmd struct {
	Shard string `placeholder:"SHARD" help:"Only this shard. Default: all."`
	sessionFlag
	JSON bool `help:"Print a line of JSON per intent, as log does."`
	cli.Colouring
}

func (c *orphansCmd) Help() string {
	return "Exits 1 if there is any. An orphan's action may be under way, may have run, or may never have started."
}

func (c *orphansCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	if c.Shard == "" {
		if err := e.notePruned(r); err != nil {
			return err
		}
	}
	session, err := e.session(r, c.Session, c.Shard)
	if err != nil {
		return err
	}
	var doubts view.Doubts
	found, colours := 0, e.Colours()
	write := func(w *bufio.Writer) error {
		for orphan, err := range index.Using(r).Orphans(c.Shard, session, &doubts) {
			if err != nil {
				return err
			}
			if found++; !c.JSON {
				show.Oneline(w, colours, orphan)
			} else if _, err := w.Write(append(orphan.AppendJSON(w.AvailableBuffer()), '\n')); err != nil {
				return err
			}
		}
		return doubts.Err()
	}
	if err := e.List(c.JSON, write); err != nil || found == 0 {
		return err
	}
	e.Notef("%s with no result\nhint: once you know how one ended: dsm session confirm ID --outcome OUTCOME", text.Count(found, "intent", "intents"))
	return cli.ErrFailed
}
