// Package blame says which recorded change wrote each line of a file.
//
// It goes by content and knows no commit. From today's text it undoes the file's recorded
// diffs, the newest first, wherever their lines still stand among their neighbours. A line
// is the change's that added it, but not if that only moved or indented it.
package blame

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Author is the change that wrote a line, and what led to it.
type Author struct {
	// Entry is the file_change, and Intent its call, if that is known.
	Entry, Intent   objects.ID
	Time            time.Time
	Session, Source string
	// Model and Prompt are "" if the trail does not say.
	Model, Prompt string

	shard string
	seq   uint64
}

// AuthorOf returns what a change says of itself. [Explain] adds the rest.
func AuthorOf(change *objects.Record) Author {
	intent, _ := shape.CauseOf(change)
	return Author{Entry: change.ID, Intent: intent, Time: change.Time, Session: change.SessionID, Source: change.Source, shard: change.Shard, seq: change.Seq}
}

// Line is a line of the file, without its end.
type Line struct {
	// Number counts from 1.
	Number int
	Text   string
	// Author is nil for a line that no recorded change wrote. Lines of one change share one.
	Author *Author
}

// Range is the lines from First to Last, counted from 1. A zero leaves that end open.
type Range struct{ First, Last int }

// change is a recorded one that the call is known to have written.
type change struct {
	shape.FileChange
	Author
}

// Lines returns the lines of a file, each with its author. Entries that are not verified
// count for nothing, and are noted in doubts.
func Lines(ctx context.Context, r verify.Source, f File, only Range, doubts *view.Doubts) ([]Line, error) {
	h := history{reader: r, index: index.Building(r), doubts: doubts}
	changes, err := h.of(ctx, f)
	if err != nil {
		return nil, err
	}
	var lines []Line
	for text := range strings.Lines(string(f.Text)) {
		lines = append(lines, Line{Number: len(lines) + 1, Text: strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")})
	}
	attribute(lines, f.Text, changes)
	if only.Last > 0 {
		lines = lines[:min(len(lines), only.Last)]
	}
	lines = lines[min(len(lines), max(only.First-1, 0)):]
	authors := make([]*Author, len(lines))
	for i, line := range lines {
		authors[i] = line.Author
	}
	return lines, Explain(ctx, r, authors, doubts)
}

// attribute takes the changes oldest first.
func attribute(lines []Line, text []byte, changes []*change) {
	version, sum := patch.VersionOf(string(text)), sha256.Sum256(text)
	today := hex.EncodeToString(sum[:])
	for _, c := range slices.Backward(changes) {
		hunks, ok := patch.Parse(c.Diff)
		if !ok || len(hunks) == 0 || c.Unattributed != "" {
			continue
		}
		var places patch.Places
		if c.After.Sum == today { // which also finds lines that were redacted
			places = version.Exactly(hunks)
		} else {
			places = version.Find(hunks, !c.Before.Exists)
		}
		sources, inherited := sourcesOf(hunks), map[spot]int{}
		for n, h := range hunks {
			for i, line := range h.Lines {
				if line.Sign != patch.Added || places[n][i] < 0 {
					continue
				}
				number := version[places[n][i]].Tag
				if source, isOld := sources[spot{n, i}]; isOld {
					inherited[source] = number + 1
				} else if number >= 0 && lines[number].Author == nil {
					lines[number].Author = &c.Author
				}
			}
		}
		version, _ = version.Undo(hunks, places, func(hunk, line int) int { return inherited[spot{hunk, line}] - 1 })
		today = "-" // the version is no longer today's
	}
}

// spot is a line of a hunk.
type spot struct{ hunk, line int }

// sourcesOf maps each added line that was only moved or indented to the removed line that it was.
func sourcesOf(hunks []patch.Hunk) map[spot]spot {
	sources, used := map[spot]spot{}, map[spot]bool{}
	removed, keys := map[string][]spot{}, map[spot]string{}
	var added []spot
	pair := func(to, from spot) { sources[to], used[from] = from, true }
	for n, h := range hunks {
		var was, is []spot
		// In one place, even a bracket is the same line.
		pairInPlace := func() {
			for from, to := range common(was, is, keys) {
				pair(to, from)
			}
			was, is = nil, nil
		}
		for i, line := range h.Lines {
			at := spot{n, i}
			if line.Sign == patch.Kept {
				pairInPlace()
			} else if keys[at] = patch.Key(line.Text); line.Sign == patch.Added {
				is, added = append(is, at), append(added, at)
			} else {
				was, removed[keys[at]] = append(was, at), append(removed[keys[at]], at)
			}
		}
		pairInPlace()
	}
	isFree := func(at spot, sign byte) bool {
		_, paired := sources[at]
		return at.line >= 0 && at.line < len(hunks[at.hunk].Lines) && hunks[at.hunk].Lines[at.line].Sign == sign && !paired && !used[at]
	}
	for _, to := range added {
		for key := keys[to]; isFree(to, patch.Added) && patch.Tells(key) && len(removed[key]) > 0; {
			from := removed[key][0]
			if removed[key] = removed[key][1:]; used[from] {
				continue
			}
			pair(to, from)
			for _, step := range [...]int{-1, 1} { // its neighbours have come along
				t, f := spot{to.hunk, to.line + step}, spot{from.hunk, from.line + step}
				for ; isFree(t, patch.Added) && isFree(f, patch.Removed) && keys[t] == keys[f]; t.line, f.line = t.line+step, f.line+step {
					pair(t, f)
				}
			}
		}
	}
	return sources
}

// common pairs the lines that two lists have in the same order.
func common(was, is []spot, keys map[spot]string) map[spot]spot {
	if len(was) == 0 || len(is) == 0 {
		return nil
	}
	keysOf := func(spots []spot) (list []string) {
		for _, at := range spots {
			list = append(list, keys[at])
		}
		return list
	}
	pairs, i, j := map[spot]spot{}, 0, 0
	for _, e := range append(patch.Edits(keysOf(was), keysOf(is)), patch.Edit{Old: len(was)}) {
		for ; i < e.Old; i, j = i+1, j+1 {
			pairs[was[i]] = is[j]
		}
		i, j = e.OldEnd, e.NewEnd
	}
	return pairs
}
