package remote

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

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
