package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/out/export"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
)

type exportCmd struct {
	Shard  string `arg:"" help:"The shard to export."`
	Format string `enum:"gef,jsonl,csv" default:"jsonl" placeholder:"FORMAT" help:"gef, jsonl or csv."`
	Output string `short:"o" placeholder:"FILE" help:"Write to a file, whole or not at all. With --cursor, append to it."`
	periodFlags
	After   string `nonempty:"" placeholder:"REV" help:"Only the entries after this one. With --cursor, where a new cursor starts."`
	Cursor  string `nonempty:"" placeholder:"FILE" help:"Only what came after the last export with this file, which is made if need be."`
	Dialect string `enum:",spec,0.8" default:"" placeholder:"NAME" help:"GEF: spec (the default) for GuardClaw 0.6 and 0.7, or 0.8 for its 0.8 packages."`
	KeyFile string `placeholder:"FILE" help:"GEF: sign with this PEM key, such as GuardClaw's, and not the repository's."`
	signerFlag
}

func (c *exportCmd) Help() string {
	return "As GEF, a shard that is an imported ledger comes back byte for byte, unless --dialect, --key-file or --as " +
		"asks for a new signature. An erased entry is written with its labels, marked as erased.\n\n" +
		"With --cursor, a file gets each entry once and in order, across crashes; a pipe gets again what an interrupted run had sent. " +
		"A cursor on sessions goes on into its successors. The exit code is 1 if the shard no longer extends the cursor. See docs/export.md."
}

func (c *exportCmd) signsAnew() bool { return c.Dialect+c.KeyFile+c.As != "" }

func (c *exportCmd) Validate() error {
	switch {
	case c.Format != "gef" && c.signsAnew():
		return fault.Invalid("--dialect, --key-file and --as go with --format gef")
	case c.Format == "gef" && c.Since+c.Until+c.After+c.Cursor != "":
		return fault.Invalid("a GEF ledger is one chain from the first entry on, so --since, --until, --after and --cursor go with jsonl and csv")
	case c.Cursor != "" && c.Since+c.Until != "":
		return fault.Invalid("--cursor would pass for good over what --since and --until leave out: say where it starts with --after")
	case c.Cursor == "-":
		return fault.Invalid("--cursor takes a file")
	}
	return nil
}

func (c *exportCmd) Run(e *env) error {
	if c.Output == "-" {
		c.Output = ""
	}
	if err := cmp.Or(disk.Spare(c.Output, c.KeyFile), disk.Spare(c.Output, e.trailDir())); err != nil {
		return err
	}
	r, err := e.reader()
	if err != nil {
		return err
	}
	send := c.whole
	if c.Cursor != "" {
		send = c.feed
	}
	n, err := send(e, r)
	if err == nil && n.Erased > 0 {
		e.Notef("note: erased entries (%d) have their labels and no content, and are marked as erased", n.Erased)
	}
	if err == nil && n.Withheld > 0 {
		e.Notef("note: withheld entries (%d) have their labels and no content, and are marked as withheld", n.Withheld)
	}
	return err
}

func (c *exportCmd) whole(e *env, r verify.Source) (n verify.Visited, err error) {
	options := export.Options{Format: export.Format(c.Format), After: c.After}
	if options.Since, options.Until, err = c.period(time.Now()); err != nil {
		return n, err
	}
	write := func(w io.Writer) (err error) {
		if c.Format == "gef" {
			n, err = c.ledger(e, r, w)
		} else {
			n, err = export.Write(e.Context(), r, c.Shard, options, w)
		}
		return err
	}
	if c.Output == "" {
		err = e.Stream(func(w *bufio.Writer) error { return disk.ToStream(w, write) })
	} else {
		err = source.WriteOutput(c.Output, write)
	}
	return n, err
}

func (c *exportCmd) feed(e *env, r verify.Source) (verify.Visited, error) {
	to := export.Output{Path: c.Output, Stdout: e.Stdout, Stream: func(rows io.Reader) error {
		return e.Stream(func(w *bufio.Writer) error { _, err := io.Copy(w, rows); return err })
	}}
	fed, err := export.Feed{Shard: c.Shard, Format: export.Format(c.Format), Cursor: c.Cursor, After: c.After, Output: to}.Run(e.Context(), r)
	switch {
	case err != nil:
	case fed.Ended:
		e.Notef("note: %s is sealed, and all of it is exported", c.Shard)
	case fed.Entries == 0 && fed.Unpinned > 0:
		e.Notef("note: entries past the pin (%d) wait for a later run; if no writer is at work, run: dsm reconcile", fed.Unpinned)
	}
	return fed.Visited, err
}

func (c *exportCmd) ledger(e *env, r verify.Source, w io.Writer) (verify.Visited, error) {
	key := func() (*keys.Private, error) { return c.key(e) }
	signed, err := gef.Export(e.Context(), r, c.Shard, gef.Signing{Anew: c.signsAnew(), Dialect: gef.Dialect(c.Dialect), Key: key}, w)
	if err != nil || signed.Restored {
		return signed.Visited, err
	}
	e.Notef("note: a new ledger, signed by %s, with chain head %x", signed.Key, signed.Head)
	if c.Dialect == "" {
		e.Notef("note: GuardClaw 0.6 and 0.7 read it; for its 0.8 packages pass --dialect 0.8")
	}
	if signed.AsText > 0 {
		e.Notef("note: values that GEF cannot sign exactly (%d) are JSON text, in content_json or metadata_json", signed.AsText)
	}
	return signed.Visited, nil
}

func (c *exportCmd) key(e *env) (*keys.Private, error) {
	if c.KeyFile != "" {
		text, err := os.ReadFile(c.KeyFile)
		if err != nil {
			return nil, err
		}
		key, err := keys.ParsePEM(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.KeyFile, err)
		}
		return key, nil
	}
	var key *keys.Private
	s, err := e.openAs(c.As)
	if err == nil {
		key, err = s.Signer()
	}
	if key == nil {
		return nil, fault.Refused("a GEF ledger needs a signing key: %w", cmp.Or(err, errUnsignedExport)).WithHint("pass --key-file FILE")
	}
	return key, nil
}

var errUnsignedExport = errors.New("the repository is unsigned")
