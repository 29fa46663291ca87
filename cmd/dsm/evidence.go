package main

import (
	"crypto/x509"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/tsa"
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

// options hides that of verdictFlags, so that no path of verify drops these flags.
func (c *verifyCmd) options(e *env) (options store.VerifyOptions, err error) {
	if options, err = c.verdictFlags.options(e); err != nil {
		return options, err
	}
	options.SkipAttachments = c.SkipAttachments
	err = c.readOutside(e, &options)
	return options, err
}

func (f *outsideFlags) readOutside(e *env, options *store.VerifyOptions) (err error) {
	if options.Against, err = cli.ReadEvidence(e.Env, f.Against, store.ParseKept); err == nil {
		options.Outside.Policy, options.Outside.Roots, err = f.believed(e)
	}
	return err
}
