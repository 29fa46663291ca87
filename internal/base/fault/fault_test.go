package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestErrorHasOneClassAndKeepsItsCause(t *testing.T) {
	makers := map[error]func(string, ...any) *Error{
		ErrNotFound: NotFound, ErrRefused: Refused, ErrDamaged: Damaged, ErrUnsupported: Unsupported, ErrInvalid: Invalid,
	}
	for class, newError := range makers {
		err := fmt.Errorf("outer: %w", newError("entry %d: %w", 7, io.EOF))
		if err.Error() != "outer: entry 7: EOF" || !errors.Is(err, io.EOF) {
			t.Errorf("%v: got %v", class, err)
		}
		for other := range makers {
			if errors.Is(err, other) != errors.Is(class, other) {
				t.Errorf("%v: wrong answer for class %v", class, other)
			}
		}
	}
}

func TestHintIsTheOutermost(t *testing.T) {
	inner := Damaged("inner").WithHint("dsm %s", "fsck")
	for i, c := range []struct {
		err  error
		want string
	}{
		{nil, ""},
		{io.EOF, ""},
		{Invalid("bare"), ""},
		{fmt.Errorf("wrapped: %w", inner), "dsm fsck"},
		{Refused("no hint: %w", inner), "dsm fsck"},
		{Refused("own hint: %w", inner).WithHint("dsm gc"), "dsm gc"},
		{errors.Join(io.EOF, inner), "dsm fsck"},
	} {
		if got := Hint(c.err); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}
