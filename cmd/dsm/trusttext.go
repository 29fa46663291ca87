package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/trust"
)

// documentFlags are shared by the commands that check a signed document.
type documentFlags struct {
	Key   []string `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the key is the one that receipt record was given for that origin, or else the document's word is taken."`
	Quiet bool     `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool     `xor:"output" help:"Print JSON."`
}

func (f *documentFlags) options(e *env, document []byte, believe believeFlags) (options trust.VerifyOptions, err error) {
	if options, err = believe.trusting(e, f.Key); err == nil {
		options.Storage, err = e.signersStorage(document)
	}
	if err == nil && len(f.Key) == 0 {
		options.Pins, err = e.ownPins()
	}
	return options, err
}

// ownPins are those of the repository at hand, and never those of --data-dir, which is the signer's.
func (e *env) ownPins() (trust.Pins, error) {
	dir, err := store.Discover("")
	if err != nil {
		return trust.Pins{}, nil
	}
	own, err := store.Open(dir, e.storeOptions(""))
	if err != nil {
		return trust.Pins{}, nil
	}
	defer own.Close()
	return trust.PinsOf(own)
}

func (f believeFlags) trusting(e *env, trusted []string) (options trust.VerifyOptions, err error) {
	policy, roots, err := f.believed(e)
	if err != nil {
		return options, err
	}
	options.Policy, options.Roots = (*anchor.Policy)(policy), roots
	options.Keys, err = parseKeyFlags(trusted)
	return options, err
}

// signersStorage returns --data-dir, or else the repository at hand if a document
// names its origin. Any other is the verifier's own, and says nothing of it.
func (e *env) signersStorage(document []byte) (trust.Storage, error) {
	if e.dataDir != "" {
		return e.reader()
	}
	s, err := e.open()
	if err != nil {
		return nil, nil
	}
	if identity, err := s.Identity(); err != nil || identity.Origin != trust.Origin(document) {
		return nil, nil
	}
	return s, nil
}

// conclude prints a result as the flags ask, and fails unless it is OK.
func (f *documentFlags) conclude(e *env, result *trust.Result, err error) error {
	switch {
	case err != nil:
	case f.JSON:
		err = e.printJSON(result)
	case !f.Quiet:
		err = buffered(e, func(w *bufio.Writer) error {
			printHeadline(w, e.colours(), result.Headline())
			printDocument(w, result)
			return nil
		})
	}
	if err == nil && !result.OK {
		return errFailed
	}
	return err
}

func printDocument(w io.Writer, r *trust.Result) {
	var key string
	if !r.Key.IsZero() {
		key = r.Key.String()
	}
	for _, field := range [][2]string{
		{r.Kind, r.Hash}, {"status", string(r.Status)}, {"format", r.Format}, {"receipt_id", r.ReceiptID}, {"issuer", r.Issuer},
		{"target", r.Target}, {"task", r.Task}, {"model_id", r.Model}, {"origin", r.Origin}, {"shard_id", r.Shard},
		{"entry_hash", r.EntryHash}, {"timestamp", r.Time}, {"signer", key}, {"trust", documentTrustText(r)},
		{"witnessed", outsideText(r.Witnessed, "receipt")}, {"timestamped", outsideText(r.Timestamped, "receipt")},
		{"storage", string(r.Storage)}, {"data", string(r.Data)}, {"chain", string(r.Chain)}, {"unbound", strings.Join(r.Unbound, ", ")},
	} {
		printField(w, field[0], field[1])
	}
	for _, detail := range r.Details {
		printField(w, "finding", detail)
	}
	for _, open := range r.Unchecked {
		printField(w, "unchecked", open)
	}
	fmt.Fprintln(w)
	for _, hop := range r.Routes {
		printDocument(w, hop)
	}
	if r.Receipt != nil {
		printDocument(w, r.Receipt)
	}
}

func documentTrustText(r *trust.Result) string {
	switch r.Trust {
	case trust.TrustPinned:
		return "pinned (the signer was checked against a key that you gave, now or to receipt record)"
	case trust.TrustDocument:
		if !r.OK { // a key may well have been given
			return "document (the signer was taken from the file)"
		}
		return "document (the signer was taken from the file; --key checks it)"
	}
	return "unsigned (anyone could have made it)"
}

// printSigned writes a document to stdout.
func (e *env) printSigned(document []byte, err error) error {
	if err != nil {
		return err
	}
	return e.stream(func(w *bufio.Writer) error {
		_, err := w.Write(document)
		return err
	})
}
