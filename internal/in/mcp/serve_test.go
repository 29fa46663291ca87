package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

// expect calls a tool and requires its text to hold each part.
func (c *client) expect(tool string, arguments reply, parts ...string) []byte {
	c.t.Helper()
	got := c.call(tool, arguments)
	if strings.HasPrefix(got, "error: ") != strings.HasPrefix(parts[0], "error: ") {
		c.t.Fatalf("%s %v: %s", tool, arguments, got)
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			c.t.Errorf("%s %v lacks %s: %s", tool, arguments, part, got)
		}
	}
	return []byte(got)
}

func TestServeOffersGoosesToolsAndNothingThatDestroys(t *testing.T) {
	c := connect(t, "2025-06-18", "mcp", "serve")
	var names []string
	for tool, err := range c.Tools(t.Context(), nil) {
		storetest.Check(t, err)
		names = append(names, strings.TrimPrefix(tool.Name, "dsm_"))
	}
	const want = "confirm_action end_session explain log_action recall recent remember search snapshot start_session status summary verify"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("the tools are %s", got)
	}
	for _, name := range []string{"status", "summary", "config"} {
		read, err := c.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "dsm://" + name})
		if storetest.Check(t, err); !json.Valid([]byte(read.Contents[0].Text)) {
			t.Errorf("%s is %s", name, read.Contents[0].Text)
		}
	}
	c.expect("dsm_recent", nil, "[]")
	c.expect("dsm_search", nil, "[]")
	c.expect("dsm_recall", nil, `"recent_entries":[]`)
	c.expect("dsm_end_session", nil, "no_active_session")
	c.expect("dsm_verify", nil, "error: ")
	c.hangUp()
}

func TestServeRecordsASession(t *testing.T) {
	c := connect(t, "", "mcp", "serve", "--source", "goose")
	c.expect("dsm_start_session", reply{"session_label": "refunds"}, `"status":"started"`, `"agent_id":"goose"`)
	intent := jsonx.Text(c.expect("dsm_log_action", reply{"action_name": "refund", "params": `{"order":1234567890123456789,"token":"CANARY"}`}, "logged"), "intent_id")
	c.expect("dsm_confirm_action", reply{"intent_id": intent, "result": "no: password=CANARY", "success": false}, `"success":false`, "confirmed")
	c.expect("dsm_confirm_action", reply{"intent_id": intent}, "error: ", "already has its result")
	c.expect("dsm_confirm_action", reply{"intent_id": "v1:" + strings.Repeat("0", 64)}, "error: ", "no intent")
	c.expect("dsm_log_action", reply{"action_name": ""}, "error: ")
	c.expect("dsm_log_action", reply{"action_name": "notify", "params": "plain words"}, "logged")
	c.expect("dsm_snapshot", reply{"data": `{"step":2}`}, "snapshotted")
	c.expect("dsm_end_session", nil, `"status":"ended"`)

	c.expect("dsm_recent", reply{"limit": 3}, `{\"raw\":\"plain words\"}`, `"action_name":"notify"`, `"event_type":"session_end"`)
	c.expect("dsm_recent", reply{"limit": 0}, "error: limit")
	c.expect("dsm_search", reply{"action_name": "refund"}, `[{"action_name":"refund"`, `"success":false`)
	c.expect("dsm_search", reply{"limit": 1}, `[{"action_name":"notify"`, `"success":null`)
	c.expect("dsm_summary", nil, `"entry_count":6`, `"unique_sessions":1`, `"errors":1`)
	c.expect("dsm_status", nil, `"total_entries":6`)
	c.expect("dsm_verify", reply{"shard_id": "sessions"}, `{"shard_id":"sessions"`, `"status":"OK"`)
	c.expect("dsm_verify", reply{"shard_id": "absent"}, "shard_not_found")
	c.expect("dsm_verify", reply{"shard_id": "_journal"}, `"status":"OK"`)

	fact := jsonx.Text(c.expect("dsm_remember", reply{"kind": "fact", "statement": "The gateway rejects token=CANARY", "source_refs": []string{intent}}, "remembered"), "entry_hash")
	decision := jsonx.Text(c.expect("dsm_remember", reply{"kind": "decision", "statement": "Refund by hand", "depends_on": []string{fact}}, "remembered"), "entry_hash")
	c.expect("dsm_explain", reply{"entry_hash": decision}, "agent_memory.explain.v1", "rejects token=[REDACTED]", intent)
	c.expect("dsm_explain", reply{"entry_hash": fact}, "error: ")
	c.expect("dsm_recall", reply{"query": "gateway"}, "verified_facts", "gateway rejects")

	records := c.hangUp("session_start", "intent refund", "tool_error<1", "intent notify", "snapshot", "session_end")
	if got := string(records[1].Content) + string(records[2].Content); strings.Contains(got, "CANARY") || !strings.Contains(got, "1234567890123456789") {
		t.Errorf("recorded %s", got)
	}
}

func TestServeRecordsSuccessOnlyWhenTold(t *testing.T) {
	c := connect(t, "", "mcp", "serve")
	log := func() string {
		return jsonx.Text(c.expect("dsm_log_action", reply{"action_name": "save"}, "logged"), "intent_id")
	}
	c.expect("dsm_confirm_action", reply{"intent_id": log(), "success": true}, `"success":true`, `"outcome":"ok"`)
	c.expect("dsm_confirm_action", reply{"intent_id": log(), "result": "Error: disk full"}, `"success":null`, `"outcome":"unknown"`)
	c.expect("dsm_summary", nil, `"unknown":1`, `"errors":0`)
	c.hangUp("session_start", "intent save", "ok<1", "intent save", "unknown<3", "session_end")
}

