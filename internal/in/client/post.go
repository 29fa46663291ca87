package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const (
	// askFirst is the size past which a refusal could come as a broken connection, and not as a reply.
	askFirst = 128 << 10
	// storedPerSecond is how many bytes a collector is given one more second for.
	storedPerSecond = 4 << 20
	maxReply        = 4 << 20
)

// patient is for a request whose caller is told of a failure.
var patient = record.Patience{Wait: 30 * time.Second, Retry: true}

// Record implements [record.Collector].
func (c *Client) Record(ctx context.Context, shard string, body []*io.SectionReader, patience record.Patience) (*record.Receipt, error) {
	reply, err := c.post(ctx, "/v1/record", shard, body, patience)
	if err != nil {
		return nil, err
	}
	receipt := new(record.Receipt)
	if json.Unmarshal(reply, receipt) != nil || receipt.Agent == "" {
		return nil, fmt.Errorf("%s does not answer as a collector does", c.server)
	}
	c.learn(receipt.Standing)
	return receipt, nil
}

// Greet asks whether the collector takes the token for a shard, or with "" at all. It writes nothing.
func (c *Client) Greet(ctx context.Context, shard string) (*record.Receipt, error) {
	return c.Record(ctx, shard, nil, patient)
}

// Batch sends one request of the batch protocol, which must have an idempotency key, and returns its reply.
func (c *Client) Batch(ctx context.Context, line []byte) ([]byte, error) {
	return c.post(ctx, "/v1/batch", "", []*io.SectionReader{io.NewSectionReader(bytes.NewReader(line), 0, int64(len(line)))}, patient)
}

func (c *Client) post(ctx context.Context, path, shard string, body []*io.SectionReader, patience record.Patience) (reply []byte, err error) {
	if c.unusable != nil {
		return nil, errors.New(c.unusable.Error()) // it is no fault of the body's
	}
	retry := endpoint.Retry{Tries: 1, Pause: 200 * time.Millisecond, Patience: 2 * time.Second}
	if patience.Retry {
		retry.Tries = 3
	}
	err = retry.Do(ctx, func() error {
		reply, err = c.try(ctx, path, shard, body, patience.Wait)
		return err
	})
	if err != nil {
		c.unanswered()
		return nil, fmt.Errorf("the collector at %s: %w", c.server, err)
	}
	return reply, nil
}

func (c *Client) try(ctx context.Context, path, shard string, body []*io.SectionReader, wait time.Duration) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(wait, func() { cancel(record.ErrSilent) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+path, nil)
	if err != nil {
		return nil, err
	}
	for _, part := range body {
		request.ContentLength += part.Size()
	}
	if size := request.ContentLength; size > 0 {
		request.GetBody = func() (io.ReadCloser, error) {
			return newUpload(body, func() { silence.Reset(wait + time.Duration(size)*time.Second/storedPerSecond) }), nil
		}
		if request.Body, _ = request.GetBody(); size > askFirst {
			request.Header.Set("Expect", "100-continue")
		}
	}
	request.Header["Idempotency-Key"] = nil // not sent, but a connection that has gone stale is then replaced
	if request.Header.Set("Dsm-Shard", shard); c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, failure(ctx, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return nil, failure(ctx, err)
	}
	return reply, c.refusal(response, reply)
}

// upload is a body that tells of its progress, so that a slow line does not pass for silence.
type upload struct {
	io.Reader
	moved func()
}

func newUpload(parts []*io.SectionReader, moved func()) io.ReadCloser {
	readers := make([]io.Reader, len(parts))
	for i, part := range parts {
		readers[i] = io.NewSectionReader(part, 0, part.Size())
	}
	return io.NopCloser(upload{io.MultiReader(readers...), moved})
}

func (u upload) Read(data []byte) (int, error) {
	u.moved()
	return u.Reader.Read(data)
}

// failure drops the error's chain, in which a recorder would see a lock's timeout or a missing repository.
func failure(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	plain := errors.New(endpoint.Cause(err).Error())
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fault.Wrap(plain).WithHint("name an authority of your own with --ca-file or %s", CAFileVariable)
	}
	return endpoint.Transient(plain, nil)
}

// refusal is final only for a body that is at fault. A token, a grant or an address can be mended.
func (c *Client) refusal(response *http.Response, reply []byte) error {
	said := jsonx.Text(jsonx.Member(bytes.TrimSpace(reply), "error"), "message")
	message := fmt.Sprintf("%.300s", cmp.Or(said, response.Status))
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		return nil
	case status == http.StatusRequestEntityTooLarge, status == http.StatusBadRequest && said != "":
		return fault.Invalid("%s", message)
	case status == http.StatusBadRequest && bytes.Contains(reply, []byte("HTTPS")):
		return fault.Wrap(errors.New("it speaks TLS")).WithHint("begin its address with https://")
	case status == http.StatusUnauthorized && c.token == "":
		return fault.Wrap(errors.New("it needs a token")).WithHint("set %s, or give --token-file", TokenVariable)
	case status == http.StatusUnauthorized:
		return fault.Wrap(errors.New("it does not know the token, which may have been revoked")).WithHint("make another at the collector with: dsm token add AGENT")
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return endpoint.Transient(errors.New(message), response.Header)
	case status/100 == 3:
		return fmt.Errorf("it answers %s, and a token follows no redirect", response.Status)
	}
	return errors.New(message)
}
