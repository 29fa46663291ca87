package main

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

func init() {
	register(groupPlumbing, command{
		name: "rev-parse", grammar: new(revParseCmd),
		summary: "Print the full ID that a REV names.",
		example: "dsm rev-parse billing~1",
	}, command{
		name: "rev-list", grammar: new(revListCmd),
		summary: "List a shard's IDs, newest first.",
		example: "dsm rev-list billing -n 10",
	}, command{
		name: "show-ref", grammar: new(showRefCmd),
		summary: "List the tip of each shard.",
		example: "dsm show-ref",
	}, command{
		name: "update-ref", grammar: new(updateRefCmd),
		summary: "Move a shard's tip. Moving it back is a truncation, on the record.",
		example: "dsm update-ref billing billing@41 --allow-truncation --reason 'written with a stolen key'",
	})
}

type revParseCmd struct {
	Revs  []string `arg:"" name:"rev" help:"What to resolve."`
	Short bool     `help:"Print the first 12 hex digits only."`
}

func (c *revParseCmd) Help() string { return revHelp }

func (c *revParseCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	for _, rev := range c.Revs {
		object, err := s.Object(rev)
		if err != nil {
			return err
		}
		if c.Short {
			e.printf("%s\n", object.ID.Short())
		} else {
			e.printID(object.ID)
		}
	}
	return nil
}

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
	return buffered(e, func(w *bufio.Writer) error {
		var listed uint64
		var doubts store.Doubts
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

type showRefCmd struct {
	Shards []string `arg:"" name:"shard" optional:"" help:"Only these shards."`
	JSON   bool     `help:"Print JSON."`
}

func (c *showRefCmd) Run(e *env) error {
	r, err := e.reader()
	if err != nil {
		return err
	}
	shards, err := r.Shards()
	if err != nil {
		return err
	}
	tips := map[string]objects.ID{}
	for _, shard := range shards {
		if len(c.Shards) > 0 && !slices.Contains(c.Shards, shard.Name) {
			continue
		}
		if shard.Problem != "" {
			err = fault.Damaged("shard %s: %s", shard.Name, shard.Problem).WithHint("see why with: dsm verify --shard %s", shard.Name)
		} else if !shard.Tip.IsZero() {
			tips[shard.Name] = shard.Tip
		}
	}
	for _, name := range c.Shards {
		if _, ok := tips[name]; !ok && err == nil {
			err = fault.NotFound("there is no ref for %q", name).WithHint("list the shards with: dsm status")
		}
	}
	if c.JSON {
		return cmp.Or(e.printJSON(map[string]any{"refs": tips}), err)
	}
	for _, name := range slices.Sorted(maps.Keys(tips)) {
		e.printf("%s refs/%s\n", tips[name], text.Line(name))
	}
	return err
}

type updateRefCmd struct {
	Shard string `arg:"" help:"The shard."`
	Rev   string `arg:"" help:"Its new newest entry."`
	truncationFlags
}

func (c *updateRefCmd) Run(e *env) error {
	return c.repair(e, func(s *store.Store, t store.Truncation) ([]store.Repair, error) {
		return s.UpdateRef(e.context(), c.Shard, c.Rev, t)
	})
}
