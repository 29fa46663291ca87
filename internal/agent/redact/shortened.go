package redact

import (
	"bytes"
	"strings"
)

const (
	// Pydantic quotes a bad input after this, and a long one by its two ends.
	quotedInput = "input_value="
	// maxEnd bounds each end: 25 bytes, and room for escapes.
	maxEnd = 40
	// maxComparisons bounds the search of one text. Past it, both ends go whole.
	maxComparisons = 1 << 20
)

// findShortened appends the places where a cut has left the start or the end of a known value.
func (k *known) findShortened(edits []edit, text []byte) []edit {
	for at, compared := 0, 0; ; {
		i := bytes.Index(text[at:], []byte(quotedInput))
		if i < 0 {
			return edits
		}
		at += i + len(quotedInput)
		head, _, isCut := bytes.Cut(text[at:min(len(text), at+maxEnd)], []byte("..."))
		if !isCut {
			continue
		}
		cut := at + len(head)
		rest := cut + len("...")
		tail, _, _ := bytes.Cut(text[rest:min(len(text), rest+maxEnd)], []byte(", input_type"))
		before, after := len(head), len(tail)
		if compared += len(k.sorted); compared <= maxComparisons {
			before, after = k.ends(string(head), string(tail))
		}
		switch {
		case before > 0 && after > 0:
			edits = append(edits, edit{start: cut - before, end: rest + after})
		case before > 0:
			edits = append(edits, edit{start: cut - before, end: cut})
		case after > 0:
			edits = append(edits, edit{start: rest, end: rest + after})
		}
	}
}

// ends returns how many of head's last bytes start a known value, and how many of
// tail's first bytes end one.
func (k *known) ends(head, tail string) (before, after int) {
	for _, v := range k.sorted {
		for n := len(head); n >= minKnown && n > before; n-- {
			if strings.HasPrefix(v.text, head[len(head)-n:]) {
				before = n
			}
		}
		for n := len(tail); n >= minKnown && n > after; n-- {
			if strings.HasSuffix(v.text, tail[:n]) {
				after = n
			}
		}
	}
	return before, after
}
