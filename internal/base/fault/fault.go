// Package fault gives errors a class, which callers branch on, and a hint,
// which names the next command to run.
package fault

import (
	"errors"
	"fmt"
)

// The classes, for errors.Is.
var (
	ErrNotFound    = errors.New("not found")
	ErrRefused     = errors.New("refused by a rule")
	ErrDamaged     = errors.New("stored data is damaged")
	ErrUnsupported = errors.New("written by a newer version")
	ErrInvalid     = errors.New("invalid input")
	ErrBlocked     = errors.New("something on disk is in the way")
)

// Error is an error of one class.
type Error struct {
	class error
	cause error
	hint  string
}

func (e *Error) Error() string { return e.cause.Error() }

// Unwrap returns the class, if there is one, and the cause.
func (e *Error) Unwrap() []error {
	if e.class == nil {
		return []error{e.cause}
	}
	return []error{e.class, e.cause}
}

// WithHint sets what the user can do next.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.hint = fmt.Sprintf(format, args...)
	return e
}

// Hint returns the outermost hint in err's chain, or "".
func Hint(err error) string {
	for e := (*Error)(nil); errors.As(err, &e); err = e.cause {
		if e.hint != "" {
			return e.hint
		}
	}
	return ""
}

// Wrap returns an error of no class but its cause's, so that it can take a hint.
func Wrap(cause error) *Error { return &Error{cause: cause} }

// NotFound reports that the thing named is not there.
func NotFound(format string, args ...any) *Error {
	return &Error{class: ErrNotFound, cause: fmt.Errorf(format, args...)}
}

// Refused reports that a rule forbids the request.
func Refused(format string, args ...any) *Error {
	return &Error{class: ErrRefused, cause: fmt.Errorf(format, args...)}
}

// Damaged reports that stored evidence fails a check.
func Damaged(format string, args ...any) *Error {
	return &Error{class: ErrDamaged, cause: fmt.Errorf(format, args...)}
}

// Unsupported reports data that only a later version can judge.
func Unsupported(format string, args ...any) *Error {
	return &Error{class: ErrUnsupported, cause: fmt.Errorf(format, args...)}
}

// Invalid reports input that is malformed or past a limit.
func Invalid(format string, args ...any) *Error {
	return &Error{class: ErrInvalid, cause: fmt.Errorf(format, args...)}
}

// Blocked reports an I/O error that has a remedy. The same request may succeed after it.
func Blocked(format string, args ...any) *Error {
	return &Error{class: ErrBlocked, cause: fmt.Errorf(format, args...)}
}
