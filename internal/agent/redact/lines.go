package redact

import (
	"bytes"
	"sort"
	"strconv"
)

// A diff, a search or a pager puts something before each line of a file, and a diff mixes
// two versions. Either parts a value from a name on an earlier line. So the file's own
// lines are put together again, and searched as well.

// excerpt is some of the lines of a text, without what stood before them.
type excerpt struct {
	text  []byte
	lines []origin
}

// origin says that the line between two offsets of an excerpt stands further on in the text.
type origin struct{ at, end, by int }

// These stand for lines that are left out. They end a block, and otherFile a YAML document.
const (
	omission  = "omitted\n"
	otherFile = "--- omitted\n"
)

func (x *excerpt) add(line []byte, at int) {
	x.lines = append(x.lines, origin{len(x.text), len(x.text) + len(line), at - len(x.text)})
	x.text = append(x.text, line...)
}

func (x *excerpt) omit(sign string) {
	if len(x.text) > 0 && !endsWith(x.text, sign) {
		x.text = append(x.text, sign...)
	}
}

// restore appends the places in the text of edits to the excerpt, a line at a time.
func (x *excerpt) restore(edits, found []edit) []edit {
	for _, e := range found {
		for end := e.end; e.start < end; e.start, e.isMore = e.end+1, true {
			line := x.lines[sort.Search(len(x.lines), func(i int) bool { return x.lines[i].at > e.start })-1]
			e.end = span(x.text[:end], e.start, func(c byte) bool { return c != '\n' })
			// An omission is in no line of the text.
			if part := e; e.start < e.end && e.end <= line.end {
				part.start, part.end = e.start+line.by, e.end+line.by
				edits = append(edits, part)
			}
		}
	}
	return edits
}

// inExcerpts appends the secrets of the files that text quotes.
func (r Redactor) inExcerpts(edits []edit, text []byte, layer int) []edit {
	if r.isExcerpt {
		return edits
	}
	r.isExcerpt = true
	if x := unnumbered(text); len(x.text) > 0 {
		edits = x.restore(edits, r.inVersions(r.inExcerpt(x.text, layer), x.text, layer))
	}
	return r.inVersions(edits, text, layer)
}

func (r Redactor) inExcerpt(text []byte, layer int) []edit {
	s := scanner{Redactor: r, text: text}
	s.labelled()
	return r.embedded(r.known.find(s.edits, text), text, layer)
}

// inVersions appends the secrets of both sides of text, if it is a diff.
func (r Redactor) inVersions(edits []edit, text []byte, layer int) []edit {
	var versions []excerpt
	switch {
	case !hasSignedLine(text):
		return edits
	case contains(text, "\n+") || contains(text, "\n@@") || startsWith(text, "@@"):
		versions = unifiedVersions(text)
	case contains(text, "\n---\n> ") || contains(text, "\n=======") && contains(text, "\n>>>>>>> "):
		versions = markedVersions(text)
	default:
		return edits
	}
	for _, x := range versions {
		edits = x.restore(edits, r.inExcerpt(x.text, layer))
	}
	return edits
}

// hasSignedLine reports whether a line starts as one does in a diff of any kind.
func hasSignedLine(text []byte) bool {
	for line := range bytes.Lines(text) {
		if line[0] == '+' || line[0] == '@' || line[0] == '>' {
			return true
		}
	}
	return false
}

// unifiedVersions returns the new lines of a unified diff and the old ones. A merge has
// a column of signs for each of two old versions.
func unifiedVersions(text []byte) []excerpt {
	versions, at, columns := make([]excerpt, 2, 3), 0, 1
	if contains(text, "@@@ -") {
		versions = versions[:3]
	}
	for line := range bytes.Lines(text) {
		n := span(line[:min(len(line), columns)], 0, func(c byte) bool { return oneOf(c, " +-") })
		gap := ""
		switch {
		case startsWith(line, "--- ") && startsWith(text[at+len(line):], "+++ "):
			n, gap = len(line), otherFile
		case startsWith(line, `\ No newline`):
			n = len(line)
		case startsWith(line, "@@"):
			// After its numbers, git repeats the line that the hunk is under.
			signs := span(line, 0, func(c byte) bool { return c == '@' })
			n, gap, columns = span(line, signs, func(c byte) bool { return isDigit(c) || oneOf(c, " +-,@") }), omission, signs-1
		}
		for i := range versions {
			if gap != "" {
				versions[i].omit(gap)
			}
			if n < len(line) && (gap != "" || isInVersion(line[:n], i)) {
				versions[i].add(line[n:], at+n)
			}
		}
		at += len(line)
	}
	return versions
}

