package remote

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
)

// s3Client sends signed requests. It uses the AWS SDK's signer and not
// its S3 client: kong's use of reflection makes the linker keep that client's every
// operation, which slows each start of dsm. Nor is the SDK's search for credentials
// linked in, since that asks a metadata address.
type s3Client struct {
	http        *http.Client
	signer      *v4.Signer
	credentials aws.Credentials
	region      string
	// server has no final slash, and is empty for Amazon's.
	server string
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

func newS3Client(getenv func(string) string) (*s3Client, error) {
	c := &s3Client{
		http:        newHTTPClient(),
		signer:      v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }), // S3 escapes a path once
		credentials: aws.Credentials{AccessKeyID: getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: getenv("AWS_SESSION_TOKEN")},
		region:      cmp.Or(getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"), "us-east-1"),
	}
	c.http.CheckRedirect = endpoint.NoRedirect
	if !c.credentials.HasKeys() {
		return nil, fault.Invalid("S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY").
			WithHint(`to use a profile or a role, run: eval "$(aws configure export-credentials --format env)"`)
	}
	var err error
	if c.encryption, err = encryptionHeaders(getenv(sseVariable), getenv(sseKeyVariable)); err != nil {
		return nil, err
	}
	address := cmp.Or(getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"))
	switch u, err := url.Parse(address); {
	case address == "" && !isHostLabel(c.region):
		return nil, fault.Invalid("AWS_REGION is %q, which is no region", c.region)
	case address == "":
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "":
		return nil, fault.Invalid("AWS_ENDPOINT_URL must be http://HOST[:PORT] or https://HOST[:PORT]")
	default:
		c.server = strings.TrimRight(address, "/")
	}
	return c, nil
}

// root returns a bucket's URL, with no final slash.
func (c *s3Client) root(bucket string) string {
	if c.server == "" {
		return amazonURL(bucket, c.region)
	}
	return c.server + "/" + httpbinding.EscapePath(bucket, true)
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
		case err == nil || isFinal(err) || answered && !refusal.mayPass():
			return err
		case answered:
			return endpoint.Transient(err, refusal.header)
		}
		return endpoint.Transient(err, nil)
	})
}

func (c *s3Client) once(ctx context.Context, bucket string, r s3Request, digest string, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, r.method, c.root(bucket)+"/"+httpbinding.EscapePath(r.key, false), nil)
	if err != nil {
		return err
	}
	if request.URL.RawQuery = r.query.Encode(); r.body != nil && r.body.Size() > 0 {
		request.Body, request.ContentLength = io.NopCloser(io.NewSectionReader(r.body, 0, r.body.Size())), r.body.Size()
	}
	maps.Copy(request.Header, r.header)
	request.Header.Set("X-Amz-Content-Sha256", digest)
	if err := c.signer.SignHTTP(ctx, c.credentials, request, digest, "s3", c.region, time.Now()); err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return cause.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	const drained = 64 << 10
	rest := io.LimitReader(response.Body, drained)
	defer func() { _, _ = io.Copy(io.Discard, rest) }() // so that the connection can be used again
	if response.StatusCode >= http.StatusMultipleChoices {
		return c.refusal(response, rest)
	} else if read == nil {
		return nil
	}
	return read(response)
}

// s3Error is a server's refusal. Its text is safe to print.
type s3Error struct {
	status                int
	code, message, region string
	header                http.Header
}

func (e *s3Error) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the server answers %d %.60s", e.status, e.code))
	if e.message != "" {
		text += fmt.Sprintf(": %.600s", e.message)
	}
	return text
}

func (e *s3Error) mayPass() bool {
	return slices.Contains([]int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway,
		http.StatusServiceUnavailable, http.StatusGatewayTimeout}, e.status) || e.code == "RequestTimeout"
}

// refusal reads an error's body. The cause is often in its message alone.
func (c *s3Client) refusal(response *http.Response, body io.Reader) *s3Error {
	var said struct{ Code, Message string }
	_ = xml.NewDecoder(body).Decode(&said) // a proxy's error has neither
	return &s3Error{response.StatusCode, c.printable(said.Code), c.printable(said.Message), c.printable(response.Header.Get("X-Amz-Bucket-Region")), response.Header}
}

// printable masks the credentials, which a server may repeat.
func (c *s3Client) printable(said string) string {
	for _, secret := range []string{c.credentials.SessionToken, c.credentials.SecretAccessKey, c.credentials.AccessKeyID} {
		if secret != "" {
			said = strings.NewReplacer(secret, "[REDACTED]", url.QueryEscape(secret), "[REDACTED]").Replace(said)
		}
	}
	return text.Line(strings.Join(strings.Fields(said), " "))
}

// s3Action is what a request does, and the permission that Amazon asks for it.
type s3Action struct{ doing, permission string }

var (
	reading  = s3Action{"reading", "s3:GetObject and s3:ListBucket"} // without the second, a missing object is denied
	listing  = s3Action{"listing", "s3:ListBucket"}
	writing  = s3Action{"writing", "s3:PutObject"}
	deleting = s3Action{"deleting", "s3:DeleteObject"}
)

// advice says what may mend a refusal, or is empty.
func (c *s3Client) advice(action s3Action, e *s3Error) string {
	switch {
	case e.region != "" && e.region != c.region:
		return "set AWS_REGION=" + e.region
	case e.code == "RequestTimeTooSkewed":
		return "set this machine's clock"
	case slices.Contains([]string{"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}, e.code):
		return "check the credentials: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
	case e.status != http.StatusForbidden:
		return ""
	case action == writing:
		return "this takes " + action.permission + "; if the bucket's policy demands encryption, set " + sseVariable + " or " + sseKeyVariable
	}
	return "this takes " + action.permission
}
