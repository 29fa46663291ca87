package patch

import (
	"slices"
	"strings"
	"unicode"
)

const (
	// maxSeeds is how many of the places that have a line are tried, the nearest first.
	maxSeeds = 32
	// reach is how far a single line may have been pushed from its neighbours.
	reach = 24
	// maxSteps bounds the search for one hunk.
	maxSteps = 20_000_000
)

// Key returns a line without its white space, which is all that finding it goes by.
func Key(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '\ufeff' {
			return -1
		}
		return r
	}, line)
}

// Tells reports whether a key is more than a blank line or brackets, and so a sign of where it comes from.
func Tells(key string) bool {
	return strings.ContainsFunc(key, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) })
}

// Places has, for each line of each hunk, its row in a version, or -1.
type Places [][]int

// Find looks for what hunks left behind, in a version that others may have edited since.
// A line is found only among its neighbours, so one that merely reads the same is not.
// With anyOrder, long stretches are found wherever they have been moved.
func (v Version) Find(hunks []Hunk, anyOrder bool) Places {
	s := &search{rows: v, taken: make([]bool, len(v))}
	places, shift := make(Places, len(hunks)), 0
	for n, h := range hunks {
		s.keys, s.isKept, s.expected = s.keys[:0], s.isKept[:0], h.New+shift
		for _, line := range h.Lines {
			if line.Sign != Removed {
				s.keys, s.isKept = append(s.keys, Key(line.Text)), append(s.isKept, line.Sign == Kept)
			}
		}
		if !s.place(anyOrder) && s.isUndone(h) {
			s.forgetAdded()
		}
		i := 0
		for _, line := range h.Lines {
			row := -1
			if line.Sign != Removed {
				if row, i = s.found[i], i+1; row >= 0 {
					shift = row - (h.New + i - 1)
				}
			}
			places[n] = append(places[n], row)
		}
	}
	return places
}

// Exactly returns the places of hunks in the very version that they made.
func (v Version) Exactly(hunks []Hunk) Places {
	places := make(Places, len(hunks))
	for n, h := range hunks {
		next := h.New
		for _, line := range h.Lines {
			if line.Sign == Removed || next >= len(v) {
				places[n] = append(places[n], -1)
			} else {
				places[n], next = append(places[n], next), next+1
			}
		}
	}
	return places
}

// search places one hunk after another.
type search struct {
	rows  Version
	taken []bool
	// index has the rows of each key, once a hunk is not where it is expected.
	index map[string][]int

	// The hunk's lines, without those that it removed.
	keys     []string
	isKept   []bool
	found    []int
	expected int
	// telling and context count, before each line, those that tell, and the kept ones among them.
	telling, context []int
	steps            int
}

// run is the lines of a hunk from start to end, each at its own number plus shift.
type run struct{ start, end, shift int }

func (s *search) fits(i, shift int) bool {
	return i >= 0 && i < len(s.keys) && i+shift >= 0 && i+shift < len(s.rows) && !s.taken[i+shift] && s.rows[i+shift].key == s.keys[i]
}

func (s *search) around(i, shift int) run {
	r := run{i, i, shift}
	for s.fits(r.end, shift) {
		r.end++
	}
	for r.end > i && s.fits(r.start-1, shift) {
		r.start--
	}
	return r
}

func (s *search) take(r run) {
	for i := r.start; i < r.end; i++ {
		s.found[i], s.taken[i+r.shift] = i+r.shift, true
	}
}

// place reports whether the hunk is just where it was expected.
func (s *search) place(anyOrder bool) bool {
	s.found = slices.Repeat([]int{-1}, len(s.keys))
	if whole := s.around(0, s.expected); whole.end == len(s.keys) {
		s.take(whole)
		return true
	}
	s.telling, s.context, s.steps = append(s.telling[:0], 0), append(s.context[:0], 0), 0
	for i, key := range s.keys {
		s.telling, s.context = append(s.telling, s.telling[i]), append(s.context, s.context[i])
		if Tells(key) {
			if s.telling[i+1]++; s.isKept[i] {
				s.context[i+1]++
			}
		}
	}
	runs := s.runs()
	s.within(runs, run{0, 0, 0}, run{len(s.keys), len(s.keys), len(s.rows) - len(s.keys)})
	for _, r := range runs {
		for i := r.start; anyOrder && i < r.end; i++ {
			free := run{i, i, r.shift}
			for free.end < r.end && s.found[free.end] < 0 && s.fits(free.end, r.shift) {
				free.end++
			}
			if i = free.end; s.telling[free.end]-s.telling[free.start] >= 3 {
				s.take(free)
			}
		}
	}
	return false
}

