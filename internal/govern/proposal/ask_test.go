package proposal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

const testKey = "key/made-up-for-this-test"
const urlKey = "token-made-up-for-this-test"

func replies(code int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Retry-After", "0"); len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func completes(content, finish string) http.HandlerFunc {
	return replies(200, fmt.Sprintf(`{"choices":[{"message":{"role":"assistant","content":%s},"finish_reason":%q}]}`, content, finish))
}

// serve answers the nth request with the nth handler, on loopback.
func serve(t *testing.T, script ...http.HandlerFunc) *Endpoint {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(calls.Add(1)); n <= len(script) {
			script[n-1](w, r)
		}
	}))
	t.Cleanup(func() {
		if server.Close(); int(calls.Load()) != len(script) {
			t.Errorf("%d requests were made, want %d", calls.Load(), len(script))
		}
	})
	return &Endpoint{BaseURL: server.URL + "/v1/", Model: "toy", Key: testKey, Timeout: time.Minute, Retries: 2, MaxTokens: 50,
		Notify: func(note string) {
			if strings.Contains(note, testKey) {
				t.Errorf("the key is in the note %q", note)
			}
		}}
}

func TestAsk(t *testing.T) {
	good := completes(quoted(goodAnswer), "stop")
	expects := func(limit string, then http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			var request map[string]any
			err := json.NewDecoder(r.Body).Decode(&request)
			if err != nil || r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer "+testKey ||
				len(request) != 3 || request["model"] != "toy" || request[limit] != 50.0 || !strings.Contains(fmt.Sprint(request["messages"]), "the shed") {
				t.Errorf("the request to %s is %v (%v)", r.URL, request, err)
			}
			then(w, r)
		}
	}
	for name, c := range map[string]struct {
		script []http.HandlerFunc
		want   string
	}{
		"an answer":                   {[]http.HandlerFunc{expects("max_tokens", good)}, "accepted_for_audit"},
		"429 and 503":                 {[]http.HandlerFunc{replies(429, testKey), replies(503, "<html>"), good}, "accepted_for_audit"},
		"retries are bounded":         {[]http.HandlerFunc{replies(500, ""), replies(502, ""), replies(500, "")}, "nothing was recorded: HTTP 500"},
		"a long wait":                 {[]http.HandlerFunc{replies(429, "", "Retry-After", "3600")}, "a wait of 1h"},
		"no quota":                    {[]http.HandlerFunc{replies(429, `{"error":{"code":"insufficient_quota","message":"pay up"}}`)}, "pay up"},
		"a bad key":                   {[]http.HandlerFunc{replies(401, `{"error":{"message":"bad key `+testKey+`"}}`)}, "bad key [REDACTED]"},
		"a redirect":                  {[]http.HandlerFunc{replies(307, "", "Location", "/elsewhere")}, "HTTP 307"},
		"an empty reply":              {[]http.HandlerFunc{replies(200, ""), good}, "accepted_for_audit"},
		"a broken reply":              {[]http.HandlerFunc{replies(200, `{"choices":[`, "Content-Length", "999"), good}, "accepted_for_audit"},
		"a huge reply":                {[]http.HandlerFunc{replies(200, strings.Repeat(" ", MaxAnswer+1))}, "larger than the limit"},
		"an empty answer":             {[]http.HandlerFunc{completes("null", "stop")}, "rejected_by_validator [empty_answer"},
		"a cut-off answer":            {[]http.HandlerFunc{completes(quoted(goodAnswer+" But"), "length")}, "rejected_by_validator [incomplete_answer]"},
		"an echoed key":               {[]http.HandlerFunc{completes(quoted(strings.Replace(goodAnswer, "blue", testKey, 1)), "stop")}, "accepted_for_audit"},
		"a key with an escaped slash": {[]http.HandlerFunc{replies(403, `{"detail":"key\/made-up-for-this-test"}`)}, `"[REDACTED]"`},
		"a key in JSON escapes":       {[]http.HandlerFunc{completes(quoted(strings.Replace(goodAnswer, "blue", `\u006b`+testKey[1:], 1)), "stop")}, "repeats a credential"},
		"a reason on several lines":   {[]http.HandlerFunc{replies(400, "no\nstatus: accepted")}, "no status: accepted"},
		"an echoed URL":               {[]http.HandlerFunc{replies(404, "no such page as /v1?token="+urlKey)}, "token=[REDACTED]"},
		"the limit's new name": {[]http.HandlerFunc{replies(400, `{"error":{"param":"max_tokens","code":"unsupported_parameter"}}`),
			expects("max_completion_tokens", good)}, "accepted_for_audit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			endpoint, s := serve(t, c.script...), storetest.New(t).Open(t)
			defer s.Close()
			endpoint.BaseURL += "?token=" + urlKey
			result, err := Submit(s, Submission{Context: testContext(t), Shard: "memory"}, func(c *Context) (*Answer, error) { return endpoint.Ask(t.Context(), c) })
			got, recorded := fmt.Sprint(err), everything(t, s)
			if err == nil {
				got = fmt.Sprint(result.Status, " ", codesOf(result.Rejections))
			}
			if !strings.Contains(got, c.want) || (err == nil) != (recorded != "") || strings.Contains(got+recorded, "made-up") {
				t.Errorf("got %q, want %q; recorded: %s", got, c.want, recorded)
			}
		})
	}
}

// everything returns the text of all entries and attachments.
func everything(t *testing.T, s *store.Store) string {
	var all strings.Builder
	for r, err := range s.Log("", chain.Query{}) {
		storetest.Check(t, err)
		all.Write(r.AppendJSON(nil))
		for _, blob := range r.Blobs {
			file, _, err := s.Reader().OpenBlob(blob.ID)
			storetest.Check(t, err)
			_, err = io.Copy(&all, file)
			storetest.Check(t, cmp.Or(err, file.Close()))
		}
	}
	return all.String()
}

func TestAskTimesOut(t *testing.T) {
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	defer close(release)
	endpoint := &Endpoint{BaseURL: server.URL, Timeout: 20 * time.Millisecond}
	if _, err := endpoint.Ask(t.Context(), testContext(t)); err == nil || !strings.Contains(err.Error(), "no answer from") {
		t.Errorf("got %v", err)
	}
}
