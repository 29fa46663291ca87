// Package seqs works on sets of a shard's entries, which are sorted lists of [verdict.Range].
package seqs

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dsmlog/dsm/verdict"
)

// Span is the entries from one seq up to, and not including, another.
type Span struct{ From, To uint64 }

// Unbounded is an end that no shard reaches.
const Unbounded = math.MaxUint64

// Describe names some entries in a message.
func Describe(r Span) string {
	if r.To-r.From == 1 {
		return fmt.Sprintf("entry %d", r.From)
	}
	return fmt.Sprintf("entries %d to %d", r.From, r.To-1)
}

// Extend appends a range that follows the others, joining it to the last if they touch.
func Extend(ranges []verdict.Range, r verdict.Range) []verdict.Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].Last+1 == r.First {
		ranges[last].Last = r.Last
		return ranges
	}
	return append(ranges, r)
}

// Without removes entries from ranges, in place. It works from the end, where
// nearly every removal is.
func Without(ranges []verdict.Range, gone Span) []verdict.Range {
	i := len(ranges)
	for i > 0 && ranges[i-1].Last >= gone.From {
		i--
	}
	touched := slices.Clone(ranges[i:])
	ranges = ranges[:i]
	for _, r := range touched {
		if r.First < gone.From {
			ranges = append(ranges, verdict.Range{First: r.First, Last: gone.From - 1})
		}
		if r.Last >= gone.To {
			ranges = append(ranges, verdict.Range{First: max(r.First, gone.To), Last: r.Last})
		}
	}
	return ranges
}

// Count returns how many entries the ranges hold.
func Count(ranges []verdict.Range) (n uint64) {
	for _, r := range ranges {
		n += r.Last - r.First + 1
	}
	return n
}

// Overlaps reports whether any entry of r is among the ranges.
func Overlaps(ranges []verdict.Range, r Span) bool {
	i, _ := slices.BinarySearchFunc(ranges, r.From, func(r verdict.Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
	return i < len(ranges) && ranges[i].First < r.To
}

// Has reports whether one entry is among the ranges.
func Has(ranges []verdict.Range, seq uint64) bool { return Overlaps(ranges, Span{seq, seq + 1}) }

// Subtract returns the entries of from that are not in gone. Both are in order.
func Subtract(from, gone []verdict.Range) (left []verdict.Range) {
	for _, r := range from {
		for len(gone) > 0 && gone[0].Last < r.First {
			gone = gone[1:]
		}
		for i := 0; i < len(gone) && gone[i].First <= r.Last; i++ {
			if gone[i].First > r.First {
				left = append(left, verdict.Range{First: r.First, Last: gone[i].First - 1})
			}
			r.First = gone[i].Last + 1
		}
		if r.First <= r.Last {
			left = append(left, r)
		}
	}
	return left
}

// Union returns, in order, the entries that are in any of the lists, which may overlap.
func Union(lists ...[]verdict.Range) (all []verdict.Range) {
	apart := slices.Concat(lists...)
	slices.SortFunc(apart, func(a, b verdict.Range) int { return cmp.Compare(a.First, b.First) })
	for _, r := range apart {
		if last := len(all) - 1; last >= 0 && r.First <= all[last].Last+1 {
			all[last].Last = max(all[last].Last, r.Last)
		} else {
			all = append(all, r)
		}
	}
	return all
}