// isUndone reports whether what was found is rather the code that a hunk's lines were
// modelled on: some are missing, the text is as it was before the hunk, and either a
// part of the context is not accounted for or no added line is one of a kind.
func (s *search) isUndone(h Hunk) bool {
	var lacksAdded, lacksContext, hasOwn bool
	for i, key := range s.keys {
		switch {
		case !Tells(key):
		case s.found[i] < 0:
			lacksContext, lacksAdded = lacksContext || s.isKept[i], lacksAdded || !s.isKept[i]
		case !s.isKept[i]:
			hasOwn = hasOwn || len(s.index[key]) == 1
		}
	}
	if !lacksAdded || hasOwn && !lacksContext {
		return false
	}
	before := h.Side(Added)
	for i := range before {
		before[i] = Key(before[i])
	}
	seed := slices.IndexFunc(before, Tells)
	return seed >= 0 && slices.ContainsFunc(s.index[before[seed]], func(row int) bool {
		start := row - seed
		return start >= 0 && start+len(before) <= len(s.rows) &&
			slices.EqualFunc(s.rows[start:start+len(before)], before, func(r Row, key string) bool { return r.key == key })
	})
}

func (s *search) forgetAdded() {
	for i, row := range s.found {
		if row >= 0 && !s.isKept[i] {
			s.found[i], s.taken[row] = -1, false
		}
	}
}

// runs returns the longest stretches that the hunk and the version have in common.
func (s *search) runs() (runs []run) {
	if s.index == nil {
		s.index = make(map[string][]int, len(s.rows))
		for n, row := range s.rows {
			s.index[row.key] = append(s.index[row.key], n)
		}
	}
	covered := map[int]int{}
	for i, key := range s.keys {
		if s.telling[i+1] == s.telling[i] && (i > 0 || s.telling[len(s.keys)] > 0) {
			continue
		}
		rows := s.index[key]
		nearest, _ := slices.BinarySearch(rows, s.expected+i)
		for _, row := range rows[max(0, nearest-maxSeeds):min(len(rows), nearest+maxSeeds)] {
			if covered[row-i] <= i && s.fits(i, row-i) {
				r := s.around(i, row-i)
				runs, covered[r.shift] = append(runs, r), r.end
			}
		}
	}
	return runs
}

// within takes the best run that lies between two, and goes on to either side of it. An
// empty one of the two stands for an end of the hunk and of the file.
func (s *search) within(runs []run, left, right run) {
	var clipped []run
	var best run
	var bestRank [3]int
	for _, r := range runs {
		r.start, r.end = max(r.start, left.end, left.end+left.shift-r.shift), min(r.end, right.start, right.start+right.shift-r.shift)
		if r.start < r.end {
			clipped = append(clipped, r)
			if rank := s.rank(r, left, right); slices.Compare(rank[:], bestRank[:]) > 0 {
				best, bestRank = r, rank
			}
		}
	}
	if s.steps += len(runs); bestRank[0] > 0 && s.steps < maxSteps {
		s.take(best)
		s.within(clipped, left, best)
		s.within(clipped, best, right)
	}
}

// rank is zero for a run that may be chance. Context comes first, since it says where
// the hunk was: added lines that stand elsewhere may be what they were copied from.
func (s *search) rank(r, left, right run) [3]int {
	telling, context := s.telling[r.end]-s.telling[r.start], s.context[r.end]-s.context[r.start]
	distance, isAnchored := max(r.shift-s.expected, s.expected-r.shift), false
	for _, side := range [...]run{left, right} {
		if apart := max(r.shift-side.shift, side.shift-r.shift); side.start < side.end && (!isAnchored || apart < distance) {
			distance, isAnchored = apart, true
		}
	}
	isOnlyOne := false
	for i := r.start; i < r.end && telling == 1 && context == 1; i++ {
		isOnlyOne = isOnlyOne || s.telling[i+1] > s.telling[i] && len(s.index[s.keys[i]]) == 1
	}
	switch {
	case r.end-r.start == len(s.keys):
		return [3]int{3, 0, -distance}
	case telling < 2 && !isOnlyOne && (telling == 0 || !isAnchored || distance > reach):
		return [3]int{}
	case context > 0 && (telling > 1 || isOnlyOne):
		return [3]int{2, r.end - r.start + telling, -distance}
	}
	return [3]int{1, r.end - r.start + telling, -distance}
}
