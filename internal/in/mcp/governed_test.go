package mcp

import (
	"os"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func trailWithBot(t *testing.T) *recordtest.Trail {
	testenv.Binary(t)
	trail := recordtest.New(t)
	_, err := govern.Register(t.Context(), trail.Store, govern.Enrolment{Agent: "bot"})
	storetest.Check(t, err)
	return trail
}

func TestServeReadsOnlyWhatItsKeyMayWrite(t *testing.T) {
	trail := trailWithBot(t)
	_, err := trail.Append("hr", store.Event{Body: store.Text([]byte("salary 91000"))})
	storetest.Check(t, err)

	c := connectTo(t, trail, "", "mcp", "serve", "--as", "bot")
	for range 2 { // with no shard to read, and then with one
		for tool, arguments := range map[string]reply{"dsm_recall": {"query": "salary"}, "dsm_status": nil, "dsm_verify": nil} {
			if got := c.call(tool, arguments); strings.Contains(got, "91000") || strings.Contains(got, `"hr"`) || strings.HasPrefix(got, "error: ") {
				t.Errorf("%s: %s", tool, got)
			}
		}
		c.expect("dsm_log_action", reply{"action_name": "ask_salary"}, "logged")
	}
	c.expect("dsm_recall", reply{"query": "salary"}, "ask_salary")
	c.expect("dsm_verify", reply{"shard_id": "hr"}, "error: ", "may not read")
	c.expect("dsm_explain", reply{"entry_hash": "abcd"}, "error: ", "may not read")

	c = connectTo(t, trail, "", "mcp", "serve", "--as", "bot", "--shard", "hr")
	for _, tool := range []string{"dsm_recent", "dsm_search", "dsm_summary", "dsm_recall"} {
		c.expect(tool, nil, "error: ", "may not read")
	}
	connectTo(t, trail, "", "mcp", "serve", "--as", "bot", "--read", "h*").expect("dsm_recall", reply{"query": "salary"}, "91000")
	connectTo(t, trail, "", "mcp", "serve").expect("dsm_recall", reply{"query": "salary"}, "91000")

	t.Setenv("DSM_KEY_DIR", t.TempDir())
	connectTo(t, trail, "", "mcp", "serve").expect("dsm_recall", reply{"query": "salary"}, "error: ", "--read")
	connectTo(t, trail, "", "mcp", "serve", "--read", "hr").expect("dsm_recall", reply{"query": "salary"}, "91000")
}

func TestServeSupersedesAMemory(t *testing.T) {
	c := connect(t, "", "mcp", "serve")
	old := jsonx.Text(c.expect("dsm_remember", reply{"kind": "fact", "statement": "the parcel is lost"}, "remembered"), "entry_hash")
	c.expect("dsm_remember", reply{"kind": "fact", "statement": "it arrived", "supersedes": []string{old}}, "remembered")
	c.expect("dsm_recall", reply{"query": "parcel"}, `"time_status":"superseded"`)
}

func TestARevocationReachesServersThatAreRunning(t *testing.T) {
	trail := trailWithBot(t)
	proxy := connectTo(t, trail, "", "mcp", "proxy", "--as", "bot", "--", os.Args[0], "server")
	server := connectTo(t, trail, "", "mcp", "serve", "--as", "bot")
	proxy.expect("fail", nil, "error: as asked")
	server.expect("dsm_log_action", reply{"action_name": "read"}, "logged")

	_, err := govern.Revoke(t.Context(), trail.Store, "bot", "")
	storetest.Check(t, err)
	proxy.expect("fail", nil, "error: ", "agent_revoked")
	server.expect("dsm_log_action", reply{"action_name": "read"}, "error: ", "agent_revoked")
	server.expect("dsm_search", reply{"limit": 1}, `"outcome":"denied"`)
}
