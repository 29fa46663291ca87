package otlp

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"
)

// firstBuffer is the most that a request takes before it has sent anything.
const firstBuffer = 32 << 10

// body reads a request within a limit, and tells a lost connection from bad data.
type body struct {
	wire    io.Reader
	limit   int
	reserve func(bytes int) error
	// lost is the error of the connection, if it had one.
	lost error
}

func newBody(r *http.Request, limit int, reserve func(int) error) *body {
	return &body{wire: http.MaxBytesReader(nil, r.Body, int64(limit)+grpcPrefix), limit: limit, reserve: reserve}
}

// ReadBody returns any request's body, decompressed, under the rules for OTLP's. reserve is as
// [Sink.Reserve], and an error that is not its own is a [Refusal].
func ReadBody(r *http.Request, limit int, reserve func(bytes int) error) ([]byte, error) {
	b := newBody(r, limit, reserve)
	return b.inflate(b, r.Header.Get("Content-Encoding"), r.ContentLength)
}

func (b *body) Read(data []byte) (int, error) {
	n, err := b.wire.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		b.lost = err
	}
	return n, err
}

// inflate returns what a part of the body holds. Its size is negative if it is not known.
func (b *body) inflate(part io.Reader, encoding string, size int64) (_ []byte, err error) {
	if size > int64(b.limit) {
		return nil, b.tooLarge()
	}
	most := b.limit
	switch encoding = strings.ToLower(encoding); encoding {
	case "", "identity":
		if size >= 0 {
			most = int(size)
		}
	case "gzip":
		part, err = gzip.NewReader(part)
	case "deflate":
		part, err = zlib.NewReader(part)
	default:
		return nil, refusal(http.StatusUnsupportedMediaType, "the compression is %.40q, and must be gzip, deflate or none", encoding)
	}
	var data []byte
	for err == nil && len(data) <= most {
		if len(data) == cap(data) {
			// One byte more shows the end, or that there is too much.
			room := min(max(4*len(data), firstBuffer), most+1)
			if err := b.reserve(room - len(data)); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, room), data...)
		}
		var n int
		n, err = part.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
	}
	switch {
	case len(data) > most:
		return nil, b.tooLarge()
	case b.lost != nil || !errors.Is(err, io.EOF):
		return nil, b.failure("the request is not valid "+encoding, err)
	}
	return data, nil
}

func (b *body) tooLarge() *Refusal {
	return refusal(http.StatusRequestEntityTooLarge, "the request is larger than %d bytes, as sent or once decompressed: send smaller batches", b.limit)
}

// failure blames the data for an error only if all of it came.
func (b *body) failure(what string, err error) *Refusal {
	if _, over := errors.AsType[*http.MaxBytesError](b.lost); over {
		return b.tooLarge()
	} else if b.lost != nil {
		return refusal(http.StatusServiceUnavailable, "the request did not arrive whole: %v", b.lost)
	}
	return refusal(http.StatusBadRequest, "%s: %v", what, err)
}
