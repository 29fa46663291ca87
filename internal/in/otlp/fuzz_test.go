package otlp

import (
	"net/http"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

func addSeeds(f *testing.F, encode func(request []byte, of messageType) []byte) {
	for _, c := range dialects {
		f.Add(encode(tracesOf(c.span), tracesRequest), false)
	}
	f.Add(encode(logsOf(logOf(1, 1, 1, "gen_ai.user.message", obj{"content": "Hi"}), logOf(1, 1, 2, choiceEvent, obj{"message": obj{"content": 0.5}})), logsRequest), true)
}

func signalOf(isLogs bool) signal {
	if isLogs {
		return signals[1]
	}
	return signals[0]
}

// Whatever is read as JSON becomes a message that is well formed.
func FuzzJSON(f *testing.F) {
	addSeeds(f, func(request []byte, _ messageType) []byte { return request })
	f.Fuzz(func(t *testing.T, data []byte, isLogs bool) {
		of := signalOf(isLogs).request
		if message, err := fromJSON(data, of); err == nil {
			if err := new(census).check(message, of, 0); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// Whatever is decoded comes to items with the same keys each time.
func FuzzMapping(f *testing.F) {
	addSeeds(f, func(request []byte, of messageType) []byte { return protobufOf(f, request, of) })
	f.Fuzz(func(t *testing.T, data []byte, isLogs bool) {
		keys := map[string]int{}
		for _, sign := range []int{1, -1} {
			r, err := decode(data, signalOf(isLogs).request, func(int) error { return nil })
			if err != nil {
				return
			}
			items := NewReceiver(Options{}).itemsOf(r, "")
			if len(items) < len(r.spans)+len(r.logs) {
				t.Fatalf("%d items of %d spans and %d log records", len(items), len(r.spans), len(r.logs))
			}
			for _, item := range items {
				keys[item.Key] += sign
			}
		}
		for key, n := range keys {
			if key == "" || n != 0 {
				t.Fatalf("the key %q", key)
			}
		}
	})
}

// Whatever is acknowledged is in a trail that verifies, as JSON, and only once.
func FuzzReceiver(f *testing.F) {
	addSeeds(f, func(request []byte, of messageType) []byte { return protobufOf(f, request, of) })
	f.Fuzz(func(t *testing.T, data []byte, isLogs bool) {
		if new(census).check(data, signalOf(isLogs).request, 0) != nil {
			return
		}
		r := newRig(t, Options{})
		var entries [2]int
		for i := range entries {
			if reply := r.post(signalOf(isLogs).path, protobufType, data); reply.Code != http.StatusOK {
				t.Fatalf("%d %q", reply.Code, reply.Body)
			}
			for _, e := range r.Records() {
				if metadata := jsonx.FieldsOf(e.Metadata); !metadata.True("late") || metadata.Has("stored") || metadata.Has("metadata") || e.Encoding != "" {
					t.Fatalf("%s", e.AppendJSON(nil))
				} else if e.Type != shape.TypeResult {
					entries[i]++
				}
			}
		}
		if entries[0] != len(r.written) || entries[1] != entries[0] {
			t.Fatalf("%v entries of %d items", entries, len(r.written))
		}
	})
}
