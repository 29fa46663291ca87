package canon

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
)

const (
	// exactDigits is the longest integer that every double holds.
	exactDigits = 15
	// pythonDigits is the longest integer that Python converts from text.
	pythonDigits = 4300
)

func (e *Encoder) skipDigits() bool {
	start := e.pos
	for e.pos < len(e.src) && e.src[e.pos]-'0' <= 9 {
		e.pos++
	}
	return e.pos > start
}

func (e *Encoder) number() error {
	start := e.pos
	e.skip('-')
	if !e.skip('0') && !e.skipDigits() {
		return e.unexpected()
	}
	whole := e.pos
	if e.skip('.') && !e.skipDigits() {
		return e.unexpected()
	}
	if e.skip('e') || e.skip('E') {
		if !e.skip('+') {
			e.skip('-')
		}
		if !e.skipDigits() {
			return e.unexpected()
		}
	}
	return e.spellNumber(e.src[start:e.pos], e.pos == whole)
}

func (e *Encoder) spellNumber(digits []byte, integer bool) error {
	tooLong := e.Style == RFC8785 && len(digits) > exactDigits || e.Style == NonFinite && len(digits) > pythonDigits
	if integer && !tooLong {
		if string(digits) == "-0" {
			digits = digits[1:]
		}
		e.out = append(e.out, digits...)
		return nil
	}
	f, err := strconv.ParseFloat(string(digits), 64)
	if err != nil {
		return fmt.Errorf("the number %.40s is too large for a float", digits)
	}
	start := len(e.out)
	if e.Style == RFC8785 {
		e.out = appendECMAScriptFloat(e.out, f)
	} else {
		e.out = appendFloat(e.out, f)
	}
	// From 2^53 on, several integers share a double.
	if e.Rounded == nil && (integer && math.Abs(f) >= 1<<53 || !sameDigits(digits, e.out[start:])) {
		e.Rounded = digits
	}
	return nil
}

func appendECMAScriptFloat(dst []byte, f float64) []byte {
	switch size := math.Abs(f); {
	case size == 0:
		return append(dst, '0')
	case size >= 1e-6 && size < 1e21:
		return strconv.AppendFloat(dst, f, 'f', -1, 64)
	}
	dst = strconv.AppendFloat(dst, f, 'e', -1, 64)
	if n := len(dst); dst[n-3] == '-' && dst[n-2] == '0' {
		dst = append(dst[:n-2], dst[n-1]) // e-07 is e-7
	}
	return dst
}

func appendFloat(dst []byte, f float64) []byte {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	if dst = strconv.AppendFloat(dst, f, 'f', -1, 64); f == math.Trunc(f) {
		dst = append(dst, ".0"...)
	}
	return dst
}

// sameDigits reports whether two spellings of one double are the same decimal.
func sameDigits(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	significant := func(number []byte) []byte {
		if i := bytes.IndexAny(number, "eE"); i >= 0 {
			number = number[:i]
		}
		return bytes.Trim(bytes.ReplaceAll(number, []byte("."), nil), "-0")
	}
	return bytes.Equal(significant(a), significant(b))
}