func TestServeWithholdsWhatDoesNotVerify(t *testing.T) {
	c := connect(t, "", "mcp", "serve")
	c.expect("dsm_log_action", reply{"action_name": "honest"}, "logged")
	_, _, err := c.AddKey(store.KeyGrant{Agent: "bot", Shards: []string{"sessions"}})
	storetest.Check(t, err)
	bot, err := store.Open(c.Dir(), store.Options{Agent: "bot"})
	storetest.Check(t, err)
	_, err = bot.Append("sessions", store.Event{Type: "intent", Body: objects.Body{Content: []byte(`{"action":"forged"}`)}})
	storetest.Check(t, errors.Join(err, bot.Close()))
	c.expect("dsm_recent", nil, "forged")
	_, err = c.RevokeKey(t.Context(), "bot", "stolen", "sessions~1")
	storetest.Check(t, err)
	for _, tool := range []string{"dsm_recent", "dsm_search", "dsm_recall", "dsm_summary"} {
		result, err := c.CallTool(t.Context(), &sdk.CallToolParams{Name: tool})
		storetest.Check(t, err)
		all, _ := json.Marshal(result.Content)
		if text := string(all); result.IsError || strings.Contains(text, "forged") || !strings.Contains(text, "honest") || !regexp.MustCompile(`withheld\W+1`).MatchString(text) {
			t.Errorf("%s gave %s", tool, text)
		}
	}
}

func TestServeGoesOnPastAClosedShard(t *testing.T) {
	c := connect(t, "", "mcp", "serve")
	intent := jsonx.Text(c.expect("dsm_log_action", reply{"action_name": "first"}, "logged"), "intent_id")
	_, err := seal.Drain((*repo.Repo)(c.Store), "sessions", "")
	storetest.Check(t, err)
	c.expect("dsm_log_action", reply{"action_name": "second"}, "logged")
	c.expect("dsm_confirm_action", reply{"intent_id": intent, "success": true}, "confirmed")
	storetest.Check(t, enginetest.Seal(c.Store, "sessions-2"))
	c.expect("dsm_log_action", reply{"action_name": "third"}, "logged")
	c.expect("dsm_search", nil, `"first"`, `"second"`, `"shard_id":"sessions-3"`)
	c.hangUp("session_start", "intent first", "session_end", "ok<1")
}

func TestServeDoesNotPassDamage(t *testing.T) {
	for _, shard := range []string{"sessions", "_journal"} {
		c := connect(t, "", "mcp", "serve")
		c.expect("dsm_snapshot", nil, "snapshotted")
		pack := filepath.Join(c.Dir(), "packs", shard, "open.pack")
		data, err := os.ReadFile(pack)
		storetest.Check(t, err)
		storetest.Check(t, os.WriteFile(pack, bytes.Replace(data, []byte("salt"), []byte("SALT"), 1), 0o600))
		if got := c.call("dsm_verify", nil); !strings.HasPrefix(got, "error: ") && strings.Contains(got, `"status":"OK"`) {
			t.Errorf("with %s altered: %s", shard, got)
		}
	}
}

func TestRecallKeepsToItsBudget(t *testing.T) {
	c := connect(t, "", "mcp", "serve")
	const entries = 60
	var events []store.Event
	for i := entries; i > 0; i-- {
		at := time.Now().Add(-time.Duration(i*i) * 10 * time.Minute)
		events = append(events, store.Event{Type: shape.TypeIntent, Time: at, Body: objects.Body{Content: shape.Intent{Action: "a"}.Content()}})
	}
	_, err := c.Append("sessions", events...)
	storetest.Check(t, err)
	for budget, coverage := range map[int]string{100: "partial", 500: "partial", 2000: "full", 100_000: "full"} {
		got := c.expect("dsm_recall", reply{"max_tokens": budget, "hours_back": 1000}, `"coverage":"`+coverage+`"`)
		var o overview
		storetest.Check(t, json.Unmarshal(got, &o))
		covered := len(o.Recent)
		for _, d := range append(append(o.Hourly, o.Daily...), o.Weekly...) {
			covered += d.Entries
		}
		if len(got) > budget*text.BytesPerToken || o.Tokens > budget || (covered == entries) != (coverage == "full") {
			t.Errorf("budget %d: %d bytes, said to be %d tokens, cover %d entries", budget, len(got), o.Tokens, covered)
		}
	}
}

func TestServeOutlastsABadLineAndAnswersAllItWasSent(t *testing.T) {
	trail := recordtest.New(t)
	input := `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}` + "\r\n\nnot JSON\n" +
		`{"id":1,"method":"ping"}` + "\n" + callLine("2", "dsm_snapshot", `"arguments":{}`)
	var output bytes.Buffer
	storetest.Check(t, Serve(t.Context(), trail.Store, strings.NewReader(input), &output, ServeOptions{Shard: recordtest.Shard}))
	for _, want := range []string{`"id":0,"result"`, `"id":null,"error"`, `"id":1,"error"`, "snapshotted"} {
		if !strings.Contains(output.String(), want) {
			t.Errorf("no %s in %s", want, &output)
		}
	}
	trail.Expect("unparsed", "unparsed", "session_start", "snapshot", "session_end")
}
