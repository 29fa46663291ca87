package govern

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
)

const noRemoving = `{"agents":["*"],"forbidden_actions":["rm"],"approval_required":["pay"]}`

// withFreeAgent adds the agent "free", whose owner has set no policy.
func (g *rig) withFreeAgent() *rig {
	g.done(Register(g.Context(), g.as("admin"), Enrolment{Agent: "free"}))
	return g
}

func (g *rig) recorder(mode Mode, agent string) *record.Recorder {
	options := g.options(agent)
	options.LockTimeout = 50 * time.Millisecond
	r := record.NewRecorder(mode.Apply(record.Options{Dir: g.dir, Store: options, Shard: "sessions"}))
	g.Cleanup(func() { _ = r.Close() })
	return r
}

func allows(r *record.Recorder, action string) bool {
	_, decision := r.Begin(record.Action{Name: action})
	return decision.Allows()
}

func TestAStuckLockStopsOnlyAnAgentThatIsBound(t *testing.T) {
	g := newRig(t, noRemoving).withFreeAgent()
	_, err := g.as("owner").TransactReserved(rulesShard, true, func(*keys.Private) ([]store.Event, error) {
		for _, c := range []struct {
			mode  Mode
			agent string
			runs  bool
		}{{Enforce, "bot", false}, {Watch, "bot", true}, {Enforce, "free", true}, {Enforce, "admin", true}, {Require, "free", false}} {
			if allows(g.recorder(c.mode, c.agent), "read") != c.runs {
				t.Errorf("want %+v", c)
			}
		}
		return nil, nil
	})
	g.check(err)
}

func TestWhatIsCachedOfABindingFreesNoAgentAndBindsNoOther(t *testing.T) {
	g := newRig(t, noRemoving).withFreeAgent()
	check := func() {
		t.Helper()
		if allows(g.recorder(Enforce, "bot"), "rm") || !allows(g.recorder(Enforce, "bot"), "read") || !allows(g.recorder(Enforce, "free"), "rm") {
			t.Error("a call is decided wrongly")
		}
	}
	check()
	cached, _ := filepath.Glob(filepath.Join(g.dir, "cache", "bound-*"))
	if len(cached) != 1 {
		t.Fatalf("cached: %q", cached)
	}
	g.check(os.WriteFile(cached[0], []byte("no"), 0o600))
	check()
	if g.done(Revoke(t.Context(), g.as("admin"), "bot", "")); allows(g.recorder(Enforce, "bot"), "read") {
		t.Error("a revoked agent runs")
	}
}

func TestAPolicySetWhileAnIntentWaitsDecidesIt(t *testing.T) {
	g := newRig(t, noRemoving).withFreeAgent()
	options := Enforce.Apply(record.Options{Dir: g.dir, Store: g.options("free"), Shard: "sessions"})
	binds, asked := options.Binds, false
	options.Binds = func(dir string, s *store.Store, shard string) bool {
		bound := binds(dir, s, shard)
		if !asked {
			asked = true
			g.done(Revoke(t.Context(), g.as("admin"), "free", ""))
		}
		return bound
	}
	r := record.NewRecorder(options)
	defer r.Close()
	if allows(r, "read") {
		t.Error("it runs")
	}
}

func TestACallFromBeforeThePolicyDoesNotResume(t *testing.T) {
	g := newRig(t, noRemoving).withFreeAgent()
	call, _ := g.recorder(Enforce, "free").Begin(record.Action{Name: "read"})
	before := call.MayResume()
	if g.done(Revoke(t.Context(), g.as("admin"), "free", "")); !before || call.MayResume() {
		t.Errorf("it may resume: %v before, and %v after", before, call.MayResume())
	}
}

func TestReviewOfCallsThatWereRecordedLate(t *testing.T) {
	for name, c := range map[string]struct {
		action, outcome string
		// asked is how long ago the call was made. The policy is a minute old.
		asked time.Duration
		found bool
		text  string
	}{
		"ran":                  {"rm", shape.OK, 0, true, ""},
		"ran and failed":       {"rm", shape.ToolError, 0, true, "Error: Exit code 1"},
		"turned down":          {"rm", shape.ToolError, 0, false, "File has not been read yet"},
		"ran with no approval": {"pay", shape.OK, 0, true, ""},
		"in the background":    {"rm", shape.Paused, 0, true, ""},
		"allowed":              {"read", shape.OK, 0, false, ""},
		"denied":               {"rm", shape.Denied, 0, false, ""},
		"an unknown tool":      {"rm", shape.ProtocolError, 0, false, ""},
		"called off":           {"rm", shape.Cancelled, 0, false, ""},
		"not yet ended":        {"rm", "", 0, false, ""},
		"before the policy":    {"rm", shape.OK, time.Hour, false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, noRemoving)
			g.now = g.now.Add(time.Minute)
			g.check(g.recorder(Enforce, "bot").Settle([]record.Answered{{
				Action: record.Action{Name: c.action, Key: "k"}, Since: g.now.Add(-c.asked),
				Result: record.Result{Outcome: c.outcome, Value: jsonx.Verbatim(c.text), Metadata: []byte(`{"transcript":"t.jsonl"}`)},
			}}))
			if g.now = g.now.Add(time.Minute); c.found {
				g.setPolicy(`{"agents":["*"]}`) // a later policy excuses nothing
				g.mustFind("undecided")
			} else {
				g.mustFind()
			}
			if c.outcome == shape.Denied || c.outcome == shape.ProtocolError {
				report, err := Review(t.Context(), g.as(""), ReviewOptions{Complete: true})
				if g.check(err); len(report.Findings) > 0 {
					t.Errorf("a complete review finds %+v", report.Findings)
				}
			}
		})
	}
}
