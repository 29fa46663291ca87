// Package canon spells JSON exactly as other tools do before they hash it: as
// Python's json.dumps does with sort_keys=True, or as RFC 8785 says. It serves
// their formats. dsm's own documents go through jcs.Transform, which on a ledger
// would cost as much as the signature check, and names no place in its errors.
//
// Python sorts keys by code point at every depth. An integer keeps its digits
// and any other number is written as the repr of a float, so 12 and 12.0 stay
// different. Input that two parsers could read differently is refused:
// repeated keys, invalid UTF-8, lone surrogates and numbers beyond float64.
package canon

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
)

// Style is one spelling. All but the last are sets of arguments to json.dumps.
type Style uint8

// The styles.
const (
	ASCII     Style = iota // separators=(",", ":")
	UTF8                   // separators=(",", ":"), ensure_ascii=False
	Spaced                 // ensure_ascii=False
	NonFinite              // UTF8 with NaN and Infinity, which are not JSON but which Python writes and reads
	RFC8785
)

const maxDepth = 1000

// Errors that callers tell apart from other malformed input.
var (
	ErrTruncated = errors.New("the JSON ends early")
	ErrTooDeep   = errors.New("JSON nested deeper than the limit of 1,000")
)

// Append appends the JSON text value to dst, respelled.
func (s Style) Append(dst, value []byte) ([]byte, error) {
	return (&Encoder{Style: s}).Append(dst, value)
}

// Marshal spells a Go value. A float64 that is whole comes out as an integer,
// so use [Float] where Python holds a float, and json.RawMessage for JSON text.
func (s Style) Marshal(v any) ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return s.Append(nil, text)
}

// MarshalIndent is json.dumps(v, sort_keys=True, indent=2).
func MarshalIndent(v any) ([]byte, error) {
	text, err := ASCII.Marshal(v)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = json.Indent(&out, text, "", "  ")
	return out.Bytes(), err
}

// Float is a number that is spelled as a float even when it is whole.
type Float float64

// String returns Python's repr of a finite f.
func (f Float) String() string { return string(appendFloat(nil, float64(f))) }

// MarshalJSON returns the same text as String.
func (f Float) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(f)) || math.IsInf(float64(f), 0) {
		return nil, fmt.Errorf("JSON cannot hold %v", float64(f))
	}
	return appendFloat(nil, float64(f)), nil
}
