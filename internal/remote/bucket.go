package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/readfs"
)

// errPrecondition means that a conditional write lost.
var errPrecondition = errors.New("the object has changed")

// bucket is the objects under one prefix. Its keys leave the prefix out.
type bucket struct {
	*session
	address
	client *s3.Client
}

// openBucket takes its settings from the environment alone. The SDK's own search
// for credentials is not linked in, since that asks a metadata address.
func (s *session) openBucket(a address) (*bucket, error) {
	credentials := aws.Credentials{
		AccessKeyID: s.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: s.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: s.Getenv("AWS_SESSION_TOKEN"),
	}
	if !credentials.HasKeys() {
		return nil, fault.Invalid("%s needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", a.text).
			WithHint(`to use a profile or a role, run: eval "$(aws configure export-credentials --format env)"`)
	}
	client := newHTTPClient()
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	options := s3.Options{
		Region:      cmp.Or(s.Getenv("AWS_REGION"), s.Getenv("AWS_DEFAULT_REGION"), "us-east-1"),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return credentials, nil }),
		HTTPClient:  client,
		// Many servers lack the newer checksums, and every byte is verified anyway.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	if endpoint := cmp.Or(s.Getenv("AWS_ENDPOINT_URL_S3"), s.Getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		if u, err := url.Parse(endpoint); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
			return nil, fault.Invalid("AWS_ENDPOINT_URL must be http://HOST[:PORT] or https://HOST[:PORT]")
		}
		options.BaseEndpoint, options.UsePathStyle = &endpoint, true
	}
	return &bucket{s, a, s3.New(options)}, nil
}

// under returns the bucket at a longer prefix, given with its final slash.
func (b *bucket) under(folder string) *bucket {
	a := b.address
	a.text, a.path = strings.TrimSuffix(a.text+"/"+folder, "/"), a.path+folder
	return &bucket{b.session, a, b.client}
}

// explain gives the server's code but not its message, which may repeat a credential.
func (b *bucket) explain(doing, key string, err error) error {
	if err == nil || b.ctx.Err() != nil {
		return cmp.Or(b.ctx.Err(), err)
	}
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("%s %s/%s: %s", doing, b.text, key, cause.Err.Error())
	} else if !answered || response.HTTPStatusCode() < http.StatusMultipleChoices {
		return fmt.Errorf("%s %s/%s: %s", doing, b.text, key, err.Error())
	}
	status, code, advice := response.HTTPStatusCode(), "", ""
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	switch region := response.Response.Header.Get("X-Amz-Bucket-Region"); {
	case code == "NoSuchBucket":
		return fault.NotFound("there is no bucket %q", b.host).WithHint("create it first, or check AWS_ENDPOINT_URL")
	case status == http.StatusNotFound:
		return readfs.NotExist(key)
	case status == http.StatusPreconditionFailed || status == http.StatusConflict:
		return errPrecondition
	case region != "" && region != b.client.Options().Region:
		advice = ": set AWS_REGION=" + region
	case status == http.StatusForbidden:
		advice = ": check the credentials, and that they may also list the bucket"
	}
	return fmt.Errorf("%s %s/%s: the server answers %d %s%s", doing, b.text, key, status, code, advice)
}

// get returns an object, if it has at most limit bytes, and its ETag.
func (b *bucket) get(key string, limit int64) ([]byte, string, error) {
	object, err := b.client.GetObject(b.ctx, &s3.GetObjectInput{Bucket: &b.host, Key: new(b.path + key)})
	if err != nil {
		return nil, "", b.explain("reading", key, err)
	}
	defer object.Body.Close()
	var data []byte
	if aws.ToInt64(object.ContentLength) <= limit {
		if data, err = io.ReadAll(io.LimitReader(object.Body, limit+1)); err != nil {
			return nil, "", cutOff(b.ctx, b.text+"/"+key, err)
		}
	}
	if b.moved.Add(int64(len(data))); max(int64(len(data)), aws.ToInt64(object.ContentLength)) > limit {
		return nil, "", fault.Damaged("%s/%s is past the limit of %d MiB", b.text, key, limit>>20)
	}
	return data, aws.ToString(object.ETag), nil
}

