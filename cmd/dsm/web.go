package main

import (
	"context"
	"time"

	"github.com/dsmlog/dsm/internal/agent/price"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/internal/out/web"
	"github.com/dsmlog/dsm/keys"
)

// viewerFlags say where a viewer is served.
type viewerFlags struct {
	Listen string `default:"127.0.0.1:0" placeholder:"ADDR" help:"The viewer's loopback address. Port 0 picks a free one."`
	NoOpen bool   `help:"Only print the viewer's URL, and start no browser."`
}

func (f viewerFlags) serve(e *env, options web.Options) error {
	options.Zone, options.Progress = time.Local, e.Progress("Verifying")
	viewer, err := web.Listen(f.Listen, options)
	if err != nil {
		return err
	}
	cli.CatchClosedPipe() // whoever wanted the URL may go away
	e.Printf("listening on %s\n", viewer.URL())
	e.Notef("Whoever has this URL, on this machine, can read the trail until you press Ctrl-C.")
	if !f.NoOpen {
		if err := viewer.OpenBrowser(); err != nil {
			e.Notef("note: open it yourself, since no browser was started: %v", err)
		}
	}
	return viewer.Serve(e.Context())
}

type webCmd struct {
	Path *string `arg:"" optional:"" help:"A repository, a mirror, a bundle or an archive. Default: the repository at hand."`
	viewerFlags
	Key    []keys.Public `placeholder:"HEX" help:"A public key that you trust. Repeatable."`
	Prices string        `nonempty:"" placeholder:"FILE" help:"Show what model calls cost, from a file as for stats."`
	outsideFlags
	fleetFlags
}

func (c *webCmd) Help() string {
	return "It prints \"listening on URL\", opens that in a browser, changes no entry, and exits 0 on Ctrl-C. " +
		"The URL holds a secret that lasts as long as the command. See docs/web.md."
}

func (c *webCmd) Run(e *env) (err error) {
	var options web.Options
	options.Verify.Keys = c.Key
	if err := c.readOutside(e, &options.Verify); err != nil {
		return err
	}
	if c.Prices != "" {
		if options.Prices, err = input.ParseFile(e.Stdin, c.Prices, price.MaxFile, price.Parse); err != nil {
			return err
		}
	}
	if c.many() {
		return c.serveFleet(e, options)
	} else if c.Path != nil {
		e.DataDir = source.Within(*c.Path)
	}
	if e.isPacked() {
		options.Path = e.trailDir()
		return c.serve(e, options)
	}
	s, err := e.open()
	if err != nil {
		return err
	}
	if options.Path, err = disk.Abs(s.Dir()); err != nil {
		return err
	}
	options.Root = source.ProjectOf(s)
	return c.serve(e, options)
}

func (c *webCmd) serveFleet(e *env, options web.Options) error {
	if c.Path != nil || c.Against != nil {
		return fault.Invalid("a PATH and --against are for one repository, and can't be used with --repos")
	}
	first, err := c.find(e, c.Key...)
	if err != nil {
		return err
	}
	options.Fleet = func(context.Context) (*fleet.Fleet, error) { return e.fleetAt(c.Repos, first.Keys) }
	return c.serve(e, options)
}
