// Package words finds the words of a text in any script, and those of a query in a text.
package words

import (
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// fold appends text in the form in which words are compared: in lower case, with
// compatibility forms (full-width letters, ligatures) made plain, and without the
// accents, vowel points and invisible joiners that writers often leave out.
func fold(dst, text []byte) []byte {
	start := len(dst)
	dst = append(dst, text...)
	var union byte
	for i, c := range text {
		if union |= c; c-'A' < 26 {
			dst[start+i] = c + 'a' - 'A'
		}
	}
	if union < utf8.RuneSelf {
		return dst
	}
	plain := make([]byte, 0, len(text))
	for _, r := range string(norm.NFKD.Bytes(text)) {
		plain = appendFolded(plain, r)
	}
	return norm.NFC.Append(dst[:start], plain...)
}

func appendFolded(dst []byte, r rune) []byte {
	const latinAccents, hebrewAndArabic, unicameral = 0x300, 0x590, 0x3000
	const softHyphen, tatweel, nonJoiner, joiner, wordJoiner = 0xad, 0x640, 0x200c, 0x200d, 0x2060
	switch {
	case unicameral <= r && r < 0xa000:
		return utf8.AppendRune(dst, r)
	case latinAccents <= r && r < 0x370, hebrewAndArabic <= r && r < 0x700 && unicode.Is(unicode.Mn, r),
		r == softHyphen, r == tatweel, r == nonJoiner, r == joiner, r == wordJoiner, unicode.Is(unicode.Variation_Selector, r):
		return dst
	}
	r = unicode.ToLower(unicode.ToUpper(r)) // by way of upper case, for ς and ı
	if spelled := asTyped(r); spelled != "" {
		return append(dst, spelled...)
	}
	return utf8.AppendRune(dst, r)
}

// asTyped returns what stands for a letter on a keyboard that lacks it, where
// Unicode has no decomposition that says so.
func asTyped(r rune) string {
	switch r {
	case 'ß':
		return "ss"
	case 'æ':
		return "ae"
	case 'œ':
		return "oe"
	case 'ø':
		return "o"
	case 'đ':
		return "d"
	case 'ħ':
		return "h"
	case 'ł':
		return "l"
	}
	return ""
}

// class is what a character does in a text.
type class uint8

const (
	separator class = iota
	// A spaced character is a letter or digit of a script that sets words apart.
	spaced
	// An unspaced one is of a script that does not, or that joins particles to words.
	unspaced
	// An ideograph is an unspaced character that may be a word alone.
	ideograph
	// A mark belongs to the character before it.
	mark
)

func classOf(r rune) class {
	const prolongedSound = 'ー'
	switch {
	case 0x4e00 <= r && r <= 0x9fff:
		return ideograph
	case unicode.IsMark(r):
		return mark
	case !unicode.IsLetter(r) && !unicode.IsNumber(r):
		return separator
	case r < 0xe00:
		return spaced
	case unicode.Is(unicode.Han, r):
		return ideograph
	case r == prolongedSound || unicode.In(r, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.Bopomofo, unicode.Yi):
		return unspaced
	}
	return spaced
}

// character returns the class and the end of the character at text[i], with its marks.
func character(text []byte, i int) (class, int) {
	r, size := utf8.DecodeRune(text[i:])
	c, end := classOf(r), i+size
	for end < len(text) && text[end] >= utf8.RuneSelf {
		if r, size = utf8.DecodeRune(text[end:]); classOf(r) != mark {
			break
		}
		end += size
	}
	return c, end
}

// split calls visit with each word of folded text. Where a script does not show
// its words, every character and every pair of neighbours counts as one. A query
// takes the pairs, and only the characters that stand alone, so that it matches
// texts that hold its words and not all that share a character with them.
func split(text []byte, isQuery bool, visit func(word []byte)) {
	start := 0
	for i := 0; i < len(text); {
		c, end := separator, i+1
		switch b := text[i]; {
		case b-'a' < 26 || b-'0' < 10:
			i++
			continue
		case b >= utf8.RuneSelf:
			if c, end = character(text, i); c == spaced || c == mark && start < i {
				i = end
				continue
			}
		}
		if start < i {
			visit(text[start:i])
		}
		if c == unspaced || c == ideograph {
			end = unspacedWords(text, i, isQuery, visit)
		}
		start, i = end, end
	}
	if start < len(text) {
		visit(text[start:])
	}
}

// unspacedWords visits the run of unspaced characters at text[i], and returns its end.
func unspacedWords(text []byte, i int, isQuery bool, visit func(word []byte)) int {
	before := separator
	for c, end := character(text, i); c == unspaced || c == ideograph; {
		after, afterEnd := separator, end
		if end < len(text) {
			after, afterEnd = character(text, end)
		}
		paired := after == unspaced || after == ideograph
		if !isQuery || before == separator && !paired || c == ideograph && before != ideograph && after != ideograph {
			visit(text[i:end])
		}
		if paired {
			visit(text[i:afterEnd])
		}
		before, c, i, end = c, after, end, afterEnd
	}
	return i
}
