package otlp

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// field is one of a message. Its type says which of bytes and integer it has.
type field struct {
	number  protowire.Number
	wire    protowire.Type
	integer uint64
	bytes   []byte
}

// next reads the first field of a message, and returns the rest.
func (f *field) next(message []byte) (rest []byte, _ error) {
	number, wire, n := protowire.ConsumeTag(message)
	if n < 0 {
		return nil, malformed(n)
	}
	*f, rest = field{number: number, wire: wire}, message[n:]
	switch wire {
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(rest)
		f.bytes = slices.Clip(f.bytes)
	case protowire.VarintType:
		f.integer, n = protowire.ConsumeVarint(rest)
	case protowire.Fixed64Type:
		f.integer, n = protowire.ConsumeFixed64(rest)
	case protowire.Fixed32Type:
		var small uint32
		small, n = protowire.ConsumeFixed32(rest)
		f.integer = uint64(small)
	default:
		return nil, fmt.Errorf("field %d has the wire type %d", number, wire)
	}
	if n < 0 {
		return nil, malformed(n)
	}
	return rest[n:], nil
}

func malformed(code int) error {
	err := protowire.ParseError(code)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("a field is cut short")
	}
	return err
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
func repeated(message []byte, number protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for f := range fields(message) {
			if f.number == number && !yield(f.bytes) {
				return
			}
		}
	}
}

func appendVarint(dst []byte, number protowire.Number, integer uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.VarintType), integer)
}

func appendBytes(dst []byte, number protowire.Number, data []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), data)
}
