package gef

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// canonicalizer checks strict JSON and writes its canonical form in one pass.
// jcs.Transform would cost as much as the signature check, name no place in its
// errors, and cannot spell Release08. The two are fuzzed against each other.
type canonicalizer struct {
	dialect Dialect
	// maxDepth is how many objects and arrays may nest.
	maxDepth int
	// out grows by each canonical form.
	out []byte
	// members is a stack of the open objects' members. Those of the outermost
	// object stay on it.
	members []member
	// rounded is the first number whose exact value the output does not fix.
	rounded []byte

	in      []byte
	pos     int
	scratch []byte
}

type member struct {
	name, value []byte // unescaped; as written
	start, end  int    // in out, while the object is open
}

// transform appends the canonical form of a JSON text to c.out, leaving out the
// outermost object's member named omit.
func (c *canonicalizer) transform(text []byte, omit string) error {
	c.in, c.pos, c.members, c.rounded = text, 0, c.members[:0], nil
	if !utf8.Valid(text) {
		c.pos = validPrefix(text)
		return c.fail("text that is not UTF-8")
	}
	var err error
	if c.peek() == '{' {
		err = c.object(1, omit)
	} else {
		err = c.value(0)
	}
	if err != nil {
		return err
	}
	if c.peek(); c.pos < len(text) {
		return c.fail("text after the JSON value")
	}
	return nil
}

func validPrefix(text []byte) (n int) {
	for n < len(text) {
		r, size := utf8.DecodeRune(text[n:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		n += size
	}
	return n
}

func (c *canonicalizer) fail(format string, args ...any) error {
	if c.pos >= len(c.in) {
		return fmt.Errorf("the JSON is cut short after byte %d", len(c.in))
	}
	return fmt.Errorf("%s at byte %d", fmt.Sprintf(format, args...), c.pos+1)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (c *canonicalizer) peek() byte {
	for ; c.pos < len(c.in); c.pos++ {
		if b := c.in[c.pos]; b != ' ' && b != '\t' && b != '\r' && b != '\n' {
			return b
		}
	}
	return 0
}

// take copies the next byte to the output if it is b.
func (c *canonicalizer) take(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.pos++
	c.out = append(c.out, b)
	return true
}

func (c *canonicalizer) word(words ...string) bool {
	for _, word := range words {
		if bytes.HasPrefix(c.in[c.pos:], []byte(word)) {
			c.pos += len(word)
			c.out = append(c.out, word...)
			return true
		}
	}
	return false
}

func (c *canonicalizer) value(depth int) error {
	switch b := c.peek(); {
	case b == '"':
		_, err := c.text()
		return err
	case (b == '{' || b == '[') && depth >= c.maxDepth:
		return c.fail("%v", jsonx.ErrTooDeep)
	case b == '{':
		outer := len(c.members)
		err := c.object(depth+1, "")
		c.members = c.members[:outer]
		return err
	case b == '[':
		return c.array(depth + 1)
	case b > '9' && c.word("true", "false", "null"):
		return nil
	case c.dialect == Release08 && c.word("NaN", "Infinity", "-Infinity"):
		return nil // not JSON, but Python writes and signs them
	}
	return c.number()
}

func (c *canonicalizer) array(depth int) error {
	c.take('[')
	for first := true; !c.take(']'); first = false {
		if !first && !c.take(',') {
			return c.fail("a missing ',' or ']'")
		}
		if err := c.value(depth); err != nil {
			return err
		}
	}
	return nil
}

func (c *canonicalizer) object(depth int, omit string) error {
	c.take('{')
	start, outer := len(c.out), len(c.members)
	for first := true; !c.take('}'); first = false {
		if !first && !c.take(',') {
			return c.fail("a missing ',' or '}'")
		}
		if err := c.member(depth); err != nil {
			return err
		}
	}
	return c.arrange(start, c.members[outer:], omit)
}

func (c *canonicalizer) member(depth int) error {
	if c.peek() != '"' {
		return c.fail("a missing member name")
	}
	start := len(c.out)
	name, err := c.text()
	if err != nil {
		return err
	}
	if !c.take(':') {
		return c.fail("a missing ':'")
	}
	c.peek()
	from := c.pos
	if err := c.value(depth); err != nil {
		return err
	}
	c.members = append(c.members, member{name, c.in[from:c.pos], start, len(c.out)})
	return nil
}

// arrange sorts the members of the object that was just written from start.
func (c *canonicalizer) arrange(start int, members []member, omit string) error {
	compare := func(a, b member) int { return c.compareNames(a.name, b.name) }
	moved := !slices.IsSortedFunc(members, compare)
	if moved {
		slices.SortFunc(members, compare)
	}
	for i := 1; i < len(members); i++ {
		if bytes.Equal(members[i-1].name, members[i].name) {
			c.pos--
			return c.fail("two members named %.60q in the object that ends", members[i].name)
		}
	}
	if !moved && omit == "" {
		return nil
	}
	c.scratch, c.out = append(c.scratch[:0], c.out[start:]...), c.out[:start]
	for _, m := range members {
		if omit != "" && string(m.name) == omit {
			continue
		}
		if len(c.out) > start {
			c.out = append(c.out, ',')
		}
		c.out = append(c.out, c.scratch[m.start-start:m.end-start]...)
	}
	c.out = append(c.out, '}')
	return nil
}

// compareNames orders by code point, which is the order of UTF-8 bytes. RFC 8785
// orders by UTF-16 unit instead, which differs only in putting U+E000 to U+FFFF
// (first byte 0xEE or 0xEF) after the characters past them.
func (c *canonicalizer) compareNames(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		x, y := int(a[i]), int(b[i])
		if x == y {
			continue
		}
		if c.dialect != Release08 && min(x, y) >= 0xEE && (x < 0xF0) != (y < 0xF0) {
			return y - x
		}
		return x - y
	}
	return len(a) - len(b)
}

// text writes the string at c.pos and returns it unescaped.
func (c *canonicalizer) text() ([]byte, error) {
	in, start, escaped := c.in, c.pos, false
	for i := start + 1; i < len(in); i++ {
		switch b := in[i]; {
		case b > '"' && b != '\\':
		case b == '\\':
			escaped = true
			i++
		case b == '"' && escaped:
			return c.escapedText(in[start : i+1])
		case b == '"':
			c.pos = i + 1
			c.out = append(c.out, in[start:i+1]...)
			return in[start+1 : i], nil
		case b < ' ':
			c.pos = i
			return nil, c.fail("a control character in a string")
		}
	}
	c.pos = len(in)
	return nil, c.fail("an unfinished string")
}

func (c *canonicalizer) escapedText(quoted []byte) ([]byte, error) {
	text, err := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted)
	if err != nil {
		return nil, c.fail("a bad escape or a lone surrogate in the string")
	}
	c.pos += len(quoted)
	c.out = jsonx.Quote(c.out, text)
	return text, nil
}
