package main

import (
	"bufio"
	"fmt"

	"github.com/dsmlog/dsm/internal/engine/view"
)

type revListCmd struct {
	Shard string `arg:"" help:"The shard, or a REV to go back from."`
	rangeFlags
	Count bool `help:"Print only how many there are."`
}

func (c *revListCmd) Run(e *env) error {
	r, err := e.reader()
	if err != nil {
		return err
	}
	shard, q, err := c.query(r, c.Shard)
	if err != nil {
		return err
	}
	return e.Buffered(func(w *bufio.Writer) error {
		var listed uint64
		var doubts view.Doubts
		for record, err := range doubts.Marked(r.Log(shard, q)) {
			if err != nil {
				return err
			}
			if c.none() {
				break
			}
			if listed++; c.Count {
				continue
			}
			if _, err := fmt.Fprintln(w, record.ID); err != nil {
				return err
			}
		}
		if c.Count {
			fmt.Fprintln(w, listed)
		}
		return doubts.Err()
	})
}
