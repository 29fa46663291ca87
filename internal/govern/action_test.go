package govern

import (
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

func proxied(server string) string { return `{"mcp":{"server":"` + server + `","command":"c0"}}` }

func byGemini(server, tool string) string {
	return `{"hook":{"mcp_context":{"server_name":"` + server + `","tool_name":"` + tool + `"}}}`
}

// callTool is call with metadata.
func (g *rig) callTool(name, metadata string, want Reason) *Decision {
	g.Helper()
	recorder := record.NewRecorder(record.Options{Dir: g.dir, Store: g.options("bot"), Shard: "sessions", Gate: Gate})
	defer recorder.Close()
	recorder.Begin(record.Action{Name: name, Labels: record.Labels{Metadata: []byte(metadata)}})
	d := g.last()
	if d.Reason != want {
		g.Fatalf("%s %s: %s, want %s", name, metadata, d.Reason, want)
	}
	return d
}

func TestDecisionsOnToolsVerify(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"min_trust_score":0,"allowed_actions":["Read","mcp__db__*"],"forbidden_actions":["drop"],"approval_required":["Bash","mcp__db__pay","mcp__bank__pay"]}`)
	g.callTool("mcp__db__drop", "", actionForbidden)
	g.callTool("mcp_db_drop", byGemini("db", "drop"), actionForbidden)
	g.callTool("mcp__web__Read", "", actionForbidden)
	g.callTool("mcp__web__Bash", "", actionForbidden)
	g.callTool("search", proxied("web"), actionForbidden)
	g.callTool("search", proxied("db"), permitted)
	g.callTool("search", `{"mcp":{"server":"db"},"params":"`+"\xff"+`"}`, permitted)
	if d := g.callTool("mcp__db__search", "", permitted); d.Tool != (rule.Tool{}) {
		t.Errorf("no rule turned on %+v", d.Tool)
	}
	if d := g.callTool("pay", proxied("ghp_"+strings.Repeat("aB3x9Zq7L", 4)), actionForbidden); d.Tool.Server != "" {
		t.Errorf("the decision holds %q", d.Tool.Server)
	}
	g.approve(g.callTool("pay", proxied("bank"), approvalRequired))
	g.callTool("pay", proxied("db"), approvalRequired)
	g.callTool("pay", proxied("bank"), approved)
	g.mustFind()
}

func TestADecisionMustTellOfItsTool(t *testing.T) {
	const banned = `{"agents":["*"],"forbidden_actions":["drop"],"allowed_actions":["Read","mcp__db__*"]}`
	t.Run("left out", func(t *testing.T) {
		g := newRig(t, banned)
		g.call("Read", "{}", permitted)
		g.forgeDecision("mcp__db__drop", "{}", func(*standing, *Request, *tally) {})
		g.mustFind("decision_mismatch")
	})
	t.Run("another", func(t *testing.T) {
		g := newRig(t, banned)
		g.call("Read", "{}", permitted)
		g.forgeDecision("mcp__web__search", "{}", func(_ *standing, r *Request, _ *tally) { r.Tool = rule.Tool{Server: "db", Name: "search"} })
		g.mustFind("decision_mismatch")
	})
	t.Run("unless its policy is older than that", func(t *testing.T) {
		g := newRig(t, banned)
		p, err := ParsePolicy([]byte(banned))
		g.check(err)
		g.forge("owner", rulesShard, "policy_set", policySet{Owner: "owner", Policy: p})
		g.call("Read", "{}", permitted)
		g.forgeDecision("mcp__db__drop", "{}", func(*standing, *Request, *tally) {})
		g.call("mcp__db__drop", "{}", actionForbidden)
		g.mustFind()
	})
}

func TestAdmitSeesTheTool(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"forbidden_actions":["mcp__db__drop"]}`)
	body := objects.Body{Content: shape.Intent{Action: "drop"}.Content(), Metadata: []byte(proxied("db"))}
	_, err := g.as("bot").Append("sessions", store.Event{Type: shape.TypeIntent, Body: body})
	g.check(err)
	g.check(Admit(t.Context(), g.as("bot"), []string{"sessions"}, func(*objects.Record, *Decision) error { return nil }))
	if d := g.last(); d.Reason != actionForbidden {
		t.Errorf("got %s", d.Reason)
	}
	g.mustFind()
}
