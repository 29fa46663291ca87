package main

import (
	"cmp"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/verdict"
)

func (c *verifyCmd) verifyRemote(e *env, url string) error {
	options, err := c.options(e)
	if err = cmp.Or(err, c.refuseLedgerFlags()); err != nil {
		return err
	}
	report, fleet, err := remote.Verify(e.context(), url, options, remote.Options{Stderr: e.stderr})
	switch {
	case err != nil:
		return err
	case fleet == nil:
		report.Repository = cmp.Or(report.Repository, url)
		return c.conclude(e, report)
	case c.Against != nil:
		return fault.Invalid("--against needs the URL of one repository, and this one holds %d", len(fleet.Repositories))
	case c.JSON:
		err = e.printJSON(fleet)
	case !c.Quiet:
		err = printFleet(e, fleet)
	}
	switch {
	case err != nil:
		return err
	case fleet.Status == remote.Unreached:
		return exitCode(exitTrouble)
	case fleet.Status != verdict.OK:
		return errFailed
	}
	return nil
}

func printFleet(e *env, fleet *remote.Fleet) error {
	for _, member := range fleet.Repositories {
		printField(e, "repository", member.URL)
		if printField(e, "error", member.Error); member.Report != nil {
			if err := e.printVerdict(member.Report); err != nil {
				return err
			}
		}
		e.printf("\n")
	}
	rows := [][]string{{"REPOSITORY", "STATUS"}}
	for _, member := range fleet.Repositories {
		rows = append(rows, []string{member.URL, string(member.Status)})
	}
	err := e.printTable(rows)
	for _, key := range fleet.UnusedKeys {
		e.printf("missing: no repository that was read rests on the key %s\n", key)
	}
	e.printf("fleet: %s (%d of %s OK)\n", fleet.Status, len(fleet.Repositories)-fleet.Failed-fleet.Unreached,
		count(len(fleet.Repositories), "repository", "repositories"))
	return err
}
