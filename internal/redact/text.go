package redact

import (
	"bytes"
	"strings"
)

// inText finds the secrets of text of any kind. Each scanner goes on from where
// it stopped reading, so the time is linear.
func (r Redactor) inText(text []byte, layer int) []edit {
	return merge(r.embedded(r.disguised(r.inPlainText(nil, text), text), text, layer))
}

func (r Redactor) inPlainText(edits []edit, text []byte) []edit {
	before := len(edits)
	if len(text) >= minToken {
		edits = privateKeys(tokens(edits, text), text)
	}
	edits = r.labelled(edits, text)
	for _, e := range edits[before:] {
		r.note(text[e.start:e.end])
	}
	return r.known.find(r.matches(edits, text), text)
}

// labelled appends the secrets that the text before them gives away:
// name=value, name: value, --name value, Bearer value, <name>value and //user:value@.
func (r Redactor) labelled(edits []edit, text []byte) []edit {
	for i := 0; i < len(text)-1; i++ {
		var start, end int
		switch c := text[i]; {
		case c == ':' && bytes.HasPrefix(text[i:], []byte("://")):
			start, end = urlCredential(text, i+3)
		case c == ':' || c == '=':
			start, end = r.assigned(text, i)
		case c == '-' && (i == 0 || !isNameByte(text[i-1])):
			start, end = r.flagged(text, i)
		case c == ' ' && i > 0 && isAlnum(text[i-1]):
			start, end = r.spaced(text, i)
		case c == ',' && i > 0 && isQuote(text[i-1]):
			start, end = r.listed(text, i)
		case c == '>':
			start, end = r.element(text, i)
		}
		if start < end && !isPlaceholder(text[start:end]) {
			edits = append(edits, edit{start, end, Mark})
		}
		i = max(i, end-1)
	}
	return edits
}

// isPlaceholder reports whether a value only says where the secret comes from.
func isPlaceholder(value []byte) bool {
	switch string(value) {
	case Mark, "true", "false", "null", "nil", "None", "True", "False", "str", "string", "{", "[":
		return true
	}
	if len(value) < 2 || value[0] != '$' {
		return false
	}
	return value[1] == '(' || value[1] == '{' || span(value, 1, func(c byte) bool { return isUpper(c) || c == '_' }) == len(value)
}

// quoted returns the inside of the quotes that open at text[at], which may be
// escaped ones, or Python's with a prefix or tripled. Without a closing quote it
// ends with the line.
func quoted(text []byte, at int) (start, end int, ok bool) {
	if at+1 < len(text) && strings.IndexByte("bfru", text[at]) >= 0 && isQuote(text[at+1]) {
		at++
	}
	if rest := text[at:min(len(text), at+overlap)]; bytes.HasPrefix(rest, []byte(`"""`)) || bytes.HasPrefix(rest, []byte("'''")) {
		if n := bytes.Index(rest[3:], rest[:3]); n >= 0 {
			return at + 3, at + 3 + n, true
		}
	}
	open := span(text, at, func(c byte) bool { return c == '\\' })
	if open == len(text) || !isQuote(text[open]) {
		return at, at, false
	}
	escapes := 0
	for end = open + 1; end < len(text) && text[end] != '\n'; end++ {
		// Each layer of escaping doubles the backslashes of the layers within.
		if text[end] == text[open] && escapes%(2*(open-at+1)) == open-at {
			return open + 1, end - (open - at), true
		}
		if escapes++; text[end] != '\\' {
			escapes = 0
		}
	}
	return open + 1, end, true
}

func isQuote(c byte) bool     { return c == '"' || c == '\'' }
func inShellWord(c byte) bool { return c > ' ' && strings.IndexByte("\"'`;&|<>", c) < 0 }

// span returns the end of the run of bytes from start that are in a class.
func span(text []byte, start int, in func(byte) bool) int {
	for start < len(text) && in(text[start]) {
		start++
	}
	return start
}

// spanBack returns the start of the run that ends at end, or of its last maxName bytes.
func spanBack(text []byte, end int, in func(byte) bool) int {
	limit := max(0, end-maxName)
	for end > limit && in(text[end-1]) {
		end--
	}
	return end
}
