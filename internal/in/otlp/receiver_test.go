package otlp

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

func protobufOf(t testing.TB, request []byte, of messageType) []byte {
	message, err := fromJSON(request, of)
	if err != nil {
		t.Fatal(err)
	}
	return message
}

func compressed[W io.WriteCloser](writer func(io.Writer) W, data []byte) []byte {
	var out bytes.Buffer
	w := writer(&out)
	if _, err := w.Write(data); errors.Join(err, w.Close()) != nil {
		panic(err)
	}
	return out.Bytes()
}

func gzipped(data []byte) []byte { return compressed(gzip.NewWriter, data) }

func framed(flag byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(message))), message...)
}

func TestEncodingsAndSpellings(t *testing.T) {
	good := tracesOf(with(spanOf(0xab, 1, 0, tool("t", "{}", "é"), obj{"n": 9007199254740993}), "future", obj{"a": []any{1}}))
	respelled := func(pairs ...string) []byte { return []byte(strings.NewReplacer(pairs...).Replace(string(good))) }
	message := protobufOf(t, good, tracesRequest)
	for name, c := range map[string]struct {
		kind    string
		body    []byte
		headers []string
	}{
		"protobuf":       {protobufType, message, nil},
		"unknown fields": {protobufType, appendBytes(appendVarint(message, 99, 1), 100, []byte{0xff}), nil},
		"gzip":           {protobufType, gzipped(message), []string{"Content-Encoding", "GZIP"}},
		"deflate":        {jsonType, compressed(zlib.NewWriter, good), []string{"Content-Encoding", "deflate"}},
		"a charset":      {"Application/JSON; charset=utf-8", good, nil},
		"from Windows":   {jsonType, append([]byte("\uFEFF"), respelled(`,"`, ",\r\n\"", "é", `\u00e9`)...), nil},
		"numbers":        {jsonType, respelled(`"9007199254740993"`, "9007199254740993", `"`+second(1)+`"`, "1.735689601e18", `ab"`, `AB"`), nil},
		"proto's names":  {jsonType, respelled("resourceSpans", "resource_spans", "traceId", "trace_id", "stringValue", "string_value"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			reply := r.post("/v1/traces", c.kind, c.body, c.headers...)
			if kind := reply.Header().Get("Content-Type"); reply.Code != http.StatusOK || !strings.HasPrefix(strings.ToLower(c.kind), kind) || len(reply.Body.Bytes()) > 2 {
				t.Fatalf("%d %s %q", reply.Code, kind, reply.Body)
			}
			intent := r.expect(`t {} => ok "é"`)[0]
			if !bytes.Contains(intent.Metadata, []byte(`"n":9007199254740993`)) || intent.Time.Second() != 1 || !strings.HasSuffix(intent.SessionID, "0ab") {
				t.Errorf("%s", intent.AppendJSON(nil))
			}
		})
	}
}

func TestARefusalNamesItsCauseAndStoresNothing(t *testing.T) {
	const limit = 1 << 20
	good := spanOf(1, 1, 0)
	after := func(name string, value any) []byte { return tracesOf(good, with(spanOf(1, 2, 0), name, value)) }
	message, deep := protobufOf(t, tracesOf(good), tracesRequest), any("x")
	for range maxDepth {
		deep = []any{deep}
	}
	inScope := func(scope []byte) []byte { return appendBytes(bytes.Clone(message), 1, appendBytes(nil, 2, scope)) }
	zipped, isGzip := gzipped(message), []string{"Content-Encoding", "gzip"}
	r := newRig(t, Options{MaxBytes: limit})
	for _, c := range []struct {
		status      int
		cause, kind string
		body        []byte
		headers     []string
	}{
		{400, "spans: traceId: it is not hex", jsonType, after("traceId", "AAAAAAAAAAAAAAAAAAAAAQ=="), nil},
		{400, "startTimeUnixNano: it is not a whole number", jsonType, after("startTimeUnixNano", "2025-01-01"), nil},
		{400, "startTimeUnixNano: it is not a whole number", jsonType, after("startTimeUnixNano", "1e999999999"), nil},
		{400, "attributes: it is not an array", jsonType, after("attributes", obj{"a": 1}), nil},
		{400, "name: it is not a string", jsonType, after("name", 1), nil},
		{400, "nested more than", jsonType, after("attributes", pairs(obj{"a": deep})), nil},
		{400, "unexpected EOF", jsonType, tracesOf(good, good)[:400], nil},
		{400, "one object a request", jsonType, append(tracesOf(good), tracesOf(good)...), nil},
		{400, "not OTLP's JSON", jsonType, message, nil},
		{400, "not OTLP's protobuf", protobufType, tracesOf(good), nil},
		{400, "cut short", protobufType, append(bytes.Clone(message), message[:40]...), nil},
		{400, "spans: name: its wire type is 0", protobufType, inScope(appendBytes(nil, 2, appendVarint(nil, 5, 1))), nil},
		{400, "not valid gzip", protobufType, message, isGzip},
		{400, "not valid gzip", protobufType, zipped[:len(zipped)-4], isGzip},
		{413, "larger than 1048576 bytes", protobufType, make([]byte, limit+1), nil},
		{413, "larger than 1048576 bytes", protobufType, gzipped(make([]byte, limit+1)), isGzip},
		{413, "may hold 65536 spans", protobufType, inScope(bytes.Repeat(appendBytes(nil, 2, nil), maxRecords)), nil},
		{415, "must be gzip", protobufType, message, []string{"Content-Encoding", "br"}},
		{415, "must be application/x-protobuf or application/json", "text/plain", tracesOf(good), nil},
	} {
		reply := r.post("/v1/traces", c.kind, c.body, c.headers...)
		if reply.Code != c.status || !strings.Contains(reply.Body.String(), c.cause) || reply.Header().Get("Retry-After") != "" {
			t.Errorf("want %d and %q, got %d %q", c.status, c.cause, reply.Code, reply.Body)
		}
	}
	r.expect()
	if reply := r.post("/v1/traces", protobufType, appendBytes(nil, 9, make([]byte, limit-4))); reply.Code != http.StatusOK {
		t.Errorf("at the limit: %d %q", reply.Code, reply.Body)
	}
}

