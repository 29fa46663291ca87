package batch

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/store"
)

func TestRedactOnRequest(t *testing.T) {
	s := newStore(t)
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

func TestRecorderWaitsForItsRepository(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, t.TempDir())
	}
	s := newStore(t)
	tries := 0
	open := func() (*store.Store, error) {
		if tries++; tries <= 3 {
			return nil, errors.New("not mounted")
		}
		return s, nil
	}
	// The gap that one process leaves is recorded by the next.
	var out strings.Builder
	for range 2 {
		requests := strings.Repeat(`{"op":"capture.intent","action":"ls"}`+"\n", 2)
		if err := ServeRecorder(s.Dir(), open, strings.NewReader(requests), &out, Defaults{}); err != nil {
			t.Fatal(err)
		}
	}
	var failed []bool
	for line := range strings.Lines(out.String()) {
		failed = append(failed, strings.Contains(line, "not mounted"))
	}
	if !slices.Equal(failed, []bool{true, true, true, false}) {
		t.Errorf("replies:\n%s", out.String())
	}
	gap, err := s.Resolve("sessions@0")
	if err != nil || gap.Type != "gap" || !strings.Contains(string(gap.Content), `"lost":3`) {
		t.Errorf("first entry %+v, %v", gap, err)
	}
}
