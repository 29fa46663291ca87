package patch

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

// Row is a line of a [Version], with a tag of the caller's.
type Row struct {
	Text string
	Tag  int
	key  string
}

// Version is a file that is being taken back through its diffs.
type Version []Row

// VersionOf tags each line with its number, from 0.
func VersionOf(text string) (v Version) {
	for line := range strings.Lines(text) {
		v = append(v, Row{line, len(v), Key(line)})
	}
	return v
}

// Lines returns the version's lines, of which only the last can lack its end.
func (v Version) Lines() []string {
	lines := make([]string, len(v))
	for i, row := range v {
		if lines[i] = row.Text; i < len(v)-1 && !strings.HasSuffix(row.Text, "\n") {
			lines[i] += "\n"
		}
	}
	return lines
}

// Undo takes hunks out of a version, and reports whether all were there. A line that comes
// back gets the tag for its hunk and its line there. What others have edited stays.
func (v Version) Undo(hunks []Hunk, places Places, tag func(hunk, line int) int) (earlier Version, whole bool) {
	dropped, restored := make([]bool, len(v)), map[int][]Row{}
	whole = true
	for n, h := range hunks {
		for end := 0; end < len(h.Lines); end++ {
			var back []Row
			var added []int
			start := end
			for ; end < len(h.Lines) && h.Lines[end].Sign != Kept; end++ {
				if line := h.Lines[end]; line.Sign == Added {
					added = append(added, places[n][end])
				} else {
					back = append(back, Row{line.Text, tag(n, end), Key(line.Text)})
				}
			}
			if at := v.returnPlace(back, added, places[n][:start], places[n][end:]); at < 0 || slices.Contains(added, -1) {
				if whole = false; len(back) > 0 {
					continue
				}
			} else if len(back) > 0 {
				restored[at] = append(restored[at], back...)
			}
			for _, row := range added {
				if row >= 0 {
					dropped[row] = true
				}
			}
		}
	}
	earlier, done := make(Version, 0, len(v)), 0
	keepUpTo := func(end int) {
		for ; done < end; done++ {
			if !dropped[done] {
				earlier = append(earlier, v[done])
			}
		}
	}
	for _, at := range slices.Sorted(maps.Keys(restored)) {
		keepUpTo(at)
		earlier = append(earlier, restored[at]...)
	}
	keepUpTo(len(v))
	return earlier, whole
}

// returnPlace returns the row before which removed lines come back, or -1. above and below
// are the places of the hunk's other lines.
func (v Version) returnPlace(back []Row, added, above, below []int) int {
	over, under := -1, -1
	if len(above) > 0 {
		over = above[len(above)-1]
	}
	if len(below) > 0 {
		under = below[0]
	}
	switch {
	case len(added) > 0:
		return added[0]
	case len(back) == 0, len(above)+len(below) == 0 && len(v) == 0:
		return 0
	case over >= 0 && (under == over+1 || over+1 == len(v) || v[over+1].key != back[0].key): // or else they are back already
		return over + 1
	case over < 0 && (under == 0 || under > 0 && v[under-1].key != back[len(back)-1].key):
		return under
	}
	return -1
}

// Alike reports whether two texts share over half of the longer one, which git takes for a rename.
func Alike(a, b []byte) bool {
	size := max(len(a), len(b))
	if 2*min(len(a), len(b)) <= size {
		return false
	}
	counts, common := map[string]int{}, 0
	for line := range bytes.Lines(a) {
		counts[string(bytes.TrimSpace(line))]++
	}
	for line := range bytes.Lines(b) {
		if key := string(bytes.TrimSpace(line)); counts[key] > 0 {
			counts[key]--
			common += len(line)
		}
	}
	return 2*common > size
}
