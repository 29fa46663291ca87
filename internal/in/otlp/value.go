package otlp

import (
	"bytes"
	"encoding/base64"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// The fields of an AnyValue.
const (
	stringValue = 1 + iota
	boolValue
	intValue
	doubleValue
	listValue
	mapValue
	bytesValue
)

// value is the field that an AnyValue has set. The zero value is none.
type value field

func valueOf(message []byte) (v value) {
	for f := range fields(message) {
		if f.number <= bytesValue {
			v = value(f)
		}
	}
	return v
}

// text returns a string or an integer as text, and nil for any other value.
func (v value) text() []byte {
	switch v.number {
	case stringValue:
		return v.bytes
	case intValue:
		return strconv.AppendInt(nil, int64(v.integer), 10)
	}
	return nil
}

// count returns a number of tokens, however it was sent, or nil.
func (v value) count() *int64 {
	if v.number == stringValue {
		return shape.Count(v.bytes)
	}
	return shape.Count(v.json())
}

// json returns nil for no value.
func (v value) json() []byte {
	if v.number == 0 {
		return nil
	}
	return v.appendJSON(make([]byte, 0, len(v.bytes)+8))
}

// appendJSON writes a string that spells an object or an array as that, so that
// redaction sees the names in it as a call's own.
func (v value) appendJSON(dst []byte) []byte {
	switch v.number {
	case stringValue:
		if spellsStructure(v.bytes) {
			if out, err := jsonx.Compact(dst, v.bytes); err == nil {
				return out
			}
		}
		return jsonx.Quote(dst, v.bytes)
	case boolValue:
		return strconv.AppendBool(dst, v.integer != 0)
	case intValue:
		return strconv.AppendInt(dst, int64(v.integer), 10)
	case doubleValue:
		f := math.Float64frombits(v.integer)
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return jsonx.Quote(dst, strconv.FormatFloat(f, 'g', -1, 64))
		}
		return strconv.AppendFloat(dst, f, 'g', -1, 64)
	case listValue:
		dst = append(dst, '[')
		for element := range repeated(v.bytes, 1) {
			dst = append(valueOf(element).appendJSON(dst), ',')
		}
		return closed(dst, ']')
	case mapValue:
		dst = append(dst, '{')
		for pair := range repeated(v.bytes, 1) {
			a := attributeOf(pair)
			dst = a.appendMember(dst)
		}
		return closed(dst, '}')
	case bytesValue:
		if utf8.Valid(v.bytes) { // base64 would hide a secret from redaction
			return jsonx.Quote(dst, v.bytes)
		}
		return append(base64.StdEncoding.AppendEncode(append(dst, `{"$bytes":"`...), v.bytes), `"}`...)
	}
	return append(dst, "null"...)
}

func spellsStructure(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 1 && (text[0] == '{' && text[len(text)-1] == '}' || text[0] == '[' && text[len(text)-1] == ']')
}

// closed ends an object or an array in which a comma follows each part.
func closed(dst []byte, bracket byte) []byte {
	return append(bytes.TrimSuffix(dst, []byte{','}), bracket)
}

type attribute struct {
	key []byte
	value
	// taken says that the entry holds it in a place of its own, or has no use for it.
	taken bool
}

func attributeOf(message []byte) (a attribute) {
	for f := range fields(message) {
		switch f.number {
		case 1:
			a.key = f.bytes
		case 2:
			a.value = valueOf(f.bytes)
		}
	}
	return a
}

func (a *attribute) appendMember(dst []byte) []byte {
	return append(a.appendJSON(append(jsonx.Quote(dst, a.key), ':')), ',')
}

type attributes []attribute

// find returns the first of the keys that has a value, or nil.
func (as attributes) find(keys ...string) *attribute {
	for _, key := range keys {
		for i := range as {
			if a := &as[i]; string(a.key) == key && a.number != 0 {
				return a
			}
		}
	}
	return nil
}

func (as attributes) get(keys ...string) value {
	if a := as.find(keys...); a != nil {
		return a.value
	}
	return value{}
}

// text returns the first of the keys whose text is not empty.
func (as attributes) text(keys ...string) string {
	for _, key := range keys {
		if text := as.get(key).text(); len(text) > 0 {
			return string(text)
		}
	}
	return ""
}

// take is get for a value that the entry will hold.
func (as attributes) take(keys ...string) value {
	a := as.find(keys...)
	if a == nil {
		return value{}
	}
	a.taken = true
	return a.value
}

// rest returns an object of those that are not taken, or nil.
func (as attributes) rest() []byte {
	size := 0
	for i := range as {
		if !as[i].taken {
			size += len(as[i].key) + len(as[i].bytes) + 16
		}
	}
	if size == 0 {
		return nil
	}
	out := append(make([]byte, 0, size), '{')
	for i := range as {
		if !as[i].taken {
			out = as[i].appendMember(out)
		}
	}
	return closed(out, '}')
}
