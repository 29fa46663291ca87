package main

import (
	"bufio"
	"encoding/json"
	"reflect"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/scan"
)

type scanCmd struct {
	fleetFlags
	Repository string   `nonempty:"" placeholder:"NAME" help:"Only this repository, as --repos lists it."`
	Shard      []string `placeholder:"SHARD" help:"Only this shard. Repeatable."`
	periodFlags
	Verdicts   bool   `help:"Rows of verdicts, and not of entries."`
	SkipFailed bool   `help:"Leave out a shard or repository that fails its verdict."`
	Part       string `nonempty:"" placeholder:"FILE" help:"Print the rows of this part, one line of a plan. - is stdin."`
}

func (c *scanCmd) Help() string {
	return "With --repos it prints a plan, as a line of JSON for each part. Any machine that reaches the repositories can then take a part. " +
		"A row is a line of JSON with the columns of docs/spark.md, less its repository and what is null or false. Its time is in microseconds since 1970."
}

func (c *scanCmd) Run(e *env) error {
	switch {
	case c.Part != "" && reflect.DeepEqual(*c, scanCmd{Part: c.Part}):
		return c.rows(e)
	case c.Part != "" || len(c.Repos) == 0:
		return fault.Invalid("scan takes either --repos, or --part alone")
	}
	since, until, err := c.period(time.Now())
	if err != nil {
		return err
	}
	f, err := c.find(e)
	if err != nil {
		return err
	}
	parts, err := scan.Plan(e.Context(), f, scan.Request{
		Repository: c.Repository, Shards: c.Shard, Since: since, Until: until, Verdicts: c.Verdicts, SkipFailed: c.SkipFailed,
	})
	if err != nil {
		return err
	}
	return e.Stream(func(w *bufio.Writer) (err error) {
		for i := 0; i < len(parts) && err == nil; i++ {
			err = json.NewEncoder(w).Encode(parts[i])
		}
		return err
	})
}

func (c *scanCmd) rows(e *env) error {
	part, err := input.ParseFile(e.Stdin, c.Part, scan.MaxPart, scan.ParsePart)
	if err != nil {
		return err
	}
	return e.Stream(func(w *bufio.Writer) error {
		return part.Write(e.Context(), fleet.Options{Store: e.storeOptions(""), Stderr: e.Stderr}, w)
	})
}
