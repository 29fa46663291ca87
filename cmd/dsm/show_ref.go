package main

import (
	"cmp"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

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
