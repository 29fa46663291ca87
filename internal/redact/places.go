package redact

import (
	"bytes"
	"slices"
	"strings"
)

// urlCredential returns the password of the URL whose authority is at text[at],
// a token in the place of its user, or the path of a Slack webhook.
func urlCredential(text []byte, at int) (start, end int) {
	if hook := "hooks.slack.com/services/"; bytes.HasPrefix(text[at:], []byte(hook)) {
		return at + len(hook), span(text, at+len(hook), func(c byte) bool { return isAlnum(c) || c == '/' })
	}
	authority := text[at:span(text, at, func(c byte) bool { return c > ' ' && strings.IndexByte(`/"\<>`, c) < 0 })]
	colon, sign := bytes.IndexByte(authority, ':'), bytes.LastIndexByte(authority, '@')
	switch {
	case 0 <= colon && colon < sign:
		return at + colon + 1, at + sign
	case sign > 0 && looksRandom(authority[:sign]):
		return at, at + sign
	}
	return 0, 0
}

// looksRandom tells a generated key from words that are joined into a name.
func looksRandom(word []byte) bool {
	for i := 0; i < len(word); i++ {
		end := span(word, i, isAlnum)
		if end-i >= 12 {
			return slices.ContainsFunc(word, isDigit)
		}
		i = end
	}
	return false
}

// bearer passes over a plain word, as in "the bearer token".
func bearer(text []byte, start int) (int, int) {
	end := span(text, start, inKey)
	word := bytes.TrimRight(text[start:end], ".")
	if len(word) < 6 || len(word) < 16 && span(word, 1, func(c byte) bool { return 'a' <= c && c <= 'z' }) == len(word) {
		return 0, 0
	}
	return start, end
}

func inKey(c byte) bool { return isNameByte(c) || c == '~' || c == '+' || c == '/' || c == '=' }

// spaced returns the word after the space at text[at], if it looks like a key
// and the word before names one: ENV API_KEY value.
func (r Redactor) spaced(text []byte, at int) (start, end int) {
	if at >= 6 && text[at-1]|0x20 == 'r' && is(text[at-6:at], "bearer") {
		return bearer(text, at+1)
	}
	end = span(text, at+1, inKey)
	word := text[at+1 : end]
	if len(word) < 16 || !looksRandom(word) || bytes.Contains(bytes.TrimRight(word, "="), []byte("=")) ||
		!r.isSecretName(text[spanBack(text, at, isNameByte):at]) {
		return 0, 0
	}
	return at + 1, end
}

// flagged returns the argument of the flag at text[at], if it is a secret.
func (r Redactor) flagged(text []byte, at int) (start, end int) {
	flagEnd := span(text, at, isNameByte)
	flag := text[at:flagEnd]
	start = span(text, flagEnd, func(c byte) bool { return isBlank(c) || c == '=' && isUserFlag(flag) })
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

// isSecretArgument reports whether a value is secret because of the flag or the
// header's name before it. It knows curl's -u name:password, but not Docker's
// -u 1000:1000 or date's -u +%H:%M.
func (r Redactor) isSecretArgument(before, value []byte) bool {
	switch {
	case len(before) == 0 || len(value) == 0 || value[0] == '-' || isPlaceholder(value):
		return false
	case isUserFlag(before):
		_, password, _ := bytes.Cut(value, []byte(":"))
		return value[0] != '+' && span(password, 0, isDigit) < len(password) && password[0] != '/' && !isPlaceholder(password)
	}
	// In a list of names, another name follows a header's.
	isHeader := (isListHeader(before) || len(before) > 2 && is(before[:2], "x-")) && bytes.ContainsAny(value, " =0123456789")
	return (before[0] == '-' || isHeader) && !bytes.HasPrefix(before, []byte("--no-")) && r.isSecretLabel(before)
}

// listed returns the string after the comma at text[at], if the string before
// makes it a secret: ['--password', 'value'] or set("X-Api-Key", "value").
func (r Redactor) listed(text []byte, at int) (start, end int) {
	open := spanBack(text, at-1, isNameByte)
	if open == 0 || text[open-1] != text[at-1] {
		return 0, 0
	}
	name := text[open : at-1]
	if !isUserFlag(name) && !r.isSecretName(name) {
		return 0, 0
	}
	if start, end, _ = quoted(text, span(text, at+1, isBlank)); !r.isSecretArgument(name, text[start:end]) {
		return 0, 0
	}
	return start, end
}

// element returns the text of the XML element whose tag ends at text[at], if its
// name is secret.
func (r Redactor) element(text []byte, at int) (start, end int) {
	open := spanBack(text, at, func(c byte) bool { return isNameByte(c) || c == ':' })
	if open == 0 || text[open-1] != '<' || !r.isSecretName(text[open:at]) {
		return 0, 0
	}
	end = span(text, at+1, func(c byte) bool { return c != '<' })
	if !bytes.HasPrefix(text[end:], slices.Concat([]byte("</"), text[open:at])) {
		return 0, 0
	}
	return at + 1, end
}
