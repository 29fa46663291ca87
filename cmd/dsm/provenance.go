package main

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/verdict"
)

type provenanceCmd struct {
	IDs  []string `arg:"" name:"id" help:"The entries, by ID or another REV."`
	JSON bool     `help:"Print JSON."`
	trustFlag
	cli.Colouring
}

func (c *provenanceCmd) Help() string {
	return "Exits 0 only if every entry exists and its whole shard verifies. That shows integrity, not that the content is true."
}

func (c *provenanceCmd) Run(e *env) error {
	ctx, r, trusted, err := c.verifying(e)
	if err != nil {
		return err
	}
	p, err := memory.Provenance(ctx, r, c.IDs, trusted...)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(p)
	} else {
		err = printProvenance(e, p)
	}
	return cli.Conclude(p.OK(), err)
}

func printProvenance(e *env, p *memory.Origins) error {
	rows := [][]string{{"ENTRY", "STATUS", "PLACE", "TIME", "TYPE", "SOURCE", "SESSION"}}
	verified := 0
	for _, o := range p.Entries {
		if o.Problem == "" {
			verified++
		}
		name, place, kind := o.Ref, "", o.Type
		if !o.ID.IsZero() {
			name, place = o.ID.Short(), fmt.Sprintf("%s@%d", o.Shard, o.Seq)
		}
		if o.Erased {
			kind += " (erased)"
		} else if o.Withheld {
			kind += " (withheld)"
		}
		rows = append(rows, []string{name, o.Status, place, show.Time(o.Time), kind, o.Source, o.Session})
	}
	show.Headline(e, e.Colours(), verdict.Headline{
		Status: strings.ToUpper(p.Integrity), Passed: p.OK(), Unchecked: p.Unchecked,
		Extent: fmt.Sprintf("%d of %s verified", verified, text.Count(len(p.Entries), "entry", "entries")),
	})
	err := show.Table(e, e.Colours(), rows)
	e.Printf("\n")
	for i, o := range p.Entries {
		if o.Problem != "" {
			show.Remark(e, e.Colours(), "problem", rows[i+1][0]+": "+o.Problem)
		}
	}
	show.StatusField(e, e.Colours(), "integrity", p.Integrity)
	show.Field(e, "trust", show.TrustText(p.Trust))
	show.Field(e, "scope", p.Scope)
	if len(p.Broken) > 0 {
		show.Remark(e, e.Colours(), "next", p.Hint)
	}
	return err
}
