package jsonx

import (
	"bytes"
	"unicode/utf8"
)

// Object is a JSON object under construction. Nil is one with no members.
type Object []byte

// With returns a copy of the object with one more member. A nil value adds none.
func (o Object) With(name string, value []byte) Object {
	if value == nil {
		return o
	}
	return append(make(Object, 0, len(o)+len(name)+len(value)+8), o...).Add(name, value)
}

// Add is With that uses up the object, for one that is built member by member.
func (o Object) Add(name string, value []byte) Object {
	if len(o) > 0 && len(bytes.TrimSpace(o[1:len(o)-1])) > 0 {
		o[len(o)-1] = ','
	} else {
		o = append(o[:0], '{')
	}
	return append(append(append(Quote(o, name), ':'), value...), '}')
}

// WithText is With for a string. An empty one adds no member.
func (o Object) WithText(name, text string) Object {
	if text == "" {
		return o
	}
	return o.With(name, Verbatim(text))
}

// Verbatim returns text as a JSON string. Bytes that are not UTF-8 stay in it, so
// that the value it is part of is stored in base64 and not repaired.
func Verbatim(text string) []byte {
	if utf8.ValidString(text) {
		return Quote(nil, text)
	}
	out := []byte{'"'}
	for _, c := range []byte(text) {
		if c < utf8.RuneSelf {
			quoted := Quote(nil, []byte{c})
			out = append(out, quoted[1:len(quoted)-1]...)
		} else {
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// Text returns the member of an object that is a string, or else "".
func Text(object []byte, name string) string {
	text, _ := String(Member(object, name))
	return text
}

// UnlessNull returns nil for null, and any other value as it is.
func UnlessNull(value []byte) []byte {
	if string(value) == "null" {
		return nil
	}
	return value
}
