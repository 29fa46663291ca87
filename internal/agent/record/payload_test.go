package record

import (
	"bytes"
	"io"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// The spool holds payloads, and a collector takes them from any bearer of a token.
// What is read means the same when it is passed on.
func FuzzPayload(f *testing.F) {
	const at = `"time":"2026-01-02T03:04:05.000006Z"`
	f.Add([]byte(`[{"rule":"always",` + at + `,"session":"s","entry":{"type":"note","content":2,"metadata":2}}]` + "\n{}{}"))
	f.Add([]byte(`[{"rule":"answer",` + at + `,"key":"k","outcome":"ok","sending":{},"intent":{"type":"intent","content":1},` +
		`"entry":{"type":"result","content":1,"attachments":[{"name":"f","size":3,"encoded":3}]}}]` + "\n12abc"))
	encode := func(t *testing.T, ops []*operation) []byte {
		parts, err := encodePayload(ops)
		storetest.Check(t, err)
		var payload bytes.Buffer
		for _, part := range parts {
			_, err := io.Copy(&payload, io.NewSectionReader(part, 0, part.Size()))
			storetest.Check(t, err)
		}
		return payload.Bytes()
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		ops, err := decodePayload(plan.Section(payload))
		if err != nil {
			return
		}
		want := encode(t, ops)
		again, err := decodePayload(plan.Section(want))
		if storetest.Check(t, err); !bytes.Equal(encode(t, again), want) {
			t.Errorf("%q is passed on as %q", want, encode(t, again))
		}
	})
}
