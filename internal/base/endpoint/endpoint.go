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
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

const (
	defaultTimeout = 10 * time.Second
	attempts       = 3
	firstPause     = 200 * time.Millisecond
	maxAnswer      = 1 << 20
)

// Answer is what a server said.
type Answer struct {
	Status int
	Body   []byte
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
func Post(ctx context.Context, address, contentType string, body []byte, timeout time.Duration) (*Answer, error) {
	client := newClient(timeout)
	for attempt := 1; ; attempt++ {
		answer, wait, err := send(ctx, client, http.MethodPost, address, contentType, body)
		if err == nil && answer.Status < 500 && answer.Status != http.StatusTooManyRequests {
			return answer, nil
		}
		if err == nil {
			err = answer.Unexpected()
		}
		if attempt == attempts || wait > client.Timeout {
			return nil, err
		}
		select {
		case <-time.After(max(wait, firstPause<<(attempt-1))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Once sends a request a single time, for a caller that can do without the answer.
func Once(ctx context.Context, method, address, contentType string, body []byte, timeout time.Duration) (*Answer, error) {
	answer, _, err := send(ctx, newClient(timeout), method, address, contentType, body)
	return answer, err
}

func newClient(timeout time.Duration) *http.Client {
	return &http.Client{
		Timeout:       cmp.Or(timeout, defaultTimeout),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// send also returns how long the server asked to be left alone.
func send(ctx context.Context, client *http.Client, method, address, contentType string, body []byte) (*Answer, time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	answer := &Answer{Status: response.StatusCode}
	if answer.Body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1)); err == nil && len(answer.Body) > maxAnswer {
		err = fmt.Errorf("the server's answer is past the limit of %d MiB", maxAnswer>>20)
	}
	return answer, retryAfter(response.Header.Get("Retry-After")), err
}

func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(header, 10, 31)
	return time.Duration(seconds) * time.Second
}
