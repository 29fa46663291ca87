package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	exitOK      = 0
	exitFailed  = 1 // the evidence fails, a rule refuses, or the thing named is not there
	exitTrouble = 2 // bad usage, unreadable input, an I/O error
)

// exitCode is the error of a command that has already said what it has to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// errFailed ends a command that has printed a failing verdict.
const errFailed = exitCode(exitFailed)

// report prints a command's error and returns its exit code. It is the one
// place where errors become codes.
func (e *env) report(err error) int {
	var code exitCode
	switch {
	case err == nil:
		return exitOK
	case errors.As(err, &code):
		return int(code)
	case errors.Is(err, context.Canceled) && e.interruption() != 0:
		return int(e.interruption())
	}
	e.printError(err)
	if errors.Is(err, fault.ErrInvalid) {
		return exitTrouble
	}
	for _, class := range []error{fault.ErrNotFound, fault.ErrRefused, fault.ErrDamaged, fault.ErrUnsupported} {
		if errors.Is(err, class) {
			return exitFailed
		}
	}
	return exitTrouble
}

// printError writes an error and its hint to stderr.
func (e *env) printError(err error) {
	e.notef("dsm: %s", err)
	if hint := fault.Hint(err); hint != "" {
		e.notef("hint: %s", text.Line(hint))
	}
}
