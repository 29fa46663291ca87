package main

import (
	"bufio"
	"fmt"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/show"
)

const revHelp = "A REV is an ID or a unique prefix of one, SHARD for a shard's newest entry, " +
	"SHARD~N for the Nth before that, or SHARD@SEQ for the entry at a position, counted from 0."

type showCmd struct {
	Revs []string `arg:"" name:"rev" help:"The entries to show."`
	JSON bool     `help:"Print a line of JSON per entry, as log does."`
	erasedFlag
	cli.Paging
}

func (c *showCmd) Help() string { return revHelp }

func (c *showCmd) Run(e *env) error {
	r, err := c.reader(e)
	if err != nil {
		return err
	}
	return e.List(c.JSON, func(w *bufio.Writer) error {
		var doubts view.Doubts
		for i, rev := range c.Revs {
			record, err := r.Resolve(rev)
			if err := doubts.Note(record, err); err != nil {
				return err
			}
			if c.JSON {
				_, _ = w.Write(append(record.AppendJSON(nil), '\n')) // Flush reports it
				continue
			}
			if i > 0 {
				fmt.Fprintln(w)
			}
			show.Entry(w, e.Colours(), record, true)
		}
		return doubts.Err()
	})
}
