package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type retentionCmd struct {
	Set   retentionSetCmd   `cmd:"" help:"Record how long entries must be kept, and when their bodies are due to go." example:"dsm retention set --shard 'sessions*' --min 30d --max 2y"`
	Show  retentionShowCmd  `cmd:"" help:"List the rules in force." example:"dsm retention show"`
	Apply retentionApplyCmd `cmd:"" help:"Erase the bodies that are past their greatest age." example:"dsm retention apply --dry-run"`
}

type retentionSetCmd struct {
	Shard string  `required:"" placeholder:"GLOB" help:"The shards that the rule is for; * matches any text."`
	Min   *string `placeholder:"AGE" help:"Refuse to erase, prune or cut a younger entry. Such as 90d, 18mo or 7y; 0 for none."`
	Max   *string `placeholder:"AGE" help:"Have retention apply erase an older body; 0 for none."`
	signerFlag
}

func (c *retentionSetCmd) Help() string {
	return "Prints the ID of the journal's record. It needs an admin key. An age that is not given stays as it was. See docs/lifecycle.md."
}

func ageOf(flag string, text *string) (*time.Duration, error) {
	if text == nil {
		return nil, nil
	}
	age, err := input.Age(*text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return &age, nil
}

func (c *retentionSetCmd) Run(e *env) error {
	least, badLeast := ageOf("--min", c.Min)
	greatest, badGreatest := ageOf("--max", c.Max)
	if err := cmp.Or(badLeast, badGreatest); err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	id, err := seal.SetRetention((*repo.Repo)(s), c.Shard, least, greatest)
	if err == nil {
		e.PrintID(id)
	}
	return err
}

type retentionShowCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *retentionShowCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	rules, err := seal.Retentions((*repo.Repo)(s))
	if err != nil {
		return err
	}
	recorded, rows := []journal.Retention{}, [][]string{{"SHARD", "MIN", "MAX"}}
	for _, rule := range rules {
		r := journal.Retention{Shard: rule.Shard, Min: journal.Seconds(rule.Min / time.Second), Max: journal.Seconds(rule.Max / time.Second)}
		recorded, rows = append(recorded, r), append(rows, []string{r.Shard, show.Age(r.Min), show.Age(r.Max)})
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"rules": recorded})
	}
	return show.Table(e, e.Colours(), rows)
}

type retentionApplyCmd struct {
	erasingFlags
}

func (c *retentionApplyCmd) Help() string {
	return "Run it on a schedule: nothing is erased otherwise. It erases what it may, and exits 1 if a hold keeps a body that is due."
}

func (c *retentionApplyCmd) Run(e *env) error {
	r, err := c.open(e)
	if err != nil {
		return err
	}
	erasure, err := seal.ApplyRetention(e.Context(), r, c.Archive, c.DryRun)
	if err == nil && len(erasure.Shards) == 0 {
		e.Notef("note: no shard with bodies has a greatest age")
	}
	return c.conclude(e, erasure, err)
}
