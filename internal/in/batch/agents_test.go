package batch

import (
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestSessionsAndMemory(t *testing.T) {
	s := storetest.OnDisk(t)
	steps := []struct{ request, want string }{
		{`"session.start","session_id":"s","actions_per_day":5,"cooldown_seconds":3600.5`, `{"limits":{"actions_per_day":5,"cooldown_seconds":3600.5}}`},
		{`"session.act","session_id":"s","action":"pay","args":9007199254740993`, `{"action":"pay","args":9007199254740993}`},
		{`"session.confirm","intent":"sessions@1","outcome":"cancelled","result":[1]`, `{"outcome":"cancelled","result":[1]}`},
		{`"session.confirm","intent":"sessions@1"`, "refused"},
		{`"session.confirm","intent":"sessions@1","outcome":"fine"`, "invalid"},
		{`"session.act","session_id":"s","action":"pay"`, "refused"},
		{`"session.act","session_id":"other","action":"pay"`, "not_found"},
		{`"session.snapshot","session_id":"s"`, "invalid"},
		{`"session.snapshot","session_id":"s","content":null`, "null"},
		{`"session.end","session_id":"s"`, "{}"},
		{`"session.start","session_id":"t"`, "{}"},
		{`"session.act","session_id":"t","action":"login","args":{"password":"hunter2"}`, `{"action":"login","args":{"password":"[REDACTED]"}}`},
		{`"session.confirm","intent":"sessions","result":"not hunter2"`, `{"outcome":"ok","result":"not [REDACTED]"}`},
		{`"session.snapshot","session_id":"t","content":{"password":"hunter2"},"redact":false`, `{"password":"hunter2"}`},
		{`"session.snapshot","session_id":"t","content":{"ssn":"1"},"redact":{"keys":["ssn"]}`, `{"ssn":"[REDACTED]"}`},
		{`"memory.add","kind":"fact","statement":"TOKEN=hunter2"`, `{"statement":"TOKEN=[REDACTED]","confidence":null,"depends_on":[],"source_refs":[]}`},
		{`"append","content":1,"source":"https://ann:hunter2@example.com"`, "invalid"},
		{`"session.start","actions_per_day":1.5`, "invalid"},
		{`"session.start","cooldown_seconds":1e30`, "invalid"},
		{`"memory.add","kind":"fact","statement":"x","depends_on":["row-7"]`, "not_found"},
		{`"memory.add","kind":"fact","statement":"x","confidence":"high"`, "invalid"},
		{`"memory.add","kind":"hunch","statement":"x"`, "invalid"},
		{
			`"memory.add","kind":"fact","statement":"x","confidence":0,"depends_on":["row-7"],"source_refs":[{"shard":"a","entry_hash":"b"}],"allow_missing":true`,
			`{"statement":"x","confidence":0,"depends_on":["row-7"],"source_refs":[{"shard":"a","entry_hash":"b"}]}`,
		},
	}
	var requests []string
	for _, step := range steps {
		requests = append(requests, `{"op":`+step.request+`}`)
	}
	for i, r := range serve(t, s, Defaults{Shard: "other", Labels: store.Event{Source: "bot"}}, requests...) {
		got := r.Error.Code
		if got == "" {
			record := resolve(t, s, r)
			if got = string(record.Content); record.Source != "bot" || (record.Shard == "sessions") != strings.Contains(requests[i], "session.") {
				t.Errorf("%s went to %s from %s", requests[i], record.Shard, record.Source)
			}
		}
		if got != steps[i].want {
			t.Errorf("%s gave %s %s", requests[i], got, r.Error.Message)
		}
	}
}
