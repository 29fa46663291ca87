package main

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
)

type listShardsCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *listShardsCmd) Help() string {
	return "The columns, separated by tabs, are the name, the count, the time of the last entry and the state of the pin, " +
		"or PROBLEM, which also makes the exit code 1."
}

func (c *listShardsCmd) Run(e *env) error {
	r, err := e.reader()
	if err != nil {
		return err
	}
	shards, err := r.Shards()
	if err != nil {
		return err
	}
	var outcome error
	var lines strings.Builder
	for _, s := range shards {
		state := string(s.PinStatus)
		if s.Problem != "" {
			state, outcome = "PROBLEM", cli.ErrFailed
			e.Notef("%s: %s", text.Line(s.Name), text.Line(s.Problem))
		}
		fmt.Fprintf(&lines, "%s\t%d\t%s\t%s\n", text.Line(s.Name), s.Entries, s.Last.UTC().Format("2006-01-02 15:04:05.000000-07:00"), state)
	}
	if !c.JSON {
		e.Printf("%s", &lines)
	} else if err := e.PrintJSON(append([]view.ShardInfo{}, shards...)); err != nil {
		return err
	}
	return outcome
}
