package collector_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/collectortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// held is a request whose body has yet to be sent.
type held struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func (r rig) dial() held {
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", strings.TrimPrefix(r.URL, "http://"))
	storetest.Check(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return held{r.t, conn, bufio.NewReader(conn)}
}

// hold returns once the server has taken the token, has made room and waits for the body.
func (r rig) hold(token string, size int) held {
	r.t.Helper()
	h := r.dial()
	head := fmt.Sprintf("POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", token, size)
	if status := h.finish(head); status != http.StatusContinue {
		r.t.Fatalf("got %d", status)
	}
	return h
}

// finish sends text, and returns the status of the answer.
func (h held) finish(text string) int {
	h.t.Helper()
	if text != "" {
		_, err := io.WriteString(h, text)
		storetest.Check(h.t, err)
	}
	response, err := http.ReadResponse(h.in, nil)
	storetest.Check(h.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func zipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.Bytes()
}

func TestABodyThatIsBadStoresNothing(t *testing.T) {
	const limit = 512 << 10
	r := start(t, collector.Options{MaxBytes: limit})
	long, whole := hello+"\n"+strings.Repeat(" ", limit), zipped(strings.Repeat(hello+"\n", 100))
	for name, c := range map[string]struct {
		body     io.Reader
		encoding string
		status   int
		says     string
	}{
		"too large":             {strings.NewReader(long), "", 413, "larger than"},
		"of unknown length":     {io.MultiReader(strings.NewReader(long)), "", 413, "larger than"},
		"too large in the end":  {bytes.NewReader(zipped(long)), "gzip", 413, "decompressed"},
		"too many lines":        {strings.NewReader(hello + strings.Repeat("\n{}", 100_000)), "", 413, "lines"},
		"compression cut short": {bytes.NewReader(whole[:len(whole)-4]), "gzip", 400, "gzip"},
		"unknown compression":   {strings.NewReader(hello), "br", 415, "gzip"},
		"UTF-16":                {strings.NewReader("\xff\xfe{\x00}\x00"), "", 400, "UTF-16"},
	} {
		if got := r.Do("POST", "/v1/batch", r.Token, c.body, "Content-Encoding", c.encoding); got.Status != c.status || !strings.Contains(repliesIn(t, got.Body)[0].Error.Message, c.says) {
			t.Errorf("%s: %v", name, got)
		}
	}
	const huge = 40 << 20
	if status := r.dial().finish(fmt.Sprintf("POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", r.Token, huge, make([]byte, huge))); status != http.StatusRequestEntityTooLarge {
		t.Errorf("a client that writes before it reads got %d", status)
	}
	cut := r.hold(r.Token, 2*len(hello))
	_, _ = io.WriteString(cut, hello+"\n")
	storetest.Check(t, cut.Conn.(*net.TCPConn).CloseWrite())
	if status := cut.finish(""); status != http.StatusServiceUnavailable {
		t.Errorf("a body that was cut short got %d", status)
	}

	// A line that is bad spares the others, however the file was saved.
	got := r.Do("POST", "/v1/batch", r.Token, bytes.NewReader(zipped("\ufeff"+hello+"\r\n\r\n"+strings.Join([]string{
		`{"shard":`, `{"shard":"sessions","content":1,"metadata":[]}`, `{"shard":"sessions","content":1,"idempotency_key":7}`,
		`{"shard":"sessions","content":1,"idempotency_key":""}`, `{"op":"session.start","metadata":7}`, hello,
	}, "\r\n"))), "Content-Encoding", "gzip")
	var codes []string
	for _, reply := range repliesIn(t, got.Body) {
		codes = append(codes, reply.Error.Code)
	}
	if strings.Join(codes, ",") != ",invalid,invalid,invalid,invalid,invalid," {
		t.Error(got)
	}
	r.expect("bot event", "bot event")
}

func TestSlowClientsAreCutOff(t *testing.T) {
	r := start(t, collector.Options{Timeout: time.Second})
	silent, halfway := r.dial(), r.dial()
	_, _ = io.WriteString(halfway, "POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+r.Token+"\r\nContent-Length: 99\r\n\r\n"+hello+"\n")
	for _, conn := range []held{silent, halfway} {
		if said, _ := io.ReadAll(conn); bytes.Contains(said, []byte(" 200 ")) {
			t.Errorf("got %s", said)
		}
	}
	if shards, _ := r.Shards(); len(shards) > 0 && shards[len(shards)-1].Name == "sessions" {
		t.Error("half a request was stored")
	}
}

func TestABusyTokenStarvesNoOther(t *testing.T) {
	const size = 1000
	r := start(t, collector.WithRoom(collector.Options{}, 3*size+size/2, size/4))
	other := r.AddToken("other")
	waiting := []held{r.hold(r.Token, size), r.hold(r.Token, size), r.hold(r.Token, size)}
	padded := hello + strings.Repeat(" ", size-len(hello))
	for _, got := range []collectortest.Reply{r.Batch(r.Token, padded), r.trace(r.Token, span(1, padded))} {
		if got.Status != http.StatusTooManyRequests || got.Header.Get("Retry-After") == "" {
			t.Errorf("past its share: %v", got)
		}
	}
	r.must(other, hello)
	for _, h := range waiting {
		if status := h.finish(padded); status != http.StatusOK {
			t.Errorf("got %d", status)
		}
	}
	// One request may be larger than all the room that is shared.
	r.must(r.Token, "%s", hello+strings.Repeat(" ", 100*size))
	r.expect("other event", "bot event", "bot event", "bot event", "bot event")
}

func TestAFailingStoreIsA503UntilItIsMended(t *testing.T) {
	r := start(t, collector.Options{})
	r.must(r.Token, hello)
	requests := func() []collectortest.Reply {
		return []collectortest.Reply{r.Batch(r.Token, keyed(1)), r.trace(r.Token, span(1, "{}")), r.Batch(r.Token, `{"op":"session.start","idempotency_key":"s"}`), r.Do("GET", "/healthz", "", nil)}
	}
	mend := r.Break()
	for _, got := range requests() {
		if got.Status != http.StatusServiceUnavailable || got.Header.Get("Retry-After") == "" || strings.Contains(got.Body, "packs") {
			t.Error(got)
		}
	}
	if r.metric("store_errors_total") < 3 || !strings.Contains(r.Log(), "packs") {
		t.Errorf("the operator is not told:\n%s", r.Log())
	}
	mend()
	for _, got := range requests() {
		if got.Status != http.StatusOK {
			t.Error(got)
		}
	}
	r.expect("bot event", "bot event", "bot intent", "bot result", "bot session_start")
}
