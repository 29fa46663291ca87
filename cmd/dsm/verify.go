package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// verdictFlags are shared by the commands that give a verdict.
type verdictFlags struct {
	Shard []string `xor:"shards" placeholder:"SHARD" help:"Check only this shard. Repeatable."`
	All   bool     `xor:"shards" help:"Check every shard. This is the default."`
	Key   []string `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the repository's word is taken for who may sign."`
	Quiet bool     `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool     `xor:"output" help:"Print the verdict as JSON."`
}

func (f *verdictFlags) options(e *env) (options store.VerifyOptions, err error) {
	options.Shards = f.Shard
	if !f.Quiet {
		options.Progress = e.Progress("Verifying")
	}
	options.Keys, err = parseKeyFlags(f.Key)
	return options, err
}

func parseKeyFlags(texts []string) (trusted []keys.Public, err error) {
	for _, given := range texts {
		key, err := keys.ParsePublic(given)
		if err != nil && disk.IsFile(given) {
			return nil, fault.Invalid("--key: %w", err).WithHint(`to give the key in that file, write: --key "$(cat %s)"`, text.Shell(given))
		} else if err != nil {
			return nil, fmt.Errorf("--key: %w", err)
		}
		trusted = append(trusted, key)
	}
	return trusted, nil
}

// conclude prints a verdict as the flags ask, and fails unless it is OK.
func (f *verdictFlags) conclude(e *env, report *verdict.Report) (err error) {
	switch {
	case f.JSON:
		err = e.PrintJSON(report)
	case !f.Quiet:
		err = show.Verdict(e, e.Colours(), report)
	}
	if err == nil && !report.OK() {
		return cli.ErrFailed
	}
	return err
}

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
	case kind == source.Daryl:
		e.DataDir = path
		return c.verifyDataDir(e)
	case kind == source.Ledger:
		if err := c.refuseOutsideFlags(); err != nil {
			return err
		}
		return explainDarylPart(e, "verify", path, c.verifyLedger(e, path))
	}
	options, err := c.options(e)
	if err = cmp.Or(err, c.refuseLedgerFlags()); err != nil {
		return err
	}
	report, err := bundle.File(path).Verify(e.Context(), options)
	if err != nil {
		return err
	}
	report.Repository = path
	return c.conclude(e, report)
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
	r, err := e.reader()
	if err != nil {
		return err
	}
	if _, ours := r.(*store.Store); !ours {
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