// getRange fills p, unless the object ends first.
func (b *bucket) getRange(key string, p []byte, offset int64) (int, error) {
	span := fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1)
	object, err := b.client.GetObject(b.ctx, &s3.GetObjectInput{Bucket: &b.host, Key: new(b.path + key), Range: &span})
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.HTTPStatusCode() == http.StatusRequestedRangeNotSatisfiable {
		return 0, nil
	} else if err != nil {
		return 0, b.explain("reading", key, err)
	}
	defer object.Body.Close()
	if object.ContentRange == nil && offset > 0 {
		return 0, fmt.Errorf("reading %s/%s: the server ignores Range", b.text, key)
	}
	if length := aws.ToInt64(object.ContentLength); 0 < length && length < int64(len(p)) {
		p = p[:length]
	}
	n, err := io.ReadFull(object.Body, p)
	if b.moved.Add(int64(n)); err != nil {
		return 0, cutOff(b.ctx, b.text+"/"+key, err)
	}
	return n, nil
}

// condition is what a write demands: an ETag, or if that is empty no object at all.
type condition struct{ etag string }

func (b *bucket) put(key string, body io.ReadSeeker, size int64, when *condition) error {
	input := &s3.PutObjectInput{Bucket: &b.host, Key: new(b.path + key), Body: body, ContentLength: &size}
	if when != nil && when.etag == "" {
		input.IfNoneMatch = new("*")
	} else if when != nil {
		input.IfMatch = &when.etag
	}
	_, err := b.client.PutObject(b.ctx, input)
	if err == nil {
		b.moved.Add(size)
	}
	return b.explain("writing", key, err)
}

func (b *bucket) remove(key string) error {
	_, err := b.client.DeleteObject(b.ctx, &s3.DeleteObjectInput{Bucket: &b.host, Key: new(b.path + key)})
	return b.explain("deleting", key, err)
}

// list returns the size of each object in a folder. If deep is not set, it gives
// each folder in that, with its final slash, in place of what lies under it.
func (b *bucket) list(folder string, deep bool) (map[string]int64, error) {
	const maxKeys = 4 << 20
	input := &s3.ListObjectsV2Input{Bucket: &b.host, Prefix: new(b.path + folder)}
	if !deep {
		input.Delimiter = new("/")
	}
	sizes := map[string]int64{}
	note := func(key *string, size *int64) {
		if name, ok := strings.CutPrefix(aws.ToString(key), *input.Prefix); ok && name != "" {
			sizes[name] = aws.ToInt64(size)
		}
	}
	pages := s3.NewListObjectsV2Paginator(b.client, input)
	for count := 0; pages.HasMorePages(); count++ {
		page, err := pages.NextPage(b.ctx)
		if err != nil {
			return nil, b.explain("listing", folder, err)
		}
		for _, object := range page.Contents {
			note(object.Key, object.Size)
		}
		for _, prefix := range page.CommonPrefixes {
			note(prefix.Prefix, nil)
		}
		if len(sizes) > maxKeys || count > maxKeys/100 {
			return nil, fmt.Errorf("listing %s/%s: it is past the limit of %d objects", b.text, folder, maxKeys)
		}
	}
	return sizes, nil
}

// probe refuses a server that ignores conditions, where two pushers would overwrite each other.
func (b *bucket) probe() error {
	key := dataFolder + probeFolder + rand.Text() + ".0.0.0"
	write := func(when *condition) error { return b.put(key, strings.NewReader("\n"), 1, when) }
	if err := write(nil); err != nil {
		return err
	}
	defer func() { _ = b.remove(key) }() // the next push sweeps up what stays
	for _, when := range []condition{{}, {`"00000000000000000000000000000000"`}} {
		switch err := write(&when); {
		case err == nil:
			return fault.Refused("the server of %s ignores conditional writes, so one push could overwrite another", b.text).
				WithHint("use a server that honours If-Match and If-None-Match on PUT")
		case !errors.Is(err, errPrecondition):
			return err
		}
	}
	return nil
}
