package main

import (
	"bufio"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/trust"
)

// documentFlags are shared by the commands that check a signed document.
type documentFlags struct {
	Key   []keys.Public `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the key is the one that receipt record was given for that origin, or else the document's word is taken."`
	Quiet bool          `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool          `xor:"output" help:"Print JSON."`
	cli.Colouring
}

func (f *documentFlags) options(e *env, document []byte, believe believeFlags) (options trust.VerifyOptions, err error) {
	if options, err = believe.trusting(e, f.Key); err != nil {
		return options, err
	}
	storage, release, err := source.OfSigner(document, e.DataDir, e.storeOptions(""))
	if err != nil {
		return options, err
	}
	e.AtExit(release)
	if options.Storage = storage; len(f.Key) == 0 {
		options.Pins, err = source.OwnPins(e.storeOptions(""))
	}
	return options, err
}

func (f believeFlags) trusting(e *env, trusted []keys.Public) (options trust.VerifyOptions, err error) {
	policy, roots, err := f.believed(e)
	options.Keys, options.Policy, options.Roots = trusted, (*anchor.Policy)(policy), roots
	return options, err
}

// conclude prints a result as the flags ask, and fails unless it is OK.
func (f *documentFlags) conclude(e *env, result *trust.Result, err error) error {
	switch {
	case err != nil:
		return err
	case f.JSON:
		err = e.PrintJSON(result)
	case !f.Quiet:
		err = e.Buffered(func(w *bufio.Writer) error {
			show.Headline(w, e.Colours(), result.Headline())
			show.Document(w, e.Colours(), result)
			return nil
		})
	}
	return cli.Conclude(result.OK, err)
}

// printSigned writes a document to stdout.
func (e *env) printSigned(document []byte, err error) error {
	if err != nil {
		return err
	}
	return e.Stream(func(w *bufio.Writer) error {
		_, err := w.Write(document)
		return err
	})
}
