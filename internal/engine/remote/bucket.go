package remote

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
)

// errPrecondition means that a conditional write lost.
var errPrecondition = errors.New("another write to the object came first")

// bucket is the objects under one prefix. Its keys leave the prefix out.
type bucket struct {
	*session
	address
	client *s3Client
}

func (s *session) openBucket(a address) (*bucket, error) {
	client, err := s.clients.s3()
	return &bucket{s, a, client}, err
}

// under returns the bucket at a longer prefix, given with its final slash.
func (b *bucket) under(folder string) *bucket {
	a := b.address
	a.text, a.path = strings.TrimSuffix(a.text+"/"+folder, "/"), a.path+folder
	return &bucket{b.session, a, b.client}
}

func (b *bucket) explain(action s3Action, key string, err error) error {
	if err == nil || isFinal(err) || errors.Is(err, fault.ErrInvalid) || b.ctx.Err() != nil {
		return cmp.Or(b.ctx.Err(), err)
	}
	advice := ""
	switch refusal, answered := errors.AsType[*s3Error](err); {
	case !answered:
	case refusal.code == "NoSuchBucket":
		return fault.NotFound("there is no bucket %q", b.host).WithHint("create it first, or check AWS_ENDPOINT_URL")
	case refusal.status == http.StatusNotFound:
		return readfs.NotExist(b.text + "/" + key)
	case refusal.status == http.StatusPreconditionFailed || refusal.status == http.StatusConflict:
		return errPrecondition
	default:
		advice = b.client.advice(action, refusal)
	}
	// As in cutOff, the cause's identity is hidden.
	return fault.Wrap(fmt.Errorf("%s %s/%s: %s", action.doing, b.text, key, err.Error())).WithHint("%s", advice)
}

// get returns an object, if it has at most limit bytes, and its ETag.
func (b *bucket) get(key string, limit int64) (data []byte, etag string, err error) {
	err = b.client.do(b.ctx, b.host, s3Request{method: http.MethodGet, key: b.path + key}, func(r *http.Response) (err error) {
		if etag = r.Header.Get("ETag"); r.ContentLength <= limit {
			data, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
		}
		if b.moved.Add(int64(len(data))); max(int64(len(data)), r.ContentLength) > limit {
			return fault.Damaged("%s/%s is past the limit of %d MiB", b.text, key, limit>>20)
		}
		return err
	})
	return data, etag, b.explain(reading, key, err)
}

func (b *bucket) head(key string) (size int64, etag string, err error) {
	err = b.client.do(b.ctx, b.host, s3Request{method: http.MethodHead, key: b.path + key}, func(r *http.Response) error {
		if size, etag = r.ContentLength, r.Header.Get("ETag"); size < 0 {
			return errors.New("the server gives no size")
		}
		return nil
	})
	return size, etag, b.explain(reading, key, err)
}

// getRange fills p, unless the object ends first.
func (b *bucket) getRange(key string, p []byte, offset int64) (n int, err error) {
	return b.getRangeOf(key, "", p, offset)
}

// getRangeOf is getRange that demands an ETag, unless that is empty.
func (b *bucket) getRangeOf(key, etag string, p []byte, offset int64) (n int, err error) {
	span := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1)}}
	if etag != "" {
		span.Set("If-Match", etag)
	}
	err = b.client.do(b.ctx, b.host, s3Request{method: http.MethodGet, key: b.path + key, header: span}, func(r *http.Response) (err error) {
		first, size, partial := contentRange(r)
		if partial && first != offset || !partial && (offset > 0 || r.ContentLength < 0) {
			return errors.New("the server ignores Range")
		} else if !partial {
			size = r.ContentLength
		}
		n, err = io.ReadFull(r.Body, p[:min(int64(len(p)), size-offset)])
		b.moved.Add(int64(n))
		return err
	})
	if refusal, ok := errors.AsType[*s3Error](err); ok && refusal.status == http.StatusRequestedRangeNotSatisfiable {
		return 0, nil
	}
	return n, b.explain(reading, key, err)
}

// condition is what a write demands: an ETag, or if that is empty no object at all.
type condition struct{ etag string }

func (b *bucket) put(key string, body *io.SectionReader, when *condition) error {
	request := s3Request{method: http.MethodPut, key: b.path + key, body: body, header: http.Header{}}
	if when != nil && when.etag == "" {
		request.header.Set("If-None-Match", "*")
	} else if when != nil {
		request.header.Set("If-Match", when.etag)
	}
	err := b.client.do(b.ctx, b.host, request, nil)
	if err == nil {
		b.moved.Add(body.Size())
	}
	return b.explain(writing, key, err)
}

func (b *bucket) putBytes(key string, data []byte, when *condition) error {
	return b.put(key, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), when)
}

func (b *bucket) remove(key string) error {
	return b.explain(deleting, key, b.client.do(b.ctx, b.host, s3Request{method: http.MethodDelete, key: b.path + key}, nil))
}

// listPage is an answer to ListObjectsV2.
type listPage struct {
	XMLName                  xml.Name `xml:"ListBucketResult"`
	Contents, CommonPrefixes []struct {
		Key, Prefix string
		Size        int64
	}
	IsTruncated                         bool
	EncodingType, NextContinuationToken string
}

// list returns the size of each object in a folder. If deep is not set, it gives
// each folder in that, with its final slash, in place of what lies under it.
func (b *bucket) list(folder string, deep bool) (map[string]int64, error) {
	const maxKeys, maxPage = 4 << 20, 16 << 20
	// XML cannot carry every key as it is.
	query := url.Values{"list-type": {"2"}, "prefix": {b.path + folder}, "encoding-type": {"url"}}
	if !deep {
		query.Set("delimiter", "/")
	}
	sizes := map[string]int64{}
	for pages := 0; len(sizes) <= maxKeys && pages <= maxKeys/100; pages++ {
		var page listPage
		err := b.client.do(b.ctx, b.host, s3Request{method: http.MethodGet, query: query}, func(r *http.Response) error {
			page = listPage{}
			return xml.NewDecoder(io.LimitReader(r.Body, maxPage)).Decode(&page)
		})
		for _, entry := range slices.Concat(page.Contents, page.CommonPrefixes) {
			key := cmp.Or(entry.Key, entry.Prefix)
			if page.EncodingType == "url" && err == nil {
				key, err = url.QueryUnescape(key)
			}
			if name, ok := strings.CutPrefix(key, b.path+folder); ok && name != "" {
				sizes[name] = entry.Size
			}
		}
		if err != nil || !page.IsTruncated {
			return sizes, b.explain(listing, folder, err)
		} else if page.NextContinuationToken == query.Get("continuation-token") {
			return nil, b.explain(listing, folder, errors.New("the server gives no next page"))
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
	return nil, fmt.Errorf("listing %s/%s: it is past the limit of %d objects", b.text, folder, maxKeys)
}

// probe refuses a server that ignores conditions, where two pushers would overwrite each other.
func (b *bucket) probe() error {
	key := dataFolder + probeFolder + rand.Text() + ".0.0.0"
	write := func(when *condition) error { return b.putBytes(key, []byte("\n"), when) }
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
