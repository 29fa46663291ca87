package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"math/big"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// fromJSON returns a request in protobuf's encoding. OTLP's JSON is proto3's, but that IDs are hex.
func fromJSON(data []byte, request messageType) ([]byte, error) {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(data) == 0 {
		return nil, nil
	}
	t := transcoder{
		in:  jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)),
		out: make([]byte, 0, len(data)),
	}
	err := t.message(request, 0)
	if err == nil {
		if _, end := t.in.ReadToken(); !errors.Is(end, io.EOF) {
			err = errors.New("more follows its end: send one object a request")
		}
	}
	if err != nil {
		return nil, refusal(http.StatusBadRequest, "the request is not OTLP's JSON: %.1000v", err)
	}
	return t.out, nil
}

type transcoder struct {
	in  *jsontext.Decoder
	out []byte
	// text is the latest string, unquoted.
	text []byte
}

func (t *transcoder) open(kind jsontext.Kind, what string) error {
	token, err := t.in.ReadToken()
	if err == nil && token.Kind() != kind {
		return errors.New("it is not " + what)
	}
	return err
}

func (t *transcoder) message(of messageType, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	} else if err := t.open('{', "an object"); err != nil {
		return err
	}
	for t.in.PeekKind() != '}' {
		name, _, err := t.scalar()
		if err != nil {
			return err
		}
		if number := numberOf(schema[of], name); number < 0 || t.in.PeekKind() == 'n' {
			err = t.in.SkipValue()
		} else if err = t.member(int32(number), schema[of][number], depth); err != nil {
			err = inside(schema[of][number].name, err)
		}
		if err != nil {
			return err
		}
	}
	_, err := t.in.ReadToken()
	return err
}

// numberOf also knows a field by its name in the .proto file, as OpenTelemetry's Collector does.
// To pass over resource_spans would be to acknowledge what was not stored.
func numberOf(members []member, name []byte) int {
	if bytes.IndexByte(name, '_') > 0 {
		joined := strings.ReplaceAll(string(name), "_", "")
		return slices.IndexFunc(members, func(m member) bool { return strings.EqualFold(m.name, joined) })
	}
	return slices.IndexFunc(members, func(m member) bool { return m.of != unread && m.name == string(name) })
}

func (t *transcoder) member(number int32, m member, depth int) error {
	if !m.repeated {
		return t.field(number, m.of, depth)
	} else if err := t.open('[', "an array"); err != nil {
		return err
	}
	for t.in.PeekKind() != ']' {
		if err := t.field(number, m.of, depth); err != nil {
			return err
		}
	}
	_, err := t.in.ReadToken()
	return err
}

func (t *transcoder) field(number int32, of messageType, depth int) error {
	if t.out = appendTag(t.out, number, of.wire()); of.isMessage() {
		// A varint may be padded, so the length has its room before it is known.
		t.out = append(t.out, 0x80, 0x80, 0x80, 0x80, 0)
		start := len(t.out)
		err := t.message(of, depth+1)
		for i, size := start-5, len(t.out)-start; i < start; i, size = i+1, size>>7 {
			t.out[i] |= byte(size & 0x7f)
		}
		return err
	}
	text, quoted, err := t.scalar()
	if err != nil {
		return err
	} else if of.wire() == bytesWire {
		return t.appendString(of, text, quoted)
	}
	integer, err := parseNumber(of, string(text))
	switch of.wire() {
	case fixed64Wire:
		t.out = binary.LittleEndian.AppendUint64(t.out, integer)
	case fixed32Wire:
		t.out = binary.LittleEndian.AppendUint32(t.out, uint32(integer))
	default:
		t.out = binary.AppendUvarint(t.out, integer)
	}
	return err
}

// scalar returns the text of the next string, or any other value as it is spelled.
func (t *transcoder) scalar() (text []byte, quoted bool, _ error) {
	raw, err := t.in.ReadValue()
	if err != nil || raw[0] != '"' {
		return raw, false, err
	} else if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1], true, nil
	}
	t.text, _ = jsontext.AppendUnquote(t.text[:0], raw) // a string that was cut inside a character keeps U+FFFD
	return t.text, true, nil
}

func (t *transcoder) appendString(of messageType, text []byte, quoted bool) (err error) {
	switch {
	case !quoted:
		return errors.New("it is not a string")
	case of == idType:
		if text, err = hex.AppendDecode(nil, text); err != nil {
			return errors.New("it is not hex: OTLP does not write IDs in base64")
		}
	case of == bytesType:
		standard := strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(string(text))
		if text, err = base64.RawStdEncoding.DecodeString(standard); err != nil {
			return errors.New("it is not base64")
		}
	}
	t.out = appendSized(t.out, text)
	return nil
}

// parseNumber returns the bits that protobuf has for a scalar. Its errors never quote
// the text, which has not been redacted.
func parseNumber(of messageType, text string) (uint64, error) {
	switch of {
	case boolType:
		if text == "true" {
			return 1, nil
		} else if text != "false" {
			return 0, errors.New("it is neither true nor false")
		}
		return 0, nil
	case doubleType:
		number, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, errors.New("it is not a number")
		}
		return math.Float64bits(number), nil
	case enumType:
		if number, named := enumNamed(text); named {
			return number, nil
		}
	default:
	}
	return parseInteger(text, of == intType || of == enumType)
}

// parseInteger takes 1e3 and 1.0 too, and never rounds.
func parseInteger(text string, signed bool) (uint64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && (signed || n >= 0) {
		return uint64(n), nil
	}
	const longest, precision = 40, 256
	if len(text) <= longest {
		if exact, _, err := big.ParseFloat(text, 10, precision, big.ToNearestEven); err == nil && exact.IsInt() {
			if n, accuracy := exact.Int64(); signed && accuracy == big.Exact {
				return uint64(n), nil
			} else if n, accuracy := exact.Uint64(); !signed && accuracy == big.Exact {
				return n, nil
			}
		}
	}
	return 0, errors.New("it is not a whole number that fits 64 bits")
}

var (
	statusCodes = [...]string{"unset", "ok", "error"}
	spanKinds   = [...]string{"unspecified", "internal", "server", "client", "producer", "consumer"}
	// severities have four numbers each, from 1.
	severities = [...]string{"trace", "debug", "info", "warn", "error", "fatal"}
)

// enumNamed knows the names that OTLP forbids, and that protobuf's own encoders write.
func enumNamed(text string) (uint64, bool) {
	text, number := strings.ToLower(text), -1
	if name, found := strings.CutPrefix(text, "status_code_"); found {
		number = slices.Index(statusCodes[:], name)
	} else if name, found := strings.CutPrefix(text, "span_kind_"); found {
		number = slices.Index(spanKinds[:], name)
	} else if name, found := strings.CutPrefix(text, "severity_number_"); found {
		level := strings.TrimRight(name, "234")
		step, _ := strconv.Atoi(name[len(level):]) // none is the first
		number = max(0, 4*slices.Index(severities[:], level)+min(max(step, 1), 4))
	}
	return uint64(max(number, 0)), number >= 0
}
