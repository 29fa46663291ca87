package collector_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/collectortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type reply struct {
	ID      string `json:"id"`
	Session string `json:"session_id"`
	Error   struct{ Code, Message, Hint string }
}

func repliesIn(t *testing.T, body string) (replies []reply) {
	t.Helper()
	for line := range strings.Lines(body) {
		replies = append(replies, reply{})
		storetest.Check(t, json.Unmarshal([]byte(line), &replies[len(replies)-1]))
	}
	return replies
}

type rig struct {
	*collectortest.Collector
	t *testing.T
}

func start(t *testing.T, options collector.Options) rig {
	return rig{collectortest.StartWith(t, options), t}
}

// send requires a 200 with a reply for each line.
func (r rig) send(token string, lines ...string) []reply {
	r.t.Helper()
	got := r.Batch(token, lines...)
	replies := repliesIn(r.t, got.Body)
	if got.Status != http.StatusOK || len(replies) != len(lines) {
		r.t.Fatalf("%d %s\n%s", got.Status, got.Body, r.Log())
	}
	return replies
}

// must returns the ID of a request that has to succeed.
func (r rig) must(token, format string, args ...any) string {
	r.t.Helper()
	got := r.send(token, fmt.Sprintf(format, args...))[0]
	if got.ID == "" {
		r.t.Fatalf("%s: %+v", format, got.Error)
	}
	return got.ID
}

// fails requires an error of a code.
func (r rig) fails(code, token, format string, args ...any) reply {
	r.t.Helper()
	got := r.send(token, fmt.Sprintf(format, args...))[0]
	if got.Error.Code != code || got.ID != "" {
		r.t.Fatalf("%s: got %+v, want %s", fmt.Sprintf(format, args...), got, code)
	}
	return got
}

// agents returns the agent of each key.
func (r rig) agents() map[string]string {
	list, err := r.Reader().Keys()
	storetest.Check(r.t, err)
	agents := map[string]string{}
	for _, key := range list {
		agents[key.Public.String()] = key.Agent
	}
	return agents
}

// story has a line for each entry of the sessions: its signer and its type.
func (r rig) story() (lines []string) {
	agents := r.agents()
	for _, e := range r.Records() {
		lines = append(lines, agents[e.Key]+" "+e.Type)
	}
	return lines
}

func (r rig) expect(want ...string) {
	r.t.Helper()
	if got := r.story(); !slices.Equal(got, want) {
		r.t.Fatalf("the trail is %q, want %q", got, want)
	}
}

func (r rig) entries(shard string) []*objects.Record {
	return storetest.Collect(r.t, r.Store.Log(shard, chain.Query{}))
}

// metric returns the value of a sample.
func (r rig) metric(name string) (value float64) {
	r.t.Helper()
	for line := range strings.Lines(r.Do("GET", "/metrics", "", nil).Body) {
		if text, found := strings.CutPrefix(line, "dsm_"+name+" "); found {
			_, err := fmt.Sscan(text, &value)
			storetest.Check(r.t, err)
			return value
		}
	}
	r.t.Fatalf("there is no metric %s", name)
	return 0
}

const hello = `{"shard":"sessions","content":"hello"}`

func keyed(key any) string {
	return fmt.Sprintf(`{"shard":"sessions","content":"event %v","idempotency_key":"%[1]v"}`, key)
}

func span(id int, args string) string {
	return fmt.Sprintf(`{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"%032x","spanId":"%016[1]x","startTimeUnixNano":"1","endTimeUnixNano":"2","attributes":[
		{"key":"gen_ai.operation.name","value":{"stringValue":"execute_tool"}},{"key":"gen_ai.tool.name","value":{"stringValue":"refund"}},
		{"key":"gen_ai.tool.call.arguments","value":{"stringValue":%q}}]}]}]}]}`, id, args)
}

func (r rig) trace(token, body string, headers ...string) collectortest.Reply {
	return r.Do("POST", "/v1/traces", token, strings.NewReader(body), append(headers, "Content-Type", "application/json")...)
}

func TestSpansAreRedactedByTheOperatorsRules(t *testing.T) {
	redactor, err := redact.New(redact.Rules{Keys: []string{"iban"}, Patterns: []string{`C-\d{6}`}})
	storetest.Check(t, err)
	r := start(t, collector.Options{Redactor: redactor})
	if got := r.trace(r.Token, span(1, `{"iban":"XX12 3456","note":"order 7 of C-123456"}`)); got.Status != 200 {
		t.Fatal(got)
	}
	stored := string(r.Records()[0].RawBody)
	if strings.Contains(stored, "3456") || !strings.Contains(stored, "order 7 of") {
		t.Errorf("the intent is %s", stored)
	}
}

