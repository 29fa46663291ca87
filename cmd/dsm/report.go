package main

import (
	"bufio"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// pageFlags say what a report shows, alone or in a bundle.
type pageFlags struct {
	Output string   `short:"o" required:"" nonempty:"" placeholder:"FILE" help:"The file to write, whole or not at all, or - for stdout."`
	Shard  []string `placeholder:"SHARD" help:"Only this shard. Repeatable. Default: all."`
	selectionFlags
	MaxEntries *int `placeholder:"N" help:"How many entries the page lists before it summarizes. Default: 20000."`
}

func (f *pageFlags) options(e *env) (report.Options, error) {
	options := report.Options{Now: time.Now()}
	var q chain.Query
	if err := f.filter(&q, options.Now); err != nil {
		return options, err
	}
	if f.MaxEntries != nil {
		if options.MaxEntries = *f.MaxEntries; options.MaxEntries < 1 {
			return options, fault.Invalid("--max-entries must be at least 1")
		}
	}
	options.Session, options.Since, options.Until = q.Session, q.Since, q.Until
	options.Shards, options.Progress = f.Shard, e.Progress("Verifying")
	return options, nil
}

// deliver gives the output what write produces.
func (f *pageFlags) deliver(e *env, write func(io.Writer) error) error {
	if f.Output != "-" {
		return source.WriteOutput(f.Output, write)
	}
	if cli.IsTerminal(e.Stdout) {
		return fault.Invalid("stdout is a terminal").WithHint("name a file with: -o FILE")
	}
	return e.Buffered(func(w *bufio.Writer) error { return write(w) })
}

// wrote tells what the output holds.
func (f *pageFlags) wrote(e *env, v *verdict.Report) {
	if f.Output != "-" {
		e.Notef("wrote %s: %s", f.Output, v.Headline())
	}
}

type reportCmd struct {
	Path *string `arg:"" optional:"" help:"A bundle or an archive, to report on in place of the repository."`
	pageFlags
	Key []keys.Public `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the page says that the signer was not checked."`
	outsideFlags
}

func (c *reportCmd) Help() string {
	return "The page needs no network. Whole shards are verified; --session, --since and --until pick what is shown, and take the values that log does. " +
		"A trail that fails still gets its page, which shows where it breaks, and the exit code is then 1."
}

func (c *reportCmd) Run(e *env) error {
	options, err := c.options(e)
	if err != nil {
		return err
	}
	options.Keys = c.Key
	if err := c.readOutside(e, &options.Options); err != nil {
		return err
	}
	source, err := c.source(e)
	if err != nil {
		return err
	}
	var v *verdict.Report
	err = c.deliver(e, func(w io.Writer) (err error) {
		v, err = report.Write(e.Context(), w, source, options)
		return err
	})
	if err != nil {
		return err
	}
	c.wrote(e, v)
	return cli.Conclude(v.OK(), nil)
}

func (c *reportCmd) source(e *env) (report.Source, error) {
	if c.Path == nil {
		r, err := e.reader()
		if err == nil && r.Reader() == nil {
			err = c.refuseOutsideFlags()
		}
		return r, err
	}
	if !archive.IsFile(*c.Path) {
		return nil, fault.Invalid("%s is not a bundle or an archive", *c.Path).WithHint("name a shard with --shard, or a repository with --data-dir")
	}
	return bundle.File(*c.Path), disk.Spare(c.Output, *c.Path)
}
