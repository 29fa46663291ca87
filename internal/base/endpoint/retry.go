package endpoint

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// Retry repeats a request while it fails in a way that may pass.
type Retry struct {
	// Tries counts the first one too.
	Tries int
	// Pause doubles after each try, up to 8 seconds, unless the server names its own.
	Pause time.Duration
	// Patience is the longest Retry-After that is waited for.
	Patience time.Duration
	// Notify, if set, is told of each pause.
	Notify func(failure error, pause time.Duration)
}

const longestPause = 8 * time.Second

type transient struct {
	error
	header http.Header
}

// Transient marks a failure that another try may not meet. The header is the
// response's, or nil if none came.
func Transient(err error, header http.Header) error { return transient{err, header} }

// Do calls try until it returns anything but a [Transient] error.
func (r Retry) Do(ctx context.Context, try func() error) error {
	for tries, backoff := 1, r.Pause; ; tries, backoff = tries+1, min(2*backoff, longestPause) {
		err := try()
		failure, again := errors.AsType[transient](err)
		if !again {
			return err
		}
		pause, asked := retryAfter(failure.header.Get("Retry-After"))
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case tries >= r.Tries:
			return failure.error
		case pause > r.Patience:
			return fmt.Errorf("%w; it asks for a wait of %s", failure.error, pause.Round(time.Second))
		case !asked:
			pause = backoff - rand.N(backoff/4+1)
		}
		if r.Notify != nil {
			r.Notify(failure.error, pause)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func retryAfter(header string) (pause time.Duration, asked bool) {
	if date, err := http.ParseTime(header); err == nil {
		return max(time.Until(date), 0), true
	}
	seconds, err := strconv.ParseUint(header, 10, 32) // out of range, it gives the largest
	return time.Duration(seconds) * time.Second, !errors.Is(err, strconv.ErrSyntax)
}
