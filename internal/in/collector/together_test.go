package collector_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/collectortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// cli returns a function that runs the real dsm, which must succeed. Call it before the trail is made.
func cli(t *testing.T) func(args ...string) string {
	binary := testenv.Binary(t)
	return func(args ...string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("dsm %q: %v\n%s%s", args, err, out, &stderr)
		}
		return strings.TrimSpace(string(out))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func TestTheCommandsWorkBesideIt(t *testing.T) {
	dsm, r := cli(t), start(t, collector.Options{})
	private := `{"shard":"sessions","content":"Mrs Example","idempotency_key":"private"}`
	erased, kept := r.must(r.Token, "%s", private), r.must(r.Token, "%s", keyed(1))
	r.trace(r.Token, span(1, `"Mrs Example"`))
	retry := func() {
		t.Helper()
		if r.must(r.Token, "%s", private) != erased || r.must(r.Token, "%s", keyed(1)) != kept || r.trace(r.Token, span(1, `"Mrs Example"`)).Status != http.StatusOK {
			t.Fatal("a retry was answered otherwise")
		}
	}
	for i, command := range [][]string{
		{"append", "sessions", "by hand"}, {"erase", erased, "sessions@2", "sessions@3", "--reason", "asked"}, {"gc"}, {"checkpoint"},
		{"key", "rotate", collectortest.Agent}, {"seal", "--shard", "sessions"}, {"fsck"},
	} {
		dsm(command...)
		retry()
		r.must(r.Token, "%s", keyed(100+i))
	}
	r.Restart()
	retry()
	if first, second := len(r.Records()), len(r.entries("sessions-2")); first != 10 || second != 2 {
		t.Errorf("the shards have %d and %d entries", first, second)
	}
	mirror := filepath.Join(t.TempDir(), "mirror")
	dsm("clone", r.Dir(), mirror, "--key", dsm("key", "show"))
	if found := dsm("log", "--grep", "Mrs", "--json", "--data-dir", mirror); found != "" {
		t.Errorf("a retry brought back %s", found)
	}

	// With its key revoked the agent's token writes nothing, and others go on.
	other := r.AddToken("other", "sessions", "closed")
	dsm("key", "revoke", collectortest.Agent)
	for _, request := range []string{hello, `{"op":"session.start"}`} {
		if got := r.Batch(r.Token, request); got.Status != http.StatusServiceUnavailable {
			t.Error(got)
		}
	}
	if got := r.Do("GET", "/healthz", "", nil); got.Status != http.StatusOK {
		t.Errorf("one agent's trouble makes the server unhealthy: %v", got)
	}
	r.must(other, hello)
	r.must(other, `{"shard":"closed","content":1}`)
	dsm("seal", "--shard", "closed")
	r.fails("refused", other, `{"shard":"closed","content":2}`)
	r.fails("refused", other, `{"op":"session.start","shard":"closed"}`)
	dsm("verify")
}

func TestAPowerCutLosesNoKey(t *testing.T) {
	r := start(t, collector.Options{})
	r.must(r.Token, "%s", keyed(1))
	r.Stop()
	synced := map[string][]byte{"idempotency": nil, "idempotency-synced": nil}
	for name := range synced {
		synced[name], _ = os.ReadFile(filepath.Join(r.Dir(), "unshared", name))
	}
	r.Restart()
	r.send(r.Token, keyed(2), keyed(3))
	r.Stop()
	for name, data := range synced {
		storetest.Check(t, os.WriteFile(filepath.Join(r.Dir(), "unshared", name), data, 0o600))
	}
	r.Restart()
	r.send(r.Token, keyed(1), keyed(2), keyed(3))
	r.expect("bot event", "bot event", "bot event")
}

func TestAKeyCountsOnlyWhileTheTrailHasItsEntry(t *testing.T) {
	dsm, r := cli(t), start(t, collector.WithWindow(collector.Options{}, 8))
	r.send(r.Token, keyed(1), keyed(2))
	dsm("update-ref", "sessions", "sessions@0", "--allow-truncation", "--reason", "test")
	r.must(r.Token, hello) // takes the place of the second
	r.send(r.Token, keyed(1), keyed(2))
	if records := r.Records(); len(records) != 3 || string(records[2].Content) != `"event 2"` {
		t.Fatalf("the trail has %d entries", len(records))
	}
	for key := range 8 {
		r.must(r.Token, "%s", keyed(10+key))
	}
	if r.send(r.Token, keyed(10), keyed(1)); len(r.Records()) != 12 {
		t.Fatalf("a window of 8 keys left %d entries", len(r.Records()))
	}
}

func TestAPolicyBindsATokenAndARetryGetsTheSameAnswer(t *testing.T) {
	dsm, r := cli(t), start(t, collector.Options{})
	policy := filepath.Join(t.TempDir(), "policy.json")
	storetest.Check(t, os.WriteFile(policy, []byte(`{"agents":["*"],"forbidden_actions":["drop"]}`), 0o600))
	dsm("policy", "set", policy)
	r.must(r.Token, `{"op":"session.start","session_id":"s"}`)
	r.must(r.Token, `{"op":"session.start","session_id":"short","actions_per_day":1}`)
	r.must(r.Token, `{"op":"session.act","session_id":"short","action":"ls"}`)
	for range 2 {
		r.must(r.Token, `{"op":"capture.intent","action":"ls","idempotency_key":"a"}`)
		r.fails("denied", r.Token, `{"op":"capture.intent","action":"drop","idempotency_key":"b"}`)
		r.fails("denied", r.Token, `{"op":"session.act","session_id":"s","action":"drop","idempotency_key":"c"}`)
		if got := r.send(r.Token, `{"op":"session.act","session_id":"short","action":"ls","idempotency_key":"d"}`)[0]; got.ID != "" {
			t.Fatal("an action past its session's limit may run")
		}
	}
	r.expect("bot session_start", "bot session_start", "bot intent", "bot intent", "bot intent", "bot result", "bot intent", "bot result", "bot intent", "bot result")
	dsm("policy", "verify")
}

func TestItAnchorsAndMirrorsWithNoAdminKey(t *testing.T) {
	dsm := cli(t)
	authority, roots := anchortest.StartAuthority(t)
	witness, mirror := anchortest.StartWitness(t, "example.com/witness"), filepath.Join(t.TempDir(), "mirror")
	policy, err := anchor.ParsePolicy([]byte(witness.Line() + "quorum " + witness.Name + "\n"))
	storetest.Check(t, err)
	r := start(t, collector.Options{})
	root := dsm("key", "show")
	dsm("key", "add", "--agent", "notary", "--role", "anchor")
	storetest.Check(t, os.Remove(filepath.Join(os.Getenv("DSM_KEY_DIR"), root+".pem")))
	r.Options.Schedule = collector.Schedule{
		Every: 50 * time.Millisecond, Witnesses: policy, Timestamp: anchor.TimestampOptions{URL: authority.URL, Roots: roots}, Push: []string{mirror},
	}
	r.Restart()
	task := func(metric, name string) float64 { return r.metric(fmt.Sprintf("task_%s{task=%q}", metric, name)) }

	// The witness does not know the key yet. That shows, and stops nothing else.
	eventually(t, "the push has worked", func() bool { return task("last_success_timestamp_seconds", "push") > 0 })
	if r.must(r.Token, hello); task("failures_total", "witness") == 0 || task("failures_total", "timestamp") > 0 || !strings.Contains(r.Log(), `"task":"witness"`) {
		t.Fatal(r.Log())
	}
	witness.Register(dsm("anchor", "key"))
	eventually(t, "the witness has cosigned", func() bool { return task("last_success_timestamp_seconds", "witness") > 0 })
	last := r.must(r.Token, hello)
	r.Stop() // which covers that entry too

	witnesses := filepath.Join(t.TempDir(), "witnesses.policy")
	storetest.Check(t, os.WriteFile(witnesses, []byte(witness.Line()+"quorum "+witness.Name+"\n"), 0o600))
	if verdict := dsm("verify", "--data-dir", mirror, "--key", root, "--policy", witnesses, "--json"); !strings.Contains(verdict, last) || strings.Contains(verdict, "not_witnessed") {
		t.Error(verdict)
	}
}

func TestPrometheusParsesTheMetrics(t *testing.T) {
	python := testenv.Tool(t, "prometheus/bin/python")
	r := start(t, collector.Options{Schedule: collector.Schedule{Every: time.Hour}})
	r.send(r.Token, keyed(1), keyed(1), "{")
	check := exec.CommandContext(t.Context(), python, "-c", `import sys, prometheus_client.parser as parser
for family in parser.text_string_to_metric_families(sys.stdin.read()):
    assert family.type != "unknown" and family.documentation and family.samples, family
    for sample in family.samples:
        print(sample.name, *sample.labels.values(), sample.value)`)
	check.Stdin = strings.NewReader(r.Do("GET", "/metrics", "", nil).Body)
	out, err := check.CombinedOutput()
	for _, sample := range []string{"requests_total batch 200", "events_total", "duplicates_total", "failed_lines_total", "commit_duration_seconds_bucket +Inf"} {
		if err != nil || !strings.Contains(string(out), "dsm_"+sample+" 1") {
			t.Fatalf("%s is not 1 (%v):\n%s", sample, err, out)
		}
	}
}