func isInVersion(signs []byte, version int) bool {
	if contains(signs, "-") {
		return byteAt(signs, version-1) == '-'
	}
	return byteAt(signs, version-1) != '+'
}

// markedVersions returns both sides of a file with conflicts, or of diff's plain output.
func markedVersions(text []byte) []excerpt {
	const both = -1
	versions, at, side := make([]excerpt, 2), 0, both
	for line := range bytes.Lines(text) {
		switch {
		case startsWith(line, "<<<<<<< "):
			side = 0
		case startsWith(line, "=======") && side == 0:
			side = 1
		case startsWith(line, ">>>>>>> "):
			side = both
		case side != both:
			versions[side].add(line, at)
		case startsWith(line, "< "):
			versions[0].add(line[2:], at+2)
		case startsWith(line, "> "):
			versions[1].add(line[2:], at+2)
		default:
			versions[0].add(line, at)
			versions[1].add(line, at)
		}
		at += len(line)
	}
	return versions
}

// gutter is what says where a line is from: "a.yml:3:", "a.yml-", "3-", "  3\t", "3→".
type gutter struct {
	file          []byte
	number, width int
}

// unnumbered returns the lines of text that have a gutter.
func unnumbered(text []byte) (x excerpt) {
	var last gutter
	at := 0
	for line := range bytes.Lines(text) {
		g := gutterOf(line[:min(len(line), 4*maxName)], last.file)
		if g.width > 0 {
			if last.width == 0 || !bytes.Equal(g.file, last.file) {
				x.omit(otherFile)
			} else if g.number > 0 && g.number != last.number+1 {
				x.omit(omission)
			}
			x.add(line[g.width:], at+g.width)
		}
		last, at = g, at+len(line)
	}
	return x
}

// gutterOf takes the file of the line before, since a name may hold the sign that ends it.
func gutterOf(line, lastFile []byte) gutter {
	if number, end := numberAt(line, span(line, 0, isBlank)); number > 0 {
		for _, sign := range [...]string{":", "-", "\t", "→", "|", " |"} {
			if startsWith(line[end:], sign) {
				return gutter{number: number, width: end + len(sign)}
			}
		}
	}
	path := line[:span(line, 0, func(c byte) bool { return isNameByte(c) || c >= 0x80 || oneOf(c, `/\@`) })]
	switch {
	case len(lastFile) > 0 && bytes.HasPrefix(path, lastFile) && byteAt(path, len(lastFile)) == '-':
		path = lastFile
	case byteAt(line, len(path)) != ':':
		path = path[:extensionEnd(path)]
	}
	if len(path) == 0 {
		return gutter{}
	}
	if number, end := numberAt(line, len(path)+1); number > 0 && byteAt(line, end) == line[len(path)] {
		return gutter{path, number, end + 1}
	} else if bytes.ContainsAny(path, "./") {
		return gutter{file: path, width: len(path) + 1}
	}
	return gutter{}
}

// extensionEnd returns the place of the first dash that follows a file's extension, or 0.
func extensionEnd(path []byte) int {
	for i := range path {
		if path[i] == '.' && isLetter(byteAt(path, i+1)) {
			if end := span(path, i+1, isAlnum); byteAt(path, end) == '-' {
				return end
			}
		}
	}
	return 0
}

func numberAt(line []byte, at int) (number, end int) {
	if end = span(line, at, isDigit); end > at && end-at < 10 {
		number, _ = strconv.Atoi(string(line[at:end]))
	}
	return number, end
}
