package batch

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type reply struct {
	ID        string
	RequestID json.RawMessage `json:"request_id"`
	Entry     json.RawMessage
	Error     struct{ Code, Message, Hint string }
}

func serve(t *testing.T, s *store.Store, defaults Defaults, requests ...string) []reply {
	t.Helper()
	var out strings.Builder
	storetest.Check(t, Serve(s, strings.NewReader(strings.Join(requests, "\n")+"\n"), &out, defaults))
	var replies []reply
	for line := range strings.Lines(out.String()) {
		var r reply
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("reply %q: %v", line, err)
		}
		replies = append(replies, r)
	}
	if len(replies) != len(requests) {
		t.Fatalf("%d replies to %d requests", len(replies), len(requests))
	}
	return replies
}

func resolve(t *testing.T, s *store.Store, r reply) *objects.Record {
	t.Helper()
	record, err := s.Resolve(r.ID)
	if err != nil {
		t.Fatalf("reply %+v: %v", r, err)
	}
	return record
}

func TestRequestBecomesItsEntry(t *testing.T) {
	s := storetest.OnDisk(t)
	file := filepath.Join(t.TempDir(), "note.txt")
	storetest.Check(t, os.WriteFile(file, []byte("hello"), 0o600))
	link := objects.Sum([]byte("elsewhere"))
	replies := serve(t, s, Defaults{Shard: "usual", Labels: store.Event{Source: "default"}},
		fmt.Sprintf(`{"id":{"n":1},"shard":"a","content":{"n": 12345678901234567890},"type":"t","session_id":"s","source":"me","metadata":{"m":1.0},"links":[%q],"attach":[%q]}`, link, file),
		`{"content":null,"type":null,"metadata":null,"links":null,"attach":null}`,
		`{"content":"/w==","encoding":"base64"}`,
	)
	r := resolve(t, s, replies[0])
	got := fmt.Sprintln(string(replies[0].RequestID), r.Shard, string(r.Content), r.Type, r.SessionID, r.Source, string(r.Metadata), r.Links, r.Blobs)
	want := fmt.Sprintln(`{"n":1} a {"n":12345678901234567890} t s me {"m":1.0}`, []objects.ID{link},
		[]objects.Blob{{ID: objects.Sum([]byte("hello")), Name: "note.txt", Size: 5}})
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if r = resolve(t, s, replies[1]); r.Shard != "usual" || r.Source != "default" || r.Type != "event" || string(r.Content) != "null" {
		t.Errorf("defaults gave %s", r.AppendJSON(nil))
	}
	if r = resolve(t, s, replies[2]); r.Encoding != objects.Base64 {
		t.Errorf("encoding is %q", r.Encoding)
	}
}

func TestBadRequestSparesItsNeighbours(t *testing.T) {
	cases := []struct{ request, code, message string }{
		{`{"shard":"a","content":`, "invalid", "not valid JSON"},
		{`[1]`, "invalid", "not a JSON object"},
		{"{\"shard\":\"a\",\"content\":\"\xff\"}", "invalid", "UTF-8"},
		{`{"content":1}`, "invalid", "no shard"},
		{`{"shard":"a"}`, "invalid", "no content"},
		{`{"shard":"../a","content":1}`, "invalid", "illegal shard name"},
		{`{"shard":"a","content":1,"session":"s"}`, "invalid", `unknown member "session"`},
		{`{"shard":"a","content":1,"content":2}`, "invalid", "twice"},
		{`{"shard":"a","content":1,"type":7}`, "invalid", "type must be a string"},
		{`{"shard":"a","content":1,"metadata":[]}`, "invalid", "metadata"},
		{`{"shard":"a","content":1,"links":["abc"]}`, "invalid", "links"},
		{`{"shard":"a","content":1,"attach":["no-such-file"]}`, "invalid", "no-such-file"},
		{`{"shard":"a","content":1,"attach":["."]}`, "invalid", "not a regular file"},
		{`{"shard":"a","content":"?","encoding":"base64"}`, "invalid", "base64"},
		{`{"shard":"a","content":1,"source":"` + strings.Repeat("x", 257) + `"}`, "invalid", "limit of 256"},
		{`{"shard":"a","content":` + strings.Repeat("[", 1001) + strings.Repeat("]", 1001) + `}`, "invalid", "limit of 1000"},
		{`{"op":"dance"}`, "invalid", "unknown op"},
		{`{"op":"show","rev":"nowhere"}`, "not_found", "nowhere"},
	}
	var requests []string
	for i, c := range cases {
		requests = append(requests, c.request, fmt.Sprintf(`{"shard":"a","content":%d}`, i))
	}
	s := storetest.OnDisk(t)
	replies := serve(t, s, Defaults{}, requests...)
	for i, c := range cases {
		if bad := replies[2*i]; bad.ID != "" || bad.Error.Code != c.code || !strings.Contains(bad.Error.Message, c.message) {
			t.Errorf("%.60s: got %+v, want %s: %s", c.request, bad.Error, c.code, c.message)
		}
		if r := resolve(t, s, replies[2*i+1]); r.Seq != uint64(i) || string(r.Content) != fmt.Sprint(i) {
			t.Errorf("good request %d is stored as %s", i, r.AppendJSON(nil))
		}
	}
}

