package patch

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	contextLines = 3
	// maxLine is the highest line at which a hunk may start.
	maxLine   = 1 << 22
	noNewline = "\\ No newline at end of file\n"
)

// The signs of a hunk's lines.
const (
	Kept    = ' '
	Removed = '-'
	Added   = '+'
)

// Line is a line of a hunk. Its text has its end, unless that is missing in the file.
type Line struct {
	Sign byte
	Text string
}

// Hunk is a changed place. Old and New are the numbers of lines that come before it.
type Hunk struct {
	Old, New int
	Lines    []Line
}

// Side returns the hunk's lines but for those with a sign.
func (h Hunk) Side(without byte) (lines []string) {
	for _, line := range h.Lines {
		if line.Sign != without {
			lines = append(lines, line.Text)
		}
	}
	return lines
}

// Hunks sets edits among their neighbours. A line that is "" is not known, and ends the context.
func Hunks(before, after []string, edits []Edit) (hunks []Hunk) {
	done := 0
	add := func(sign byte, lines []string) {
		h := &hunks[len(hunks)-1]
		for _, text := range lines {
			h.Lines = append(h.Lines, Line{sign, text})
		}
	}
	for i, e := range edits {
		start := e.Old
		for start > done && e.Old-start < contextLines && before[start-1] != "" {
			start--
		}
		if i == 0 || start > done {
			hunks = append(hunks, Hunk{Old: start, New: e.New - (e.Old - start)})
		}
		add(Kept, before[start:e.Old])
		add(Removed, before[e.Old:e.OldEnd])
		add(Added, after[e.New:e.NewEnd])
		limit := min(len(before), e.OldEnd+contextLines)
		if i+1 < len(edits) {
			limit = min(limit, edits[i+1].Old)
		}
		for done = e.OldEnd; done < limit && before[done] != ""; {
			done++
		}
		add(Kept, before[e.OldEnd:done])
	}
	return hunks
}

// Count returns how many lines hunks add and remove.
func Count(hunks []Hunk) (added, removed int) {
	for _, h := range hunks {
		for _, line := range h.Lines {
			switch line.Sign {
			case Added:
				added++
			case Removed:
				removed++
			}
		}
	}
	return added, removed
}

// Unified returns the diff of a file, or "" with no hunks. A path is "" where there is no file.
func Unified(from, to string, hunks []Hunk) string {
	if len(hunks) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("--- " + label("a/", from) + "\n+++ " + label("b/", to) + "\n")
	for _, h := range hunks {
		added, removed := Count([]Hunk{h})
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", span(h.Old, len(h.Lines)-added), span(h.New, len(h.Lines)-removed))
		for _, line := range h.Lines {
			out.WriteByte(line.Sign)
			if out.WriteString(line.Text); !strings.HasSuffix(line.Text, "\n") {
				out.WriteString("\n" + noNewline)
			}
		}
	}
	return out.String()
}

func label(prefix, path string) string {
	switch {
	case path == "":
		return "/dev/null"
	case strings.Contains(path, " "): // the tab says where the name ends
		return Quote(prefix+path) + "\t"
	}
	return Quote(prefix + path)
}

func span(before, count int) string {
	switch count {
	case 0:
		return strconv.Itoa(before) + ",0"
	case 1:
		return strconv.Itoa(before + 1)
	}
	return fmt.Sprintf("%d,%d", before+1, count)
}

// Quote spells a path as git does in a patch.
func Quote(path string) string {
	out := []byte{'"'}
	for _, c := range []byte(path) {
		if at := strings.IndexByte("\a\b\t\n\v\f\r\"\\", c); at >= 0 {
			out = append(out, '\\', `abtnvfr"\`[at])
		} else if c < ' ' || c >= 0x7f {
			out = fmt.Appendf(out, `\%03o`, c)
		} else {
			out = append(out, c)
		}
	}
	if len(out) == 1+len(path) {
		return path
	}
	return string(append(out, '"'))
}

// Parse reads the hunks of one file's diff, after any heading. It reports false unless
// they are whole and in order.
func Parse(diff string) (hunks []Hunk, ok bool) {
	var oldLeft, newLeft, oldEnd, newEnd int
	for text := range strings.Lines(diff) {
		sign := text[0]
		switch last := len(hunks) - 1; {
		case sign == '@' && oldLeft == 0 && newLeft == 0:
			var h Hunk
			if h, oldLeft, newLeft, ok = parseHeading(text); !ok || h.Old < oldEnd || h.New < newEnd {
				return nil, false
			}
			hunks, oldEnd, newEnd = append(hunks, h), h.Old+oldLeft, h.New+newLeft
		case last < 0:
		case sign == '\\' && len(hunks[last].Lines) > 0:
			line := &hunks[last].Lines[len(hunks[last].Lines)-1]
			if line.Text = strings.TrimSuffix(line.Text, "\n"); line.Text == "" {
				return nil, false
			}
		case sign == Kept || sign == Removed || sign == Added:
			if sign != Added {
				oldLeft--
			}
			if sign != Removed {
				newLeft--
			}
			hunks[last].Lines = append(hunks[last].Lines, Line{sign, strings.TrimSuffix(text[1:], "\n") + "\n"})
		default:
			return nil, false
		}
	}
	return hunks, oldLeft == 0 && newLeft == 0 && (len(hunks) > 0 || diff == "")
}

func parseHeading(text string) (h Hunk, oldCount, newCount int, ok bool) {
	words := strings.SplitN(text, " ", 4)
	if len(words) < 4 || words[0] != "@@" {
		return h, 0, 0, false
	}
	ok = true
	read := func(word, sign string) (before, count int) {
		first, length, hasLength := strings.Cut(strings.TrimPrefix(word, sign), ",")
		if !hasLength {
			length = "1"
		}
		start, badStart := strconv.Atoi(first)
		count, badCount := strconv.Atoi(length)
		before = start - min(count, 1)
		ok = ok && badStart == nil && badCount == nil && count >= 0 && before >= 0 && before <= maxLine
		return before, count
	}
	h.Old, oldCount = read(words[1], "-")
	h.New, newCount = read(words[2], "+")
	return h, oldCount, newCount, ok
}
