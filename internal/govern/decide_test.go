package govern

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestRulesApplyInOrder(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		policy  string
		request Request
		before  tally
		want    Reason
	}{
		{`"agents":["other"],"allowed_types":[]`, Request{Action: "a"}, tally{}, notWhitelisted},
		{`"agents":["b*"],"allowed_types":[],"forbidden_actions":["*"]`, Request{Action: "a"}, tally{}, typeForbidden},
		{`"agents":["*"],"forbidden_actions":["rm"]`, Request{}, tally{}, unreadableAction},
		{`"agents":["*"],"allowed_actions":["a"],"approval_required":["a"],"forbidden_actions":["a"]`, Request{Action: "a"}, tally{}, actionForbidden},
		{`"agents":["*"],"allowed_actions":[]`, Request{Action: "a"}, tally{}, actionForbidden},
		{`"agents":["*"],"allowed_actions":["b"],"approval_required":["a"]`, Request{Action: "a"}, tally{}, approvalRequired},
		{`"agents":["*"],"allowed_actions":["b"],"approval_required":["intent"]`, Request{Action: "a"}, tally{}, actionForbidden},
		{`"agents":["*"],"min_trust_score":1`, Request{Action: "a", Model: "other"}, tally{}, crossAIDenied},
		{`"agents":["*"],"cross_ai":true`, Request{Action: "a", Model: "other"}, tally{}, permitted},
		{`"agents":["*"],"min_trust_score":0.501`, Request{Action: "a"}, tally{}, lowTrust},
		{`"agents":["*"],"min_trust_score":0.5`, Request{Action: "a", Model: "toy"}, tally{}, permitted},
		{`"agents":["*"]`, Request{Action: "a"}, tally{Breaches: 21}, lowTrust},
		{`"agents":["*"],"rate_limit":{"calls":1,"seconds":9}`, Request{Action: "a", SelfReference: true}, tally{Window: now, Used: 1}, rateLimited},
		{`"agents":["*"],"approval_required":["*"]`, Request{Action: "a", SelfReference: true}, tally{}, selfReference},
		{`"agents":["*"],"approval_required":["intent"]`, Request{Action: "a"}, tally{}, approvalRequired},
	} {
		p, err := ParsePolicy([]byte("{" + c.policy + "}"))
		storetest.Check(t, err)
		st := standing{Identity: &identity{Model: "toy", Since: now}, Policy: &PolicyEntry{Policy: p}}
		c.request.Agent, c.request.Type = "bot", "intent"
		if d := st.decide(c.request, c.before, now); d.Reason != c.want {
			t.Errorf("%s: got %s, want %s", c.policy, d.Reason, c.want)
		}
	}
}

