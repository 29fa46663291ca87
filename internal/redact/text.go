package redact

import (
	"bytes"
	"strings"
)

// inText finds the secrets of text of any kind. Each scanner goes on from where
// it stopped reading, so the time is linear.
func (r Redactor) inText(text []byte) []edit {
	var edits []edit
	if len(text) >= minToken {
		edits = privateKeys(tokens(edits, text), text)
	}
	return merge(r.matches(r.labelled(edits, text), text))
}

// labelled appends the secrets that the text before them gives away:
// name=value, name: value, --name value, Bearer value and //user:value@.
func (r Redactor) labelled(edits []edit, text []byte) []edit {
	for i := 0; i < len(text)-1; i++ {
		var start, end int
		switch c := text[i]; {
		case c == ':' && bytes.HasPrefix(text[i:], []byte("://")):
			start, end = urlPassword(text, i+3)
		case c == ':' || c == '=':
			start, end = r.assigned(text, i)
		case c == '-' && (i == 0 || !isNameByte(text[i-1])):
			start, end = r.flagged(text, i)
		case c == ' ' && i >= 6 && text[i-1]|0x20 == 'r' && is(text[i-6:i], "bearer"):
			start, end = bearer(text, i+1)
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

func urlPassword(text []byte, at int) (start, end int) {
	authority := text[at:span(text, at, func(c byte) bool { return c > ' ' && strings.IndexByte(`/"\<>`, c) < 0 })]
	colon, sign := bytes.IndexByte(authority, ':'), bytes.LastIndexByte(authority, '@')
	if colon < 0 || sign < colon {
		return 0, 0
	}
	return at + colon + 1, at + sign
}

// bearer passes over a plain word, as in "the bearer token".
func bearer(text []byte, start int) (int, int) {
	end := span(text, start, func(c byte) bool { return isNameByte(c) || strings.IndexByte("~+/=", c) >= 0 })
	word := bytes.TrimRight(text[start:end], ".")
	if len(word) < 6 || len(word) < 16 && span(word, 1, func(c byte) bool { return 'a' <= c && c <= 'z' }) == len(word) {
		return 0, 0
	}
	return start, end
}

// flagged returns the argument of the flag at text[at], if it is a secret.
func (r Redactor) flagged(text []byte, at int) (start, end int) {
	flagEnd := span(text, at, isNameByte)
	flag := text[at:flagEnd]
	start = span(text, flagEnd, isBlank)
	if start == flagEnd || start == len(text) || !isUserFlag(flag) && !r.isSecretName(flag) {
		return 0, 0
	}
	start, end, isQuoted := quoted(text, start)
	if !isQuoted {
		end = span(text, start, inShellWord)
	}
	if start == end || !r.isSecretArgument(flag, text[start:end]) {
		return 0, 0
	}
	return start, end
}

func isUserFlag(flag []byte) bool { return string(flag) == "-u" || string(flag) == "--user" }

// isSecretArgument knows curl's -u name:password, but not Docker's -u 1000:1000.
func (r Redactor) isSecretArgument(flag, value []byte) bool {
	if isUserFlag(flag) {
		_, password, _ := bytes.Cut(value, []byte(":"))
		return span(password, 0, isDigit) < len(password) && password[0] != '/' && !isPlaceholder(password)
	}
	return value[0] != '-' && !bytes.HasPrefix(flag, []byte("--no-")) && r.isSecretLabel(flag)
}

// assigned returns the value after the = or : at text[at], if its name is secret.
func (r Redactor) assigned(text []byte, at int) (start, end int) {
	nameEnd := spanBack(text, at, func(c byte) bool { return isBlank(c) || isQuote(c) || c == '\\' || c == ']' })
	nameStart := spanBack(text, nameEnd, func(c byte) bool { return isNameByte(c) || c >= 0x80 })
	name := text[nameStart:nameEnd]
	if len(name) == 0 || !r.isSecretName(name) {
		return 0, 0
	}
	after := at + 1
	switch string(text[at : at+2]) {
	case "==", "::":
		return 0, 0
	case ":=", "=>":
		after++
	}
	start, end, isQuoted := quoted(text, span(text, after, isBlank))
	if isQuoted {
		return start, end
	}
	lineStart := spanBack(text, nameStart, isBlank)
	startsLine := lineStart == 0 || text[lineStart-1] == '\n'
	if text[at] == ':' && after == at+1 && (startsLine || isListHeader(name)) {
		// A header or a line of YAML, whose value may hold spaces.
		closing := byte('\n')
		if nameStart > 0 && isQuote(text[nameStart-1]) {
			closing = text[nameStart-1]
		}
		end = span(text, start, func(c byte) bool { return c != '\n' && c != '\r' && c != closing })
		return start, start + len(bytes.TrimRight(text[start:end], `, \`))
	}
	if startsLine && start == after && nameEnd == at {
		// A line of an environment file, whose value may hold any sign.
		if end = span(text, start, func(c byte) bool { return c > ' ' }); end == len(text) || !isBlank(text[end]) {
			return start, end
		}
	}
	end = span(text, start, inShellWord)
	if value := text[start:end]; start > after && bytes.ContainsAny(value, "([") { // code, as in token = read()
		return end, end
	} else if is(value, "bearer") || is(value, "basic") {
		end = span(text, span(text, end, isBlank), inShellWord)
	}
	return start, start + len(bytes.TrimRight(text[start:end], `,)}\`))
}

func isListHeader(name []byte) bool {
	return is(name, "authorization") || is(name, "proxy-authorization") || is(name, "cookie") || is(name, "set-cookie")
}

// quoted returns the inside of the quotes that open at text[at], which may be
// escaped ones. Without a closing quote it ends with the line.
func quoted(text []byte, at int) (start, end int, ok bool) {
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
