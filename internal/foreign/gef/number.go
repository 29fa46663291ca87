package gef

import (
	"bytes"
	"math"
	"strconv"
)

const (
	// exactDigits is the longest integer that every double holds.
	exactDigits = 15
	// pythonDigits is the longest integer that Python converts from text.
	pythonDigits = 4300
)

func (c *canonicalizer) number() error {
	start := c.pos
	integer, ok := c.scanNumber()
	if !ok {
		return c.fail("text that is not JSON")
	}
	literal := c.in[start:c.pos]
	if integer && (len(literal) <= exactDigits || c.dialect == Release08 && len(literal) <= pythonDigits) {
		if string(literal) == "-0" {
			literal = literal[1:]
		}
		c.out = append(c.out, literal...)
		return nil
	}
	f, err := strconv.ParseFloat(string(literal), 64)
	if err != nil {
		c.pos = start
		return c.fail("a number too large for a double")
	}
	start = len(c.out)
	if c.dialect == Release08 {
		c.out = appendPythonFloat(c.out, f)
	} else {
		c.out = appendECMAScriptFloat(c.out, f)
	}
	// From 2^53 on, several integers share a double.
	if c.rounded == nil && (integer && math.Abs(f) >= 1<<53 || !sameDigits(literal, c.out[start:])) {
		c.rounded = literal
	}
	return nil
}

func (c *canonicalizer) scanNumber() (integer, ok bool) {
	c.skip('-')
	ok = c.skip('0') || c.skipDigits()
	end := c.pos
	if ok && c.skip('.') {
		ok = c.skipDigits()
	}
	if ok && (c.skip('e') || c.skip('E')) {
		_ = c.skip('+') || c.skip('-')
		ok = c.skipDigits()
	}
	return c.pos == end, ok
}

func (c *canonicalizer) skip(b byte) bool {
	found := c.pos < len(c.in) && c.in[c.pos] == b
	if found {
		c.pos++
	}
	return found
}

func (c *canonicalizer) skipDigits() bool {
	start := c.pos
	for c.pos < len(c.in) && c.in[c.pos]-'0' <= 9 {
		c.pos++
	}
	return c.pos > start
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

func appendPythonFloat(dst []byte, f float64) []byte {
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