func TestEachAgentSignsItsOwnEntries(t *testing.T) {
	r := start(t, collector.Options{})
	const agents, clients, each = 4, 4, 25
	var work sync.WaitGroup
	for a := range agents {
		token := r.AddToken(fmt.Sprint("agent-", a))
		for range clients {
			work.Go(func() {
				for range each {
					r.must(token, `{"shard":"sessions","content":1,"source":"agent-%d"}`, a)
				}
			})
		}
	}
	work.Wait()
	records, signers := r.Records(), r.agents()
	for _, e := range records {
		if signers[e.Key] != e.Source {
			t.Fatalf("entry %d of %s is signed as %s", e.Seq, e.Source, signers[e.Key])
		}
	}
	if len(records) != agents*clients*each || r.metric("events_total") != float64(len(records)) {
		t.Fatalf("%d entries, and the metrics say %v", len(records), r.metric("events_total"))
	}
}

func TestEveryWritingRequestIsStoredOnce(t *testing.T) {
	r := start(t, collector.Options{})
	token := r.AddToken("clerk", "sessions", "agent_memory")
	all := func() (ids []string) {
		must := func(format string, args ...any) string {
			ids = append(ids, r.must(token, `{"idempotency_key":"k%d",`+format+`}`, append([]any{len(ids)}, args...)...))
			return ids[len(ids)-1]
		}
		session := r.send(token, `{"op":"session.start","idempotency_key":"start"}`)[0].Session
		intent := must(`"op":"session.act","session_id":%q,"action":"refund"`, session)
		must(`"op":"session.confirm","intent":%q`, intent)
		must(`"op":"session.snapshot","session_id":%q,"content":{}`, session)
		must(`"op":"session.end","session_id":%q`, session)
		intent = must(`"op":"capture.intent","action":"ls"`)
		must(`"op":"capture.event","type":"progress","links":[%q]`, intent)
		must(`"op":"capture.result","intent":%q`, intent)
		must(`"shard":"sessions","content":1,"metadata":{"idempotency":"mine"},"links":[%q]`, intent)
		fact := must(`"op":"memory.add","kind":"fact","statement":"It rains.","source_refs":[{"shard":"sessions","entry_hash":%q}]`, intent)
		must(`"op":"memory.add","kind":"decision","statement":"Stay in.","depends_on":[%q]`, fact)
		if got := r.trace(token, span(1, "{}")); got.Status != http.StatusOK {
			t.Fatal(got)
		}
		return append(ids, session)
	}
	first := all()
	for _, between := range []func(){func() {}, r.Restart, func() {
		r.Stop()
		storetest.Check(t, os.Remove(filepath.Join(r.Dir(), "unshared", "idempotency")))
		r.Restart()
	}} {
		if between(); !slices.Equal(all(), first) {
			t.Fatal("a request that came again was answered with another ID")
		}
	}
	r.expect("clerk session_start", "clerk intent", "clerk result", "clerk snapshot", "clerk session_end",
		"clerk intent", "clerk progress", "clerk result", "clerk event", "clerk intent", "clerk result")
	if len(r.entries("agent_memory")) != 2 {
		t.Fatal("a memory record is there twice")
	}
}

func TestAKeyBelongsToOneAgentAndShard(t *testing.T) {
	r := start(t, collector.Options{})
	other := r.AddToken("other", "*")
	twice := r.send(r.Token, keyed(1), keyed(2), keyed(1))
	if twice[0].ID == "" || twice[0] != twice[2] || r.must(r.AddToken(collectortest.Agent), "%s", keyed(1)) != twice[0].ID {
		t.Fatalf("one agent's key gave two entries: %v", twice)
	}
	// Another agent can neither take a key in advance nor copy its tag.
	r.must(other, "%s", keyed(3))
	r.must(other, `{"shard":"elsewhere","content":1,"idempotency_key":"3"}`)
	r.must(r.Token, "%s", keyed(3))
	tagged := r.Records()[0].Metadata
	r.must(other, `{"shard":"sessions","content":1,"metadata":%s}`, tagged)
	r.expect("bot event", "bot event", "other event", "bot event", "other event")
	if copied := string(r.Records()[4].Metadata); copied != strings.Replace(string(tagged), "idempotency", "sent_idempotency", 1) {
		t.Fatalf("the copied tag is stored as %s", copied)
	}
}

func TestConcurrentRetriesAddNothing(t *testing.T) {
	r := start(t, collector.Options{})
	const keys = 40
	var work sync.WaitGroup
	var ids [8][keys]string
	for client := range ids {
		work.Go(func() {
			for key := range keys {
				ids[client][key] = r.must(r.Token, "%s", keyed(key))
			}
		})
	}
	work.Wait()
	if n := len(r.Records()); n != keys || slices.ContainsFunc(ids[:], func(got [keys]string) bool { return got != ids[0] }) {
		t.Fatalf("%d entries, with the IDs %v", n, ids)
	}
}

