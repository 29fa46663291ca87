package main

import (
	"bufio"
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/blame"
	"github.com/dsmlog/dsm/internal/out/show"
)

type blameCmd struct {
	File  string `arg:"" help:"The file, as it is now."`
	Lines string `short:"L" nonempty:"" placeholder:"A,B" help:"Only the lines from A to B, or as A,+COUNT."`
	JSON  bool   `help:"Print a line of JSON per line."`
	cli.Paging
}

func (c *blameCmd) Help() string {
	return "A line is found by its text and its neighbours, white space aside, so commits, rebases, squashes and renames do not lose it. " +
		"One that no recorded change is known to have written has no author."
}

func (c *blameCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	file, err := blame.Open(c.File, e.trailDir())
	if err != nil {
		return err
	}
	only, err := blame.ParseRange(c.Lines, file)
	if err = cmp.Or(err, e.notePruned(r)); err != nil {
		return err
	}
	var doubts view.Doubts
	lines, err := blame.Lines(e.Context(), r, file, only, &doubts)
	if err != nil {
		return err
	}
	return cmp.Or(e.List(c.JSON, func(w *bufio.Writer) error {
		if !c.JSON {
			show.Blame(w, e.Colours(), lines)
			return nil
		}
		for _, line := range lines {
			fmt.Fprintf(w, "%s\n", line.JSON())
		}
		return nil
	}), doubts.Err())
}

// trailDir returns the repository's directory, or "".
func (e *env) trailDir() string {
	dir, _ := store.Discover(e.DataDir) // opening it has said why
	return dir
}
