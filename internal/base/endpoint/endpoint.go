// Package endpoint sends a request to an address that the user configured, and
// to no other: it follows no redirect.
package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

const (
	defaultTimeout = 10 * time.Second
	maxAnswer      = 1 << 20
)

// Answer is what a server said.
type Answer struct {
	Status int
	Body   []byte
	header http.Header
}

// Unexpected describes an answer that the protocol has no place for.
func (a *Answer) Unexpected() error {
	if a.Status/100 == 3 {
		return fmt.Errorf("the server answered %d, a redirect, which is not followed: configure the new address", a.Status)
	}
	return fmt.Errorf("the server answered %d %s: %.120q", a.Status, http.StatusText(a.Status), bytes.TrimSpace(a.Body))
}

// CheckURL refuses what is not an http or https URL.
func CheckURL(address string) error {
	if u, err := url.Parse(address); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fault.Invalid("%.80q is not an http or https URL", address)
	}
	return nil
}

// Post sends a request that is safe to repeat. It tries three times while the
// server is unreachable, busy or failing, each within timeout (0 is 10 seconds).
func Post(ctx context.Context, address, contentType string, body []byte, timeout time.Duration) (answer *Answer, err error) {
	err = Retry{Tries: 3, Pause: 250 * time.Millisecond, Patience: cmp.Or(timeout, defaultTimeout)}.Do(ctx, func() error {
		switch got, err := Once(ctx, http.MethodPost, address, contentType, body, timeout); {
		case err != nil:
			return Transient(err, nil)
		case got.Status >= 500 || got.Status == http.StatusTooManyRequests:
			return Transient(got.Unexpected(), got.header)
		default:
			answer = got
			return nil
		}
	})
	return answer, err
}

// NoRedirect is the CheckRedirect of a client that follows none.
func NoRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// Once sends a request a single time, for a caller that can do without the answer.
func Once(ctx context.Context, method, address, contentType string, body []byte, timeout time.Duration) (*Answer, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	client := http.Client{Timeout: cmp.Or(timeout, defaultTimeout), CheckRedirect: NoRedirect}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer := &Answer{Status: response.StatusCode, header: response.Header}
	if answer.Body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1)); err == nil && len(answer.Body) > maxAnswer {
		err = fmt.Errorf("the server's answer is past the limit of %d MiB", maxAnswer>>20)
	}
	return answer, err
}
