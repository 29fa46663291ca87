package main

import (
	"context"

	"github.com/dsmlog/dsm/internal/engine/remote"
)

type fetchCmd struct {
	URL string `arg:"" optional:"" name:"url" help:"Another place that holds the same repository. The default is where it was cloned from."`
	consentFlags
	transferFlags
}

func (c *fetchCmd) Help() string {
	return "Exits 1, and changes no entry, if the origin does not verify, is behind the mirror or has forked from it. " +
		"It deletes nothing without an --apply flag. " + addressHelp
}

func (c *fetchCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	result, err := remote.Fetch(e.Context(), s, c.URL, c.options(e, c.consentFlags))
	return c.print(e, c.consentFlags, result, err)
}

type uploadPackCmd struct {
	Dir string `arg:"" help:"The repository to serve, read only."`
}

func (c *uploadPackCmd) Run(e *env) error {
	return remote.UploadPack(context.Background(), c.Dir, e.Stdin, e.Stdout)
}
