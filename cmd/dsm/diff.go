package main

import (
	"bufio"
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/diff"
	"github.com/dsmlog/dsm/internal/out/show"
)

type diffCmd struct {
	Rev      string `arg:"" optional:"" help:"A file change, a call's intent or result, or a prompt for all of its turn."`
	Session  string `nonempty:"" placeholder:"ID" help:"A whole session: its ID, a unique prefix of that, or last."`
	Stat     bool   `xor:"format" help:"Print how many lines each file gained and lost."`
	NameOnly bool   `xor:"format" help:"Print only the files' paths."`
	JSON     bool   `xor:"format" help:"Print the files, and what the patch lacks, as JSON."`
	cli.Paging
}

func (c *diffCmd) Help() string {
	return "Paths start at the root of the work tree, where \"git apply -R\" undoes the patch. " +
		"What it lacks is said on stderr: changes that are redacted, erased, binary, unseen or perhaps someone else's.\n\n" + revHelp
}

func (c *diffCmd) Run(e *env) error {
	if (c.Rev == "") == (c.Session == "") {
		return fault.Invalid("name either an entry or a session").WithHint("for the latest session: dsm diff --session last")
	}
	defer e.noteOwnBacklog()
	options := diff.Options{Root: diff.RootHere(e.trailDir()), Doubts: new(view.Doubts)}
	p, err := c.patch(e, options)
	if err != nil {
		return err
	}
	if err := c.print(e, p); err != nil {
		return err
	}
	for _, lack := range p.Lacks {
		e.Notef("note: %s", show.Lack(lack))
	}
	if !c.Stat && !c.NameOnly && !c.JSON {
		hintAtApplying(e, p, options.Root)
	}
	return options.Doubts.Err()
}

func hintAtApplying(e *env, p *diff.Patch, root string) {
	if refused := p.Refused(); len(refused) > 0 {
		e.Notef("hint: redacted lines do not apply; undo the other files with: git apply -R%s", show.Exclusions(refused))
	}
	if p.OutOfReach(root) {
		e.Notef("hint: here git apply skips the files outside this folder; undo all with: git -C %s apply -R", text.Line(text.Shell(root)))
	}
}

func (c *diffCmd) patch(e *env, options diff.Options) (*diff.Patch, error) {
	r, err := e.reader()
	if err != nil {
		return nil, err
	}
	if c.Rev != "" {
		entry, err := r.Resolve(c.Rev)
		if err != nil {
			return nil, err
		}
		return diff.Entry(e.Context(), r, entry, options)
	}
	session, err := e.session(r, c.Session)
	if err = cmp.Or(err, e.notePruned(r)); err != nil {
		return nil, err
	}
	return diff.Session(e.Context(), r, session, options)
}

func (c *diffCmd) print(e *env, p *diff.Patch) error {
	colours, output := e.Colours(), e.Escaped
	if c.JSON {
		return e.PrintJSON(p)
	} else if colours {
		output = e.Buffered
	}
	return output(func(w *bufio.Writer) error {
		if c.Stat {
			show.DiffStat(w, colours, p.Files)
			return nil
		}
		for _, f := range p.Files {
			switch {
			case c.NameOnly:
				fmt.Fprintln(w, patch.Quote(f.Path))
			case bool(colours):
				show.DiffText(w, colours, f.Text())
			default:
				fmt.Fprint(w, f.Text())
			}
		}
		return nil
	})
}
