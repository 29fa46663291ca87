package spelling

import (
	"bytes"
	"html"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const escapeByte = 0x1b

// escape is one way to write a character as several.
type escape struct {
	// lead is the byte with which each starts.
	lead byte
	// read appends what the start of data stands for, and returns how many bytes that took, or 0.
	read func(dst, data []byte) ([]byte, int)
	// sign, if set, is in all data that has this kind.
	sign string
	// parts means that what is dropped may have stood between two words.
	parts bool
}

// The first exactEscapes seldom take plain text for an escape. The rest often do.
const exactEscapes = 8

// softBreaks come before each other kind, since mail may break a line within any escape.
var softBreaks = escape{lead: '=', read: softBreak}

var escapes = [...]escape{
	softBreaks, {lead: '\\', read: backslash},
	softBreaks, {lead: '%', read: percent},
	softBreaks, {lead: '&', read: entity},
	{lead: 0, read: func(dst, _ []byte) ([]byte, int) { return dst, 1 }, parts: true},
	{lead: escapeByte, read: colour},
	{lead: '\n', read: diffMargin, sign: "@@ -"},
	{lead: '=', read: quotedPrintable},
	{lead: '<', read: tag, parts: true},
}

// undo appends data with one level of this kind undone, unless it has none.
func (e escape) undo(dst, data []byte) (_ []byte, changed bool) {
	if e.sign != "" && !bytes.Contains(data, []byte(e.sign)) {
		return dst, false
	}
	for {
		at := bytes.IndexByte(data, e.lead)
		if at < 0 && !changed {
			return dst, false
		} else if at < 0 {
			return append(dst, data...), true
		}
		var size int
		if dst, size = e.read(append(dst, data[:at]...), data[at:]); size == 0 {
			dst, size = append(dst, e.lead), 1
		} else {
			changed = true
		}
		data = data[at+size:]
	}
}

// number reads exactly so many digits.
func number(data []byte, digits int, base rune) (n rune, ok bool) {
	if len(data) < digits {
		return 0, false
	}
	for _, b := range data[:digits] {
		digit := rune(hexDigits.values[b])
		if digit >= base {
			return 0, false
		}
		n = n*base + digit
	}
	return n, true
}

// utf16Escape reads \uXXXX or %uXXXX, and a second if the two are a pair.
func utf16Escape(dst, data []byte) ([]byte, int) {
	r, ok := number(data[2:], 4, 16)
	if !ok {
		return dst, 0
	}
	if utf16.IsSurrogate(r) && bytes.HasPrefix(data[6:], data[:2]) {
		low, _ := number(data[8:], 4, 16)
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return utf8.AppendRune(dst, pair), 12
		}
	}
	return utf8.AppendRune(dst, r), 6
}

// backslash reads the escapes of JSON, C, Python, git's paths and shells.
func backslash(dst, data []byte) ([]byte, int) {
	if len(data) < 2 {
		return dst, 0
	}
	switch kind := data[1]; kind {
	case 'u':
		return utf16Escape(dst, data)
	case 'U':
		if r, ok := number(data[2:], 8, 16); ok {
			return utf8.AppendRune(dst, r), 10
		}
	case 'x':
		if b, ok := number(data[2:], 2, 16); ok {
			return append(dst, byte(b)), 4
		}
	case '0', '1', '2', '3':
		if b, ok := number(data[1:], 3, 8); ok {
			return append(dst, byte(b)), 4
		}
	case 'b', 'f', 'n', 'r', 't':
		return append(dst, "\b\f\n\r\t"[strings.IndexByte("bfnrt", kind)]), 2
	default:
		if kind < utf8.RuneSelf && base64Digits.values[kind] >= 62 { // no letter or digit
			return append(dst, kind), 2
		}
	}
	return dst, 0
}

func percent(dst, data []byte) ([]byte, int) {
	if b, ok := number(data[1:], 2, 16); ok {
		return append(dst, byte(b)), 3
	} else if bytes.HasPrefix(data, []byte("%u")) {
		return utf16Escape(dst, data)
	}
	return dst, 0
}

func entity(dst, data []byte) ([]byte, int) {
	const longest = 34
	size := 1
	for size < min(len(data), longest) && (data[size] == '#' || base64Digits.values[data[size]] < 62) {
		size++
	}
	if size < len(data) && data[size] == ';' {
		size++
	} else if size < 3 || data[1] != '#' { // without its semicolon, a name may be a URL's parameter
		return dst, 0
	}
	written := string(data[:size])
	if meant := html.UnescapeString(written); meant != written {
		return append(dst, meant...), size
	}
	return dst, 0
}

// colour drops what a program such as grep puts around a part of a word.
func colour(dst, data []byte) ([]byte, int) {
	if rest, found := bytes.CutPrefix(data[1:], []byte("[")); found {
		if rest = bytes.TrimLeft(rest, "0123456789;:"); len(rest) > 0 && (rest[0] == 'm' || rest[0] == 'K') {
			return dst, len(data) - len(rest) + 1
		}
	}
	return dst, 0
}

// diffMargin drops a diff's first column, so that text which is wrapped joins up again.
func diffMargin(dst, data []byte) ([]byte, int) {
	if rest := bytes.TrimLeft(data[1:], "+- "); len(rest) < len(data)-1 {
		return append(dst, '\n'), len(data) - len(rest)
	}
	return dst, 0
}

func softBreak(dst, data []byte) ([]byte, int) {
	for _, written := range [...]string{"=\n", "=\r\n"} {
		if bytes.HasPrefix(data, []byte(written)) {
			return dst, len(written)
		}
	}
	return dst, 0
}

func quotedPrintable(dst, data []byte) ([]byte, int) {
	if b, ok := number(data[1:], 2, 16); ok {
		return append(dst, byte(b)), 3
	}
	return dst, 0
}

// tag drops markup, by which a page or a document may split a word.
func tag(dst, data []byte) ([]byte, int) {
	if end := bytes.IndexAny(data[1:], "<>"); end > 0 && data[1+end] == '>' {
		return dst, end + 2
	}
	return dst, 0
}