func TestATokenLearnsNothingOfOthersAndCannotAnswerForThem(t *testing.T) {
	r := start(t, collector.Options{})
	spy := r.AddToken("spy", "sessions", "agent_memory")
	r.must(r.Token, `{"op":"session.start","session_id":"theirs","actions_per_day":1}`)
	intent := r.must(r.Token, `{"op":"session.act","session_id":"theirs","action":"pay"}`)
	event, absent := r.must(r.Token, hello), objects.Sum(nil).String()
	for _, request := range []string{
		`{"op":"capture.result","intent":"ID"}`, `{"op":"session.confirm","intent":"ID"}`,
		`{"op":"capture.event","type":"result","links":["ID"]}`, `{"shard":"sessions","type":"result","content":{},"links":["ID"]}`,
		`{"op":"memory.add","kind":"fact","statement":"x","source_refs":[{"shard":"sessions","entry_hash":"ID"}],"allow_missing":true}`,
		`{"op":"memory.add","kind":"fact","statement":"x","supersedes":["ID"]}`,
	} {
		var answers []string
		for _, id := range []string{intent, event, absent} {
			got := r.fails("not_found", spy, "%s", strings.Replace(request, "ID", id, 1))
			answers = append(answers, strings.ReplaceAll(fmt.Sprint(got.Error), id, "ID"))
		}
		if len(slices.Compact(answers)) != 1 {
			t.Errorf("%s tells entries apart: %q", request, answers)
		}
	}
	for _, rev := range []string{"sessions@1", "sessions", intent[3:11]} {
		r.fails("invalid", spy, `{"op":"session.confirm","intent":%q}`, rev)
		r.fails("not_found", spy, `{"op":"memory.add","kind":"fact","statement":"x","source_refs":[{"entry_hash":%q}]}`, rev)
	}
	r.fails("refused", spy, `{"op":"show","rev":"sessions"}`)
	r.fails("invalid", spy, `{"op":"capture.result","intent":"spooled:1:0000000000000000"}`)
	r.fails("not_found", spy, `{"op":"session.end","session_id":"theirs"}`)
	r.expect("bot session_start", "bot intent", "bot event")

	// A session of the same name is the spy's own, and ends nobody else's.
	r.must(spy, `{"op":"session.start","session_id":"theirs"}`)
	r.must(spy, `{"op":"session.end","session_id":"theirs"}`)
	r.must(r.Token, `{"op":"session.snapshot","session_id":"theirs","content":1}`)
	r.Restart()
	r.must(r.Token, `{"op":"session.snapshot","session_id":"theirs","content":2}`)
	r.must(r.Token, `{"op":"capture.result","intent":%q,"session_id":"theirs"}`, intent)
}

func TestATokenKeepsToItsShards(t *testing.T) {
	r := start(t, collector.Options{})
	wide := r.AddToken("wide", "*")
	for token, shards := range map[string][]string{r.Token: {"billing", "Sessions", "sessions-2"}, wide: {"_journal", "_govern", "_decisions-wide", "_lane-wide"}} {
		for _, shard := range shards {
			for _, request := range []string{`"content":1`, `"op":"capture.intent","action":"x"`, `"op":"session.start"`, `"op":"memory.add","kind":"fact","statement":"x"`} {
				r.fails("refused", token, `{"shard":%q,%s}`, shard, request)
			}
			if got := r.trace(token, span(1, "{}"), "Dsm-Shard", shard); got.Status != http.StatusForbidden {
				t.Errorf("OTLP to %s: %v", shard, got)
			}
		}
	}
	r.must(wide, hello)
	for _, shard := range []string{"../x", "SESSIONS", "con"} {
		r.fails("invalid", wide, `{"shard":%q,"content":1}`, shard)
	}
	r.fails("refused", r.Token, `{"op":"memory.add","kind":"fact","statement":"x"}`)
	if got := r.trace(wide, span(1, "{}"), "Dsm-Shard", "spans"); got.Status != http.StatusOK || len(r.entries("spans")) != 2 {
		t.Error(got)
	}
	for _, shard := range []string{"_govern", "_*", "a/b"} {
		if _, err := collector.AddToken(t.Context(), r.Store, "greedy", []string{shard}); err == nil {
			t.Errorf("a token was given %s", shard)
		}
	}
}

