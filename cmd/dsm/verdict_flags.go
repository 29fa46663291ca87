package main

import (
	"crypto/x509"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// believeFlags say whose cosignatures and timestamps count.
type believeFlags struct {
	Policy *string `placeholder:"FILE" help:"A witness policy, whose quorum must have cosigned. For a repository, its URLs are asked what they have seen since."`
	Roots  *string `placeholder:"FILE" help:"Certificates (PEM) to which a timestamp must chain."`
}

func (f *believeFlags) believed(e *env) (policy *checkpoint.Policy, roots *x509.CertPool, err error) {
	if policy, err = cli.ReadEvidence(e.Env, f.Policy, checkpoint.ParsePolicy); err == nil {
		roots, err = cli.ReadEvidence(e.Env, f.Roots, tsa.ParseRoots)
	}
	return policy, roots, err
}

// outsideFlags bring evidence from outside a repository to its verdict.
type outsideFlags struct {
	Against *string `placeholder:"FILE" help:"A checkpoint that you kept. The repository must extend it."`
	believeFlags
}

// refuseOutsideFlags keeps a check that was asked for from being skipped.
func (f *outsideFlags) refuseOutsideFlags() error {
	if *f != (outsideFlags{}) {
		return fault.Invalid("--against, --policy and --roots need a dsm repository, archive or bundle")
	}
	return nil
}

func (f *outsideFlags) readOutside(e *env, options *verify.Options) (err error) {
	if options.Against, err = cli.ReadEvidence(e.Env, f.Against, verify.ParseKept); err == nil {
		options.Outside.Policy, options.Outside.Roots, err = f.believed(e)
	}
	return err
}

// verdictFlags are shared by the commands that give a verdict.
type verdictFlags struct {
	Shard []string      `xor:"shards" placeholder:"SHARD" help:"Check only this shard. Repeatable."`
	All   bool          `xor:"shards" help:"Check every shard. This is the default."`
	Key   []keys.Public `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the repository's word is taken for who may sign."`
	Quiet bool          `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool          `xor:"output" help:"Print the verdict as JSON."`
	cli.Colouring

	brief bool // give many shards a line each
}

func (f *verdictFlags) options(e *env) (options verify.Options) {
	options.Shards, options.Keys = f.Shard, f.Key
	if !f.Quiet {
		options.Progress = e.Progress("Verifying")
	}
	return options
}

// conclude prints a verdict as the flags ask, and fails unless it is OK.
func (f *verdictFlags) conclude(e *env, report *verdict.Report) (err error) {
	switch {
	case f.JSON:
		err = e.PrintJSON(report)
	case !f.Quiet:
		err = f.text(e, report)
	}
	return cli.Conclude(report.OK(), err)
}

func (f *verdictFlags) text(e *env, report *verdict.Report) error {
	if f.brief && !f.All && len(f.Shard) == 0 && report.Journal != nil { // Daryl's flags, and its directories, keep its lines
		return show.BriefVerdict(e, e.Colours(), report)
	}
	return show.Verdict(e, e.Colours(), report)
}

// trustFlag is embedded by commands that verify on the way to another answer.
type trustFlag struct {
	Key []keys.Public `placeholder:"HEX" help:"A public key that you trust, as for verify. Repeatable."`
}
