package otlp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
)

// wireType is how protobuf encodes a field. This file stands in for the package protowire,
// which hashes the executable as it loads, and so would slow every hook.
type wireType uint8

const (
	varintWire  wireType = 0
	fixed64Wire wireType = 1
	bytesWire   wireType = 2
	fixed32Wire wireType = 5
)

var errCutShort = errors.New("a field is cut short")

// field is one of a message. Its type says which of bytes and integer it has.
type field struct {
	number  int32
	wire    wireType
	integer uint64
	bytes   []byte
}

// next reads the first field of a message, and returns the rest.
func (f *field) next(message []byte) (rest []byte, err error) {
	tag, rest, err := cutVarint(message)
	if err != nil {
		return nil, err
	} else if tag>>3 == 0 || tag>>3 > math.MaxInt32 {
		return nil, fmt.Errorf("a field has the number %d", tag>>3)
	}
	switch *f = (field{number: int32(tag >> 3), wire: wireType(tag & 7)}); f.wire {
	case varintWire:
		f.integer, rest, err = cutVarint(rest)
		return rest, err
	case bytesWire:
		size, rest, err := cutVarint(rest)
		if err != nil {
			return nil, err
		} else if size <= uint64(len(rest)) {
			f.bytes = rest[:size:size]
			return rest[size:], nil
		}
	case fixed64Wire:
		if len(rest) >= 8 {
			f.integer = binary.LittleEndian.Uint64(rest)
			return rest[8:], nil
		}
	case fixed32Wire:
		if len(rest) >= 4 {
			f.integer = uint64(binary.LittleEndian.Uint32(rest))
			return rest[4:], nil
		}
	default:
		return nil, fmt.Errorf("field %d has the wire type %d", f.number, f.wire)
	}
	return nil, errCutShort
}

func cutVarint(data []byte) (integer uint64, rest []byte, _ error) {
	if len(data) > 0 && data[0] < 0x80 {
		return uint64(data[0]), data[1:], nil
	}
	integer, n := binary.Uvarint(data)
	if n == 0 {
		return 0, nil, errCutShort
	} else if n < 0 {
		return 0, nil, errors.New("a number has more than 64 bits")
	}
	return integer, data[n:], nil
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
func repeated(message []byte, number int32) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for f := range fields(message) {
			if f.number == number && !yield(f.bytes) {
				return
			}
		}
	}
}

func appendTag(dst []byte, number int32, wire wireType) []byte {
	return binary.AppendUvarint(dst, uint64(number)<<3|uint64(wire))
}

func appendSized(dst, data []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(data))), data...)
}

func appendVarint(dst []byte, number int32, integer uint64) []byte {
	return binary.AppendUvarint(appendTag(dst, number, varintWire), integer)
}

func appendBytes(dst []byte, number int32, data []byte) []byte {
	return appendSized(appendTag(dst, number, bytesWire), data)
}
