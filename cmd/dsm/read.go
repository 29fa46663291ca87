package main

import (
	"bufio"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
)

type tailCmd struct {
	Shard    string  `arg:"" help:"The shard to read."`
	Limit    uint    `default:"100" placeholder:"N" help:"How many of the newest entries to print."`
	Interval float64 `default:"1" placeholder:"SECONDS" help:"How often to look for new entries in a Daryl directory."`
	Color    bool    `help:"On a terminal, colour sessions cyan, actions yellow and errors red."`
}

func (c *tailCmd) Run(e *env) error { return c.run(e, true) }

type readCmd struct {
	tailCmd
	Follow bool `short:"f" help:"Print oldest first and go on with each new entry, as tail does."`
}

func (c *readCmd) Run(e *env) error { return c.run(e, c.Follow) }

func (c *tailCmd) run(e *env, follow bool) error {
	if !(c.Interval >= 0.001 && c.Interval <= 86400) {
		return fault.Invalid("--interval must be from 0.001 to 86400 seconds")
	}
	r, err := e.reader()
	if err != nil {
		return err
	}
	if d, ok := r.(*daryl.Dir); ok {
		d.PollInterval = time.Duration(c.Interval * float64(time.Second))
	}
	q := chain.Query{NewestFirst: !follow, Last: int(min(c.Limit, 1<<31-1))}
	if c.Limit == 0 {
		q.Since = time.Now()
	}
	switch {
	case follow:
		return c.print(e, r.Follow(e.Context(), c.Shard, q), true)
	case c.Limit == 0:
		return nil
	}
	return c.print(e, r.Log(c.Shard, q), false)
}

func (c *tailCmd) print(e *env, records iter.Seq2[*objects.Record, error], live bool) error {
	terminal, colours := cli.IsTerminal(e.Stdout), e.Colours() && show.Palette(c.Color)
	return e.Buffered(func(w *bufio.Writer) error {
		var doubts view.Doubts
		for record, err := range doubts.Marked(records) {
			if err != nil {
				return err
			}
			line := string(daryl.ReadLine(record))
			if terminal {
				line = colourByType(colours, record.Type, text.Text(line))
			}
			if _, err = io.WriteString(w, line+"\n"); err == nil && live {
				err = w.Flush()
			}
			if err != nil {
				return err
			}
		}
		return doubts.Err()
	})
}

func colourByType(p show.Palette, kind, line string) string {
	switch {
	case kind == "error":
		return p.Red(line)
	case strings.HasPrefix(kind, "session_"):
		return p.Cyan(line)
	case kind == "intent" || kind == "result" || kind == "tool_call":
		return p.Yellow(line)
	}
	return line
}