func TestGRPCRefusals(t *testing.T) {
	r := newRig(t, Options{MaxBytes: 1 << 10})
	message := protobufOf(t, tracesOf(spanOf(1, 1, 0)), tracesRequest)
	for _, c := range []struct {
		status, cause string
		body          []byte
		encoding      string
	}{
		{"3", "no gRPC message", nil, ""},
		{"3", "lacks 1 of", framed(0, message)[:len(message)+4], ""},
		{"3", "more than one", append(framed(0, message), framed(0, message)...), ""},
		{"3", "flag 1", framed(1, gzipped(message)), ""},
		{"8", "larger than", framed(1, gzipped(make([]byte, 2<<10))), "gzip"},
		{"8", "larger than", []byte{0, 0xff, 0xff, 0xff, 0xff}, ""},
		{"12", "must be gzip", framed(1, message), "snappy"},
	} {
		header := r.post(signals[0].method, grpcType, c.body, "Grpc-Encoding", c.encoding).Header()
		if header.Get("Grpc-Status") != c.status || !strings.Contains(header.Get("Grpc-Message"), c.cause) || header.Get("Grpc-Status-Details-Bin") != "" {
			t.Errorf("want %s and %q, got %v", c.status, c.cause, header)
		}
	}
	r.expect()
}

func TestPartialSuccess(t *testing.T) {
	r := newRig(t, Options{})
	body := tracesOf(spanOf(0, 1, 0), spanOf(1, 2, 0), with(spanOf(1, 3, 0), "spanId", "03"))
	if reply := r.post("/v1/traces", jsonType, body); reply.Code != http.StatusOK || !strings.HasPrefix(reply.Body.String(), `{"partialSuccess":{"rejectedSpans":"2","errorMessage":"a span needs`) {
		t.Errorf("%d %s", reply.Code, reply.Body)
	}
	r.expect("span s2")
	if reply := r.post("/v1/metrics", jsonType, []byte(`{"resourceMetrics":[{}]}`)); reply.Code != http.StatusOK || !strings.Contains(reply.Body.String(), "no metrics") {
		t.Errorf("%d %s", reply.Code, reply.Body)
	}
	for kind, want := range map[string]string{jsonType: "{}", protobufType: ""} {
		if reply := r.post("/v1/logs", kind, nil); reply.Code != http.StatusOK || reply.Body.String() != want {
			t.Errorf("an empty request: %d %q", reply.Code, reply.Body)
		}
	}
}

// A client drops its batch after a 400 or a 500.
func TestWhatMayPassIsToBeTriedAgain(t *testing.T) {
	r := newRig(t, Options{})
	body := tracesOf(spanOf(1, 1, 0))
	r.failure = errors.New("no space left on device")
	full := r.post("/v1/traces", jsonType, body)
	request, cut := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/traces", iotest.TimeoutReader(iotest.OneByteReader(bytes.NewReader(body)))), httptest.NewRecorder()
	request.Header.Set("Content-Type", jsonType)
	r.ServeHTTP(cut, request)
	for _, reply := range []*httptest.ResponseRecorder{full, cut} {
		if reply.Code != http.StatusServiceUnavailable || reply.Header().Get("Retry-After") != "1" {
			t.Errorf("%d %v %s", reply.Code, reply.Header(), reply.Body)
		}
	}
	r.expect()
}

func TestABombTakesNoMoreMemoryThanIsReserved(t *testing.T) {
	const limit = 4 << 20
	r, bomb := newRig(t, Options{MaxBytes: limit}), bytes.Repeat(gzipped(make([]byte, 1<<20)), 1000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	reply := r.post("/v1/traces", protobufType, bomb, "Content-Encoding", "gzip")
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; reply.Code != http.StatusRequestEntityTooLarge || r.reserved != limit+1 || took > 2*limit {
		t.Errorf("%d, with %d bytes reserved and %d taken", reply.Code, r.reserved, took)
	}
}
