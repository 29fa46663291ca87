package words

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Snippet returns about width characters of text on one line: the stretch in
// which worth is highest.
func Snippet(text []byte, width int, worth func([]byte) float64) string {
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
