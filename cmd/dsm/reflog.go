package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/pin"
)

type reflogCmd struct {
	Shard    string `arg:"" help:"The shard whose pin to list, newest line first."`
	MaxCount *uint  `short:"n" placeholder:"N" help:"Only the newest N lines."`
	JSON     bool   `help:"Print a line of JSON for each."`
	cli.Paging
}

func (c *reflogCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	p := e.Colours()
	return e.List(c.JSON, func(w *bufio.Writer) error {
		var written uint
		for line, err := range s.Reader().Reflog(c.Shard) {
			if err != nil || c.MaxCount != nil && written == *c.MaxCount {
				return err
			}
			if err := c.write(w, p, line); err != nil {
				return err
			}
			written++
		}
		return nil
	})
}

func (c *reflogCmd) write(w io.Writer, p show.Palette, line pin.Line) error {
	if c.JSON {
		return json.NewEncoder(w).Encode(line)
	}
	action := line.Action
	if line.Reason != "" {
		action += ": " + line.Reason
	}
	_, err := fmt.Fprintf(w, "%s %s size %d %s\n", p.Yellow(show.ShortID(line.Tip)), show.Time(line.Time), line.Size, text.Line(action))
	return err
}
