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
			e.Printf("%s\n", object.ID.Short())
		} else {
			e.PrintID(object.ID)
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
	return e.Buffered(func(w *bufio.Writer) error {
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
		return cmp.Or(e.PrintJSON(map[string]any{"refs": tips}), err)
	}
	for _, name := range slices.Sorted(maps.Keys(tips)) {
		e.Printf("%s refs/%s\n", tips[name], text.Line(name))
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
		return s.UpdateRef(e.Context(), c.Shard, c.Rev, t)
	})
}
