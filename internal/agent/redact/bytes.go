package redact

import (
	"bytes"
	"strings"
)

func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool  { return 'a' <= c && c <= 'z' }
func isLetter(c byte) bool { return isLower(c | 0x20) }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isAlnum(c byte) bool  { return isLetter(c) || isDigit(c) }
func isHex(c byte) bool    { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }
func isBlank(c byte) bool  { return c == ' ' || c == '\t' }
func isSpace(c byte) bool  { return c <= ' ' }
func isQuote(c byte) bool  { return c == '"' || c == '\'' }
func inLine(c byte) bool   { return c != '\n' && c != '\r' }
func isBase64(c byte) bool { return isAlnum(c) || c == '+' || c == '/' || c == '=' }

// isNameByte reports whether c can be part of a name or of a prefixed token.
func isNameByte(c byte) bool { return isAlnum(c) || c == '_' || c == '-' || c == '.' }

func inIdentifier(c byte) bool { return isAlnum(c) || c == '_' || c == '.' }
func inKey(c byte) bool        { return keyBytes.has(c) }
func inShellWord(c byte) bool  { return c > ' ' && !oneOf(c, "\"'`;&|<>") }

// byteSet has a bit for each byte. It is for the classes that all text is searched for.
type byteSet [4]uint64

func (s *byteSet) has(c byte) bool { return s[c/64]>>(c%64)&1 != 0 }

const (
	base64Bits  = (1<<10-1)<<'0' | (1<<26-1)<<'A' | (1<<26-1)<<'a' | 1<<'+' | 1<<'/' | 1<<'='
	keyBits     = base64Bits | 1<<'_' | 1<<'-' | 1<<'.' | 1<<'~'
	escapedBits = base64Bits | 1<<'\\'
)

var (
	keyBytes      = byteSet{keyBits % (1 << 64), keyBits >> 64}
	escapedBase64 = byteSet{escapedBits % (1 << 64), escapedBits >> 64}
)

func oneOf(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

func lower(c byte) byte {
	if isUpper(c) {
		return c | 0x20
	}
	return c
}

// byteAt returns text[i], or a line feed beyond either end.
func byteAt(text []byte, i int) byte {
	if i < 0 || i >= len(text) {
		return '\n'
	}
	return text[i]
}

func all(text []byte, in func(byte) bool) bool { return span(text, 0, in) == len(text) }

func count(text []byte, in func(byte) bool) (n int) {
	for _, c := range text {
		if in(c) {
			n++
		}
	}
	return n
}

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

// longRun returns the start of the first run of n bytes of a class from text[at] on, or
// the end of text. It reads backwards, so most bytes of ordinary text are not read.
func longRun(text []byte, at, n int, class *byteSet) int {
	for i := at + n - 1; i >= at; i-- {
		if i >= len(text) {
			return len(text)
		} else if !class.has(text[i]) {
			at, i = i+1, i+n+1
		}
	}
	return at
}

// wordBefore returns the name that ends at text[at] or at the blanks before it, and its start.
func wordBefore(text []byte, at int) ([]byte, int) {
	end := spanBack(text, at, isBlank)
	start := spanBack(text, end, isNameByte)
	return text[start:end], start
}

func startsWith(text []byte, start string) bool {
	return len(text) >= len(start) && string(text[:len(start)]) == start
}

func endsWith(text []byte, ending string) bool {
	return len(text) >= len(ending) && string(text[len(text)-len(ending):]) == ending
}

func contains(text []byte, part string) bool { return bytes.Contains(text, []byte(part)) }

// is reports whether text is a word, which is given in lower case, in any case.
func is(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if lower(c) != word[i] {
			return false
		}
	}
	return true
}
