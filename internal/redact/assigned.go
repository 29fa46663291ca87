package redact

import (
	"bytes"
	"strings"
)

// assigned returns the value after the = or : at text[at], if its name is secret.
func (r Redactor) assigned(text []byte, at int) (start, end int) {
	nameEnd := spanBack(text, at, func(c byte) bool { return isBlank(c) || isQuote(c) || c == '\\' || c == ']' })
	nameStart := spanBack(text, nameEnd, func(c byte) bool { return isNameByte(c) || c >= 0x80 })
	name := text[nameStart:nameEnd]
	var before byte
	if nameStart > 0 {
		before = text[nameStart-1]
	}
	switch {
	case len(name) == 0, before == '/' && text[at] == ':': // a file, as in "/etc/passwd: denied"
		return 0, 0
	case (before == '?' || before == '&') && (is(name, "key") || is(name, "sig") || endsWith(name, "ignature")):
		if end = span(text, at+1, inShellWord); end-at > 16 {
			return at + 1, end
		}
		return 0, 0
	case !r.isSecretName(name) && !r.continuesSecretName(text, nameStart, nameEnd):
		return 0, 0
	}
	after := at + 1
	switch string(text[at : at+2]) {
	case "==", "::":
		return 0, 0
	case ":=", "=>":
		after++
	}
	start, end, isQuoted := quoted(text, afterType(text, span(text, after, isBlank)))
	if isQuoted {
		return start, end
	}
	if isQuote(text[nameEnd]) && text[at] == ':' && start < len(text) && (text[start] == '{' || text[start] == '[') && !bytes.HasPrefix(text[start:], []byte(Mark)) {
		return bracketed(text, start)
	}
	indent, startsLine := margin(text, nameStart)
	if text[at] == ':' && after == at+1 && (startsLine || isListHeader(name)) {
		// A header or a line of YAML, whose value may hold spaces.
		closing := byte('\n')
		if isQuote(before) {
			closing = before
		}
		end = span(text, start, func(c byte) bool { return c != '\n' && c != '\r' && c != closing })
		if end > start && len(bytes.Trim(text[start:end], "|>+-")) == 0 {
			return block(text, end, indent)
		}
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
	value := bytes.TrimRight(text[start:end], `,)}\`)
	if bytes.Equal(lastPart(value), lastPart(name)) { // code, as in self.token = token
		return end, end
	}
	return start, start + len(value)
}

// bracketed returns the inside of the object or list that opens at text[at], in a
// repr or in JSON whose start is out of sight.
func bracketed(text []byte, at int) (start, end int) {
	depth := 0
	for end = at; end < min(len(text), at+overlap); end++ {
		switch text[end] {
		case '"', '\'':
			_, end, _ = quoted(text, end)
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return at + 1, end
			}
		}
	}
	return at + 1, min(end, len(text))
}

func lastPart(name []byte) []byte { return name[bytes.LastIndexByte(name, '.')+1:] }

// continuesSecretName reports whether a name is secret by the words before it, as
// in "API Key: …", and in "name: DB_PASSWORD" with "value: …" after it.
func (r Redactor) continuesSecretName(text []byte, start, end int) bool {
	if is(text[start:end], "key") && start > 0 && text[start-1] == ' ' {
		return r.isSecretName(text[spanBack(text, start-1, isAlnum):end])
	} else if !is(text[start:end], "value") {
		return false
	}
	previous := func() []byte {
		end = spanBack(text, start, func(c byte) bool { return !isAlnum(c) || isDigit(c) })
		start = spanBack(text, end, func(c byte) bool { return isNameByte(c) || c == '/' })
		return text[start:end]
	}
	return r.isSecretName(previous()) && isLabelName(previous())
}

// afterType passes over the type in a declaration such as password: string = "…".
func afterType(text []byte, at int) int {
	if end := span(text, at, isAlnum); bytes.HasPrefix(text[end:], []byte(" = ")) {
		return end + len(" = ")
	}
	return at
}

// margin returns the column of text[at], and whether its line has nothing before it
// but indentation and what a diff, a list, a comment or a line number adds.
func margin(text []byte, at int) (column int, isFirst bool) {
	start := spanBack(text, at, func(c byte) bool { return isDigit(c) || strings.IndexByte(" \t+-#>|:", c) >= 0 })
	return at - start, start == 0 || text[start-1] == '\n' || text[start-1] == 0
}

// block returns the lines after text[at] that are indented past a column, which
// YAML takes as one string.
func block(text []byte, at, column int) (start, end int) {
	for next := at; ; {
		next = span(text, next, func(c byte) bool { return c == '\r' || c == '\n' })
		first := span(text, next, isBlank)
		if first-next <= column || first == len(text) {
			return start, end
		}
		if start == 0 {
			start = first
		}
		end = span(text, first, func(c byte) bool { return c != '\r' && c != '\n' })
		next = end
	}
}

func isListHeader(name []byte) bool {
	return is(name, "authorization") || is(name, "proxy-authorization") || is(name, "cookie") || is(name, "set-cookie")
}
