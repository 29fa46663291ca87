package redact

import "slices"

// guessable is the length below which a secret can be found by trying, given a hash of the text around it.
const guessable = 16

// Version is a file's text without its secrets. Each line is still in its place.
type Version struct {
	Text []byte
	// Guessable means that a hash of the original would give a secret away.
	Guessable bool
}

// Withholds reports whether all of a file's content is to be kept out.
func (r Redactor) Withholds(path string) bool {
	return !r.off && (r.withholds || (&touch{globs: r.files}).isWithheld(path))
}

// File redacts whole versions of one file, so that a diff of them hides a secret
// whose name, or whose first line, lies outside its hunks.
func (r Redactor) File(path string, texts ...[]byte) []Version {
	versions, edits := make([]Version, len(texts)), make([][]edit, len(texts))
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
	for i, text := range texts {
		versions[i].Text, _ = apply(text, byLine(edits[i], text))
		versions[i].Guessable = slices.ContainsFunc(edits[i], func(e edit) bool { return !e.isMore && e.end-e.start < guessable })
	}
	return versions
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
