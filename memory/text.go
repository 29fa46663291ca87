package memory

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// searched returns the JSON of a record that recall looks at, or nil.
func searched(r *objects.Record) []byte {
	switch {
	case r.Encoding != "" || r.Type == shape.TypeStart || r.Type == shape.TypeEnd:
		return nil
	case shape.IsMemory(r.Type):
		if statement := jsonx.Member(r.Content, "statement"); statement != nil {
			return statement
		}
	}
	return r.Content
}

// maxNesting is how often JSON inside a string is opened. Tools often return JSON
// as text, with every other script in \u escapes.
const maxNesting = 3

// appendPlain appends valid JSON as it reads: without quotes or escapes.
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

// snippet returns about width characters of text on one line: the stretch in
// which worth is highest.
func snippet(text []byte, width int, worth func([]byte) float64) string {
	const steps = 4 // windows that start within one width
	if utf8.RuneCount(text) <= width {
		return oneLine(text)
	}
	// Of a run of equal windows, the middle one has the match near its centre.
	var run []int
	best, extending := -1.0, false
	for start := 0; ; start = advance(text, start, width/steps) {
		end := advance(text, start, width)
		switch w := worth(text[start:end]); {
		case w > best:
			best, run, extending = w, append(run[:0], start), true
		case w == best && extending && len(run) < steps && run[0] > 0:
			run = append(run, start)
		default:
			extending = false
		}
		if end == len(text) {
			break
		}
	}
	start := run[len(run)/2]
	end := advance(text, start, width)
	out := oneLine(text[start:end])
	if start > 0 {
		out = "…" + out
	}
	if end < len(text) {
		out += "…"
	}
	return out
}

// advance returns the offset n characters on, or a little further to finish a word.
func advance(text []byte, at, n int) int {
	const longestWord = 24
	for left := n; left > -longestWord && at < len(text); left-- {
		r, size := utf8.DecodeRune(text[at:])
		if left <= 0 && classOf(r) != spaced && classOf(r) != mark {
			break
		}
		at += size
	}
	return at
}

func oneLine(text []byte) string {
	return strings.Join(strings.FieldsFunc(string(text), unicode.IsSpace), " ")
}
