package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
)

// The exit codes.
const (
	ExitOK      = 0
	ExitFailed  = 1 // the evidence fails, a rule refuses, or the thing named is not there
	ExitTrouble = 2 // bad usage, unreadable input, an I/O error
)

// ExitCode is the error of a command that has already said what it has to say.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// ErrFailed ends a command that has printed a failing verdict.
const ErrFailed = ExitCode(ExitFailed)

// Conclude returns the error of a command that has printed a verdict, with the error of doing so.
func Conclude(passed bool, err error) error {
	if err == nil && !passed {
		return ErrFailed
	}
	return err
}

// Report prints a command's error and returns its exit code. It is the one
// place where errors become codes.
func (e *Env) Report(err error) int {
	var code ExitCode
	switch {
	case err == nil:
		return ExitOK
	case errors.As(err, &code):
		return int(code)
	case errors.Is(err, context.Canceled) && e.Interruption() != 0:
		return int(e.Interruption())
	}
	e.PrintError(err)
	if errors.Is(err, fault.ErrInvalid) {
		return ExitTrouble
	}
	for _, class := range []error{fault.ErrNotFound, fault.ErrRefused, fault.ErrDamaged, fault.ErrUnsupported} {
		if errors.Is(err, class) {
			return ExitFailed
		}
	}
	return ExitTrouble
}

// PrintError writes an error and its hint to stderr.
func (e *Env) PrintError(err error) {
	e.Notef("dsm: %s", err)
	if hint := fault.Hint(err); hint != "" {
		e.Notef("hint: %s", text.Line(hint))
	}
}
