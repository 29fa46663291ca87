package main

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// pageFlags say what a report shows, alone or in a bundle.
type pageFlags struct {
	Output string   `short:"o" required:"" nonempty:"" placeholder:"FILE" help:"The file to write, whole or not at all, or - for stdout."`
	Shard  []string `placeholder:"SHARD" help:"Only this shard. Repeatable. Default: all."`
	periodFlags
	MaxEntries *int `placeholder:"N" help:"How many entries the page lists before it summarizes. Default: 20000."`
}

func (f *pageFlags) options(e *env) (report.Options, error) {
	options := report.Options{Now: time.Now()}
	var err error
	if options.Since, options.Until, err = f.period(options.Now); err != nil {
		return options, err
	}
	if f.MaxEntries != nil {
		if options.MaxEntries = *f.MaxEntries; options.MaxEntries < 1 {
			return options, fault.Invalid("--max-entries must be at least 1")
		}
	}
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
	sessionFlag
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
	from, err := c.source(e, &options)
	if err != nil {
		return err
	}
	var v *verdict.Report
	err = c.deliver(e, func(w io.Writer) (err error) {
		v, err = report.Write(e.Context(), w, from, options)
		return err
	})
	if err != nil {
		return err
	}
	c.wrote(e, v)
	return cli.Conclude(v.OK(), nil)
}

// source opens what is to be reported on, and finds the session in it.
func (c *reportCmd) source(e *env, options *report.Options) (verify.Source, error) {
	if c.Path != nil {
		if e.DataDir = *c.Path; !e.isPacked() {
			return nil, fault.Invalid("%s is not a bundle or an archive", *c.Path).WithHint("name a shard with --shard, or a repository with --data-dir")
		}
	}
	r, err := e.examined()
	if err == nil && r.Reader() == nil {
		err = c.refuseOutsideFlags()
	}
	if err != nil {
		return nil, err
	}
	options.Path, _ = disk.Abs(e.trailDir()) // it only names the page
	id, err := e.session(r, c.Session, c.Shard...)
	return r, cmp.Or(c.choose(options, id, err), disk.Spare(c.Output, e.trailDir()))
}

// choose fails only for an ambiguous name: a trail too damaged to search still gets its page.
func (c *reportCmd) choose(options *report.Options, id string, err error) error {
	if options.Session = cmp.Or(id, c.Session); errors.Is(err, fault.ErrInvalid) {
		return err
	}
	return nil
}
