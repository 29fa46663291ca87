package fleet

import (
	"context"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
)

// This file has what an answer cannot show by itself: what was not there to read.

// omissions says what a reader of some shards, or of all, does not see.
func omissions(src verify.Source, shards []string) (notes []string, err error) {
	var pruned []string
	if u, several := src.(*union); several {
		pruned, notes = u.pruned(), u.omissions()
	} else if pruned, err = verify.PrunedShards(src); err != nil {
		return nil, err
	} else if note := source.Omissions(src); note != "" {
		notes = []string{note}
	}
	absent, err := absentFrom(src, shards)
	if len(absent) > 0 && len(notes) == 0 { // a bundle has said so itself
		notes = append(notes, partialTrail(absent))
	}
	if pruned = among(pruned, shards); len(pruned) > 0 {
		notes = append(notes, "pruned, and so not searched: "+shardList(pruned))
	}
	return notes, err
}

// among narrows names to the shards that were asked for, if any were.
func among(names, asked []string) []string {
	if len(asked) == 0 || asked[0] == "" {
		return names
	}
	return slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(asked, name) })
}

func shardList(names []string) string { return text.Shorten(strings.Join(names, ", "), 200) }

func partialTrail(absent []string) string {
	return "only part of this trail is here, and no copy holds " + text.Count(len(absent), "shard", "shards") + ": " + shardList(absent)
}

// absentFrom returns those of some shards, or of all, that the journal names and every copy leaves out.
func absentFrom(src verify.Source, shards []string) (_ []string, err error) {
	var known *view.Replayed
	var held map[string][]holding
	switch src := src.(type) {
	case *union:
		known, held = src.journal, src.holdings
	case *bundle.File:
		known, err = src.Reader().FullJournal()
	}
	if known == nil || err != nil {
		return nil, err
	}
	return slices.DeleteFunc(among(known.Shards(), shards), func(shard string) bool {
		return held[shard] != nil || !src.Reader().Files.LeavesOut(shard) || known.Shard(shard).Pruned || objects.Reserved(shard)
	}), nil
}

// flaws finds the damage that reading entries does not meet, and that may hide some: a
// lost pin, and a mirror's proof against its origin.
func (r *Repository) flaws(ctx context.Context, src verify.Source, shards []string) (problems []Problem) {
	u, several := src.(*union)
	if !several {
		if err := flawOf(ctx, src, shards); err != nil {
			problems = []Problem{{r.Name, err}}
		}
		return problems
	}
	for _, c := range u.copies {
		if !c.sound {
			continue
		} else if err := c.with(func(src verify.Source) error { return flawOf(ctx, src, shards) }); err != nil {
			problems = append(problems, Problem{c.name, err})
		}
	}
	return problems
}

func flawOf(ctx context.Context, src verify.Source, shards []string) error {
	rd := src.Reader()
	findings, err := rd.Conflicts()
	if err != nil {
		return err
	}
	unpinned, err := view.Unpinned(rd.View)
	if err != nil {
		return err
	}
	if unpinned = among(unpinned, shards); len(unpinned) > 0 { // a writer may be about to pin it, which only a verdict can tell
		report, err := src.Verify(ctx, verify.Options{Shards: unpinned})
		if err != nil {
			return err
		}
		findings = report.AllFindings()
	}
	if len(findings) == 0 {
		return nil
	}
	return fault.Damaged("%s: %s", findings[0].Code, findings[0].Message)
}
