package main

import (
	"cmp"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/verdict"
)

func (c *verifyCmd) verifyRemote(e *env, url string) error {
	options, err := c.options(e)
	if err = cmp.Or(err, c.refuseLedgerFlags()); err != nil {
		return err
	}
	report, fleet, err := remote.Verify(e.Context(), url, options, remote.Options{Stderr: e.Stderr})
	switch {
	case err != nil:
		return err
	case fleet == nil:
		report.Repository = cmp.Or(report.Repository, url)
		return c.conclude(e, report)
	case c.Against != nil:
		return fault.Invalid("--against needs the URL of one repository, and this one holds %d", len(fleet.Repositories))
	case c.JSON:
		err = e.PrintJSON(fleet)
	case !c.Quiet:
		err = show.Fleet(e, e.Colours(), fleet)
	}
	switch {
	case err != nil:
		return err
	case fleet.Status == remote.Unreached:
		return cli.ExitCode(cli.ExitTrouble)
	case fleet.Status != verdict.OK:
		return cli.ErrFailed
	}
	return nil
}
