// Package patch compares texts by lines, and reads and writes the unified diffs that git takes.
package patch

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// maxRounds bounds how often a search that was cut short goes on.
const maxRounds = 200

// Lines splits a text. Each line keeps its end, so none is empty.
func Lines(text string) []string { return slices.Collect(strings.Lines(text)) }

// Edit replaces the lines from Old up to OldEnd with those from New up to NewEnd.
type Edit struct{ Old, OldEnd, New, NewEnd int }

// Edits returns, in order, what turns one list of lines into another.
func Edits(before, after []string) []Edit {
	var edits []Edit
	rounds := maxRounds
	var refine func(Edit)
	// The library's search stops at a fixed depth, and leaves the rest as one edit.
	refine = func(e Edit) {
		e = trimmed(e, before, after)
		if e.Old == e.OldEnd && e.New == e.NewEnd {
			return
		}
		was, is := shared(before[e.Old:e.OldEnd], after[e.New:e.NewEnd])
		var parts []Edit
		if len(was.lines) > 0 && rounds > 0 {
			parts, rounds = between(e, was, is), rounds-1
		}
		if len(parts) == 0 || parts[0] == e {
			edits = append(edits, e)
			return
		}
		for _, part := range parts {
			refine(part)
		}
	}
	refine(Edit{0, len(before), 0, len(after)})
	return slid(edits, before, after)
}

func trimmed(e Edit, before, after []string) Edit {
	for e.Old < e.OldEnd && e.New < e.NewEnd && before[e.Old] == after[e.New] {
		e.Old, e.New = e.Old+1, e.New+1
	}
	for e.Old < e.OldEnd && e.New < e.NewEnd && before[e.OldEnd-1] == after[e.NewEnd-1] {
		e.OldEnd, e.NewEnd = e.OldEnd-1, e.NewEnd-1
	}
	return e
}

// subset is some of a text's lines, each with its place.
type subset struct {
	lines []string
	at    []int
}

// shared leaves out the lines that only one side has, which need no search.
func shared(before, after []string) (was, is subset) {
	within := func(lines, others []string) (s subset) {
		has := make(map[string]bool, len(others))
		for _, line := range others {
			has[line] = true
		}
		for i, line := range lines {
			if has[line] {
				s.lines, s.at = append(s.lines, line), append(s.at, i)
			}
		}
		return s
	}
	if len(before) == 0 || len(after) == 0 {
		return was, is
	}
	return within(before, after), within(after, before)
}

// between returns what lies between the lines that both sides of an edit have in common.
func between(e Edit, was, is subset) (parts []Edit) {
	rest, i, j := e, 0, 0
	for _, d := range append(lcs.DiffLines(was.lines, is.lines), lcs.Diff{Start: len(was.lines)}) {
		for ; i < d.Start; i, j = i+1, j+1 {
			old, now := e.Old+was.at[i], e.New+is.at[j]
			if old > rest.Old || now > rest.New {
				parts = append(parts, Edit{rest.Old, old, rest.New, now})
			}
			rest.Old, rest.New = old+1, now+1
		}
		i, j = d.End, d.ReplEnd
	}
	return append(parts, rest)
}

// slid moves each insertion and removal as far down as it can go, as git does. An added
// function then has its own closing brace, and not that of the one above.
func slid(edits []Edit, before, after []string) (out []Edit) {
	for i := 0; i < len(edits); i++ {
		e, limit := edits[i], len(before)
		if i+1 < len(edits) {
			limit = edits[i+1].Old
		}
		for e.OldEnd < limit && (e.Old == e.OldEnd && after[e.New] == after[e.NewEnd] || e.New == e.NewEnd && before[e.Old] == before[e.OldEnd]) {
			e = Edit{e.Old + 1, e.OldEnd + 1, e.New + 1, e.NewEnd + 1}
		}
		if i+1 < len(edits) && e.OldEnd == limit {
			edits[i+1].Old, edits[i+1].New = e.Old, e.New
		} else {
			out = append(out, e)
		}
	}
	return out
}
