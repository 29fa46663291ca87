package otlp

import (
	"encoding/base64"
	"encoding/binary"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// overGRPC is a unary call, as gRPC's PROTOCOL-HTTP2.md describes it: one message each
// way, behind a flag for compression and a length, and then a status.
type overGRPC struct{}

const grpcPrefix = 5

func (overGRPC) read(r *http.Request, b *body, _ messageType) ([]byte, error) {
	var prefix [grpcPrefix]byte
	if _, err := io.ReadFull(b, prefix[:]); err != nil {
		return nil, b.failure("the call holds no gRPC message", err)
	}
	size, encoding := int64(binary.BigEndian.Uint32(prefix[1:])), ""
	if prefix[0] != 0 {
		if encoding = r.Header.Get("Grpc-Encoding"); encoding == "" || prefix[0] != 1 {
			return nil, refusal(http.StatusBadRequest, "the gRPC message has the flag %d for compression, and the grpc-encoding %.40q", prefix[0], encoding)
		}
	}
	message := &io.LimitedReader{R: b, N: size}
	data, err := b.inflate(message, encoding, size)
	if err != nil {
		return nil, err
	} else if message.N > 0 {
		return nil, refusal(http.StatusBadRequest, "the gRPC message lacks %d of its %d bytes", message.N, size)
	}
	if n, _ := io.ReadFull(b, prefix[:1]); n > 0 {
		return nil, refusal(http.StatusBadRequest, "the call holds more than one gRPC message")
	}
	return data, nil
}

func (overGRPC) accept(w http.ResponseWriter, answer response) {
	message := answer.protobuf()
	header := grpcHeader(w)
	header.Set("Trailer", "Grpc-Status")
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)) // as over HTTP
	header.Set("Grpc-Status", "0")
}

// refuse answers with trailers only, which then go in the place of the headers.
func (overGRPC) refuse(w http.ResponseWriter, why *Refusal) {
	header, status := grpcHeader(w), rpcStatus(why)
	header.Set("Grpc-Status", strconv.FormatUint(grpcCode(why), 10))
	header.Set("Grpc-Message", strings.ReplaceAll(url.PathEscape(why.Message), "%20", " "))
	if why.isPassing() {
		retry := appendBytes(nil, 1, appendVarint(nil, 1, retrySeconds))
		status = appendBytes(status, 3, appendBytes(appendBytes(nil, 1, []byte("type.googleapis.com/google.rpc.RetryInfo")), 2, retry))
		header.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(status))
		header.Set("Google.rpc.retryinfo-Bin", base64.RawStdEncoding.EncodeToString(retry)) // where Python's exporter looks
	}
	w.WriteHeader(http.StatusOK)
}

func grpcHeader(w http.ResponseWriter) http.Header {
	header := w.Header()
	header.Set("Content-Type", grpcType)
	header.Set("Grpc-Accept-Encoding", "gzip,deflate")
	header["Content-Length"] = nil // a gRPC client takes one for the end of the call
	return header
}

// rpcStatus returns a google.rpc.Status.
func rpcStatus(why *Refusal) []byte {
	return appendBytes(appendVarint(nil, 1, grpcCode(why)), 2, []byte(strings.ToValidUTF8(why.Message, "\uFFFD")))
}

func grpcCode(why *Refusal) uint64 {
	const invalidArgument, permissionDenied, resourceExhausted, unimplemented, unavailable, unauthenticated = 3, 7, 8, 12, 14, 16
	switch why.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return unavailable
	case http.StatusUnauthorized:
		return unauthenticated
	case http.StatusForbidden:
		return permissionDenied
	case http.StatusRequestEntityTooLarge:
		return resourceExhausted
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType:
		return unimplemented
	}
	return invalidArgument
}