func TestWaitingRequestsShareACommit(t *testing.T) {
	s := storetest.OnDisk(t)
	serve(t, s, Defaults{}, `{"shard":"a","content":0}`)
	pinned := func() (n int) {
		for _, err := range s.Reader().Reflog("a") {
			if n++; err != nil {
				t.Fatal(err)
			}
		}
		return n
	}
	before := pinned()
	var requests []string
	for i := range 100 {
		requests = append(requests, fmt.Sprintf(`{"shard":"%c","content":%d}`, "ab"[i%2], i))
	}
	for i, reply := range serve(t, s, Defaults{}, requests...) {
		if r := resolve(t, s, reply); string(r.Content) != fmt.Sprint(i) {
			t.Errorf("reply %d names the entry of request %s", i, r.Content)
		}
	}
	if commits := pinned() - before; commits != 1 {
		t.Errorf("%d commits, want 1", commits)
	}
}

func TestLaterOperationSeesEarlierAppends(t *testing.T) {
	replies := serve(t, storetest.OnDisk(t), Defaults{}, `{"shard":"a","content":"first"}`, `{"op":"show","rev":"a"}`)
	if replies[1].ID != replies[0].ID || !strings.Contains(string(replies[1].Entry), `"content":"first"`) {
		t.Errorf("got %+v", replies)
	}
}

func TestCallerThatWaitsIsAnswered(t *testing.T) {
	s := storetest.OnDisk(t)
	in, requests := io.Pipe()
	replies, out := io.Pipe()
	done := make(chan error)
	go func() { done <- Serve(s, in, out, Defaults{Shard: "a"}) }()
	answers := bufio.NewReader(replies)
	// Each write ends in a blank line and half of the next request.
	for i, text := range []string{"{\"id\":0,\"content\":0}\n\n{\"id\":1,", "\"content\":1}\r\n\r\n"} {
		fmt.Fprint(requests, text)
		if line, err := answers.ReadString('\n'); err != nil || !strings.HasSuffix(line, fmt.Sprintf("\"request_id\":%d}\n", i)) {
			t.Fatalf("got %q, %v", line, err)
		}
	}
	_ = requests.Close()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func FuzzReplyIsOneLineOfJSON(f *testing.F) {
	f.Add([]byte(`{"id":[1, "\ud800"],"op":"show","rev":"a"}`))
	f.Add([]byte(`{"id":"x","\n":1}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if strings.Contains(string(line), "\n") {
			t.Skip()
		}
		r, _, err := parseRequest(line, "id")
		reply := (&call{requestID: r.raw("id"), err: err}).appendReply(nil)
		if !json.Valid(reply) || strings.Count(string(reply), "\n") != 1 {
			t.Errorf("reply %q", reply)
		}
	})
}
