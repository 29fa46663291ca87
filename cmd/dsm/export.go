package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/out/export"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
)

type exportCmd struct {
	Shard   string `arg:"" help:"The shard to export."`
	Format  string `enum:"gef,jsonl,csv" default:"jsonl" placeholder:"FORMAT" help:"gef, jsonl or csv."`
	Output  string `short:"o" placeholder:"FILE" help:"Write to a file, whole or not at all."`
	Dialect string `enum:",spec,0.8" default:"" placeholder:"NAME" help:"GEF: spec (the default) for GuardClaw 0.6 and 0.7, or 0.8 for its 0.8 packages."`
	KeyFile string `placeholder:"FILE" help:"GEF: sign with this PEM key, such as GuardClaw's, and not the repository's."`
	signerFlag
}

func (c *exportCmd) Help() string {
	return "As GEF, a shard that is an imported ledger comes back byte for byte, unless --dialect, --key-file or --as " +
		"asks for a new signature. An erased entry is written with its labels, marked as erased."
}

func (c *exportCmd) signsAnew() bool { return c.Dialect+c.KeyFile+c.As != "" }

func (c *exportCmd) Run(e *env) error {
	if c.Format != "gef" && c.signsAnew() {
		return fault.Invalid("--dialect, --key-file and --as go with --format gef")
	}
	if err := cmp.Or(disk.Spare(c.Output, c.KeyFile), disk.Spare(c.Output, e.trailDir())); err != nil {
		return err
	}
	r, err := e.reader()
	if err != nil {
		return err
	}
	var n verify.Visited
	format := export.JSONL
	if c.Format == "csv" {
		format = export.CSV
	}
	write := func(w io.Writer) (err error) {
		if c.Format == "gef" {
			n, err = c.ledger(e, r, w)
		} else {
			n, err = format(e.Context(), r, c.Shard, w)
		}
		return err
	}
	if c.Output == "" || c.Output == "-" {
		err = e.Stream(func(w *bufio.Writer) error { return disk.ToStream(w, write) })
	} else {
		err = source.WriteOutput(c.Output, write)
	}
	if err == nil && n.Erased > 0 {
		e.Notef("note: erased entries (%d) have their labels and no content, and are marked as erased", n.Erased)
	}
	if err == nil && n.Withheld > 0 {
		e.Notef("note: withheld entries (%d) have their labels and no content, and are marked as withheld", n.Withheld)
	}
	return err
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
