package remote

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// s3Client sends signed requests. It uses the AWS SDK's signer and not
// its S3 client: kong's use of reflection makes the linker keep that client's every
// operation, which slows each start of dsm.
type s3Client struct {
	http    *http.Client
	signer  *v4.Signer
	account *account
	// regions has those of the buckets that have turned out not to be in the account's.
	regions sync.Map
	// encryption holds the headers that ask the server to encrypt an object.
	encryption http.Header
}

const (
	sseVariable    = "DSM_S3_SSE"
	sseKeyVariable = "DSM_S3_SSE_KMS_KEY_ID"
)

func encryptionHeaders(algorithm, key string) (http.Header, error) {
	header := http.Header{}
	if key != "" {
		algorithm = cmp.Or(algorithm, "aws:kms")
		header.Set("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", key)
	}
	switch {
	case algorithm == "":
	case algorithm == "aws:kms" || algorithm == "aws:kms:dsse" || algorithm == "AES256" && key == "":
		header.Set("X-Amz-Server-Side-Encryption", algorithm)
	default:
		return nil, fault.Invalid("%s is %q: want aws:kms, aws:kms:dsse or, without %s, AES256", sseVariable, algorithm, sseKeyVariable)
	}
	return header, nil
}

func newS3Client(ctx context.Context, getenv func(string) string) (c *s3Client, err error) {
	c = &s3Client{signer: v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })} // S3 escapes a path once
	if c.encryption, err = encryptionHeaders(getenv(sseVariable), getenv(sseKeyVariable)); err != nil {
		return nil, err
	}
	if c.account, err = findAccount(ctx, getenv); err != nil {
		return nil, err
	}
	c.http = newHTTPClient(c.account.roots, endpoint.NoRedirect)
	switch u, err := url.Parse(c.account.server); {
	case c.account.server == "" && !isHostLabel(c.account.region):
		return nil, fault.Invalid("AWS_REGION, or the profile's region, is %q, which is no region", c.account.region)
	case c.account.server == "":
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "":
		return nil, fault.Invalid("AWS_ENDPOINT_URL, or the profile's endpoint_url, must be http://HOST[:PORT] or https://HOST[:PORT]")
	}
	return c, nil
}

// locate returns a bucket's URL, with no final slash, and its region.
func (c *s3Client) locate(bucket string) (root, region string) {
	region = c.account.region
	if learned, ok := c.regions.Load(bucket); ok {
		region = learned.(string)
	}
	if c.account.server == "" {
		return amazonURL(bucket, region), region
	}
	return strings.TrimRight(c.account.server, "/") + "/" + httpbinding.EscapePath(bucket, true), region
}

func isHostLabel(text string) bool {
	return text != "" && len(text) < 64 && text[0] != '-' && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// amazonURL puts the bucket in the host, unless Amazon's certificate could not cover that.
func amazonURL(bucket, region string) string {
	host := "s3." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		host += ".cn"
	}
	if isHostLabel(bucket) {
		return "https://" + bucket + "." + host
	}
	return "https://" + host + "/" + httpbinding.EscapePath(bucket, true)
}

type s3Request struct {
	method, key string
	query       url.Values
	header      http.Header
	body        *io.SectionReader
}

// do gives read a successful response. Like the SDK, it tries three times if the
// connection fails or the server is busy.
func (c *s3Client) do(ctx context.Context, bucket string, r s3Request, read func(*http.Response) error) error {
	digest := sha256.New()
	if r.body != nil {
		// A bucket with Object Lock takes no write without a checksum, and this is the one that every server knows.
		checksum := md5.New()
		if _, err := io.Copy(io.MultiWriter(digest, checksum), io.NewSectionReader(r.body, 0, r.body.Size())); err != nil {
			return err
		}
		r.header.Set("Content-MD5", base64.StdEncoding.EncodeToString(checksum.Sum(nil)))
		maps.Copy(r.header, c.encryption)
	}
	return endpoint.Retry{Tries: 3, Pause: 500 * time.Millisecond, Patience: time.Minute}.Do(ctx, func() error {
		err := c.once(ctx, bucket, r, hex.EncodeToString(digest.Sum(nil)), read)
		switch refusal, answered := errors.AsType[*s3Error](err); {
		case answered && c.adapt(ctx, bucket, refusal):
			return endpoint.Transient(err, http.Header{"Retry-After": {"0"}})
		case err == nil || isFinal(err) || answered && !refusal.mayPass():
			return err
		case answered:
			return endpoint.Transient(err, refusal.header)
		}
		return endpoint.Transient(err, nil)
	})
}

// adapt reports whether another try would be made in a better way: like the AWS tools,
// in the region that the server names, or with new credentials.
func (c *s3Client) adapt(ctx context.Context, bucket string, e *s3Error) bool {
	if e.elsewhere != "" {
		c.regions.Store(bucket, e.elsewhere)
		return true
	}
	return (e.code == "ExpiredToken" || e.code == "TokenRefreshRequired") && c.account.renew(ctx, e.used)
}

func (c *s3Client) once(ctx context.Context, bucket string, r s3Request, digest string, read func(*http.Response) error) error {
	credentials, err := c.account.credentials(ctx)
	if err != nil {
		return err
	}
	root, region := c.locate(bucket)
	request, err := http.NewRequestWithContext(ctx, r.method, root+"/"+httpbinding.EscapePath(r.key, false), nil)
	if err != nil {
		return err
	}
	if request.URL.RawQuery = r.query.Encode(); r.body != nil && r.body.Size() > 0 {
		request.Body, request.ContentLength = io.NopCloser(io.NewSectionReader(r.body, 0, r.body.Size())), r.body.Size()
	}
	maps.Copy(request.Header, r.header)
	request.Header.Set("X-Amz-Content-Sha256", digest)
	if err := c.signer.SignHTTP(ctx, credentials, request, digest, "s3", region, time.Now()); err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return endpoint.Cause(err)
	}
	defer response.Body.Close()
	const drained = 64 << 10
	rest := io.LimitReader(response.Body, drained)
	defer func() { _, _ = io.Copy(io.Discard, rest) }() // so that the connection can be used again
	if response.StatusCode >= http.StatusMultipleChoices {
		return readRefusal(response, rest, credentials, region)
	} else if read == nil {
		return nil
	}
	return read(response)
}
