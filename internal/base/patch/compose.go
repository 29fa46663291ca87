package patch

import "slices"

// Sum adds up diffs that follow each other, without the file. It knows only the lines
// that they show. The zero Sum changes nothing.
type Sum struct {
	// first is the file before the first diff, and "" for a line that none has shown.
	first []string
	now   []cell
}

// cell is a line of the file as it is now: one of the first version's, or else a text.
type cell struct {
	first int
	text  string
}

func (s *Sum) text(c cell) string {
	if c.text != "" {
		return c.text
	}
	return s.first[c.first]
}

// Add applies one more diff. It reports false, and does nothing, if that does not fit what is known.
func (s *Sum) Add(hunks []Hunk) bool {
	for _, h := range hunks {
		for i, text := range h.Side(Added) {
			if h.Old+i < len(s.now) && s.text(s.now[h.Old+i]) != "" && s.text(s.now[h.Old+i]) != text {
				return false
			}
		}
	}
	for _, h := range slices.Backward(hunks) {
		added, _ := Count([]Hunk{h})
		end := h.Old + len(h.Lines) - added
		for len(s.now) < end {
			s.now, s.first = append(s.now, cell{first: len(s.first)}), append(s.first, "")
		}
		cells, at := make([]cell, 0, len(h.Lines)), h.Old
		for _, line := range h.Lines {
			if line.Sign == Added {
				cells = append(cells, cell{text: line.Text})
				continue
			}
			c := s.now[at]
			if at++; c.text == "" {
				s.first[c.first] = line.Text
			}
			if line.Sign == Kept {
				cells = append(cells, c)
			}
		}
		s.now = slices.Replace(s.now, h.Old, end, cells...)
	}
	return true
}

// Hunks returns the one diff that does what all have done.
func (s *Sum) Hunks() []Hunk {
	after := make([]string, len(s.now))
	var edits []Edit
	var open Edit
	// What was removed and then added again is no change.
	end := func(old, now int) {
		if old > open.Old || now > open.New {
			for _, e := range Edits(s.first[open.Old:old], after[open.New:now]) {
				edits = append(edits, Edit{open.Old + e.Old, open.Old + e.OldEnd, open.New + e.New, open.New + e.NewEnd})
			}
		}
		open.Old, open.New = old+1, now+1
	}
	for i, c := range s.now {
		if after[i] = s.text(c); c.text == "" {
			end(c.first, i)
		}
	}
	end(len(s.first), len(after))
	return Hunks(s.first, after, edits)
}
