package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/verdict"
)

type verifyCmd struct {
	Path   *string `arg:"" optional:"" help:"What to check in place of the repository: a bundle, an archive, another repository's URL or directory, a Daryl directory, or a GEF ledger or bundle."`
	Format string  `default:"human" placeholder:"FORMAT" help:"human, json or, for GEF, compact."`
	verdictFlags
	SkipAttachments bool `help:"Do not hash attachments. The verdict says so."`
	fleetFlags
	MaxAge *string  `placeholder:"AGE" help:"Fail a trail whose newest entry is older than this, such as 90min, 12h or 2d."`
	FailOn []string `placeholder:"CODE" help:"Fail on a note that has this code, such as not_witnessed. Repeatable."`
	outsideFlags
	ledgerFlags

	monitor     fleet.Monitor
	trustedKeys fleet.Keys
}

func (c *verifyCmd) Help() string {
	return "Exits 0 if the verdict is OK, 1 if it is not, and 2 if none could be reached. " +
		"A verdict shows integrity. It does not show that what was recorded is true. " +
		"Of more than three shards it prints a line for each, and details for those that fail; --shard and --all print all details.\n\n" +
		"With --repos, --trusted-keys, --max-age or --fail-on, -q prints what fails on stderr, which suits cron."
}

func (c *verifyCmd) watching() bool {
	return c.TrustedKeys != nil || c.MaxAge != nil || len(c.FailOn) > 0
}

func (c *verifyCmd) readMonitorFlags(e *env) (err error) {
	c.monitor = fleet.Monitor{Now: time.Now(), FailOn: c.FailOn}
	if c.MaxAge != nil {
		// Unlike for retention, 30m may be taken for minutes: that errs towards an alarm.
		if c.monitor.MaxAge, err = time.ParseDuration(*c.MaxAge); err != nil {
			c.monitor.MaxAge, err = input.Age(*c.MaxAge)
		}
		if err != nil {
			return fmt.Errorf("--max-age: %w", err)
		} else if c.monitor.MaxAge <= 0 {
			return fault.Invalid("--max-age must be above zero")
		}
	}
	c.trustedKeys, err = c.trusted(e)
	return err
}

// verifyPath picks the verifier for a PATH.
func (c *verifyCmd) verifyPath(e *env, path string) error {
	switch kind, err := source.KindOf(path); {
	case err != nil:
		return err
	case kind == source.Repository:
		return c.verifyRemote(e, path)
	case kind == source.Ledger:
		if fleet.Holds(path) && !gef.IsDir(path) {
			return folderOfRepositories(path)
		} else if c.watching() {
			return fault.Invalid("--trusted-keys, --max-age and --fail-on need a repository, an archive or a bundle, and %s is none", path)
		}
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
	c.brief = true
	switch err := c.readMonitorFlags(e); {
	case err != nil:
		return err
	case c.Path != nil && len(c.Repos) > 0:
		return fault.Invalid("PATH and --repos can't be used together").WithHint("name that repository with another --repos")
	case len(c.Repos) > 0:
		return c.verifyFleet(e)
	case c.Path == nil:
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
	return c.judge(e, e.trailDir(), options, func(options verify.Options) (*verdict.Report, error) { return r.Verify(e.Context(), options) })
}

// options hides that of verdictFlags, so that no path of verify drops these flags.
func (c *verifyCmd) options(e *env) (options verify.Options, err error) {
	options = c.verdictFlags.options(e)
	options.SkipAttachments = c.SkipAttachments
	if err = c.readOutside(e, &options); err == nil {
		err = c.monitor.Check(options)
	}
	return options, err
}

// verifyRemote checks a repository by its path or URL, or the fleet under an S3 prefix.
func (c *verifyCmd) verifyRemote(e *env, url string) error {
	options, err := c.options(e)
	if err = cmp.Or(err, c.refuseLedgerFlags()); err != nil {
		return err
	}
	far := remote.NewReader(e.Context(), remote.Options{Stderr: e.Stderr})
	if strings.HasPrefix(strings.ToLower(url), "s3://") {
		f, err := e.fleetAt([]string{url}, c.trustedKeys.With(c.Key))
		if err != nil {
			return err
		} else if !f.Sole(url) {
			return c.judgeFleet(e, f, options)
		}
		far = f.Far
	}
	return c.judge(e, url, options, func(options verify.Options) (*verdict.Report, error) { return far.Verify(url, options) })
}

// judge prints the verdict on one place, which goes by name unless the verdict has its own.
func (c *verifyCmd) judge(e *env, name string, options verify.Options, verifier fleet.Verifier) error {
	report, err := c.monitor.Verify(verifier, options, c.trustedKeys)
	if err != nil {
		return err
	}
	if report.Repository = cmp.Or(report.Repository, name); c.Quiet && c.watching() {
		show.Failures(e.Stderr, show.Palette(false), report)
	}
	return c.conclude(e, report)
}

func (c *verifyCmd) verifyFleet(e *env) error {
	options, err := c.options(e)
	if err = cmp.Or(err, c.refuseLedgerFlags(), c.refuseDataDir(e)); err != nil {
		return err
	}
	f, err := e.fleetAt(c.Repos, c.trustedKeys.With(c.Key))
	if err != nil {
		return err
	}
	return c.judgeFleet(e, f, options)
}

func (c *verifyCmd) judgeFleet(e *env, f *fleet.Fleet, options verify.Options) error {
	v, err := f.Verify(e.Context(), options, c.monitor)
	switch {
	case err != nil:
	case c.JSON:
		if c.Path != nil {
			v.Nest()
		}
		err = e.PrintJSON(v)
	case c.Quiet:
		show.FleetFailures(e.Stderr, show.Palette(false), v)
	default:
		err = show.Fleet(e, e.Colours(), v)
	}
	if err != nil {
		return err
	}
	return fleetExit(v.Status)
}
