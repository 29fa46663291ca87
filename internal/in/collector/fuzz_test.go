package collector

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

// Whatever is sent, each line is answered, the server is not at fault, what it acknowledges is the
// token's own and in its shard, and nothing of another agent's entry comes back or is linked to.
func FuzzBatch(f *testing.F) {
	s, home, tokens := unbound(f, "bot")
	theirs, err := home.Append("sessions", store.Event{Type: "intent", SessionID: "s", Body: store.Text([]byte(`{"action":"canary-of-another"}`))})
	storetest.Check(f, err)
	for _, seed := range []string{
		`{"id":1,"shard":"sessions","content":{"a":1},"metadata":{ },"idempotency_key":"k"}` + "\n" + `{"shard":"sessions","content":"AA==","encoding":"base64"}`,
		`{"op":"session.start","session_id":"s","metadata":{"idempotency":1}}` + "\n" + `{"op":"session.act","session_id":"s","action":"a","idempotency_key":"k"}`,
		`{"op":"capture.intent","action":"Bash","args":{"command":"cat .env"},"redact":{"patterns":["a+"]},"metadata":[1],"idempotency_key":"i"}`,
		`{"op":"capture.result","intent":"THEIRS","idempotency_key":"i"}`, `{"op":"session.confirm","intent":"sessions@0"}`,
		`{"op":"capture.event","type":"resume","links":["THEIRS"],"action":"a"}`, `{"op":"show","rev":"THEIRS"}`,
		`{"op":"memory.add","shard":"sessions","kind":"fact","statement":"s","depends_on":["THEIRS"]}`, "\xef\xbb\xbf{}\r\n\n[",
	} {
		f.Add([]byte(seed))
	}
	routes := s.routes()
	f.Fuzz(func(t *testing.T, body []byte) {
		body = bytes.ReplaceAll(body, []byte("THEIRS"), []byte(theirs[0].String()))
		request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/batch", bytes.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+tokens[0])
		if routes.ServeHTTP(answer, request); answer.Code >= 500 || bytes.Contains(answer.Body.Bytes(), []byte("canary-of")) && !bytes.Contains(body, []byte("canary-of")) {
			t.Fatal(answer.Code, answer.Body)
		}
		for line := range bytes.Lines(answer.Body.Bytes()) {
			var reply struct {
				ID    objects.ID
				Error *struct{ Code string }
			}
			if err := json.Unmarshal(line, &reply); err != nil || reply.ID.IsZero() == (reply.Error == nil) {
				t.Fatalf("%s: %v", line, err)
			} else if reply.Error != nil {
				continue
			}
			entry, err := record.FindOwn(home, "bot", "sessions", reply.ID)
			if storetest.Check(t, err); len(entry.Links) > 0 && entry.Links[0] == theirs[0] {
				t.Fatalf("%s answers another's intent", line)
			}
		}
	})
}
