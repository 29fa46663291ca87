package words

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// maxNesting is how often JSON inside a string is opened. Tools often return JSON
// as text, with every other script in \u escapes.
const maxNesting = 3

// Plain returns valid JSON as it reads: without quotes or escapes.
func Plain(value []byte) []byte { return appendPlain(nil, value, 0) }

func appendPlain(dst, value []byte, nesting int) []byte {
	for i := 0; i < len(value); i++ {
		switch c := value[i]; c {
		case '"':
			end := stringEnd(value, i+1)
			dst, i = appendString(dst, value[i:end], nesting), end-1
		case ':', ',':
			dst = append(dst, c, ' ')
		case ' ', '\t', '\r', '\n':
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

func appendString(dst, quoted []byte, nesting int) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return append(dst, quoted[1:len(quoted)-1]...)
	}
	start := len(dst)
	dst, isJSON := unquote(dst, quoted, nesting)
	if isJSON {
		return appendPlain(dst[:start], bytes.Clone(dst[start:]), nesting+1)
	}
	return dst
}

// stringEnd returns the offset after the string that value[i] is in.
func stringEnd(value []byte, i int) int {
	for ; value[i] != '"'; i++ {
		if value[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// unquote appends a string that has an escape, and reports whether it is JSON to be opened in turn.
func unquote(dst, quoted []byte, nesting int) (_ []byte, isJSON bool) {
	start := len(dst)
	dst, _ = jsontext.AppendUnquote(dst, quoted) // a lone surrogate becomes U+FFFD
	text := dst[start:]
	return dst, nesting < maxNesting && (text[0] == '{' || text[0] == '[') && jsontext.Value(text).IsValid()
}
