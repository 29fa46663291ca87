package spelling

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The functions here take folded text. Where they cannot tell, a text stands alone.

// standsAlone reports whether a text is no part of a longer word, number or address.
func standsAlone(before, text, after []byte) bool {
	const near = 64 // which keeps the work linear
	before, after = before[max(0, len(before)-near):], withEscapeUndone(after[:min(len(after), near)])
	if bytes.IndexByte(text, '@') > 0 {
		if endsInLocalPart(before) || startsWithDomain(after) {
			return false
		}
	}
	return (endsInControlCode(before) || !joins(lastLetter(before), firstLetter(text))) && !joins(lastLetter(text), firstLetter(after))
}

// joins is false in scripts that need no space between words, or that attach particles to a name.
func joins(a, b rune) bool {
	if unicode.IsDigit(a) && unicode.IsDigit(b) {
		return true
	}
	return slices.ContainsFunc([]*unicode.RangeTable{unicode.Latin, unicode.Cyrillic, unicode.Greek}, func(script *unicode.RangeTable) bool {
		return unicode.Is(script, a) && unicode.Is(script, b)
	})
}

func firstLetter(text []byte) rune {
	r, _ := utf8.DecodeRune(bytes.TrimLeftFunc(text, unicode.IsMark))
	return r
}

func lastLetter(text []byte) rune {
	r, _ := utf8.DecodeLastRune(bytes.TrimRightFunc(text, unicode.IsMark))
	return r
}

// withEscapeUndone reads an escape at the start of data, which may stand for the word's next letter.
func withEscapeUndone(data []byte) []byte {
	var plain []byte
	switch {
	case bytes.HasPrefix(data, []byte(`\u`)):
		plain, _ = backslash(nil, data)
	case bytes.HasPrefix(data, []byte("&")):
		plain, _ = entity(nil, data)
	case bytes.HasPrefix(data, []byte("%")):
		for rest := data; len(rest) > 0 && rest[0] == '%' && !utf8.FullRune(plain); {
			var size int
			if plain, size = percent(plain, rest); size == 0 {
				break
			}
			rest = rest[size:]
		}
	}
	if len(plain) == 0 || !utf8.Valid(plain) {
		return data
	}
	return fold(nil, plain)
}

// endsInControlCode reports whether the last letter belongs to an escape that no step undoes.
func endsInControlCode(text []byte) bool {
	n := len(text)
	if n < 2 {
		return false
	} else if text[n-2] == '\\' && strings.IndexByte("0aev", text[n-1]) >= 0 || string(text[n-2:]) == "^m" {
		return true
	}
	start := bytes.TrimRight(text[:n-1], "0123456789;?")
	return bytes.HasSuffix(start, []byte("\x1b(")) || bytes.HasSuffix(start, []byte("\x1b[")) && text[n-1] != 'm' && text[n-1] != 'k'
}

func isAlphanumeric(b byte) bool { return base64Digits.values[b] < 62 }

// endsInLocalPart is true of the start of mary.ann@example.com.
func endsInLocalPart(text []byte) bool {
	if n := len(text); n > 0 && strings.IndexByte("._-", text[n-1]) >= 0 {
		text = text[:n-1]
	}
	return len(text) > 0 && isAlphanumeric(text[len(text)-1]) && !endsInControlCode(text)
}

// startsWithDomain is true of the end of ann@example.com.au, and false of a file's ending.
func startsWithDomain(text []byte) bool {
	rest, dotted := bytes.CutPrefix(text, []byte("."))
	if !dotted {
		return false
	}
	label := string(rest[:len(rest)-len(bytes.TrimLeft(rest, letters))])
	if len(label) == 2 && !strings.ContainsAny(label, "0123456789") {
		return !slices.Contains([]string{"db", "go", "gz", "js", "md", "py", "rb", "sh", "ts", "xz"}, label)
	}
	return slices.Contains([]string{"com", "edu", "gov", "net", "org"}, label)
}
