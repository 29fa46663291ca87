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
			start := i
			for i++; value[i] != '"'; i++ {
				if value[i] == '\\' {
					i++
				}
			}
			dst = appendString(dst, value[start:i+1], nesting)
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
	dst, _ = jsontext.AppendUnquote(dst, quoted) // a lone surrogate becomes U+FFFD
	if text := dst[start:]; nesting < maxNesting && (text[0] == '{' || text[0] == '[') && jsontext.Value(text).IsValid() {
		return appendPlain(dst[:start], bytes.Clone(text), nesting+1)
	}
	return dst
}
