package redact

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/base/text"
)

// isRegexp reports whether a value is a pattern that matches secrets, such as .* or
// sk-[a-z]+, and spells out no more of one than its prefix. It may be cut short.
func isRegexp(value []byte) bool {
	if len(value) > maxName || !bytes.ContainsAny(value, `.[\$`) {
		return false
	}
	wildcards, small, others := 0, 0, 0
	for i := 0; i < len(value); i++ {
		switch c, next := value[i], byteAt(value, i+1); {
		case c == '.' && (oneOf(next, "*+{") || next == '\\' && oneOf(byteAt(value, i+2), "+{")):
			wildcards++
		case c == '[' && (next == '^' || next == '[' || byteAt(value, i+2) == '-' || next == '\\'):
			wildcards, i = wildcards+1, span(value, i, func(c byte) bool { return c != ']' })
		case c == '\\' && oneOf(next, "SsWwDdK()123"):
			wildcards, i = wildcards+1, i+1
		case c == '{':
			i = span(value, i+1, func(c byte) bool { return isDigit(c) || c == ',' }) - 1
		case isLower(c):
			small++
		case isAlnum(c):
			others++
		}
	}
	return wildcards > 0 && (small+others <= 4 || others == 0 && small <= 8) || string(value) == "$" || string(value) == "."
}

// sedPart is a part of /address/s/pattern/replacement/.
type sedPart int

const (
	outsideSed sedPart = iota
	inAddress
	inPattern
	inReplacement
)

const (
	editors       text.WordList = " sed gsed perl awk gawk "
	sedDelimiters string        = "/|#,@:!~%"
)

// sedPartAt returns the part of an editing command that text[at] is in, and its delimiter.
func sedPartAt(text []byte, at int) (part sedPart, delimiter byte) {
	before := text[max(0, at-2*maxName):at]
	before = before[bytes.LastIndexByte(before, '\n')+1:]
	// Without the program in sight, a command must start its line or its string.
	hasProgram := false
	var quote byte // that the command is in
	for i := 0; i < len(before); i++ {
		c, previous := before[i], byteAt(before, i-1)
		startsCommand := isQuote(previous) || i == 0 || hasProgram && (oneOf(previous, " ;{/$") || isDigit(previous) && !isLetter(byteAt(before, i-2)))
		switch {
		case c == '\\':
			i++
		case part == inPattern && c == delimiter:
			part = inReplacement
		case part != outsideSed:
			if c == delimiter || part == inAddress && c == quote { // a quoted path is no address
				part = outsideSed
			}
		case c == ' ':
			program, _ := wordBefore(before, i)
			hasProgram = hasProgram || editors.Has(program)
		case c == 's' && startsCommand && oneOf(byteAt(before, i+1), sedDelimiters):
			part, delimiter, i = inPattern, before[i+1], i+1
		case c == '/' && hasProgram && oneOf(previous, `'";`):
			part, delimiter, quote = inAddress, c, previous
		}
	}
	return part, delimiter
}

// delimiterAfter returns the place of the next delimiter in the line that is not escaped, or -1.
func delimiterAfter(text []byte, at int, delimiter byte) int {
	for i := at; i < min(len(text), at+4*maxName) && inLine(text[i]); i++ {
		switch text[i] {
		case '\\':
			i++
		case delimiter:
			return i
		}
	}
	return -1
}

// replacementEnd returns the place of the delimiter that only flags follow, or -1. A key
// with a slash in it is pasted as it is, though sed then fails.
func replacementEnd(text []byte, at int, delimiter byte) int {
	for end := delimiterAfter(text, at, delimiter); end >= 0 && end < at+4*maxName; end = delimiterAfter(text, end+1, delimiter) {
		flags := span(text[:min(len(text), end+4)], end+1, func(c byte) bool { return isDigit(c) || oneOf(c, "gipIemw") })
		if next := byteAt(text, flags); isSpace(next) || oneOf(next, "'\"`;}\\") {
			return end
		}
	}
	return -1
}

// edited finds the value of an assignment in an editing command, which ends with its
// part of the command. It reports whether the assignment is in one.
func (s *scanner) edited(a assignment) bool {
	text := s.text
	part, delimiter := sedPartAt(text, a.start)
	if part == outsideSed {
		return false
	}
	stop := delimiterAfter(text, a.value, delimiter)
	if part == inReplacement {
		stop = replacementEnd(text, a.value, delimiter)
	}
	if stop < 0 {
		return false
	}
	start := span(text[:stop], a.value, func(c byte) bool { return c == '\\' })
	if isQuote(text[start]) {
		return false
	}
	inValue := func(c byte) bool { return c > ' ' && !isQuote(c) }
	start, end := a.value, span(text[:stop], a.value, inValue)
	if schemes.Has(text[start:end]) && text[end] == ' ' {
		start, end = end+1, span(text[:stop], end+1, inValue)
	}
	if n := bytes.Index(text[start:end], []byte(`\n`)); n >= 0 {
		end = start + n
	}
	switch value := text[start:end]; {
	case a.kind == chosenName || isVariable(a.name):
		s.offer(start, end, least(a.kind, argument))
	case len(value) == 0 || isCode(value) || isSelector(value) || repeatsName(value, a.name):
	case a.isTight:
		s.offer(start, end, max(word, least(a.kind, argument)))
	default:
		s.offer(start, end, least(a.kind, setting))
	}
	if part == inAddress && byteAt(text, stop+1) == 's' && oneOf(byteAt(text, stop+2), sedDelimiters) {
		part, delimiter = inPattern, text[stop+2]
		stop = delimiterAfter(text, stop+3, delimiter)
	}
	if part == inPattern && stop >= 0 {
		s.unnamedReplacement(stop+1, delimiter)
	}
	return true
}

// grouped finds the new value in s/(NAME)=.*/\1=VALUE/, if its first sign is at text[at].
func (s *scanner) grouped(at int) {
	if byteAt(s.text, at-1) != ')' {
		return
	}
	name, start := wordBefore(s.text, spanBack(s.text, at-1, func(c byte) bool { return c == '\\' }))
	if s.kindOf(name) == plainName {
		return
	}
	if part, delimiter := sedPartAt(s.text, start); part == inPattern {
		if stop := delimiterAfter(s.text, at, delimiter); stop >= 0 {
			s.unnamedReplacement(stop+1, delimiter)
		}
	}
}

// unnamedReplacement finds the new value in s/\(NAME=\).*/\1VALUE/ and /NAME=/s/=.*/=VALUE/.
func (s *scanner) unnamedReplacement(at int, delimiter byte) {
	end, atLeast := replacementEnd(s.text, at, delimiter), random
	if end < 0 {
		return
	}
	for _, name := range [...]string{`\1`, "${1}", "$1", "="} {
		if startsWith(s.text[at:end], name) {
			at, atLeast = at+len(name), word
		}
	}
	if value := s.text[at:end]; !bytes.ContainsAny(bytes.TrimRight(value, "="), "=: ") {
		s.offer(at, end, atLeast)
	}
}
