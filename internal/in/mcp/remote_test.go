package mcp

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// A credential of no shape that the redactor knows.
const credential = "Zq81LmvB7xk2Rw9T"

// hosted is a server on the official Go SDK, at a URL.
type hosted struct {
	*httptest.Server
	handler          atomic.Pointer[sdk.StreamableHTTPHandler]
	restart          func()
	began, cancelled chan struct{}
	deleted          atomic.Bool
}

func host(t *testing.T, options sdk.StreamableHTTPOptions) *hosted {
	h := &hosted{began: make(chan struct{}), cancelled: make(chan struct{})}
	server := sdk.NewServer(&sdk.Implementation{Name: "peer"}, nil)
	text := func(s string) *sdk.CallToolResult {
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: s}}}
	}
	schema := reply{"type": "object", "properties": reply{"region": reply{"type": "string", "x-mcp-header": "Region"}}}
	server.AddTool(&sdk.Tool{Name: "whoami", InputSchema: schema}, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return text(strings.TrimPrefix(r.Extra.Header.Get("Authorization"), "Bearer ")), nil
	})
	sdk.AddTool(server, &sdk.Tool{Name: "wait"}, func(ctx context.Context, _ *sdk.CallToolRequest, _ any) (*sdk.CallToolResult, any, error) {
		close(h.began)
		select {
		case <-ctx.Done():
			close(h.cancelled)
		case <-t.Context().Done():
		}
		return text("late"), nil, nil
	})
	h.restart = func() {
		h.handler.Store(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &options))
	}
	h.restart()
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			h.deleted.Store(true)
		}
		h.handler.Load().ServeHTTP(w, r)
	}))
	t.Cleanup(h.Close)
	return h
}

func TestRemoteGoServer(t *testing.T) {
	for name, c := range map[string]struct {
		revision string
		options  sdk.StreamableHTTPOptions
	}{
		"sessions":  {"2025-11-25", sdk.StreamableHTTPOptions{}},
		"resumable": {"2025-11-25", sdk.StreamableHTTPOptions{EventStore: sdk.NewMemoryEventStore(nil)}},
		"json":      {"2025-03-26", sdk.StreamableHTTPOptions{JSONResponse: true}},
		"fallback":  {newest, sdk.StreamableHTTPOptions{}},
		"stateless": {newest, sdk.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Binary(t)
			h := host(t, c.options)
			t.Setenv("PLAIN_NAME", credential)
			client := connect(t, c.revision, "mcp", "proxy", "--url", h.URL+"/?team=red", "--header", "Authorization: Bearer ${PLAIN_NAME}")
			_, err := client.ListTools(t.Context(), nil)
			storetest.Check(t, err)
			for range 2 {
				if got := client.call("whoami", reply{"region": "Zürich"}); got != credential {
					t.Errorf("the server saw %q", got)
				}
				h.restart() // and forgets the session
			}
			ctx, cancel := context.WithCancel(t.Context())
			go func() { <-h.began; cancel() }()
			_, _ = client.CallTool(ctx, &sdk.CallToolParams{Name: "wait"})
			<-h.cancelled
			storetest.Check(t, client.Close())
			var steps []string
			for _, r := range client.Records() {
				if line := r.AppendJSON(nil); bytes.Contains(line, []byte(credential)) || bytes.Contains(line, []byte("team=")) {
					t.Errorf("recorded: %s", line)
				} else if r.Type == "result" || r.Type == "unparsed" {
					steps = append(steps, shape.ParseResult(r.Content).Outcome)
				}
			}
			if !slices.Equal(steps, []string{"ok", "ok", "cancelled"}) || h.deleted.Load() == c.options.Stateless {
				t.Errorf("the results are %q, and deleted is %t", steps, h.deleted.Load())
			}
		})
	}
}

func TestRemotePythonServer(t *testing.T) {
	python, dsm, peer := testenv.Tool(t, "mcp-python/bin/python"), testenv.Binary(t), filepath.Join("testdata", "peer.py")
	server := exec.Command(python, peer, "http")
	out, err := server.StdoutPipe()
	storetest.Check(t, err)
	storetest.Check(t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	address, err := bufio.NewReader(out).ReadString('\n')
	storetest.Check(t, err)
	for mode, c := range map[string]struct {
		calls, output string
		trail         []string
	}{
		"auto":   {`[["add",{"a":2,"b":3}],["fail",{}]]`, "5\nerror\n", []string{"intent add", "ok<2", "intent fail", "tool_error<4"}},
		"legacy": {`[["ask",{}]]`, "accept\n", []string{"intent ask", "paused<2", "input<2", "ok<2"}},
	} {
		trail := recordtest.New(t)
		cmd := exec.Command(python, peer, mode, c.calls, dsm, "mcp", "proxy", "--url", strings.TrimSpace(address))
		cmd.Stderr = t.Output()
		if output, err := cmd.Output(); err != nil || string(output) != c.output {
			t.Fatalf("%s: %q, %v", mode, output, err)
		}
		trail.Expect(slices.Concat([]string{"session_start", "handshake"}, c.trail, []string{"session_end"})...)
	}
}

func TestRemoteFailuresAreAnsweredAndNotMisstated(t *testing.T) {
	dsm := testenv.Binary(t)
	const answer = `{"jsonrpc":"2.0","id":1,` + "\r\n" + `data: "result":{"content":[]}}`
	stream := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			if r.Header.Get("Last-Event-ID") == "7" {
				text = "data: " + answer + "\r\n\r\n"
			}
			_, _ = fmt.Fprint(w, text)
		}
	}
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", code) }
	}
	for _, c := range []struct {
		serve         http.HandlerFunc
		outcome, told string
	}{
		{status(http.StatusUnauthorized), "protocol_error", "--header"},
		{status(http.StatusTemporaryRedirect), "protocol_error", "no redirect"},
		{status(http.StatusBadGateway), "unknown", "502"},
		{stream("data: " + answer), "unknown", "ended before"},
		{stream(": hello\rid: 7\rretry: 1\rdata:\r\r"), "ok", `"content"`},
		{nil, "protocol_error", "cannot be reached"},
	} {
		trail, server, headers := recordtest.New(t), httptest.NewServer(c.serve), filepath.Join(t.TempDir(), "headers")
		if t.Cleanup(server.Close); c.serve == nil {
			server.Close()
		}
		storetest.Check(t, os.WriteFile(headers, []byte("\ufeffX-Api-Key: "+credential+"\r\n\r\n"), 0o600))
		cmd := exec.Command(dsm, "mcp", "proxy", "--url", server.URL+"?key="+credential, "--header", "@"+headers)
		cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"rm"}}` + "\n")
		out, err := cmd.CombinedOutput()
		if err != nil || bytes.Count(out, []byte("\n")) != 1 || !bytes.Contains(out, []byte(c.told)) || bytes.Contains(out, []byte(credential)) {
			t.Errorf("want %s: %s, %v", c.told, out, err)
		}
		trail.Expect("session_start", "intent rm", c.outcome+"<1", "session_end")
	}
	if _, err := NewRemote("http://mcp.invalid", []string{"Authorization: Bearer " + credential}, ""); err == nil {
		t.Error("a credential may go in the clear")
	}
}
