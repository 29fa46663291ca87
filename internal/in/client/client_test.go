package client_test

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/collectortest"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// secret has a shape that the redactor knows.
var secret = "ghp_" + strings.Repeat("aB3x", 9)

// rig is a collector behind a line that can fail.
type rig struct {
	*collectortest.Collector
	t    *testing.T
	line *httptest.Server

	mu sync.Mutex
	// trouble, if set, deals with a request in the line's place.
	trouble func(w http.ResponseWriter, r *http.Request, onward http.Handler)
	sent    bytes.Buffer
}

func newRig(t *testing.T, options collector.Options) *rig {
	r := &rig{Collector: collectortest.StartWith(t, options), t: t}
	target, err := url.Parse(r.URL)
	storetest.Check(t, err)
	onward := httputil.NewSingleHostReverseProxy(target)
	onward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	r.line = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		r.mu.Lock()
		r.sent.Write(body)
		trouble := r.trouble
		if r.mu.Unlock(); trouble == nil {
			onward.ServeHTTP(w, request)
		} else {
			trouble(w, request, onward)
		}
	}))
	t.Cleanup(r.line.Close)
	return r
}

func (r *rig) set(trouble func(http.ResponseWriter, *http.Request, http.Handler)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trouble = trouble
}

func away(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusGone) }

func losesReplies(w http.ResponseWriter, r *http.Request, onward http.Handler) {
	if r.ContentLength == 0 {
		onward.ServeHTTP(w, r)
		return
	}
	onward.ServeHTTP(httptest.NewRecorder(), r)
	w.WriteHeader(http.StatusGone)
}

func connect(t *testing.T, settings client.Settings, token string) *client.Client {
	t.Setenv(client.TokenVariable, token)
	c, err := client.New(settings)
	storetest.Check(t, err)
	return c
}

func (r *rig) client(token string) *client.Client {
	return connect(r.t, client.Settings{Server: r.line.URL}, token)
}

func sender(c *client.Client, options record.Options) *record.Recorder {
	options.Collector, options.Shard = c, recordtest.Shard
	return record.NewRecorder(options)
}

func flush(t *testing.T, c *client.Client) {
	t.Helper()
	storetest.Check(t, c.Flush(t.Context(), record.FlushOptions{Wait: time.Minute}))
}

var labels = record.Labels{SessionID: "s", Source: "test"}

func action(name string) record.Action {
	return record.Action{Labels: labels, Name: name, Args: []byte(`{"with":"` + secret + `"}`)}
}

var ok = record.Result{Outcome: shape.OK, Value: []byte(`"done"`)}

func run(r *record.Recorder, name string) {
	if call, _ := r.Begin(action(name)); call != nil {
		call.End(ok)
	}
}

// session does all that a hook and a wrapper do, with duplicates. between comes before each step.
func session(r *record.Recorder, between func()) {
	past := time.Now().Add(-time.Hour)
	keyed := func(name string) record.Action { a := action(name); a.Key = name; return a }
	told := []record.Told{{Labels: labels, Type: shape.TypeModelCall, Key: "m", At: past, Call: shape.ModelCall{Model: "m", Text: secret, Usage: shape.Usage{InputTokens: new(int64(7))}}}}
	missed := []record.Answered{{Action: keyed("missed"), Result: ok, Since: past, Ended: past.Add(time.Second)}}
	var call *record.Call
	for _, step := range []func(){
		func() { _ = r.Once(shape.TypeError, labels, "turn", []byte(`{"message":"no"}`)) },
		func() { _ = r.Once(shape.TypeError, labels, "turn", []byte(`{"message":"no"}`)) },
		func() { r.Begin(keyed("edit")) },
		func() { r.Begin(keyed("edit")) },
		func() { call, _ = r.Begin(action("wrapped")) },
		func() { _ = r.Answer(keyed("edit"), ok) },
		func() { _ = r.Answer(keyed("edit"), ok) },
		func() {
			_ = r.Changed(keyed("edit"), []record.Change{{FileChange: shape.FileChange{Path: "a"}, Whole: true, Old: []byte("a\n"), New: []byte(secret + "\n")}})
		},
		func() { _ = call.Note("input", []byte(`1`)) },
		func() {
			result, out := record.Result{Outcome: shape.OK, Value: []byte(`{}`)}, call.NewStream("stdout")
			defer out.Close()
			_, _ = fmt.Fprintln(out, "\xff", secret)
			out.End(&result)
			call.End(result)
		},
		func() { _ = r.Settle(missed) },
		func() { _ = r.Settle(missed) },
		func() { _ = r.Tell(told) },
		func() { _ = r.Tell(told) },
		func() { r.Begin(keyed("left")) },
		func() { _ = r.CloseOpen(labels, record.Result{Outcome: shape.Unknown}) },
	} {
		between()
		step()
	}
}

