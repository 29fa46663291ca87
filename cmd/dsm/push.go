package main

import (
	"context"

	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/remote"
)

type pushCmd struct {
	URL string `arg:"" name:"url" help:"The copy. The first push makes it."`
	consentFlags
	transferFlags
}

func (c *pushCmd) Help() string {
	return "Readers of the copy see all of a push or none. Exits 1 if the copy holds entries that this repository does not. " + addressHelp
}

func (c *pushCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	result, err := remote.Push(e.Context(), s, c.URL, c.options(e, c.consentFlags))
	return c.print(e, c.consentFlags, result, err)
}

type receivePackCmd struct {
	Dir string `arg:"" help:"The mirror to update or make."`
	consentFlags
}

func (c *receivePackCmd) Run(e *env) error {
	return remote.ReceivePack(context.Background(), c.Dir, mirror.Consent(c.consentFlags), e.Stdin, e.Stdout)
}
