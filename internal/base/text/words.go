package text

import (
	"fmt"
	"unicode/utf8"
)

// Integer is a type that things are counted in.
type Integer interface{ ~int | ~int64 | ~uint64 }

// Plural returns the word that goes with a count.
func Plural[N Integer](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// Count returns "1 entry" or "2 entries".
func Count[N Integer](n N, one, many string) string {
	return fmt.Sprintf("%d %s", n, Plural(n, one, many))
}

// Clip cuts s to at most limit bytes, between characters.
func Clip[S string | []byte](s S, limit int) S {
	if len(s) <= limit {
		return s
	}
	end := limit
	for end > max(0, limit-utf8.UTFMax) && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end]
}

// Shorten is [Clip] that adds an ellipsis where it cuts.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return Clip(s, limit) + "…"
}

// BytesPerToken is an estimate. Real tokenizers differ, and spend more on IDs.
const BytesPerToken = 4

// Tokens estimates what a text costs in a prompt.
func Tokens(s string) int { return (len(s) + BytesPerToken - 1) / BytesPerToken }

// Number returns "12,345".
func Number[N Integer](n N) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
