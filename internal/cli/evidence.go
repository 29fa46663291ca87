package cli

import (
	"io"
	"os"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// maxEvidence leaves room for a receipt with the largest body, escaped.
const maxEvidence = 2*objects.MaxBody + 8<<20

// OpenEvidence opens a file, or stdin for "-".
func (e *Env) OpenEvidence(path string) (io.Reader, error) {
	if path == "-" {
		if e.stdinTaken {
			return nil, fault.Invalid("only one file can be read from stdin")
		}
		e.stdinTaken = true
		return e.Stdin, nil
	}
	file, err := os.Open(path)
	if err == nil {
		e.AtExit(file.Close)
	}
	return file, err
}

// ReadEvidence parses a file that was kept or received. With no path it gives the
// zero value. An empty path, as from an unset variable, is an error.
func ReadEvidence[T any](e *Env, path *string, parse func([]byte) (T, error)) (value T, err error) {
	if path == nil {
		return value, nil
	}
	file, err := e.OpenEvidence(*path)
	if err != nil {
		return value, err
	}
	return input.ParseEvidence(file, *path, maxEvidence, parse)
}

// JSONEvidence is the parser for a document that the library reads itself.
func JSONEvidence(text []byte) ([]byte, error) {
	if _, err := jsonx.Compact(nil, text); err != nil {
		return nil, fault.Invalid("the file is %w", err)
	}
	return text, nil
}
