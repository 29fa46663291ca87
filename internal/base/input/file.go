// Package input reads what people hand to dsm: files as their editors and shells
// save them, JSON that they wrote, and times that they type. It says where one is wrong.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// Mark is the byte order mark in UTF-8.
const Mark = "\ufeff"

// TrimMark returns text without a leading [Mark].
func TrimMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte(Mark)) }

// Open opens the file at a path, or stdin for "-".
func Open(stdin io.Reader, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(stdin), nil
	}
	return os.Open(path)
}

// Read returns all of r, without a byte order mark, unless it is past the limit.
func Read(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(text) > limit {
		err = fault.Invalid("it is larger than the limit of %d bytes", limit)
	}
	return TrimMark(text), err
}

// ParseFile parses a file that a person wrote, or stdin for "-", and names it in
// an error. It decodes UTF-16 that has a mark, which is how PowerShell saves text.
func ParseFile[T any](stdin io.Reader, path string, limit int, parse func([]byte) (T, error)) (parsed T, err error) {
	file, err := Open(stdin, path)
	if err != nil {
		return parsed, err
	}
	defer file.Close()
	if path == "-" {
		path = "stdin"
	}
	text, err := Read(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit)
	if err == nil {
		parsed, err = parse(text)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return parsed, err
}

// ParseEvidence is [ParseFile] for what a program signed. It decodes nothing, so
// that the bytes which are checked are those that any other tool would see.
func ParseEvidence[T any](file io.Reader, name string, limit int, parse func([]byte) (T, error)) (parsed T, err error) {
	text, err := Read(file, limit)
	if err == nil {
		if parsed, err = parse(text); err == nil {
			return parsed, nil
		}
	}
	if len(text) == 0 && errors.Is(err, fault.ErrInvalid) {
		err = fault.Invalid("the file is empty")
	} else if savedAs := Explain(text, nil); savedAs != nil {
		err = fault.Invalid("%w", savedAs)
	}
	return parsed, fmt.Errorf("%s: %w", name, err)
}
