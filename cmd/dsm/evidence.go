package main

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/objects"
)

// maxEvidence leaves room for a receipt with the largest body, escaped.
const maxEvidence = 2*objects.MaxBody + 8<<20

// openEvidence opens a file, or stdin for "-".
func (e *env) openEvidence(path string) (io.Reader, error) {
	if path == "-" {
		if e.stdinTaken {
			return nil, fault.Invalid("only one file can be read from stdin")
		}
		e.stdinTaken = true
		return e.stdin, nil
	}
	file, err := os.Open(path)
	if err == nil {
		e.atExit(file.Close)
	}
	return file, err
}

// readEvidence parses a file that was kept or received. With no path it gives the
// zero value. An empty path, as from an unset variable, is an error.
func readEvidence[T any](e *env, path *string, parse func([]byte) (T, error)) (value T, err error) {
	if path == nil {
		return value, nil
	}
	file, err := e.openEvidence(*path)
	if err != nil {
		return value, err
	}
	text, err := input.Read(file, maxEvidence)
	if err == nil {
		if value, err = parse(text); err == nil {
			return value, nil
		}
	}
	if len(text) == 0 && errors.Is(err, fault.ErrInvalid) {
		err = fault.Invalid("the file is empty")
	} else if savedAs := input.Explain(text, nil); savedAs != nil {
		err = fault.Invalid("%w", savedAs)
	}
	return value, fmt.Errorf("%s: %w", *path, err)
}

// jsonEvidence is the parser for a document that the library reads itself.
func jsonEvidence(text []byte) ([]byte, error) {
	if _, err := jsonx.Compact(nil, text); err != nil {
		return nil, fault.Invalid("the file is %w", err)
	}
	return text, nil
}

// believeFlags say whose cosignatures and timestamps count.
type believeFlags struct {
	Policy *string `placeholder:"FILE" help:"A witness policy, whose quorum must have cosigned. For a repository, its URLs are asked what they have seen since."`
	Roots  *string `placeholder:"FILE" help:"Certificates (PEM) to which a timestamp must chain."`
}

func (f *believeFlags) believed(e *env) (policy *checkpoint.Policy, roots *x509.CertPool, err error) {
	if policy, err = readEvidence(e, f.Policy, checkpoint.ParsePolicy); err == nil {
		roots, err = readEvidence(e, f.Roots, tsa.ParseRoots)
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
	if options.Against, err = readEvidence(e, f.Against, store.ParseKept); err == nil {
		options.Outside.Policy, options.Outside.Roots, err = f.believed(e)
	}
	return err
}
