package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

func TestRedactOnRequest(t *testing.T) {
	s := storetest.OnDisk(t)
	const secret = `{"password":"CANARY"}`
	replies := serve(t, s, Defaults{},
		`{"shard":"a","content":`+secret+`}`,
		`{"shard":"a","content":"YQ==","encoding":"base64","redact":true}`,
		`{"shard":"a","content":`+secret+`,"metadata":null,"redact":true}`,
		`{"op":"session.start","session_id":"s","metadata":`+secret+`,"redact":true}`,
		`{"op":"session.act","session_id":"s","action":"login","args":`+secret+`,"redact":true}`,
		`{"op":"session.confirm","intent":"sessions","result":`+secret+`,"metadata": { },"redact":true}`,
		`{"op":"session.snapshot","session_id":"s","content":`+secret+`,"redact":true}`,
		`{"op":"session.end","session_id":"s","metadata":`+secret+`,"redact":true}`,
		`{"op":"memory.add","kind":"fact","statement":"it is CANARY","redact":{"patterns":["CAN.RY"]}}`,
	)
	if got := string(resolve(t, s, replies[0]).Content); got != secret {
		t.Errorf("without redact, stored %s", got)
	}
	if replies[1].Error.Code != "invalid" {
		t.Errorf("redacting base64 gave %+v", replies[1])
	}
	for _, r := range replies[2:] {
		entry := string(resolve(t, s, r).AppendJSON(nil))
		if strings.Contains(entry, "CANARY") || !strings.Contains(entry, `"redacted":1`) {
			t.Errorf("stored %s", entry)
		}
	}
}

func TestRecorderSpoolsWhileItsRepositoryIsAway(t *testing.T) {
	s := storetest.OnDisk(t)
	ask := func(away bool, request string) (reply struct{ ID, Spooled string }) {
		open := func() (*store.Store, error) {
			if away {
				return nil, errors.New("not mounted")
			}
			return s, nil
		}
		var out bytes.Buffer
		storetest.Check(t, ServeRecorder(s.Dir(), open, strings.NewReader(request), &out, Defaults{}))
		storetest.Check(t, json.Unmarshal(out.Bytes(), &reply))
		if away != (reply.ID == "") || away != (reply.Spooled != "") || away != strings.Contains(out.String(), "not mounted") {
			t.Fatalf("%s gave %s", request, &out)
		}
		return reply
	}
	first, second := ask(true, `{"op":"capture.intent","action":"ls"}`).Spooled, ask(true, `{"op":"capture.intent","action":"ls"}`).Spooled
	ask(true, `{"op":"capture.result","intent":"`+second+`"}`)
	ask(true, `{"op":"capture.intent","action":"rm","strict":true}`)
	ask(false, `{"op":"capture.event","type":"note","links":["`+first+`"]}`)
	ask(false, `{"op":"capture.result","intent":"`+first+`"}`)
	var got []string
	seqs := map[objects.ID]uint64{}
	for r, err := range s.Log("sessions", chain.Query{}) {
		storetest.Check(t, err)
		step := r.Type + " " + string(jsonx.Member(r.Content, "outcome")) + string(jsonx.Member(r.Metadata, "late"))
		if seqs[r.ID] = r.Seq; len(r.Links) > 0 {
			step += fmt.Sprint("<", seqs[r.Links[0]])
		}
		got = append(got, step)
	}
	want := []string{"intent true", "intent true", `result "ok"true<1`, "intent true", `result "denied"true<3`, "note <0", `result "ok"<0`}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAValueRedactedInAnIntentGoesFromItsResult(t *testing.T) {
	t.Setenv("SERVICE_TOKEN", "CANARY-of-the-environment-1")
	s := storetest.OnDisk(t)
	requests, send := io.Pipe()
	replies, out := io.Pipe()
	go func() { _ = Serve(s, requests, out, Defaults{}) }()
	defer send.Close()
	decoder := json.NewDecoder(replies)
	ask := func(request string) (reply struct{ ID string }) {
		_, _ = fmt.Fprintln(send, request)
		storetest.Check(t, decoder.Decode(&reply))
		return reply
	}
	intent := ask(`{"op":"capture.intent","action":"refund","args":{"password":"CANARY-1"}}`).ID
	result, err := s.Resolve(ask(`{"op":"capture.result","intent":"` + intent + `","result":"bad CANARY-1 and CANARY-of-the-environment-1"}`).ID)
	if storetest.Check(t, err); string(jsonx.Member(result.Content, "result")) != `"bad [REDACTED] and [REDACTED]"` {
		t.Errorf("stored %s", result.Content)
	}
}
