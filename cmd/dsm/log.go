package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
)

// rangeFlags choose the end and the order of a listing.
type rangeFlags struct {
	MaxCount *uint `short:"n" placeholder:"N" help:"Only the newest N."`
	Reverse  bool  `help:"Oldest first. Applies after -n."`
}

// query returns the shard that from names and the query that ends at it.
func (f *rangeFlags) query(r verify.Source, from string) (shard string, q chain.Query, err error) {
	q.NewestFirst = !f.Reverse
	if f.MaxCount != nil {
		q.Last = int(min(*f.MaxCount, 1<<31-1))
	}
	if from == "" {
		return "", q, nil
	}
	end, err := r.Resolve(from)
	switch err = new(view.Doubts).Note(end, err); { // the listing shows the mark
	case err == nil && end.Shard != from:
		q.To = end.Seq + 1
		return end.Shard, q, nil
	case err != nil && strings.ContainsAny(from, "~@:"):
		return "", q, err
	}
	return from, q, nil // an empty or damaged shard is for Log to explain
}

func (f *rangeFlags) none() bool { return f.MaxCount != nil && *f.MaxCount == 0 }

type logCmd struct {
	Shard string `arg:"" optional:"" help:"The shard, or a REV to go back from. Default: all shards, merged by time."`
	rangeFlags
	filterFlags
	Follow  bool `short:"f" help:"Print the last entries (10, unless -n or --since says otherwise), then each new one."`
	Oneline bool `xor:"format" help:"Print a short line per entry."`
	JSON    bool `xor:"format" help:"Print a line of JSON per entry."`
	erasedFlag
	fleetFlags
	cli.Paging

	full bool // print entries as show does
}

func (c *logCmd) Help() string {
	return "A TIME is an age (90s, 15m, 2h, 7d, \"3 weeks ago\"), today, yesterday, a date or time in your zone " +
		"(2026-03-01, \"2026-03-01 14:30\"), or RFC 3339. Times are printed in UTC.\n\n" +
		"log checks the hash, the signature and the signer of each entry that it prints. One that fails the last two is marked UNVERIFIED, " +
		"and the exit code is 1. Only verify shows that nothing is missing."
}

func (c *logCmd) Run(e *env) error {
	if c.many() {
		return c.runOnFleet(e)
	}
	r, err := c.reader(e)
	if err != nil {
		return err
	}
	shard, q, err := c.query(r, c.Shard)
	if err != nil {
		return err
	}
	if err := c.narrow(e, r, shard, &q); err != nil {
		return err
	}
	if shard == "" {
		if err := e.notePruned(r); err != nil {
			return err
		}
	}
	switch {
	case c.Follow:
		return c.follow(e, r, shard, q)
	case c.none():
		return nil
	}
	return c.print(e, r.Log(shard, q))
}

func (c *logCmd) runOnFleet(e *env) error {
	switch {
	case c.Follow || c.ShowErased:
		return fault.Invalid("--follow and --show-erased need one repository, and can't be used with --repos")
	case strings.ContainsAny(c.Shard, "~@:"):
		return fault.Invalid("a REV is of one repository: with --repos, name a shard")
	}
	f, err := c.findFiltered(e, &c.filterFlags, c.Shard)
	if err != nil || c.none() {
		return err
	}
	_, q, _ := c.query(nil, "")
	p := e.Colours()
	listing := fleet.Listing{
		Shard: c.Shard, Query: q,
		Narrow: func(r verify.Source, q *chain.Query) error { return c.narrow(e, r, c.Shard, q) },
		Render: func(dst []byte, repository string, r *objects.Record) []byte { return c.render(dst, p, repository, r) },
	}
	var outcome *fleet.Outcome
	err = e.List(c.JSON, func(w *bufio.Writer) (err error) {
		separator := ""
		outcome, err = f.Log(e.Context(), listing, func(row []byte) error {
			if _, _ = w.WriteString(separator); !c.JSON && !c.Oneline {
				separator = "\n"
			}
			_, err := w.Write(row)
			return err
		})
		return err
	})
	return e.concludeFleet(outcome, err)
}

// render appends a record of one repository among several.
func (c *logCmd) render(dst []byte, p show.Palette, repository string, r *objects.Record) []byte {
	if c.JSON {
		dst = r.AppendJSON(dst)
		return append(jsonx.Quote(append(dst[:len(dst)-1], `,"repository":`...), repository), "}\n"...)
	}
	w := bytes.NewBuffer(dst)
	if c.Oneline {
		fmt.Fprintf(w, "%s ", p.Cyan(text.Line(repository)))
		show.Oneline(w, p, r)
	} else {
		show.EntryIn(w, p, repository, r, false)
	}
	return w.Bytes()
}

func (c *logCmd) print(e *env, records iter.Seq2[*objects.Record, error]) error {
	var doubts view.Doubts
	return e.List(c.JSON, func(w *bufio.Writer) error {
		return cmp.Or(c.write(w, e.Colours(), doubts.Marked(records)), doubts.Err())
	})
}

func (c *logCmd) follow(e *env, r verify.Source, shard string, q chain.Query) error {
	if q.To != 0 {
		return fault.Invalid("--follow needs a shard's name rather than a REV")
	}
	q.NewestFirst, c.NoPager = false, true
	if c.none() {
		q.Since = time.Now()
	} else if c.MaxCount == nil && c.Since == "" {
		q.Last = 10
	}
	ctx := e.Context()
	return cmp.Or(c.print(e, r.Follow(ctx, shard, q)), ctx.Err())
}

func (c *logCmd) write(w *bufio.Writer, p show.Palette, records iter.Seq2[*objects.Record, error]) error {
	var line []byte
	separator := ""
	for record, err := range records {
		if err != nil {
			return err
		}
		switch line = line[:0]; {
		case c.JSON:
			line = append(record.AppendJSON(line), '\n')
		case c.Oneline:
			show.Oneline(w, p, record)
		default:
			fmt.Fprint(w, separator)
			show.Entry(w, p, record, c.full)
			separator = "\n"
		}
		// A buffered writer keeps its first error, so even an empty write reports it.
		if _, err = w.Write(line); err == nil && c.Follow {
			err = w.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
