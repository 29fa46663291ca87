package remote

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/dsmlog/dsm/internal/base/text"
)

// s3Error is a server's refusal. Its text is safe to print.
type s3Error struct {
	status        int
	code, message string
	header        http.Header
	// elsewhere is the bucket's region, if the request was signed for another.
	elsewhere string
	used      aws.Credentials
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

// readRefusal reads an error's body. The cause is often in its message alone.
func readRefusal(response *http.Response, body io.Reader, used aws.Credentials, region string) *s3Error {
	var said struct{ Code, Message string }
	_ = xml.NewDecoder(body).Decode(&said) // a proxy's error has neither
	e := &s3Error{status: response.StatusCode, code: printable(said.Code, used), message: printable(said.Message, used), header: response.Header, used: used}
	if named := response.Header.Get("X-Amz-Bucket-Region"); named != region && isHostLabel(named) {
		e.elsewhere = named
	}
	return e
}

// printable masks the credentials, which a server may repeat.
func printable(said string, used aws.Credentials) string {
	for _, secret := range []string{used.SessionToken, used.SecretAccessKey, used.AccessKeyID} {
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
	case e.code == "RequestTimeTooSkewed":
		return "set this machine's clock"
	case slices.Contains([]string{"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}, e.code):
		return "check the credentials, which are from " + c.account.sourceOf(e.used)
	case e.status != http.StatusForbidden:
		return ""
	}
	advice := fmt.Sprintf("this takes %s, and the credentials are from %s", action.permission, c.account.sourceOf(e.used))
	if action == writing {
		advice += "; if the bucket's policy demands encryption, set " + sseVariable + " or " + sseKeyVariable
	}
	return advice
}
