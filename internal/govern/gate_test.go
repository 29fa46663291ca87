package govern

import (
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const payNeedsApproval = `{"agents":["*"],"approval_required":["pay"]}`

func TestAnApprovalServesOnlyTheSameNumbers(t *testing.T) {
	g := newRig(t, payNeedsApproval)
	g.approve(g.call("pay", `{"to":"é","n":9007199254740992.0}`, approvalRequired))
	g.call("pay", `{"to":"é","n":9007199254740993.0}`, approvalRequired)
	g.call("pay", `{"n":9007199254740992.0, "to":"\u00e9"}`, approved)
	g.mustFind()
}

func TestTwoHooksShareOneApproval(t *testing.T) {
	g := newRig(t, payNeedsApproval)
	g.approve(g.call("pay", "1", approvalRequired))
	recorder := record.NewRecorder(record.Options{Dir: g.dir, Store: g.options("bot"), Shard: "sessions", Gate: Gate})
	defer recorder.Close()
	for i, c := range []struct {
		key, args string
		allowed   bool
	}{{"a", "1", true}, {"a", "1", true}, {"a", "2", false}, {"b", "1", false}} {
		if _, d := recorder.Begin(record.Action{Name: "pay", Args: []byte(c.args), Key: c.key}); d.Allows() != c.allowed {
			t.Errorf("call %d: %+v", i, d)
		}
	}
	g.mustFind()
}

func TestWhatEndsAPausedCallsLeave(t *testing.T) {
	for name, c := range map[string]struct {
		change func(g *rig, held *Decision)
		stands bool
	}{
		"another request's approval": {func(g *rig, _ *Decision) { g.approve(g.call("pay", "2", approvalRequired)) }, true},
		"a revocation":               {func(g *rig, _ *Decision) { g.done(Revoke(g.Context(), g.as("owner"), "bot", "")) }, false},
		"a new policy":               {func(g *rig, _ *Decision) { g.setPolicy(strict) }, false},
		"no policy":                  {func(g *rig, _ *Decision) { g.done(RevokePolicy(g.Context(), g.as("owner"), "", "")) }, false},
		"damage":                     {func(g *rig, _ *Decision) { g.edit("packs/_govern/open.pack", `"pay"`, `"yap"`) }, false},
		"a refusal": {func(g *rig, held *Decision) {
			g.done(Answer(g.Context(), g.as("owner"), held.ID.String(), Reply{For: time.Hour}))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, payNeedsApproval)
			held := g.call("pay", "1", approvalRequired)
			g.approve(held)
			recorder := record.NewRecorder(record.Options{Dir: g.dir, Store: g.options("bot"), Shard: "sessions", Gate: Gate})
			defer recorder.Close()
			call, _ := recorder.Begin(record.Action{Name: "pay", Args: []byte("1")})
			if c.change(g, held); call.MayResume() != c.stands {
				t.Errorf("want %v", c.stands)
			}
		})
	}
}

func TestCompleteReviewSparesCallsUnderWayOrStopped(t *testing.T) {
	g := newRig(t, payNeedsApproval)
	add := func(kind string, content []byte, links ...objects.ID) objects.ID {
		ids, err := g.as("bot").Append("sessions", store.Event{Type: kind, Links: links, Body: objects.Body{Content: content}})
		g.check(err)
		return ids[0]
	}
	read := shape.Intent{Action: "read"}.Content()
	add(shape.TypeResult, shape.Result{Outcome: shape.Denied}.Content(), add(shape.TypeIntent, read))
	underWay, unasked := add(shape.TypeIntent, read), add(shape.TypeIntent, read)

	// The review looks at the clock once it has read the trail, and the decision lands then.
	options := g.options("")
	options.Now = func() time.Time {
		_, err := Gate(record.Composer{Store: g.as("bot")}, "sessions", record.Action{Name: "read"}, underWay)
		g.check(err)
		return g.now.Add(time.Hour)
	}
	s, err := store.Open(g.dir, options)
	g.check(err)
	defer s.Close()
	report, err := Review(t.Context(), s, ReviewOptions{Complete: true})
	if g.check(err); report.Allowed != 0 || len(report.Findings) != 1 || report.Findings[0].ID != unasked {
		t.Errorf("got %+v", report)
	}
}

func TestCaseNeverLetsACallThrough(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"allowed_actions":["Bash","read","PAY"],"forbidden_actions":["bash"],"approval_required":["pa*"]}`)
	g.call("Bash", "{}", actionForbidden)
	g.call("Read", "{}", actionForbidden)
	g.call("PAY", "{}", approvalRequired)
}
