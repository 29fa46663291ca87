package main

import (
	"github.com/dsmlog/dsm/internal/gef"
	"github.com/dsmlog/dsm/internal/safetext"
)

func init() {
	register(groupFormats, command{
		name: "import", grammar: new(importCmd),
		summary: "Verify another tool's records and store those that are new.",
		example: "dsm import ledger.jsonl --shard billing",
	})
}

type importCmd struct {
	Path  string   `arg:"" help:"A GEF ledger or bundle."`
	Shard string   `placeholder:"SHARD" help:"The shard for a GEF ledger. Default: named after its agent."`
	Key   []string `placeholder:"HEX" help:"GEF: a public key that may have signed. Repeatable."`
	JSON  bool     `help:"Print JSON."`
	ledgerTrustFlags
	signerFlag
}

func (c *importCmd) Run(e *env) error { return c.importLedger(e) }

func (c *importCmd) importLedger(e *env) error {
	options, err := c.ledgerOptions(c.Key)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	result, err := gef.Import(e.context(), s, c.Path, c.Shard, options)
	if err != nil {
		if result.Added > 0 {
			e.notef("note: %d records were stored; the same command goes on from there", result.Added)
		}
		return err
	}
	if c.JSON {
		return e.printJSON(result)
	}
	for _, w := range result.Source.Warnings {
		e.notef("warning: line %d: %s", w.Line, safetext.Line(w.Detail))
	}
	e.printf("shard: %s\nadded: %d\nalready_present: %d\nchain_head: %s\n", result.Shard, result.Added, result.Present, *result.Source.HeadHash)
	for _, signer := range result.Source.Signers {
		e.printf("signer: %s\n", signer)
	}
	return nil
}