func TestTrustFormula(t *testing.T) {
	const day = 24 * time.Hour
	since := time.Now()
	for _, c := range []struct {
		age               time.Duration
		allowed, breaches int64
		want              float64
	}{
		{0, 0, 0, 0.5}, {-day, 0, 0, 0.5}, {15 * day, 0, 0, 0.55}, {3000 * day, 0, 0, 0.6},
		{0, 100, 0, 0.7}, {0, 0, 20, 0.3}, {0, 50, 10, 0.5}, {30 * day, 1e9, 0, 0.999},
	} {
		st := standing{Identity: &identity{Since: since}}
		if got := st.trust(tally{Allowed: c.allowed, Breaches: c.breaches}, since.Add(c.age)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestRateLimitOutlastsProcessesPoliciesAndClocks(t *testing.T) {
	const policy = `{"agents":["*"],"rate_limit":{"calls":2,"seconds":60}}`
	g := newRig(t, policy)
	g.call("read", "{}", permitted)
	g.call("read", "{}", permitted)
	g.call("read", "{}", rateLimited)
	g.setPolicy(policy)
	g.now = g.now.Add(59 * time.Second)
	g.call("read", "{}", rateLimited)
	g.now = g.now.Add(-time.Hour)
	g.call("read", "{}", rateLimited)
	g.now = g.now.Add(time.Minute)
	g.call("read", "{}", permitted)
	g.mustFind()
}

func TestAClockSetBackAndForthOpensNoWindow(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"rate_limit":{"calls":2,"seconds":60}}`)
	start := g.now
	for _, c := range []struct {
		at   time.Duration
		want Reason
	}{{0, permitted}, {0, permitted}, {-time.Hour, rateLimited}, {-2 * time.Hour, rateLimited}, {time.Second, rateLimited}, {time.Minute, permitted}} {
		g.now = start.Add(c.at)
		g.call("read", "{}", c.want)
	}
	g.mustFind()
}

func TestDecisionsOfTheFirstReleaseStand(t *testing.T) {
	g := newRig(t, `{"agents":["*"]}`)
	p, err := ParsePolicy([]byte(`{"agents":["*"],"forbidden_actions":["rm"],"rate_limit":{"calls":3,"seconds":60}}`))
	g.check(err)
	g.forge("owner", rulesShard, "policy_set", &policySet{Owner: "owner", Policy: p})
	first := g.call("read", "{}", permitted)
	g.now = g.now.Add(-time.Hour)
	g.forgeDecision("ls", `{"argv":["rm"],"cwd":"/"}`, func(_ *standing, _ *Request, before *tally) { before.Window = g.now })
	if g.last().Tally.Window.Equal(first.Tally.Window) {
		t.Error("the window did not move")
	}
	g.mustFind()
}

func TestALabelLiftsNoDenial(t *testing.T) {
	command := func(program string) string { return `{"argv":["` + program + `","a"],"cwd":"/w"}` }
	g := newRig(t, `{"agents":["*"],"allowed_actions":["ls","rm","tidy","make"],"forbidden_actions":["rm"],"approval_required":["date"]}`)
	g.call("ls", command("/bin/rm"), actionForbidden)
	g.call("ls", command("curl"), actionForbidden)
	g.call("ls", command("date"), approvalRequired)
	g.call("date", command("curl"), actionForbidden)
	g.call("ls", command("ghp_"+strings.Repeat("a1B2", 9)), unreadableAction)
	if d := g.call("tidy", command("make"), permitted); d.Program != "" {
		t.Errorf("the decision names %q, on which no rule turns", d.Program)
	}
	g.mustFind()
	g.forgeDecision("ls", command("rm"), func(*standing, *Request, *tally) {})
	g.mustFind("decision_mismatch")
}

func TestApprovalsExpireAndStayUsed(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"approval_required":["pay"]}`)
	g.approve(g.call("pay", "1", approvalRequired))
	g.approve(g.call("pay", "2", approvalRequired))
	g.call("pay", "2", approved)
	g.call("pay", "2", approvalRequired)
	g.now = g.now.Add(time.Hour)
	if d := g.call("pay", "1", approvalRequired); len(d.Tally.Spent) > 0 {
		t.Errorf("the tally still lists %v", d.Tally.Spent)
	}
	g.now = g.now.Add(-time.Hour)
	g.call("pay", "2", approvalRequired)

	held := g.call("pay", "3", approvalRequired)
	g.approve(held)
	g.done(Answer(t.Context(), g.as("owner"), held.ID.String(), Reply{For: time.Hour}))
	g.call("pay", "3", approvalRefused)

	// Neither a request nor an approval passes to a new owner.
	g.approve(g.call("pay", "4", approvalRequired))
	held = g.call("pay", "5", approvalRequired)
	g.done(Register(t.Context(), g.as("owner"), Enrolment{Agent: "bot", Model: "new"}))
	g.call("pay", "4", approvalRequired)
	if _, err := Answer(t.Context(), g.as("owner"), held.ID.String(), Reply{Approve: true, For: time.Hour}); !errors.Is(err, fault.ErrRefused) {
		t.Errorf("approving a lapsed request: %v", err)
	}
	g.mustFind()
}

func TestOneApprovalServesOneOfManyCallers(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"approval_required":["pay"]}`)
	g.approve(g.call("pay", "1", approvalRequired))
	var ran atomic.Int32
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if g.try("pay", "1").Allows() {
				ran.Add(1)
			}
		})
	}
	if callers.Wait(); ran.Load() != 1 {
		t.Errorf("%d calls ran", ran.Load())
	}
	g.mustFind()
}

// Rules that change, and a review that runs, beside a busy agent raise no alarm.
func TestHonestRacesPassReview(t *testing.T) {
	g := newRig(t, `{"agents":["*"]}`)
	g.call("read", "{}", permitted)
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			for range 20 {
				g.try("read", "{}")
			}
		})
	}
	callers.Go(func() {
		for range 6 {
			g.setPolicy(`{"agents":["*"]}`)
		}
	})
	for range 6 {
		g.mustFind()
	}
	callers.Wait()
	g.mustFind()
}

// The cached standing must give what a replay gives, whatever happens in between.
func TestRandomHistoriesPassReview(t *testing.T) {
	policies := []string{`{"agents":["*"],"approval_required":["pay"]}`,
		`{"agents":["*"],"approval_required":["pay"],"forbidden_actions":["rm"],"rate_limit":{"calls":3,"seconds":3600}}`}
	g := newRig(t, policies[0])
	g.call("read", "{}", permitted)
	random, uses := rand.New(rand.NewPCG(1, 2)), 0
	for range 200 {
		switch n := random.IntN(40); {
		case n == 0:
			g.done(Revoke(t.Context(), g.as("owner"), "bot", ""))
			g.call("read", "{}", agentRevoked)
			g.done(Register(t.Context(), g.as("owner"), Enrolment{Agent: "bot"}))
		case n < 3:
			g.setPolicy(policies[n-1])
		case n < 8:
			g.now = g.now.Add(time.Duration(random.IntN(100)-30) * time.Minute)
		default:
			g.try([]string{"read", "rm", "pay", "pay"}[n%4], fmt.Sprint(random.IntN(3)))
			if d := g.last(); d.Reason == approved {
				uses++
			} else if d.Verdict == Pending && n%3 > 0 {
				g.approve(d)
			}
		}
	}
	if g.mustFind(); uses < 5 {
		t.Errorf("only %d approvals were used", uses)
	}
}

func TestDecisionsHoldNoArguments(t *testing.T) {
	g := newRig(t, `{"agents":["*"],"approval_required":["pay"]}`)
	text, err := jsonx.Marshal(g.call("pay", `{"iban":"XX00-private"}`, approvalRequired))
	if g.check(err); strings.Contains(string(text), "private") {
		t.Errorf("the decision is %s", text)
	}
	g.call(strings.Repeat("x", 300), "{}", unreadableAction)
	g.mustFind()
}

func TestBadPoliciesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		``:                                "empty",
		`agents: [a]`:                     "want a JSON object",
		`{}`:                              `"agents" must list`,
		`{"agents":"a"}`:                  "/agents must be a list",
		`{"agents":["a"],"agents":["b"]}`: "duplicate",
		"{\n\"agents\":[\"a\"],,\n}":      "line 2: not valid JSON",
		` {"agents":["a"], "min_trust_score": null}`: "must be a number",
		`{"agents":["a "]}`:                          "white space",
		`{"agents":["a"],"min_trust_score":2}`:       "from 0 to 1",
		`{"agents":["a"],"rate_limit":{}}`:           `needs "calls"`,
		"{\x00}\x00":                                 "UTF-16",
	} {
		if _, err := ParsePolicy([]byte(text)); !errors.Is(err, fault.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
