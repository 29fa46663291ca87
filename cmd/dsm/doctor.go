package main

import (
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/in/doctor"
)

type doctorCmd struct {
	JSON   bool `help:"Print JSON."`
	Forget bool `help:"First drop this machine's mark for the repository's path, after you have replaced or removed the repository on purpose."`
	serverFlags
	cli.Colouring
}

func (c *doctorCmd) Help() string {
	return "Checks the repository, the key, git, the mark, gaps and the spool, and the hook of each coding agent that is used here. " +
		"With a collector, it checks that the token is taken. " +
		"Exit code 1 means that a check fails. It reads only the end of the trail: for a verdict on all of it, run dsm verify."
}

func (c *doctorCmd) Run(e *env) error {
	if err := e.refusePacked(); err != nil {
		return err
	} else if c.Forget {
		dir, err := doctor.Trail(e.DataDir)
		if err == nil {
			err = local.Forget(dir)
		}
		if err != nil {
			return err
		}
		e.Notef("note: this machine no longer has a mark for %s", dir)
	}
	report, err := c.examine(e)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(report)
	} else {
		e.printChecks(report.Checks)
	}
	return cli.Conclude(report.OK, err)
}

func (c *doctorCmd) examine(e *env) (*doctor.Report, error) {
	settings := c.settings(e)
	if e.DataDir == "" {
		settings = doctor.CollectorOf(settings)
	}
	if settings.Server != "" {
		return doctor.ExamineCollector(e.Context(), settings)
	}
	return doctor.Examine(e.DataDir)
}

func (e *env) printChecks(checks []doctor.Check) {
	for _, check := range checks {
		status := e.Colours().Green("ok  ")
		if !check.OK {
			status = e.Colours().Red("FAIL")
		}
		e.Printf("%s %-13s  %s\n", status, check.Name, text.Line(check.Message))
		if check.Hint != "" {
			e.Printf("     %s: %s\n", e.Colours().Label("hint"), text.Line(check.Hint))
		}
	}
}