var sessionSteps = []string{"error", "intent edit", "intent wrapped", "ok<1", "file_change<1", "input<2", "ok<2", "intent missed", "ok<7", "model_call", "intent left", "unknown<10"}

func TestTheTrailIsALocalRecordersThroughAnyTrouble(t *testing.T) {
	here := recordtest.New(t)
	session(here.Recorder(record.Options{}), func() {})
	want := here.Expect(sessionSteps...)
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t, collector.Options{}), rand.New(rand.NewPCG(seed, 0))
			c := r.client(r.Token)
			session(sender(c, record.Options{}), func() {
				if r.set(nil); seed > 0 {
					r.set([]func(http.ResponseWriter, *http.Request, http.Handler){nil, away, losesReplies, losesReplies}[random.IntN(4)])
				}
			})
			r.set(nil)
			flush(t, c)
			for i, got := range r.Expect(sessionSteps...) {
				if !bytes.Equal(got.Content, want[i].Content) || fmt.Sprint(got.Blobs) != fmt.Sprint(want[i].Blobs) || stable(got) != stable(want[i]) {
					t.Errorf("entry %d is\n     %s\nwant %s", i, got.AppendJSON(nil), want[i].AppendJSON(nil))
				}
			}
			if strings.Contains(r.sent.String(), secret) {
				t.Error("a secret was sent, and no policy needed it")
			}
		})
	}
}

// stable is an entry's labels and metadata, less what depends on when and how it came.
func stable(r *objects.Record) string {
	text := r.SessionID + " " + r.Source
	_ = jsonx.Members(r.Metadata, func(name, value []byte) {
		if name := string(name); name != "idempotency" && name != "late" && name != shape.AskedMember {
			text += " " + name + ":" + string(value)
		}
	})
	return text
}

func TestASilentCollectorLosesNothing(t *testing.T) {
	r := newRig(t, collector.Options{})
	c := r.client(r.Token)
	r.set(func(_ http.ResponseWriter, request *http.Request, _ http.Handler) { <-request.Context().Done() })
	var warnings []error
	recorder := sender(c, record.Options{Store: store.Options{LockTimeout: time.Second}, Warn: func(err error) { warnings = append(warnings, err) }})
	run(recorder, "ls")
	if len(warnings) != 2 || !errors.Is(warnings[0], record.ErrSilent) {
		t.Errorf("the warnings are %v", warnings)
	}
	start := time.Now()
	if run(sender(c, record.Options{Store: store.Options{LockTimeout: time.Minute}}), "pwd"); time.Since(start) >= time.Minute {
		t.Error("a second action waited in full")
	}
	r.set(nil)
	flush(t, c)
	r.Expect("intent ls", "ok<0", "intent pwd", "ok<2")
}

func TestASlowCollectorStillDecides(t *testing.T) {
	r := newRig(t, collector.Options{})
	policy, err := govern.ParsePolicy([]byte(`{"agents":["*"],"forbidden_actions":["rm"]}`))
	storetest.Check(t, err)
	_, err = govern.SetPolicy(t.Context(), r.Store, "", policy)
	storetest.Check(t, err)
	r.set(func(w http.ResponseWriter, request *http.Request, onward http.Handler) {
		time.Sleep(time.Second) // longer than an event waits
		onward.ServeHTTP(w, request)
	})
	recorder := sender(r.client(r.Token), record.Options{Store: store.Options{LockTimeout: time.Minute}})
	_ = recorder.Event("start", labels, nil)
	if call, decision := recorder.Begin(action("rm")); call != nil || !strings.Contains(decision.Reason, "action_forbidden") {
		t.Errorf("the decision is %+v", decision)
	}
}

