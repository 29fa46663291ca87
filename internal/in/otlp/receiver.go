// Package otlp receives OpenTelemetry's traces and logs, over HTTP and gRPC, and turns
// them into the events that a hook would have recorded. The server that mounts a
// [Receiver] says who may send and how much, and writes what comes out.
//
// A request is read (body.go), brought into protobuf's encoding (json.go), checked whole
// (schema.go), decoded (decode.go) and only then mapped (mapping.go).
//
// The binary starts once for each tool call of an agent, and a protobuf runtime would add
// a tenth to that. So the few messages are read in place, which also keeps a request's
// memory close to its size.
package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/objects"
)

// DefaultMaxBytes is the size of request that OTLP asks a receiver to take.
const DefaultMaxBytes = 64 << 20

// Options configures a [Receiver].
type Options struct {
	Redactor redact.Redactor
	// MaxBytes bounds a request, before and after decompression. Zero is [DefaultMaxBytes].
	MaxBytes int
	// SessionKeys are attributes that name a conversation. They come before the customary ones.
	SessionKeys []string
}

// Sink takes what one request comes to. An error that is no [Refusal] has the client try again.
type Sink interface {
	// Reserve is asked before the request takes so many more bytes of memory.
	Reserve(ctx context.Context, bytes int) error
	// Write returns nil once each item is durable, or is known to be a duplicate.
	Write(ctx context.Context, items []Item) error
	// Recent yields what the sender has written, newest first. From it a receiver that has
	// just started learns of the traces that are under way.
	Recent() iter.Seq[*objects.Record]
}

// Item is an event, without its secrets, that is to be written once.
type Item struct {
	// Key is the same whenever the event is sent, and is unique among its sender's.
	Key string
	// Unless, if set, is the key of the item from which this one is drawn. If an earlier
	// request has written that, this one is dropped.
	Unless string
	Event  record.Prepared
}

// Refusal is why nothing of a request was stored.
type Refusal struct {
	// Status is HTTP's. Clients try again after 429 and 503, and drop their batch after any other.
	Status  int
	Message string
}

func (r *Refusal) Error() string { return r.Message }

func (r *Refusal) isPassing() bool {
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable
}

func refusal(status int, format string, args ...any) *Refusal {
	return &Refusal{Status: status, Message: fmt.Sprintf(format, args...)}
}

// signal is a kind of telemetry.
type signal struct {
	path, method string
	request      messageType
	// rejected is the JSON name of the count in a partial success.
	rejected string
}

var signals = [...]signal{
	{"/v1/traces", "/opentelemetry.proto.collector.trace.v1.TraceService/Export", tracesRequest, "rejectedSpans"},
	{"/v1/logs", "/opentelemetry.proto.collector.logs.v1.LogsService/Export", logsRequest, "rejectedLogRecords"},
	{"/v1/metrics", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", metricsRequest, "rejectedDataPoints"},
}

// Paths returns those that [Receiver.Serve] answers. gRPC's need HTTP/2, with or without TLS.
func Paths() (paths []string) {
	for _, s := range signals {
		paths = append(paths, s.path, s.method)
	}
	return paths
}

// Receiver answers OTLP's requests. It is safe for concurrent use.
type Receiver struct {
	options Options
	memory  memory
	// resumed has a *sync.Once for each sender.
	resumed sync.Map
}

// NewReceiver returns a receiver that has seen no trace.
func NewReceiver(options Options) *Receiver {
	options.MaxBytes = cmp.Or(options.MaxBytes, DefaultMaxBytes)
	return &Receiver{options: options}
}

// Serve answers a request, and returns the refusal if it was one. What it remembers of
// one sender's traces never affects another's.
func (rc *Receiver) Serve(w http.ResponseWriter, r *http.Request, sender string, sink Sink) *Refusal {
	answer, err := rc.receive(w, r, sender, sink)
	if err == nil {
		transportOf(r).accept(w, answer)
		return nil
	}
	refused, ok := errors.AsType[*Refusal](err)
	if !ok {
		refused = refusal(http.StatusServiceUnavailable, "the request cannot be stored now: %v", err)
	}
	Refuse(w, r, refused)
	return refused
}

// Refuse answers a request in its own protocol and encoding.
func Refuse(w http.ResponseWriter, r *http.Request, why *Refusal) { transportOf(r).refuse(w, why) }

func (rc *Receiver) receive(w http.ResponseWriter, r *http.Request, sender string, sink Sink) (answer response, _ error) {
	for _, s := range signals {
		if r.URL.Path == s.path || r.URL.Path == s.method {
			answer.signal = s
		}
	}
	if answer.path == "" {
		return answer, refusal(http.StatusNotFound, "OTLP goes to /v1/traces and /v1/logs")
	} else if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return answer, refusal(http.StatusMethodNotAllowed, "OTLP is sent with POST")
	}
	reserve := func(bytes int) error { return sink.Reserve(r.Context(), bytes) }
	message, err := transportOf(r).read(r, newBody(r, rc.options.MaxBytes, reserve), answer.request)
	if err != nil {
		return answer, err
	} else if answer.request == metricsRequest {
		answer.message = "dsm keeps traces and logs, and no metrics: set OTEL_METRICS_EXPORTER=none"
		return answer, nil
	}
	request, err := decode(message, answer.request, reserve)
	if err != nil {
		return answer, err
	}
	if answer.count = request.rejected; answer.count > 0 {
		answer.message = "a span needs a trace ID of 16 bytes and a span ID of 8, and neither may be all zero"
	}
	once, _ := rc.resumed.LoadOrStore(sender, new(sync.Once))
	once.(*sync.Once).Do(func() { rc.resume(sender, sink.Recent()) })
	if items := rc.itemsOf(request, sender); len(items) > 0 {
		err = sink.Write(r.Context(), items)
	}
	return answer, err
}
