package canon

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The two-character escapes that Python writes, and what they stand for.
const (
	escapeLetters = `"\bfnrt`
	escapedBytes  = "\"\\\b\f\n\r\t"
)

// text respells the string that starts at e.pos.
func (e *Encoder) text() error {
	src, copied := e.src, e.pos
	for i := e.pos + 1; ; {
		i = skipPlain(src, i)
		switch {
		case i == len(src):
			return ErrTruncated
		case src[i] == '"':
			e.pos = i + 1
			e.out = append(e.out, src[copied:e.pos]...)
			return nil
		case src[i] == '\\' && i+1 < len(src) && (src[i+1] == '"' || src[i+1] == '\\' || src[i+1] == 'n'):
			i += 2
			continue
		case src[i] >= utf8.RuneSelf && e.Style != ASCII:
			if end := skipWide(src, i); end > i {
				i = end
				continue
			}
		}
		e.pos = i
		r, err := e.character()
		if err != nil {
			return err
		}
		e.out = e.Style.appendRune(append(e.out, src[copied:i]...), r)
		i, copied = e.pos, e.pos
	}
}

// skipPlain returns the place of the first byte from i on that is a quote, a
// backslash or outside U+0020..U+007E. It tests eight bytes at a time.
func skipPlain(src []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(src); i += 8 {
		w := binary.LittleEndian.Uint64(src[i:])
		// Borrows and carries spoil only the bytes after the first that counts.
		special := (w | (w + ones) | (w - ' '*ones) | ((w ^ '"'*ones) - ones) | ((w ^ '\\'*ones) - ones)) & highs
		if special != 0 {
			return i + bits.TrailingZeros64(special)/8
		}
	}
	for i < len(src) && src[i] >= ' ' && src[i] <= '~' && src[i] != '"' && src[i] != '\\' {
		i++
	}
	return i
}

// skipWide returns the end of the valid characters outside ASCII that start at i.
func skipWide(src []byte, i int) int {
	for {
		_, size := utf8.DecodeRune(src[i:])
		if size < 2 {
			return i
		}
		i += size
	}
}

// character reads one character of a string, raw or escaped.
func (e *Encoder) character() (rune, error) {
	if e.skip('\\') {
		return e.escape()
	}
	rest := e.src[e.pos:]
	r, size := utf8.DecodeRune(rest)
	switch {
	case r < ' ':
		return 0, e.unexpected()
	case !utf8.FullRune(rest):
		return 0, ErrTruncated
	case r == utf8.RuneError && size == 1:
		return 0, fmt.Errorf("invalid UTF-8 at byte %d", e.pos+1)
	}
	e.pos += size
	return r, nil
}

// escape reads what follows a backslash.
func (e *Encoder) escape() (rune, error) {
	if e.skip('/') {
		return '/', nil
	}
	for i := range len(escapeLetters) {
		if e.skip(escapeLetters[i]) {
			return rune(escapedBytes[i]), nil
		}
	}
	backslash := e.pos
	high, err := e.codeUnit()
	if err != nil || !utf16.IsSurrogate(high) {
		return high, err
	}
	var low rune
	if e.skip('\\') || e.pos == len(e.src) {
		if low, err = e.codeUnit(); err != nil {
			return 0, err
		}
	}
	if r := utf16.DecodeRune(high, low); r != utf8.RuneError {
		return r, nil
	}
	return 0, fmt.Errorf("half a surrogate pair at byte %d", backslash)
}

// codeUnit reads u and four hex digits.
func (e *Encoder) codeUnit() (rune, error) {
	if !e.skip('u') {
		return 0, e.unexpected()
	}
	var unit rune
	for range 4 {
		if e.pos == len(e.src) {
			return 0, ErrTruncated
		}
		switch c := e.src[e.pos]; {
		case c-'0' <= 9:
			unit = unit<<4 | rune(c-'0')
		case (c|0x20)-'a' <= 5:
			unit = unit<<4 | rune((c|0x20)-'a'+10)
		default:
			return 0, e.unexpected()
		}
		e.pos++
	}
	return unit, nil
}

func (s Style) appendRune(dst []byte, r rune) []byte {
	if r <= '\\' {
		if i := strings.IndexRune(escapedBytes, r); i >= 0 {
			return append(dst, '\\', escapeLetters[i])
		}
	}
	switch {
	case r >= ' ' && (r <= '~' || s != ASCII):
		return utf8.AppendRune(dst, r)
	case r > 0xffff:
		high, low := utf16.EncodeRune(r)
		return appendCodeUnit(appendCodeUnit(dst, high), low)
	}
	return appendCodeUnit(dst, r)
}

func appendCodeUnit(dst []byte, unit rune) []byte {
	const digits = "0123456789abcdef"
	return append(dst, '\\', 'u', digits[unit>>12], digits[unit>>8&15], digits[unit>>4&15], digits[unit&15])
}

// Unquote returns the text of a string that this package has spelled or
// accepted, or nil for any other value. The result may share value's memory.
func Unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	inner := value[1 : len(value)-1]
	if bytes.IndexByte(inner, '\\') < 0 {
		return inner
	}
	e := Encoder{src: inner, out: make([]byte, 0, len(inner))}
	for {
		plain, _, escaped := bytes.Cut(inner[e.pos:], []byte{'\\'})
		e.out = append(e.out, plain...)
		if !escaped {
			return e.out
		}
		e.pos += len(plain) + 1
		r, err := e.escape()
		if err != nil {
			return nil
		}
		e.out = utf8.AppendRune(e.out, r)
	}
}
