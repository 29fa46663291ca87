package jsonx

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Unescape appends what the inside of a valid string spells until dst holds
// size bytes, and returns how much of raw that took.
func Unescape(dst, raw []byte, size int) ([]byte, int) {
	i := 0
	for i < len(raw) && len(dst) < size {
		switch {
		case raw[i] != '\\':
			plain := raw[i:min(len(raw), i+size-len(dst))]
			if n := bytes.IndexByte(plain, '\\'); n >= 0 {
				plain = plain[:n]
			}
			dst, i = append(dst, plain...), i+len(plain)
		case raw[i+1] != 'u':
			dst, i = append(dst, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, raw[i+1])]), i+2
		default:
			r := hexRune(raw[i+2:])
			if i += 6; utf16.IsSurrogate(r) && bytes.HasPrefix(raw[i:], []byte(`\u`)) {
				if pair := utf16.DecodeRune(r, hexRune(raw[i+2:])); pair != utf8.RuneError {
					r, i = pair, i+6
				}
			}
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst, i
}

func hexRune(digits []byte) rune {
	n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(n)
}
