// Package jsonx handles recorded JSON as bytes. Decoding and encoding it again
// would round large numbers, drop duplicate names and repair broken escapes.
package jsonx

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/room"
)

// MaxDepth is how deeply recorded JSON may nest.
const MaxDepth = 1000

// ErrTooDeep reports nesting past [MaxDepth].
var ErrTooDeep = fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)

var (
	errNotUTF8   = errors.New("not valid UTF-8")
	errNotObject = errors.New("not a JSON object")

	// AllowInvalidUTF8 admits lone surrogate escapes. Raw bytes are checked apart.
	asWritten = []jsontext.Options{
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true),
	}
)

// Compact appends one JSON value to dst, less the white space between tokens.
func Compact(dst, value []byte) ([]byte, error) {
	if !utf8.Valid(value) {
		return dst, errNotUTF8
	}
	if deeperThan(MaxDepth, value) {
		return dst, ErrTooDeep
	}
	if err := checkSyntax(value); err != nil {
		return dst, err
	}
	// The library would format it in a buffer of its own, which doubles a large value.
	dst = room.Grow(dst, len(value))
	kept := 0
	for i := 0; i < len(value); i++ {
		if c := value[i]; c == '"' {
			i = closingQuote(value, i)
		} else if c <= ' ' {
			dst, kept = append(dst, value[kept:i]...), i+1
		}
	}
	return append(dst, value[kept:]...), nil
}

func checkSyntax(value []byte) error {
	c := newCursor(value)
	defer c.release()
	if _, err := c.value(); errors.Is(err, io.EOF) {
		return describe(&jsontext.SyntacticError{ByteOffset: int64(len(value)), Err: io.ErrUnexpectedEOF})
	} else if err != nil {
		return err
	}
	if rest := bytes.TrimLeft(value[c.decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return describe(&jsontext.SyntacticError{ByteOffset: int64(len(value) - len(rest)), Err: errors.New("text follows the value")})
	}
	return nil
}

// closingQuote returns the end of the string that opens at i, in valid JSON.
func closingQuote(value []byte, i int) int {
	for {
		i += 1 + bytes.IndexByte(value[i+1:], '"')
		backslashes := 0
		for value[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}

// IsMemberValue reports whether [Compact] takes an object that has value as a member's.
func IsMemberValue(value []byte) bool {
	return utf8.Valid(value) && !deeperThan(MaxDepth-1, value) && jsontext.Value(value).IsValid(asWritten...)
}

func describe(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

func deeperThan(limit int, value []byte) bool {
	if len(value) <= limit || bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) <= limit {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(value) && depth <= limit; i++ {
		switch c := value[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > limit
}

// Marshal is encoding/json's, except that a json.RawMessage is left as it is and
// that <, > and & are not escaped.
func Marshal(value any) ([]byte, error) {
	if raw, ok := value.(json.RawMessage); ok {
		return raw, nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// Quote appends text as an RFC 8785 string. The caller sees to it that text is
// UTF-8; any other byte becomes U+FFFD.
func Quote[Text ~string | ~[]byte](dst []byte, text Text) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// String returns the text of a JSON string, and whether value is one. A lone
// surrogate becomes U+FFFD.
func String(value []byte) (string, bool) {
	text, ok := StringBytes(value)
	return string(text), ok
}

// StringBytes is [String] for text that may be large. It may return a slice of value.
func StringBytes(value []byte) ([]byte, bool) {
	if len(value) < 2 || value[0] != '"' {
		return nil, false
	}
	return unquote(value), true
}

func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(room.Make(len(quoted)), quoted)
	return text
}

// cursor reads tokens and hands out slices of the input itself.
type cursor struct {
	input   []byte
	buffer  bytes.Buffer
	decoder jsontext.Decoder
}

var cursors = sync.Pool{New: func() any { return new(cursor) }}

func newCursor(input []byte) *cursor {
	c := cursors.Get().(*cursor)
	c.input, c.buffer = input, *bytes.NewBuffer(input)
	c.decoder.Reset(&c.buffer, asWritten...)
	return c
}

func (c *cursor) release() {
	if c.buffer = (bytes.Buffer{}); len(c.input) > 1<<20 {
		c.decoder = jsontext.Decoder{} // or it would keep the input alive
	}
	c.input = nil
	cursors.Put(c)
}

func (c *cursor) value() ([]byte, error) {
	value, err := c.decoder.ReadValue()
	if err != nil {
		return nil, describe(err)
	}
	end := int(c.decoder.InputOffset())
	return c.input[end-len(value) : end : end], nil
}

// Members calls visit with each name and raw value of an object, in order.
// Values are slices of object. Names are unescaped and compare exactly.
func Members(object []byte, visit func(name, value []byte)) error {
	c := newCursor(object)
	defer c.release()
	if err := c.members(visit); err != nil {
		return err
	}
	return c.end()
}

func (c *cursor) end() error {
	if len(bytes.Trim(c.input[c.decoder.InputOffset():], " \t\r\n")) > 0 {
		return errors.New("not valid JSON: text follows the object")
	}
	return nil
}

func (c *cursor) members(visit func(name, value []byte)) error {
	if open, err := c.decoder.ReadToken(); err != nil || open.Kind() != '{' {
		return errNotObject
	}
	for c.decoder.PeekKind() != '}' {
		name, err := c.value()
		if err != nil {
			return err
		}
		value, err := c.value()
		if err != nil {
			return err
		}
		visit(unquote(name), value)
	}
	if _, err := c.decoder.ReadToken(); err != nil {
		return describe(err)
	}
	return nil
}

// Member returns the raw value of an object's member, or nil. Of duplicates it
// takes the last, as jq and Python do.
func Member(object []byte, name string) (found []byte) {
	if !bytes.Contains(object, []byte(name)) && bytes.IndexByte(object, '\\') < 0 {
		return nil
	}
	err := Members(object, func(n, value []byte) {
		if string(n) == name {
			found = value
		}
	})
	if err != nil {
		return nil
	}
	return found
}

// Texts yields the text of every name, string and number in a JSON value. A
// slice is valid until the next one is yielded.
func Texts(value []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := newCursor(value)
		defer c.release()
		for {
			var text []byte
			var err error
			switch c.decoder.PeekKind() {
			case '"':
				if text, err = c.value(); err == nil {
					text = unquote(text)
				}
			case '0':
				text, err = c.value()
			default:
				_, err = c.decoder.ReadToken()
			}
			if err != nil || text != nil && !yield(text) {
				return
			}
		}
	}
}

// Sorted returns a value with its members in order, or as it is if it is not JSON.
// Each number stays as it is spelled: as floats, two amounts could be equal.
func Sorted(value []byte) []byte {
	if sorted := jsontext.Value(bytes.Clone(value)); sorted.Format(jsontext.ReorderRawObjects(true)) == nil {
		return sorted
	}
	return value
}
