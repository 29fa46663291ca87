package main

import (
	"errors"
	"io"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/bundle"
)

type bundleCmd struct {
	pageFlags
	Session string `nonempty:"" placeholder:"ID" help:"Only this session, by its whole ID."`
	signerFlag
}

func (c *bundleCmd) Help() string {
	return "It holds the journal, every entry of the shards, checkpoints, a report and a text on how to check it. " +
		"With --session, --since or --until, whose times are those of log, all other bodies are withheld, and --session leaves out the shards that do not hold it. " +
		"Their entries' times, types, sources and session IDs are not. It takes an admin key, and a trail that verifies."
}

func (c *bundleCmd) Run(e *env) error {
	options, err := c.options(e)
	if err != nil {
		return err
	}
	options.Session = c.Session
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	var result bundle.Result
	err = c.deliver(e, func(w io.Writer) (err error) {
		result, err = bundle.Write(e.Context(), w, s, options)
		return err
	})
	if errors.Is(err, fault.ErrNotFound) {
		if hint := wholeSessionHint(e, s, c.Session); hint != "" {
			return fault.NotFound("there is no session %.80q", c.Session).WithHint("%s", hint)
		}
	}
	if err != nil {
		return err
	}
	if len(result.Unpinned) > 0 {
		e.Notef("note: entries past the pin of %s were left out, since the pin could not be moved; where the repository can be written, run dsm reconcile and bundle again", strings.Join(result.Unpinned, ", "))
	}
	if c.wrote(e, result.Verdict); c.Output != "-" {
		e.Notef("hint: send the key by another route; the auditor runs: dsm verify %s --key %s", text.Shell(c.Output), result.Key)
	}
	return nil
}
