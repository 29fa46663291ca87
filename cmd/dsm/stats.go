package main

import (
	"bufio"
	"cmp"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/price"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/show"
)

type statsCmd struct {
	Shard  string `arg:"" optional:"" help:"The shard. Default: all."`
	By     string `nonempty:"" placeholder:"KEY" help:"A row for each session, source, model, action or day, or with --repos for each repository."`
	Prices string `nonempty:"" placeholder:"FILE" help:"Work out the cost from this file, in the format of LiteLLM's model_prices_and_context_window.json."`
	filterFlags
	fleetFlags
	JSON bool `help:"Print JSON."`
	cli.Paging
}

func (c *statsCmd) Help() string {
	return "INPUT is the whole prompt, with what the cache gave and took. A count that no call gives is ?, and a cost that leaves something out ends in +. " +
		"A model with no price is named, and never counted as free. Days are those of your time zone."
}

func (c *statsCmd) Run(e *env) (err error) {
	var prices *price.List
	if c.Prices != "" {
		if prices, err = input.ParseFile(e.Stdin, c.Prices, price.MaxFile, price.Parse); err != nil {
			return err
		}
	}
	fold, err := trail.NewStatsFold(c.By, time.Local, prices)
	if err != nil {
		return err
	}
	if c.many() {
		f, err := c.findFiltered(e, &c.filterFlags, c.Shard)
		if err != nil {
			return err
		}
		outcome, err := f.Stats(e.Context(), c.Shard, c.perRepository(e, c.Shard), fold)
		if err == nil {
			err = c.print(e, fold)
		}
		return e.concludeFleet(outcome, err)
	} else if c.By == trail.ByRepository {
		return fault.Invalid("--by repository needs --repos")
	}
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	filter, err := c.filter(e, r, c.Shard)
	if err != nil {
		return err
	}
	var doubts view.Doubts
	if err = index.Building(r).Facts(e.Context(), c.Shard, filter, &doubts, fold.Add); err == nil && c.Shard == "" {
		err = e.notePruned(r)
	}
	if err != nil {
		return err
	}
	return cmp.Or(c.print(e, fold), doubts.Err())
}

func (c *statsCmd) print(e *env, fold *trail.StatsFold) error {
	stats, err := fold.Stats()
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", c.Prices, err)
	case c.JSON:
		return e.PrintJSON(stats)
	}
	return e.Buffered(func(w *bufio.Writer) error { return show.Stats(w, e.Colours(), c.By, stats) })
}
