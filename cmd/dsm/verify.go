package main

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/verdict"
)

type verifyCmd struct {
	Path   *string `arg:"" optional:"" help:"What to check in place of the repository: a bundle, an archive, another repository's URL or directory, a Daryl directory, or a GEF ledger or bundle."`
	Format string  `default:"human" placeholder:"FORMAT" help:"human, json or, for GEF, compact."`
	verdictFlags
	SkipAttachments bool `help:"Do not hash attachments. The verdict says so."`
	outsideFlags
	ledgerFlags
}

func (c *verifyCmd) Help() string {
	return "Exits 0 if the verdict is OK, 1 if it is not, and 2 if none could be reached. " +
		"A verdict shows integrity. It does not show that what was recorded is true."
}

// verifyPath picks the verifier for a PATH.
func (c *verifyCmd) verifyPath(e *env, path string) error {
	switch kind, err := source.KindOf(path); {
	case err != nil:
		return err
	case kind == source.Repository:
		return c.verifyRemote(e, path)
	case kind == source.Ledger:
		if err := c.refuseOutsideFlags(); err != nil {
			return err
		}
		return explainDarylPart(e, "verify", path, c.verifyLedger(e, path))
	}
	e.DataDir = path
	return c.verifyDataDir(e)
}

// refuseLedgerFlags keeps a check that was asked for from being skipped.
func (c *verifyCmd) refuseLedgerFlags() error {
	if c.Head != nil || c.AllowMixedAgents || c.Range+c.Agent+c.Export != "" || c.Format == "compact" {
		return fault.Invalid("--head, --allow-mixed-agents, --range, --agent, --export and --format compact need the PATH of a GEF ledger")
	}
	return nil
}

func (c *verifyCmd) Run(e *env) error {
	// GuardClaw takes the format in any case.
	if c.Format = strings.ToLower(c.Format); !slices.Contains([]string{"human", "json", "compact"}, c.Format) {
		return fault.Invalid("--format must be human, json or compact, not %q", c.Format)
	}
	c.JSON = !c.Quiet && (c.JSON || c.Format == "json")
	if c.NoColor {
		c.Color = cli.Never
	}
	if c.Path == nil {
		return c.verifyDataDir(e)
	}
	err := c.verifyPath(e, *c.Path)
	if errors.Is(err, fs.ErrNotExist) && slices.Contains(e.shardNames(e.DataDir), *c.Path) {
		return fault.Invalid("%w", err).WithHint("to check the shard, run: dsm verify --shard %s", *c.Path)
	}
	return err
}

func (c *verifyCmd) verifyDataDir(e *env) error {
	if err := c.refuseLedgerFlags(); err != nil {
		return err
	}
	options, err := c.options(e)
	if err != nil {
		return err
	}
	defer e.noteOwnBacklog()
	r, err := e.examined()
	if err != nil {
		return err
	}
	if r.Reader() == nil {
		if err := c.refuseOutsideFlags(); err != nil {
			return err
		}
	}
	report, err := r.Verify(e.Context(), options)
	if err != nil {
		return err
	}
	if report.Repository == "" { // a Daryl directory
		report.Repository, _ = store.Discover(e.DataDir)
	}
	return c.conclude(e, report)
}

// options hides that of verdictFlags, so that no path of verify drops these flags.
func (c *verifyCmd) options(e *env) (options verify.Options, err error) {
	options = c.verdictFlags.options(e)
	options.SkipAttachments = c.SkipAttachments
	err = c.readOutside(e, &options)
	return options, err
}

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
