package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

type sealCmd struct {
	Shard   string `required:"" placeholder:"SHARD" help:"The shard to seal. This cannot be undone."`
	Archive string `placeholder:"DIR" help:"Write the shard's archive, one tar file, into DIR."`
	Prune   bool   `help:"Remove the live data once the archive has been read back."`
	Reason  string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	JSON    bool   `help:"Print the tombstone as JSON, in place of its ID."`
	signerFlag
}

func (c *sealCmd) Help() string {
	return "On a shard that is sealed already, it only archives and prunes. See docs/lifecycle.md."
}

func (c *sealCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	e.flushFirst(s.Dir())
	t, err := seal.Seal(e.Context(), (*repo.Repo)(s), c.Shard,
		seal.Options{ArchiveDir: c.Archive, Prune: c.Prune, Reason: c.Reason, Progress: e.Progress("Verifying")})
	switch {
	case err != nil:
		return err
	case c.JSON:
		return e.PrintJSON(t)
	}
	e.PrintID(t.ID)
	e.Notef("%s is %s, with %s", t.Shard, show.LifecycleText(t.Lifecycle, t.Pruned), text.Count(t.Entries, "entry", "entries"))
	for _, path := range t.Archives {
		e.Notef("archive: %s", text.Line(path))
	}
	return nil
}

// archiveFlag finds archives that are no longer where they were written.
type archiveFlag struct {
	Archive []string `placeholder:"PATH" help:"An archive that has been moved, or its directory. Repeatable."`
}

type sealVerifyCmd struct {
	verdictFlags
	archiveFlag
}

func (c *sealVerifyCmd) Help() string {
	return "It exits 1 if no archive of a pruned shard is at hand, or if an archive holds an erased body."
}

func (c *sealVerifyCmd) Run(e *env) error {
	options := c.options(e)
	s, err := e.open()
	if err != nil {
		return err
	}
	results, err := seal.Verify(e.Context(), (*repo.Repo)(s), repo.VerifyOptions{Shards: options.Shards, Keys: options.Keys}, c.Archive...)
	switch {
	case err != nil:
	case c.JSON:
		err = e.PrintJSON(map[string]any{"seals": results})
	case !c.Quiet:
		show.Headline(e, e.Colours(), sealHeadline(results))
		for i, result := range results {
			if i > 0 {
				e.Printf("\n")
			}
			printSealResult(e, result)
		}
	}
	return cli.Conclude(!slices.ContainsFunc(results, func(r seal.Result) bool { return r.Status != seal.Valid }), err)
}

// sealHeadline takes the status of the first seal that fails.
func sealHeadline(results []seal.Result) verdict.Headline {
	h := verdict.Headline{Status: string(seal.Valid), Passed: true}
	valid, missing := 0, 0
	for _, r := range results {
		if missing += len(r.Missing); r.Status == seal.Valid {
			valid++
		} else if h.Passed {
			h.Status, h.Passed = string(r.Status), false
		}
		if len(r.Unchecked) > 0 {
			h.Unchecked = r.Unchecked
		}
	}
	if h.Extent = fmt.Sprintf("%d of %s valid", valid, text.Count(len(results), "seal", "seals")); missing > 0 {
		h.Remarks = []string{text.Count(missing, "archive", "archives") + " not at hand"}
	}
	return h
}

func printSealResult(e *env, r seal.Result) {
	show.Field(e, "shard_id", r.Shard)
	if show.StatusField(e, e.Colours(), "status", r.Status); r.Tombstone == nil {
		return
	}
	show.Field(e, "entry_count", strconv.FormatUint(r.Tombstone.Entries, 10))
	show.Field(e, "sealed_at", show.Time(r.Tombstone.SealedAt))
	if len(r.Checked) == 1 {
		show.Field(e, "checked", "the tombstone alone: no entry was at hand")
	} else {
		show.Field(e, "checked", strings.Join(r.Checked, ", "))
	}
	for _, path := range r.Missing {
		show.Field(e, "missing_archive", path)
	}
	for _, f := range r.Findings {
		show.Remark(e, e.Colours(), "finding", show.FindingText(f))
	}
	show.Field(e, "trust", show.TrustText(r.Trust))
}

type sealedCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *sealedCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	tombstones, err := seal.List((*repo.Repo)(s))
	switch {
	case err != nil:
		return err
	case c.JSON:
		return e.PrintJSON(map[string]any{"sealed": tombstones})
	case len(tombstones) == 0:
		e.Printf("No shard is sealed.\n")
		return nil
	}
	rows := [][]string{{"SHARD", "ENTRIES", "TIP", "SEALED", "STATE", "ARCHIVES"}}
	for _, t := range tombstones {
		rows = append(rows, []string{
			t.Shard, strconv.FormatUint(t.Entries, 10), show.ShortID(t.Last), show.Time(t.SealedAt),
			show.LifecycleText(t.Lifecycle, t.Pruned), strings.Join(t.Archives, ", "),
		})
	}
	return show.Table(e, e.Colours(), rows)
}
