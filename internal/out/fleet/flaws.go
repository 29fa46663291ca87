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
	var pruned, absent []string
	if u, several := src.(*union); several {
		pruned, absent, notes = u.pruned(), u.absent(), u.omissions()
	} else if pruned, err = verify.PrunedShards(src); err != nil {
		return nil, err
	} else if note := source.Omissions(src); note != "" {
		notes = []string{note}
	} else if absent, err = absentFrom(src); err != nil {
		return nil, err
	}
	if pruned = among(pruned, shards); len(pruned) > 0 {
		notes = append(notes, "pruned, and so not searched: "+shardList(pruned))
	}
	if absent = among(absent, shards); len(absent) > 0 && len(notes) == 0 {
		notes = append(notes, partialTrail(absent))
	}
	return notes, nil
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

// absentFrom returns the shards that a journal names, and that were left out of each copy that has it.
func absentFrom(src verify.Source) ([]string, error) {
	if u, several := src.(*union); several {
		return u.absent(), nil
	} else if _, packed := src.(*bundle.File); !packed {
		return nil, nil
	}
	known, err := src.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(known.Shards(), func(shard string) bool {
		return !src.Reader().Files.LeavesOut(shard) || known.Shard(shard).Pruned || objects.Reserved(shard)
	}), nil
}

func (u *union) absent() []string {
	return slices.DeleteFunc(u.journal.Shards(), func(shard string) bool {
		return u.holdings[shard] != nil || !u.reader.Files.LeavesOut(shard) || u.journal.Shard(shard).Pruned || objects.Reserved(shard)
	})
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
