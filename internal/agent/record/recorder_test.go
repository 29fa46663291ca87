package record_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

var ok = record.Result{Outcome: shape.OK}

// stored returns the bytes of an intent's args, however they are kept.
func stored(t *testing.T, trail *recordtest.Trail, r *objects.Record) (args []byte, how string) {
	args = jsonx.Member(r.Content, "args")
	how = jsonx.Text(jsonx.Member(r.Metadata, "stored"), "args")
	var err error
	switch how {
	case "base64":
		args, err = base64.StdEncoding.DecodeString(strings.Trim(string(args), `"`))
	case "attachment":
		blob, _, openErr := trail.Reader().OpenBlob(r.Blobs[0].ID)
		storetest.Check(t, openErr)
		defer blob.Close()
		args, err = io.ReadAll(blob)
	}
	storetest.Check(t, err)
	return args, how
}

func TestNothingIsDroppedShortenedOrRepaired(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	cases := []struct{ args, how string }{
		{`{"order":1234567890123456789}`, ""},
		{`{"s":"\udc00\ud800"}`, ""},
		{`{"s":"\ufffd"}`, ""},
		{"{\"s\":\"\xff\"}", "base64"},
		{`{"cmd":"a<b && c>d","cmd":1}`, ""},
		{nested(jsonx.MaxDepth - 1), ""},
		{nested(jsonx.MaxDepth), "base64"},
		{nested(20 * jsonx.MaxDepth), "base64"},
		{`1,"action":"other"`, "base64"},
		{``, "base64"},
	}
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	for _, c := range cases {
		recorder.Begin(record.Action{Name: "act", Args: []byte(c.args)})
	}
	// Searching this one for secrets would only slow the test.
	off, err := redact.New(redact.Rules{Off: true})
	storetest.Check(t, err)
	cases = append(cases, struct{ args, how string }{`"` + strings.Repeat("x", objects.MaxBody) + `"`, "attachment"})
	trail.Recorder(record.Options{Redactor: off}).Begin(record.Action{Name: "act", Args: []byte(cases[len(cases)-1].args)})

	records := trail.Records()
	for i, c := range cases {
		if args, how := stored(t, trail, records[i]); string(args) != c.args || how != c.how {
			t.Errorf("%.40q came back as %.40q, stored as %q", c.args, args, how)
		}
	}
}

func TestSecretsAreInNoPartOfAnEntry(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	labels := record.Labels{SessionID: "token=CANARY", Source: strings.Repeat("s", 300), Metadata: []byte(`{"cookie":"CANARY"}`)}
	args := []byte("{\"password\":\"CANARY\",\"odd\":\"\xff\"}")
	call, _ := recorder.Begin(record.Action{Labels: labels, Name: "login --password CANARY", Args: args})
	call.End(record.Result{Outcome: shape.OK, Value: []byte(`"Bearer CANARY-1"`)})
	recorder.Unparsed(labels, []byte(`{"secret":"CANARY", oops`))

	records := trail.Expect("intent login --password [REDACTED]", "ok<0", "unparsed")
	kept, _ := stored(t, trail, records[0])
	for _, r := range records {
		kept = r.AppendJSON(kept)
		if r.SessionID != records[0].SessionID || jsonx.Member(r.Metadata, "redacted") == nil || !bytes.Contains(r.Metadata, []byte(labels.Source)) {
			t.Errorf("%s: session %q, metadata %s", r.Type, r.SessionID, r.Metadata)
		}
	}
	if bytes.Contains(kept, []byte("CANARY")) || !bytes.Contains(args, []byte("CANARY")) {
		t.Errorf("stored %s, and left the caller %s", kept, args)
	}
}

func TestGate(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{Gate: recordtest.ByName})
	for name, allowed := range map[string]bool{"ls": true, "rm": false, "pay": false} {
		if call, decision := recorder.Begin(record.Action{Name: name}); decision.Allows() != allowed || (call != nil) != allowed {
			t.Errorf("%s: %+v", name, decision)
		}
	}
	if recorder.Unparsed(record.Labels{}, []byte("?")).Allows() {
		t.Error("what the gate could not see was let through")
	}
	failing := trail.Recorder(record.Options{Gate: func(record.Composer, string, record.Action, objects.ID) (record.Decision, error) {
		return record.Decision{}, errors.New("no policy")
	}})
	if _, decision := failing.Begin(record.Action{Name: "ls"}); decision.Allows() {
		t.Error("a gate that failed let an action through")
	}
	var all []byte
	for _, r := range trail.Records() {
		all = r.AppendJSON(all)
	}
	for _, want := range []string{`"denied","result":{"reason":"no removing","decision":{"rule":1}}`, `"paused","result":{"reason":"ask first"}`, "no policy"} {
		if !bytes.Contains(all, []byte(want)) {
			t.Errorf("the trail lacks %s", want)
		}
	}
}