func TestStrictStopsAndSaysSoOnce(t *testing.T) {
	r := newRig(t, collector.Options{})
	c := r.client(r.Token)
	r.set(losesReplies)
	if call, decision := sender(c, record.Options{Strict: true}).Begin(action("ls")); call != nil || !strings.Contains(decision.Reason, "cannot be recorded") {
		t.Errorf("the decision is %+v", decision)
	}
	r.set(nil)
	flush(t, c)
	r.Expect("intent ls", "denied<0")
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestWhatIsNeverTakenBlocksNothing(t *testing.T) {
	r := newRig(t, collector.Options{MaxBytes: 256 << 10})
	c := connect(t, client.Settings{Server: r.URL}, r.Token)
	r.Stop()
	recorder := sender(c, record.Options{})
	_ = recorder.Event("huge", labels, fmt.Appendf(nil, `"%x"`, noise(1<<20)))
	call, _ := recorder.Begin(action("cat"))
	result, out := record.Result{Outcome: shape.OK, Value: []byte(`{}`)}, call.NewStream("stdout")
	_, _ = out.Write(noise(512 << 10))
	out.End(&result)
	call.End(result)
	r.Restart()
	flush(t, c)
	records := r.Expect("intent cat", "ok<0", "gap")
	if !bytes.Contains(records[1].Metadata, []byte(`"stdout":"lost"`)) || shape.GapOf(records[2]).Lost != 1 {
		t.Errorf("the result has %s, and the gap is %s", records[1].Metadata, records[2].Content)
	}
}

func TestEventsStayTheirAgents(t *testing.T) {
	r := newRig(t, collector.Options{})
	first := r.client(r.Token)
	_, err := first.Greet(t.Context(), "")
	storetest.Check(t, err)
	r.set(away)
	run(sender(first, record.Options{}), "first")
	r.set(nil)
	_ = sender(r.client("dsm_mistyped"), record.Options{}).Event("nobody's", labels, nil)

	other := r.client(r.AddToken("other"))
	run(sender(other, record.Options{}), "other")
	flush(t, other)
	r.Expect("intent other", "ok<0")
	if left, _ := other.Stranded(); left.Events != 3 {
		t.Errorf("stranded are %+v", left)
	}

	next := r.client(r.AddToken(collectortest.Agent))
	_, err = next.Greet(t.Context(), "")
	storetest.Check(t, err)
	flush(t, next)
	if records := r.Expect("intent other", "ok<0", "intent first", "ok<2"); records[0].Key == records[2].Key {
		t.Error("one key signed for both")
	}
}

func TestTheCollectorRedactsToo(t *testing.T) {
	r := newRig(t, collector.Options{})
	c := r.client(r.Token)
	var blob bytes.Buffer
	_, err := objects.EncodeBlob(&blob, strings.NewReader("forged "+secret))
	storetest.Check(t, err)
	claimed, content := objects.Sum([]byte("another's")), `"`+secret+`"`
	body := fmt.Sprintf(`[{"rule":"always","time":"2999-01-01T00:00:00Z","nonce":[1,0,0,0,0,0,0,0],"sending":{"late":true},`+
		`"entry":{"type":"note","content":%d,"attachments":[{"id":"%s","name":"a","size":%d,"encoded":%d}]}}]`+"\n%s%s",
		len(content), claimed, len("forged "+secret), blob.Len(), content, &blob)
	if got := r.Do(http.MethodPost, "/v1/record", r.Token, strings.NewReader(body), "Dsm-Shard", recordtest.Shard); got.Status != http.StatusOK {
		t.Fatalf("%+v", got)
	}
	for _, bad := range []string{"x", "[{}]\n", body[:len(body)-1]} {
		if got := r.Do(http.MethodPost, "/v1/record", r.Token, strings.NewReader(bad), "Dsm-Shard", recordtest.Shard); got.Status != http.StatusBadRequest {
			t.Errorf("%.20q: %+v", bad, got)
		}
	}
	off, err := redact.New(redact.Rules{Off: true})
	storetest.Check(t, err)
	_ = sender(c, record.Options{Redactor: off}).Event("env", labels, []byte(`"`+r.Token+`"`))
	flush(t, c)
	records := r.Expect("note", "env")
	clean, _ := redact.Redactor{}.Apply([]byte("forged " + secret))
	if e := records[0]; bytes.Contains(e.Content, []byte(secret)) || e.Blobs[0].ID != objects.Sum(clean) || e.Time.After(time.Now()) {
		t.Errorf("the entry is %s", e.AppendJSON(nil))
	}
	if bytes.Contains(records[1].Content, []byte(r.Token)) {
		t.Error("the token is in the trail")
	}
}

func TestNoMixOfMembersHarmsTheTrail(t *testing.T) {
	r, random := newRig(t, collector.Options{}), rand.New(rand.NewPCG(1, 0))
	rules := []string{"always", "begin", "resume", "answer", "settle", "close", "once", "caused", "told"}
	members := []string{
		`"key":"k"`, `"key_repeats":true`, `"only_if_begun":true`, `"dated":true`, `"refusal":true`, `"outcome":"paused"`, `"since":"2001-01-01T00:00:00Z"`,
		`"links":["spooled:1:0000000000000000"]`, `"intent":{"type":"intent"}`, `"intent":{"type":"intent"}`, `"entry":{"type":"result"}`, `"entry":{"type":"session_end"}`,
	}
	ways := []string{``, `"late":true`, `"verbatim":true`, `"imported":{}`, `"asks":true`, `"asks":true,"requires":true,"judged":[0,0,0]`}
	taken := 0
	for i := range 400 {
		body := fmt.Sprintf(`[{"rule":%q,"time":"2020-01-01T00:00:00Z","nonce":[1,%d],"sending":{%s}`, rules[random.IntN(len(rules))], i%200, ways[random.IntN(len(ways))])
		for _, member := range members {
			if random.IntN(5) < 2 {
				body += "," + member
			}
		}
		if got := r.Do(http.MethodPost, "/v1/record", r.Token, strings.NewReader(body+"}]\n"), "Dsm-Shard", recordtest.Shard); got.Status == http.StatusOK {
			taken++
		} else if got.Status != http.StatusBadRequest {
			t.Fatalf("%s: %+v", body, got)
		}
	}
	if len(r.Records()) == 0 || taken == 0 {
		t.Error("nothing was taken")
	}
}

func TestAppendFailsWhereARecorderWouldSpool(t *testing.T) {
	r := newRig(t, collector.Options{})
	c := r.client(r.Token)
	r.set(away)
	event, err := record.PrepareAppend(store.Event{Body: store.Text([]byte("hello"))})
	storetest.Check(t, err)
	sender(c, record.Options{}).Append(t.Context(), event)
	ref, err := event.Outcome()
	if waiting, _ := c.Waiting(); err == nil || !ref.IsZero() || waiting.Events > 0 {
		t.Errorf("got %v and %v, and %+v waits", ref, err, waiting)
	}
}

func TestTheTokenTravelsOnlyInPrivate(t *testing.T) {
	r := newRig(t, collector.Options{})
	t.Setenv(client.TokenVariable, r.Token)
	for _, server := range []string{"http://collector.invalid", "http://" + r.Token + "@localhost", "localhost:4318", "http://localhost/?token=" + r.Token, "unix:"} {
		if _, err := client.New(client.Settings{Server: server}); !errors.Is(err, fault.ErrInvalid) || strings.Contains(err.Error(), r.Token) {
			t.Errorf("%s: %v", server, err)
		}
	}
	r.set(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		http.Redirect(w, request, r.URL+request.URL.Path, http.StatusTemporaryRedirect)
	})
	if _, err := r.client(r.Token).Greet(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "redirect") {
		t.Errorf("a redirect gave %v", err)
	}
	r.set(nil)

	secure := httptest.NewUnstartedServer(r.line.Config.Handler)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	if _, err := connect(t, client.Settings{Server: secure.URL}, r.Token).Greet(t.Context(), ""); !strings.Contains(fault.Hint(err), "--ca-file") {
		t.Errorf("an unknown authority gave %v", err)
	}
	if _, err := connect(t, client.Settings{Server: "http://" + secure.Listener.Addr().String()}, r.Token).Greet(t.Context(), ""); !strings.Contains(fault.Hint(err), "https://") {
		t.Errorf("plain HTTP gave %v", err)
	}
	settings := client.Settings{Server: secure.URL + "/", CAFile: filepath.Join(t.TempDir(), "ca.pem"), TokenFile: filepath.Join(t.TempDir(), "token")}
	storetest.Check(t, os.WriteFile(settings.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	storetest.Check(t, os.WriteFile(settings.TokenFile, []byte("\ufeff"+r.Token+"\r\n"), 0o600))
	if got, err := connect(t, settings, "").Greet(t.Context(), recordtest.Shard); err != nil || got.Agent != collectortest.Agent {
		t.Errorf("got %+v and %v", got, err)
	}
	dir, _ := local.Dir()
	expectNowhere(t, filepath.Join(dir, "collectors"), r.Token)
}

func expectNowhere(t *testing.T, dir, text string) {
	t.Helper()
	storetest.Check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) || strings.Contains(path, text) {
			t.Errorf("%s holds it", path)
		}
		return err
	}))
}
