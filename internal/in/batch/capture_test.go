package batch

import (
	"bytes"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestCaptureOperationsRedact(t *testing.T) {
	s := storetest.New(t).Open(t)
	defer s.Close()
	send := func(request string) []byte {
		var reply bytes.Buffer
		storetest.Check(t, Serve(s, strings.NewReader(request), &reply, Defaults{}))
		return reply.Bytes()
	}
	intent := jsonx.Member(send(`{"op":"capture.intent","action":"login","args":{"password":"a","ssn":"b"},"session_id":"s"}`), "id")
	send(`{"op":"capture.result","intent":` + string(intent) + `,"result":{"password":"a","ssn":"b"},"redact":{"keys":["ssn"]},"metadata":{"n":1}}
		{"op":"capture.event","type":"note","content":{"password":"a"},"redact":false}
		{"op":"capture.model_call","model":"m","text":"password=hunter2!","usage":{"input_tokens":9,"output_tokens":null}}
		{"op":"capture.event","type":"note","content":{"password":"a"}}`)
	for _, bad := range []string{
		`{"op":"capture.intent"}`, `{"op":"capture.result","intent":"sessions"}`,
		`{"op":"capture.result","intent":` + string(intent) + `,"outcome":"fine"}`,
		`{"op":"capture.event","type":"note","redact":{"key":["ssn"]}}`, `{"op":"capture.event","type":"note","redact":{"patterns":["("]}}`,
		`{"op":"capture.model_call","usage":{"prompt_tokens":9}}`, `{"op":"capture.model_call","usage":{"input_tokens":-1}}`, `{"op":"capture.model_call","usage":9}`,
	} {
		if reply := send(bad); !bytes.Contains(reply, []byte(`"code":"invalid"`)) {
			t.Errorf("%s gave %s", bad, reply)
		}
	}
	note := jsonx.Member(send(`{"op":"append","shard":"notes","content":1}`), "id")
	for bad, code := range map[string]string{
		`"intent":"` + strings.Repeat("0", 64) + `"`: "not_found",
		`"intent":"` + strings.Repeat("7", 64) + `"`: "not_found",
		`"shard":"notes","intent":` + string(intent): "not_found",
		`"shard":"notes","intent":` + string(note):   "refused",
	} {
		if reply := send(`{"op":"capture.result",` + bad + `}`); !bytes.Contains(reply, []byte(`"code":"`+code+`"`)) {
			t.Errorf("%s gave %s", bad, reply)
		}
	}
	var got string
	for r, err := range s.Log("sessions", chain.Query{}) {
		storetest.Check(t, err)
		got += r.Type + " " + string(r.Content) + " " + string(r.Metadata) + "\n"
	}
	want := `intent {"action":"login","args":{"password":"[REDACTED]","ssn":"b"}} {"redacted":1}
result {"outcome":"ok","result":{"password":"[REDACTED]","ssn":"[REDACTED]"}} {"n":1,"redacted":2}
note {"password":"a"} {}
model_call {"model":"m","text":"password=[REDACTED]","usage":{"input_tokens":9}} {"redacted":1}
note {"password":"[REDACTED]"} {"redacted":1}
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
