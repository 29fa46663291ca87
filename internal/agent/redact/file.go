package redact

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/redact/files"
	"github.com/dsmlog/dsm/internal/base/patch"
)

// guessable is the length below which a secret can be found by trying, given a hash of the text around it.
const guessable = 16

// Diff is the difference of two versions of a file, without their secrets.
type Diff struct {
	Hunks []patch.Hunk
	// Secrets counts those that the hunks would have shown.
	Secrets int
	// Guessable says of each version whether its hash would give a secret away.
	Guessable [2]bool
}

// Withholds reports whether all of a file's content is to be kept out.
func (r Redactor) Withholds(path string) bool {
	return !r.off && (r.withholds || (&files.Finder{Globs: r.files}).IsWithheld(path))
}

// Diff searches the whole versions, so it hides a secret whose name, or whose first line,
// lies outside the hunks. It compares them as they are, so a secret that changed shows as a change.
func (r Redactor) Diff(path string, before, after []byte) (d Diff) {
	var clean [2][]string
	for i, edits := range r.inFile(path, before, after) {
		text := [...][]byte{before, after}[i]
		text, _ = apply(text, byLine(edits, text))
		clean[i], d.Guessable[i] = patch.Lines(string(text)), slices.ContainsFunc(edits, isGuessable)
	}
	was, is := patch.Lines(string(before)), patch.Lines(string(after))
	d.Hunks = patch.Hunks(was, is, patch.Edits(was, is))
	for _, h := range d.Hunks {
		old, now := h.Old, h.New
		for i, line := range h.Lines {
			text := line.Text
			if line.Sign != patch.Added {
				text, old = clean[0][old], old+1
			}
			if line.Sign != patch.Removed {
				if now++; text == line.Text {
					text = clean[1][now-1]
				}
			}
			if h.Lines[i].Text = text; text != line.Text {
				d.Secrets += max(1, strings.Count(text, Mark)-strings.Count(line.Text, Mark))
			}
		}
	}
	return d
}

// Guessable reports whether the hash of a file would give a secret away.
func (r Redactor) Guessable(path string, text []byte) bool {
	return slices.ContainsFunc(r.inFile(path, text)[0], isGuessable)
}

func isGuessable(e edit) bool { return !e.isMore && e.end-e.start < guessable }

// inFile returns the edits for each version of a file.
func (r Redactor) inFile(path string, texts ...[]byte) [][]edit {
	edits := make([][]edit, len(texts))
	if !r.off {
		r.twice(func(r Redactor) []edit {
			for i, text := range texts {
				if holdsSecrets(path) {
					r.noteIfBare(path, text)
				}
				edits[i] = r.find(text, 1)
			}
			return nil
		})
	}
	return edits
}

// byLine splits edits so that they leave the ends of lines.
func byLine(edits []edit, text []byte) (parts []edit) {
	for _, e := range edits {
		for part := e; part.start < e.end; part.start = part.end + 1 {
			if part.end = span(text[:e.end], part.start, func(c byte) bool { return c != '\n' && c != '\r' }); part.start < part.end {
				parts = append(parts, part)
			}
		}
	}
	return parts
}
