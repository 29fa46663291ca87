package input

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// Decode reads one object into a struct. A name that is unknown or repeated is
// an error: a misspelt rule must not pass for no rule.
func Decode(text []byte, into any) error { return decode(text, into, json.RejectUnknownMembers(true)) }

// DecodeKnown is [Decode] that passes over unknown names.
func DecodeKnown(text []byte, into any) error { return decode(text, into) }

func decode(text []byte, into any, options ...json.Options) error {
	switch trimmed := bytes.TrimSpace(text); {
	case len(trimmed) == 0:
		return fault.Invalid("it is empty: want a JSON object")
	case bytes.IndexByte(text, 0) >= 0:
		return fault.Invalid("it is not UTF-8 text: if it is UTF-16, save it as UTF-8")
	case trimmed[0] != '{':
		return fault.Invalid("it starts with %.12q: want a JSON object", trimmed)
	}
	err := json.Unmarshal(text, into, options...)
	if err == nil {
		return nil
	}
	place := func(offset int64) string {
		if !bytes.Contains(bytes.TrimSpace(text), []byte("\n")) {
			return ""
		}
		return fmt.Sprintf("line %d: ", 1+bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")))
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fault.Invalid("%snot valid JSON: %w", place(e.ByteOffset), e.Err)
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		return fault.Invalid("%s%s", place(e.ByteOffset), describe(e))
	}
	return fault.Invalid("%w", err)
}

func describe(e *json.SemanticError) string {
	if errors.Is(e.Err, json.ErrUnknownName) {
		return fmt.Sprintf("unknown name %q", e.JSONPointer.LastToken())
	}
	want := "an object"
	switch e.GoType.Kind() {
	case reflect.Slice:
		want = "a list"
	case reflect.String:
		want = "a string"
	case reflect.Bool:
		want = "true or false"
	case reflect.Float64:
		want = "a number"
	case reflect.Int, reflect.Int64, reflect.Uint64:
		want = "a whole number"
	}
	return fmt.Sprintf("%s must be %s", e.JSONPointer, want)
}
