package canon

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
)

// Encoder respells many objects without allocating for each. It checks and
// rewrites in one pass, since decoding into tokens first would cost more than
// the hash that follows.
type Encoder struct {
	Style Style
	// KeepNumberOrder leaves an object whose keys are all numbers in the order
	// given. Python sorts such keys by value before it turns them into text.
	KeepNumberOrder bool
	// MaxDepth is how many objects and arrays may nest. Zero is 1,000.
	MaxDepth int
	// Rounded is set to the first number of a text whose exact value the output does not fix.
	Rounded []byte

	src     []byte
	pos     int
	out     []byte
	open    []span // members of the objects being read, outermost first
	scratch []byte
	members []Member
}

// Member is one member of an object: its decoded name and its respelled value.
type Member struct{ Name, Value []byte }

// span places a member in the output.
type span struct {
	name              []byte
	start, value, end int
	// from and to place the value in the source.
	from, to int
}

// Members respells an object and returns its members, sorted. They are valid
// until the next call.
func (e *Encoder) Members(object []byte) ([]Member, error) {
	if _, err := e.Append(e.out[:0], object); err != nil {
		return nil, err
	}
	if e.out[0] != '{' {
		return nil, errors.New("JSON that is not an object")
	}
	e.members = e.members[:0]
	for _, m := range e.open {
		e.members = append(e.members, Member{m.name, e.out[m.value:m.end:m.end]})
	}
	return e.members, nil
}

// Append appends the JSON text src to dst, respelled.
func (e *Encoder) Append(dst, src []byte) ([]byte, error) {
	e.src, e.pos, e.out, e.open, e.Rounded = src, 0, dst, e.open[:0], nil
	if err := e.value(0); err != nil {
		return nil, err
	}
	if e.peek(); e.pos < len(src) {
		return nil, e.unexpected()
	}
	return e.out, nil
}

// Written yields the members of the object last appended, sorted: each one's
// decoded name, and its value as the source has it.
func (e *Encoder) Written() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for i := range e.open {
			if m := &e.open[i]; !yield(m.name, e.src[m.from:m.to]) {
				return
			}
		}
	}
}

// Without cuts a member out of what Append last returned, once, and returns the
// rest. It is for an object that holds its own signature, and not for Spaced.
func (e *Encoder) Without(name string) []byte {
	for i, m := range e.open {
		switch {
		case string(m.name) != name:
			continue
		case i > 0:
			m.start-- // the comma before it
		case len(e.open) > 1:
			m.end++
		}
		return append(e.out[:m.start], e.out[m.end:]...)
	}
	return e.out
}

// peek skips white space and returns the next byte, or 0 at the end.
func (e *Encoder) peek() byte {
	for ; e.pos < len(e.src); e.pos++ {
		if c := e.src[e.pos]; c > ' ' || c != ' ' && c != '\t' && c != '\r' && c != '\n' {
			return c
		}
	}
	return 0
}

func (e *Encoder) unexpected() error {
	if e.pos >= len(e.src) {
		return ErrTruncated
	}
	return fmt.Errorf("invalid JSON: unexpected %q at byte %d", e.src[e.pos:e.pos+1], e.pos+1)
}

// take copies the next byte if it is c.
func (e *Encoder) take(c byte) bool {
	if e.peek() != c {
		return false
	}
	e.pos++
	e.out = append(e.out, c)
	return true
}

func (e *Encoder) separator(c byte) error {
	if !e.take(c) {
		return e.unexpected()
	}
	if e.Style == Spaced {
		e.out = append(e.out, ' ')
	}
	return nil
}

func (e *Encoder) value(depth int) error {
	switch c := e.peek(); c {
	case '"':
		return e.text()
	case '{', '[':
		if depth == cmp.Or(e.MaxDepth, maxDepth) {
			return ErrTooDeep
		}
		e.take(c)
		if c == '{' {
			return e.object(depth + 1)
		}
		return e.array(depth + 1)
	case 't':
		return e.literal("true")
	case 'f':
		return e.literal("false")
	case 'n':
		return e.literal("null")
	}
	if e.Style == NonFinite {
		for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
			if bytes.HasPrefix(e.src[e.pos:], []byte(word)) {
				return e.literal(word)
			}
		}
	}
	return e.number()
}

func (e *Encoder) literal(word string) error {
	for i := range len(word) {
		if !e.skip(word[i]) {
			return e.unexpected()
		}
	}
	e.out = append(e.out, word...)
	return nil
}

func (e *Encoder) array(depth int) error {
	for first := true; !e.take(']'); first = false {
		if !first {
			if err := e.separator(','); err != nil {
				return err
			}
		}
		if err := e.value(depth); err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoder) object(depth int) error {
	base, sorted := len(e.open), true
	for !e.take('}') {
		if len(e.open) > base {
			if err := e.separator(','); err != nil {
				return err
			}
		}
		if err := e.member(depth); err != nil {
			return err
		}
		if last := len(e.open) - 1; last > base && e.byName(e.open[last-1], e.open[last]) >= 0 {
			sorted = false
		}
	}
	members := e.open[base:]
	if depth > 1 { // the outermost object's members stay, for Members
		e.open = e.open[:base]
	}
	if sorted {
		return nil
	}
	return e.sort(members)
}

func (e *Encoder) member(depth int) error {
	if e.peek() != '"' {
		return e.unexpected()
	}
	start, from := len(e.out), e.pos
	if err := e.text(); err != nil {
		return err
	}
	name := Unquote(e.src[from:e.pos])
	if err := e.separator(':'); err != nil {
		return err
	}
	e.peek()
	value, from := len(e.out), e.pos
	if err := e.value(depth); err != nil {
		return err
	}
	e.open = append(e.open, span{name, start, value, len(e.out), from, e.pos})
	return nil
}

// byName orders by code point, which is the order of UTF-8 bytes. RFC 8785 orders
// by UTF-16 unit instead, which differs only in putting U+E000 to U+FFFF (first
// byte 0xEE or 0xEF) after the characters past them.
func (e *Encoder) byName(a, b span) int {
	for i := range min(len(a.name), len(b.name)) {
		x, y := int(a.name[i]), int(b.name[i])
		if x == y {
			continue
		}
		if e.Style == RFC8785 && min(x, y) >= 0xEE && (x < 0xF0) != (y < 0xF0) {
			return y - x
		}
		return x - y
	}
	return len(a.name) - len(b.name)
}

// sort reorders the members of the object that was just written.
func (e *Encoder) sort(members []span) error {
	start, comma := members[0].start, members[1].start-members[0].end
	slices.SortFunc(members, e.byName)
	for i := 1; i < len(members); i++ {
		if bytes.Equal(members[i-1].name, members[i].name) {
			return fmt.Errorf("the key %.40q appears twice in one object", members[i].name)
		}
	}
	if e.KeepNumberOrder && !slices.ContainsFunc(members, notNumber) {
		return nil
	}
	e.scratch = e.scratch[:0]
	for i, m := range members {
		if i > 0 {
			e.scratch = append(e.scratch, ", "[:comma]...)
		}
		shift := start + len(e.scratch) - m.start
		members[i] = span{m.name, m.start + shift, m.value + shift, m.end + shift, m.from, m.to}
		e.scratch = append(e.scratch, e.out[m.start:m.end]...)
	}
	copy(e.out[start:], e.scratch)
	return nil
}

func notNumber(m span) bool {
	_, err := strconv.ParseFloat(string(m.name), 64)
	return err != nil
}

func (e *Encoder) skip(c byte) bool {
	if e.pos < len(e.src) && e.src[e.pos] == c {
		e.pos++
		return true
	}
	return false
}
