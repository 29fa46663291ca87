package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern/audit"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
)

type auditCmd struct {
	Run    auditRunCmd    `cmd:"" default:"withargs" help:"Check the trail against a policy file. The word \"run\" may be left out." example:"dsm audit --policy rules.json --shard sessions -o report.json"`
	Verify auditVerifyCmd `cmd:"" help:"Check a saved report's signature. It needs no repository." example:"dsm audit verify report.json --key \"$(cat trusted.key)\""`
}

type auditRunCmd struct {
	Policy         string        `required:"" placeholder:"FILE" help:"The policy, as for \"dsm policy set\", or - for stdin. See docs/governance.md."`
	Shard          []string      `placeholder:"SHARD" help:"Audit only this shard. Repeatable."`
	Key            []keys.Public `placeholder:"HEX" help:"A public key that you trust, as for verify. Repeatable."`
	Since          string        `nonempty:"" placeholder:"TIME" help:"Audit only what happened at or after TIME."`
	AllowUnchecked bool          `help:"Pass a trail of which some was erased, pruned, truncated, withheld or lost. The report says that you did."`
	Output         string        `short:"o" placeholder:"FILE" help:"Save the report, signed."`
	Signer         keys.Public   `placeholder:"HEX" help:"Sign it with this key from \"dsm key new\", in place of one of the repository's."`
	JSON           bool          `help:"Print JSON (dsm.audit.v1)."`
	fleetFlags
	signerFlag
	cli.Colouring
}

func (c *auditRunCmd) Help() string {
	return "Exits 0 if the trail verifies and breaks no rule, and 1 otherwise. It is INCOMPLETE, with 1, if anything in the audited period " +
		"was erased, pruned, truncated, withheld from a bundle or lost in a gap, still waits in the spool, or may have been a denied command. An unknown rule is a usage error."
}

func (c *auditRunCmd) Run(e *env) error {
	policy, err := input.ParseFile(e.Stdin, c.Policy, rule.MaxPolicy, audit.ParsePolicy)
	if err = cmp.Or(err, disk.Spare(c.Output, c.Policy), disk.Spare(c.Output, e.trailDir())); err != nil {
		return err
	}
	now, period := time.Now(), audit.Period{AllowUnchecked: c.AllowUnchecked}
	if c.Since != "" {
		if period.Since, err = input.StartOf(c.Since, now); err != nil {
			return fmt.Errorf("--since: %w", err)
		}
	}
	run, err := c.auditor(e, policy, period, now)
	if err != nil {
		return err
	}
	key, err := c.signingKey(e)
	if err != nil {
		return err
	}
	report, err := run()
	if err == nil && key != nil {
		err = source.WriteOutput(c.Output, func(w io.Writer) error { return report.Sign(w, key) })
	}
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(report)
	} else {
		show.Audit(e, e.Colours(), report)
	}
	return cli.Conclude(report.Status == audit.Compliant, err)
}

// auditor opens the repository or finds the fleet, and returns its audit.
func (c *auditRunCmd) auditor(e *env, policy *audit.Policy, period audit.Period, now time.Time) (func() (*audit.Report, error), error) {
	if len(c.Repos) > 0 {
		f, err := c.find(e, c.Key...)
		return func() (*audit.Report, error) { return f.Audit(e.Context(), policy, period, c.Shard, now) }, err
	}
	trusted, err := c.trusted(e)
	if err != nil {
		return nil, err
	}
	options := (&verdictFlags{Shard: c.Shard, Key: trusted.With(c.Key).Publics()}).options(e)
	r, err := e.reader()
	return func() (*audit.Report, error) { return audit.Run(e.Context(), r, policy, period, options, now) }, err
}

// signingKey returns nil if no report is to be saved.
func (c *auditRunCmd) signingKey(e *env) (key *keys.Private, err error) {
	switch {
	case c.Output == "" && (!c.Signer.IsZero() || c.As != ""):
		return nil, fault.Invalid("--signer and --as need -o, since only a saved report is signed")
	case c.Output == "":
		return nil, nil
	case !c.Signer.IsZero():
		ring, err := keys.DefaultRing()
		if err != nil {
			return nil, err
		}
		return ring.Load(c.Signer)
	case len(c.Repos) > 0:
		return nil, fault.Invalid("the report on a fleet is no one repository's, so -o needs --signer").WithHint("make a key for it with: dsm key new")
	}
	var s *store.Store
	if s, err = e.openAs(c.As); err == nil {
		key, err = s.Signer()
	}
	if err != nil {
		return nil, fault.Refused("no key to sign the report: %v", err).WithHint("name one with --signer, after making it with: dsm key new")
	}
	return key, nil
}

type auditVerifyCmd struct {
	File  string        `arg:"" help:"The saved report, or - for stdin."`
	Key   []keys.Public `placeholder:"HEX" help:"A public key that may have signed it. Repeatable. Without it, anyone's signature passes."`
	Quiet bool          `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool          `xor:"output" help:"Print JSON."`
	cli.Colouring
}

func (c *auditVerifyCmd) Help() string {
	return "Exits 0 if the report is as it was signed, whatever the audit found."
}

func (c *auditVerifyCmd) Run(e *env) error {
	signed, err := input.ParseFile(e.Stdin, c.File, audit.MaxSigned, audit.ParseSigned)
	if err != nil {
		return err
	}
	check, err := signed.Verify(c.Key)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(check)
	} else if !c.Quiet {
		show.Headline(e, e.Colours(), check.Headline())
		show.StatusField(e, e.Colours(), "status", check.Status)
		if check.Report != nil {
			e.Printf("signer: %s\ntrust: %s\naudited: %s\n", text.Line(check.Key), check.Trust, show.Time(check.Report.Time))
			show.AuditPeriod(e, check.Report.Period)
			show.StatusField(e, e.Colours(), "audit", check.Report.Status)
		}
	}
	return cli.Conclude(check.Status == audit.Intact, err)
}
