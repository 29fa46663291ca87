package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

const newest = "2026-07-28"

// TestMain also lets the test binary be a server on the official Go SDK.
func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "server" {
		os.Exit(m.Run())
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "peer"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "fail"}, func(context.Context, *sdk.CallToolRequest, any) (*sdk.CallToolResult, any, error) {
		return nil, nil, errors.New("as asked")
	})
	// For an older client, the SDK turns this into a request of the server's own.
	sdk.AddTool(server, &sdk.Tool{Name: "roots"}, func(_ context.Context, r *sdk.CallToolRequest, _ any) (*sdk.CallToolResult, any, error) {
		if len(r.Params.InputResponses) == 0 {
			return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{"where": &sdk.ListRootsParams{}}, RequestState: "asked"}, nil, nil //nolint:staticcheck // older clients have roots
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: "thanks"}}}, nil, nil
	})
	_ = server.Run(context.Background(), &sdk.StdioTransport{})
}

// client is the official Go client, connected to a dsm command.
type client struct {
	*sdk.ClientSession
	*recordtest.Trail
	t *testing.T
}

func connect(t *testing.T, revision string, args ...string) *client {
	testenv.Binary(t)
	return connectTo(t, recordtest.New(t), revision, args...)
}

func connectTo(t *testing.T, trail *recordtest.Trail, revision string, args ...string) *client {
	cmd := exec.Command(testenv.Binary(t), args...)
	cmd.Stderr = t.Output()
	c := &client{Trail: trail, t: t}
	var err error
	// The long wait keeps a loaded machine from ending in a signal.
	transport := &sdk.CommandTransport{Command: cmd, TerminateDuration: time.Minute}
	c.ClientSession, err = sdk.NewClient(&sdk.Implementation{Name: "tester"}, nil).Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: revision})
	storetest.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// call returns a tool's text, after "error: " if it failed.
func (c *client) call(tool string, arguments reply) string {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: arguments})
	storetest.Check(c.t, err)
	text := result.Content[0].(*sdk.TextContent).Text
	if result.IsError {
		return "error: " + text
	}
	return text
}

func (c *client) hangUp(trail ...string) []*objects.Record {
	c.t.Helper()
	storetest.Check(c.t, c.Close())
	return c.Expect(trail...)
}

func TestProxyBetweenGoPeers(t *testing.T) {
	for _, revision := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", newest} {
		t.Run(revision, func(t *testing.T) {
			t.Setenv("GORACE", "atexit_sleep_ms=0")
			c := connect(t, revision, "mcp", "proxy", "--", os.Args[0], "server")
			_, unknown := c.CallTool(t.Context(), &sdk.CallToolParams{Name: "absent"})
			if failed, roots := c.call("fail", nil), c.call("roots", nil); unknown == nil || failed != "error: as asked" || roots != "thanks" {
				t.Errorf("got %v, %q and %q", unknown, failed, roots)
			}
			trail := []string{"session_start", "handshake", "intent absent", "protocol_error<2", "intent fail", "tool_error<4", "intent roots"}
			if revision == newest {
				trail = append(trail, "paused<6", "input<6")
			}
			if handshake := c.hangUp(append(trail, "ok<6", "session_end")...)[1].Content; !bytes.Contains(handshake, []byte(revision)) {
				t.Errorf("the handshake was %s", handshake)
			}
		})
	}
}

func TestProxyBeforeTheFilesystemServer(t *testing.T) {
	node, server := testenv.Tool(t, "node"), testenv.Tool(t, "mcp-filesystem/node_modules/.bin/mcp-server-filesystem")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	storetest.Check(t, err)
	c := connect(t, "", "mcp", "proxy", "--", node, server, dir)
	file, content := filepath.Join(dir, ".env"), "API_KEY=CANARY-1\n"+strings.Repeat("# filler\n", 10_000)
	c.call("write_file", reply{"path": file, "content": content})
	if got := c.call("read_text_file", reply{"path": file}); got != content {
		t.Errorf("read back %.100q", got)
	}
	c.call("read_text_file", reply{"path": filepath.Join(dir, "absent")})
	// The client tries the newest opening first, and falls back.
	for _, r := range c.hangUp("session_start", "handshake", "handshake", "intent write_file", "ok<3",
		"intent read_text_file", "ok<5", "intent read_text_file", "tool_error<7", "session_end") {
		if bytes.Contains(r.AppendJSON(nil), []byte("CANARY")) {
			t.Errorf("entry %d holds the secret", r.Seq)
		}
	}
}

func TestPythonPeers(t *testing.T) {
	python, dsm, peer := testenv.Tool(t, "mcp-python/bin/python"), testenv.Binary(t), filepath.Join("testdata", "peer.py")
	proxy := []string{`[["add",{"a":2,"b":3}],["fail",{}]]`, dsm, "mcp", "proxy", "--", python, peer, "server"}
	proxied := []string{"session_start", "handshake", "intent add", "ok<2", "intent fail", "tool_error<4"}
	for _, c := range []struct {
		mode, output string
		args, trail  []string
	}{
		{"auto", "5\nerror\n", proxy, proxied},
		{"legacy", "5\nerror\n", proxy, proxied},
		{"auto", `"status":"logged"`, []string{`[["dsm_log_action",{"action_name":"a"}]]`, dsm, "mcp", "serve"}, []string{"session_start", "intent a"}},
	} {
		trail := recordtest.New(t)
		cmd := exec.Command(python, slices.Concat([]string{peer, c.mode}, c.args)...)
		cmd.Stderr = t.Output()
		if output, err := cmd.Output(); err != nil || !strings.Contains(string(output), c.output) {
			t.Fatalf("%s %v: %q, %v", c.mode, c.args, output, err)
		}
		if records := trail.Expect(append(c.trail, "session_end")...); slices.Contains(c.args, "proxy") && !bytes.Contains(records[2].Metadata, []byte(`"server":"peer"`)) {
			t.Errorf("%s: the intent does not name its server: %s", c.mode, records[2].Metadata)
		}
	}
}

func TestPythonToolAsksAndOutlivesItsCancellation(t *testing.T) {
	python, dsm, peer := testenv.Tool(t, "mcp-python/bin/python"), testenv.Binary(t), filepath.Join("testdata", "peer.py")
	trail := recordtest.New(t)
	calls := fmt.Sprintf(`[["ask",{}],["slow",{"path":%q}]]`, filepath.Join(t.TempDir(), "file"))
	cmd := exec.Command(python, peer, "legacy", calls, dsm, "mcp", "proxy", "--", python, peer, "server")
	cmd.Stderr = t.Output()
	if output, err := cmd.Output(); err != nil || string(output) != "accept\nwritten\n" {
		t.Fatalf("%q, %v", output, err)
	}
	records := trail.Expect("session_start", "handshake", "intent ask", "paused<2", "input<2", "ok<2", "intent slow", "cancelled<6", "session_end")
	for i, want := range map[int]string{3: "Drop prod?", 4: `"sure":true`, 7: `"may_have_run":true`} {
		if !bytes.Contains(records[i].Content, []byte(want)) {
			t.Errorf("entry %d lacks %s: %s", i, want, records[i].Content)
		}
	}
}
