package main

import (
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type holdCmd struct {
	Add     holdAddCmd     `cmd:"" help:"Keep a shard or a session from being erased, pruned or cut." example:"dsm hold add case-7 --shard billing --reason 'letter of 3 March'"`
	List    holdListCmd    `cmd:"" help:"List the holds in force." example:"dsm hold list"`
	Release holdReleaseCmd `cmd:"" help:"End a hold, on the record." example:"dsm hold add audit-2 --shard billing --reason audit\ndsm hold release audit-2 --reason 'audit closed'"`
}

type holdAddCmd struct {
	Name    string `arg:"" help:"A name for the hold, such as a case's number."`
	Shard   string `xor:"held" required:"" nonempty:"" placeholder:"GLOB" help:"The shards to hold; * matches any text."`
	Session string `xor:"held" required:"" nonempty:"" placeholder:"ID" help:"The session to hold in every shard, by its whole ID."`
	Reason  string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *holdAddCmd) Help() string {
	return "Prints the ID of the journal's record. It needs an admin key, and covers later entries too. See docs/lifecycle.md."
}

func (c *holdAddCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	id, err := seal.AddHold(e.Context(), (*repo.Repo)(s), seal.Hold{Name: c.Name, Shard: c.Shard, Session: c.Session, Reason: c.Reason})
	if err == nil {
		e.PrintID(id)
	}
	return err
}

type holdListCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *holdListCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	holds, err := seal.Holds((*repo.Repo)(s))
	if err != nil {
		return err
	} else if c.JSON {
		return e.PrintJSON(map[string]any{"holds": holds})
	}
	rows := [][]string{{"NAME", "SHARD", "SESSION", "SINCE", "REASON"}}
	for _, h := range holds {
		rows = append(rows, []string{h.Name, h.Shard, h.Session, show.Time(h.Since), h.Reason})
	}
	return show.Table(e, e.Colours(), rows)
}

type holdReleaseCmd struct {
	Name   string `arg:"" help:"The hold to end."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *holdReleaseCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	id, err := seal.ReleaseHold((*repo.Repo)(s), c.Name, c.Reason)
	if err == nil {
		e.PrintID(id)
	}
	return err
}
