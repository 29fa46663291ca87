package redact

import (
	"bytes"
	"encoding/hex"
	"sort"
)

// embedded appends the secrets of the JSON that stands in text, as in a log or in
// JSON Lines. What precedes a fault in it counts, since output is often cut short.
func (r Redactor) embedded(edits []edit, text []byte, layer int) []edit {
	if !contains(text, `"`) {
		return edits
	}
	for at := 0; layer <= maxLayers; {
		n := bytes.IndexAny(text[at:], "{[")
		if n < 0 {
			break
		}
		at += n
		next := span(text, at+1, func(c byte) bool { return c <= ' ' })
		if next < len(text) && text[next] == '"' {
			found, read, _ := r.walk(text[at:], layer, true)
			for _, e := range found {
				e.start, e.end = at+e.start, at+e.end
				edits = append(edits, e)
			}
			next = max(next, min(at+read, len(text)))
		}
		at = next
	}
	return edits
}

// disguised appends the secrets that show once text has lost its terminal colours
// and its URL encoding.
func (r Redactor) disguised(edits []edit, text []byte, layer int) []edit {
	if !bytes.Contains(text, []byte("\x1b[")) && !bytes.Contains(text, []byte("%3")) {
		return edits
	}
	// From the offset at in plain, the same byte of text is by further on.
	type shift struct{ at, by int }
	plain, shifts := make([]byte, 0, len(text)), []shift{{}}
	for i := 0; i < len(text); i++ {
		var decoded [1]byte
		if bytes.HasPrefix(text[i:], []byte("\x1b[")) {
			i = span(text, i+2, func(c byte) bool { return isDigit(c) || c == ';' })
		} else if text[i] != '%' || i+2 >= len(text) {
			plain = append(plain, text[i])
			continue
		} else if _, err := hex.Decode(decoded[:], text[i+1:i+3]); err == nil {
			plain, i = append(plain, decoded[0]), i+2
		} else {
			plain = append(plain, '%')
		}
		shifts = append(shifts, shift{len(plain), i + 1 - len(plain)})
	}
	locate := func(offset int) int {
		return offset + shifts[sort.Search(len(shifts), func(i int) bool { return shifts[i].at > offset })-1].by
	}
	for _, e := range r.inPlainText(nil, plain, layer) {
		end := locate(e.end-1) + 1
		if text[end-1] == '%' {
			end = min(locate(e.end), len(text))
		}
		e.start, e.end = locate(e.start), end
		edits = append(edits, e)
	}
	return edits
}
