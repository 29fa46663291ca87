package otlp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// wireType says how protobuf encodes a field.
type wireType uint8

const (
	wireVarint  wireType = 0
	wireFixed64 wireType = 1
	wireBytes   wireType = 2
	wireFixed32 wireType = 5
)

// field is one of a message. Its type says which of bytes and integer it has.
type field struct {
	number  uint64
	wire    wireType
	integer uint64
	bytes   []byte
}

var errCutShort = errors.New("a field is cut short")

// next reads the first field of a message, and returns the rest.
func (f *field) next(message []byte) (rest []byte, _ error) {
	tag, n := binary.Uvarint(message)
	if n <= 0 {
		return nil, errCutShort
	}
	f.number, f.wire, f.integer, f.bytes, rest = tag>>3, wireType(tag&7), 0, nil, message[n:]
	switch {
	case f.number == 0:
		return nil, errors.New("a field has the number 0")
	case f.wire == wireFixed64 && len(rest) >= 8:
		f.integer = binary.LittleEndian.Uint64(rest)
		return rest[8:], nil
	case f.wire == wireFixed32 && len(rest) >= 4:
		f.integer = uint64(binary.LittleEndian.Uint32(rest))
		return rest[4:], nil
	case f.wire == wireFixed64 || f.wire == wireFixed32:
		return nil, errCutShort
	case f.wire != wireVarint && f.wire != wireBytes:
		return nil, fmt.Errorf("field %d has the wire type %d", f.number, f.wire)
	}
	if f.integer, n = binary.Uvarint(rest); n <= 0 {
		return nil, errCutShort
	} else if rest = rest[n:]; f.wire == wireVarint {
		return rest, nil
	} else if f.integer > uint64(len(rest)) {
		return nil, errCutShort
	}
	f.bytes = rest[:f.integer:f.integer]
	return rest[f.integer:], nil
}

// fields yields those of a message that has been checked.
func fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		var f field
		for len(message) > 0 {
			var err error
			if message, err = f.next(message); err != nil || !yield(f) {
				return
			}
		}
	}
}

// repeated yields the messages that a message has under one number.
func repeated(message []byte, number uint64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for f := range fields(message) {
			if f.number == number && !yield(f.bytes) {
				return
			}
		}
	}
}

func appendTag(dst []byte, number uint64, wire wireType) []byte {
	return binary.AppendUvarint(dst, number<<3|uint64(wire))
}

func appendVarint(dst []byte, number, integer uint64) []byte {
	return binary.AppendUvarint(appendTag(dst, number, wireVarint), integer)
}

func appendBytes(dst []byte, number uint64, data []byte) []byte {
	return append(binary.AppendUvarint(appendTag(dst, number, wireBytes), uint64(len(data))), data...)
}
