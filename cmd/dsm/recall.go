package main

import (
	"bufio"
	"fmt"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/memory"
)

// searchFlags are shared by recall and context.
type searchFlags struct {
	Query []string `arg:"" help:"Words, in any script. An entry need not hold them all."`
	Shard []string `placeholder:"SHARD" help:"Only this shard. Repeatable."`
	Type  []string `placeholder:"TYPE" help:"Only this type. Repeatable."`
	periodFlags
	MaxCount *int `short:"n" placeholder:"N" help:"At most N matches, up to 1,000."`
	JSON     bool `help:"Print JSON."`
}

func (f *searchFlags) query() (query string, o memory.RecallOptions, err error) {
	o = memory.RecallOptions{Shards: f.Shard, Types: f.Type, Now: time.Now()}
	if f.MaxCount != nil {
		if o.Limit = *f.MaxCount; o.Limit == 0 {
			return "", o, fault.Invalid("-n must be at least 1")
		}
	}
	o.Since, o.Until, err = f.period(o.Now)
	return strings.Join(f.Query, " "), o, err
}

type recallCmd struct {
	searchFlags
	sessionFlag
	fleetFlags
	cli.Paging
}

func (c *recallCmd) Help() string {
	return "Prints the best 10 matches by BM25 and recency. Case, accents and punctuation do not count; word endings do. Entries that say the same are one match. " +
		"A match whose signature or signer fails is marked UNVERIFIED. recall exits 1 if it met such an entry, or damage."
}

func (c *recallCmd) Run(e *env) error {
	query, options, err := c.query()
	if err != nil {
		return err
	}
	if c.many() {
		return c.runOnFleet(e, query, options)
	}
	r, err := e.remembering()
	if err != nil {
		return err
	}
	if options.Session, err = e.sessionFilter((*store.Store)(r), c.Session, c.Shard...); err != nil {
		return err
	}
	result, err := memory.Recall(e.Context(), r, query, options)
	if err != nil {
		return err
	}
	err = c.print(e, result)
	e.noteNotSearched(result.Pruned)
	for _, problem := range result.Problems {
		e.Notef("dsm: not everything was searched and verified: %s", text.Line(problem))
	}
	if err == nil && len(result.Problems) > 0 {
		e.Notef("hint: see what still stands with: dsm verify")
		return cli.ErrFailed
	}
	return err
}

func (c *recallCmd) runOnFleet(e *env, query string, options memory.RecallOptions) error {
	f, err := c.find(e)
	if err == nil {
		options.Session, err = e.fleetSession(f, c.Session, c.Shard...)
	}
	if err != nil {
		return err
	}
	result, outcome, err := f.Recall(e.Context(), query, options)
	if err == nil {
		err = c.print(e, result)
	}
	return e.concludeFleet(outcome, err)
}

func (c *recallCmd) print(e *env, result *memory.Recalled) error {
	if c.JSON {
		return e.PrintJSON(result)
	}
	if len(result.Matches) == 0 {
		e.Notef("no match in %s", text.Count(result.Searched, "entry", "entries"))
	}
	p := e.Colours()
	return e.Buffered(func(w *bufio.Writer) error {
		for _, m := range result.Matches {
			if m.Repository != "" {
				fmt.Fprintf(w, "%s ", p.Cyan(text.Line(m.Repository)))
			}
			fmt.Fprintf(w, "%s %s%s %s %s", p.Yellow(m.ID.Short()), p.Cyan(fmt.Sprintf("%s@%d", text.Line(m.Shard), m.Seq)),
				show.UnverifiedMark(p, m.Unverified), show.Time(m.Time), text.Line(m.Type))
			if m.Outcome != "" {
				fmt.Fprintf(w, " (%s)", text.Line(m.Outcome))
			}
			if m.Session != "" {
				fmt.Fprintf(w, " [%s]", text.Line(m.Session))
			}
			if fmt.Fprintf(w, " %s %.2f", m.TimeStatus, m.Score); m.Count > 1 {
				fmt.Fprintf(w, " (%d copies)", m.Count)
			}
			fmt.Fprintf(w, "\n    %s\n", text.Line(m.Snippet))
		}
		return nil
	})
}