func TestATokenNamesNoFile(t *testing.T) {
	r := start(t, collector.Options{})
	t.Chdir(t.TempDir())
	const value = "kq7Zr2mXw9Lp4Tb8"
	storetest.Check(t, os.WriteFile(".env", []byte("PASSWORD="+value+"\n"), 0o600))
	path, _ := filepath.Abs(".env")
	r.fails("refused", r.Token, `{"shard":"sessions","attach":[%q]}`, path)
	r.fails("refused", r.Token, `{"op":"session.start","attach":[%q]}`, path)
	// Had the file been read, its value would be redacted.
	args := fmt.Sprintf(`{"command":"grep %s %s"}`, value, path)
	r.must(r.Token, `{"op":"session.start","session_id":"s"}`)
	r.must(r.Token, `{"op":"session.act","session_id":"s","action":"Bash","args":%s}`, args)
	r.must(r.Token, `{"op":"capture.intent","action":"Bash","args":%s}`, args)
	r.trace(r.Token, span(1, args))
	for _, e := range r.Records()[1:4] {
		if !strings.Contains(string(e.Content), value) {
			t.Errorf("entry %d is %s", e.Seq, e.Content)
		}
	}
}

func TestSecretsAndTokensStayOutOfTheTrailAndTheLog(t *testing.T) {
	r := start(t, collector.Options{})
	other := r.AddToken("other")
	intent := r.must(r.Token, `{"op":"capture.intent","action":"login","args":{"password":"hunter2-x9","note":"see %s"}}`, other)
	r.must(r.Token, `{"op":"capture.result","intent":%q,"result":"it was hunter2-x9"}`, intent)
	r.must(r.Token, `{"shard":"sessions","content":"env: %s","idempotency_key":%[1]q}`, r.Token)
	r.must(r.Token, `{"op":"capture.event","type":"note","content":%q,"session_id":%[1]q,"redact":false}`, r.Token)
	r.fails("invalid", r.Token, `{"shard":"sessions","content":1,"source":%q}`, r.Token)
	r.trace(r.Token, span(1, r.Token))
	r.Do("POST", "/v1/batch?token="+r.Token, r.Token+"x", nil)
	r.trace(r.Token, r.Token, "Dsm-Shard", r.Token)
	seen := r.Log()
	for _, e := range r.Records() {
		seen += string(e.AppendJSON(nil))
	}
	storetest.Check(t, filepath.WalkDir(os.Getenv("HOME"), func(path string, _ os.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		seen += path + string(data)
		return err
	}))
	for _, secret := range []string{"hunter2", r.Token[4:], other[4:]} {
		if strings.Contains(seen, secret) {
			t.Errorf("%s is stored or logged", secret)
		}
	}
	if len(r.Records()) != 6 || !strings.Contains(r.Log(), `"status":401`) {
		t.Errorf("%q\n%s", r.story(), r.Log())
	}
}

func TestAddingAndRevokingHoldAtOnce(t *testing.T) {
	r := start(t, collector.Options{})
	tokens, err := collector.TokensOf(r.Store)
	storetest.Check(t, err)
	for _, token := range []string{"", "dsm_wrong", r.Token[:len(r.Token)-1], strings.ToLower(r.Token)} {
		for _, got := range []collectortest.Reply{r.Batch(token, hello), r.trace(token, span(1, "{}"))} {
			if got.Status != http.StatusUnauthorized || got.Header.Get("WWW-Authenticate") == "" {
				t.Errorf("with the token %q: %v", token, got)
			}
		}
	}
	r.must(r.Token, hello)
	old, err := tokens.List()
	storetest.Check(t, err)
	second := r.AddToken(collectortest.Agent)
	_, err = tokens.Revoke(old[0].ID)
	storetest.Check(t, err)
	if r.must(second, hello); r.Batch(r.Token, hello).Status != http.StatusUnauthorized {
		t.Error("a revoked token was taken")
	}

	// So it does for a request that is on its way.
	slow := r.hold(second, len(hello))
	_, err = tokens.Revoke(collectortest.Agent)
	storetest.Check(t, err)
	if status := slow.finish(hello); status != http.StatusUnauthorized {
		t.Errorf("got %d", status)
	}
	r.expect("bot event", "bot event")
}

func TestOpenTakesNothingFromABrowser(t *testing.T) {
	r := start(t, collector.Options{Open: true})
	for _, headers := range [][]string{{"Origin", "https://example.com"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "rebound.example.com"}} {
		if got := r.Do("POST", "/v1/batch", "", strings.NewReader(hello), headers...); got.Status != http.StatusForbidden {
			t.Errorf("with %q: %v", headers, got)
		}
	}
	if got := r.Batch("dsm_wrong", hello); got.Status != http.StatusUnauthorized {
		t.Error(got)
	}
	r.must("", hello)
	r.must("", `{"shard":"any","content":1}`)
	r.fails("refused", "", `{"shard":"_govern","content":1}`)
	r.must(r.Token, hello)
	r.expect("anonymous event", "bot event")
}
