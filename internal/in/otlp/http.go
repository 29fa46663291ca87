package otlp

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
	grpcType     = "application/grpc"
)

// retrySeconds is short, since an exporter that has less time left than it is told to
// wait drops its batch at once.
const retrySeconds = 1

// transport is a protocol with an encoding.
type transport interface {
	// read returns the request in protobuf's encoding, which is yet to be checked.
	read(r *http.Request, b *body, request messageType) ([]byte, error)
	accept(w http.ResponseWriter, answer response)
	refuse(w http.ResponseWriter, why *Refusal)
}

func transportOf(r *http.Request) transport {
	switch kind := mediaType(r); kind {
	case grpcType, grpcType + "+proto":
		return overGRPC{}
	default:
		return overHTTP{isJSON: kind != protobufType}
	}
}

func mediaType(r *http.Request) string {
	kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(kind))
}

// response is a success, which is a partial one if it has a message.
type response struct {
	signal
	count   int
	message string
}

func (r response) protobuf() []byte {
	if r.message == "" {
		return nil
	}
	return appendBytes(nil, 1, appendBytes(appendVarint(nil, 1, uint64(r.count)), 2, []byte(r.message)))
}

func (r response) json() []byte {
	if r.message == "" {
		return []byte("{}")
	}
	return jsonx.Object{}.With("partialSuccess", jsonx.Object{}.WithText(r.rejected, strconv.Itoa(r.count)).WithText("errorMessage", r.message))
}

type overHTTP struct{ isJSON bool }

func (t overHTTP) read(r *http.Request, b *body, request messageType) ([]byte, error) {
	if kind := mediaType(r); t.isJSON && kind != jsonType {
		return nil, refusal(http.StatusUnsupportedMediaType, "the Content-Type is %.60q, and must be %s or %s", kind, protobufType, jsonType)
	}
	data, err := b.inflate(b, r.Header.Get("Content-Encoding"), r.ContentLength)
	if err != nil || !t.isJSON {
		return data, err
	}
	if err := b.reserve(len(data)); err != nil {
		return nil, err
	}
	return fromJSON(data, request)
}

func (t overHTTP) accept(w http.ResponseWriter, answer response) {
	t.write(w, http.StatusOK, answer.protobuf(), answer.json())
}

func (t overHTTP) refuse(w http.ResponseWriter, why *Refusal) {
	if why.isPassing() {
		w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
	}
	code := strconv.AppendUint(nil, grpcCode(why), 10)
	t.write(w, why.Status, rpcStatus(why), jsonx.Object{}.With("code", code).WithText("message", why.Message))
}

func (t overHTTP) write(w http.ResponseWriter, status int, protobuf, json []byte) {
	kind, data := protobufType, protobuf
	if t.isJSON {
		kind, data = jsonType, json
	}
	w.Header().Set("Content-Type", kind)
	w.WriteHeader(status)
	_, _ = w.Write(data) // a client that has gone sends its request again
}
