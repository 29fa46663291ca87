package govern

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const strict = `{"agents":["*"],"forbidden_actions":["rm"],"approval_required":["pay"],"rate_limit":{"calls":2,"seconds":60}}`

func TestOnlyTheOwnerHasASay(t *testing.T) {
	g := newRig(t, strict)
	g.grant("bot", "_*")
	g.grant("stranger", rulesShard)
	held := g.call("pay", "1", approvalRequired)
	for _, name := range []string{"bot", "stranger"} {
		if _, err := Answer(t.Context(), g.as(name), held.ID.String(), Reply{Approve: true, For: time.Hour}); !errors.Is(err, fault.ErrRefused) {
			t.Errorf("%s approves: %v", name, err)
		}
		for _, forged := range []amendment{
			&answerRecord{Agent: "bot", Request: held.ID, Call: held.Call, Approved: true, Expires: g.now.Add(time.Hour)},
			&policySet{Owner: "owner", Policy: &Policy{Agents: []string{"*"}}},
			&registration{Agent: "bot", Owner: "stranger"},
			&registration{Agent: "owner", Owner: name},
			&revocation{Agent: "bot"},
		} {
			g.forge(name, rulesShard, forged.entryType(), forged)
			g.call("pay", "1", approvalRequired)
		}
	}
	g.mustFind(slices.Repeat([]string{"void_record"}, 10)...)
}

func TestUnknownRuleStopsEverything(t *testing.T) {
	g := newRig(t, strict)
	g.forge("owner", rulesShard, "identity_revoke", map[string]any{"agent": "bot", "only_on": "Sundays"})
	g.mustBeStopped("cannot read _govern@2")
}

func TestReviewShowsWhatAKeyHolderForged(t *testing.T) {
	for name, c := range map[string]struct {
		forge func(*rig)
		want  string
	}{
		"a verdict": {func(g *rig) {
			g.forgeDecision("rm", "{}", func(st *standing, _ *Request, _ *tally) { st.Policy.Policy.ForbiddenActions = nil })
		}, "decision_forged"},
		"another action's name": {func(g *rig) {
			g.forgeDecision("rm", "{}", func(_ *standing, r *Request, _ *tally) { r.Action = "read" })
		}, "decision_mismatch"},
		"no model": {func(g *rig) {
			ids, err := g.as("bot").Append("sessions", store.Event{Type: "note", Body: objects.Body{Content: []byte("1"), Metadata: []byte(`{"model":"other"}`)}})
			g.check(err)
			_, err = decide(g.Context(), g.as("bot"), Request{Agent: "bot", Shard: "sessions", Entry: ids[0], Type: "note"}, g.keyOf("bot"), "", question{})
			g.check(err)
		}, "decision_mismatch"},
		"an entry": {func(g *rig) {
			g.forgeDecision("read", "{}", func(_ *standing, r *Request, _ *tally) { r.Entry = objects.Sum(nil) })
		}, "entry_missing"},
		"a fresh rate limit": {func(g *rig) {
			g.call("read", "{}", permitted)
			g.forgeDecision("read", "{}", func(_ *standing, _ *Request, t *tally) { t.Used = 0 })
		}, "decision_forged"},
		"a second use of an approval": {func(g *rig) {
			g.approve(g.call("pay", "1", approvalRequired))
			used := g.call("pay", "1", approved)
			g.now = g.now.Add(time.Minute)
			g.forgeDecision("pay", "1", func(_ *standing, r *Request, t *tally) { r.Call, t.Floor = used.Call, 0 })
		}, "decision_forged"},
		"an approval for other arguments": {func(g *rig) {
			held := g.call("pay", "1", approvalRequired)
			g.approve(held)
			g.forgeDecision("pay", "1000", func(_ *standing, r *Request, _ *tally) { r.Call = held.Call })
		}, "approval_misused"},
		"a decision from before its revocation": {func(g *rig) {
			old := g.last().Rules
			g.done(Revoke(g.Context(), g.as("owner"), "bot", ""))
			g.now = g.now.Add(-time.Hour)
			g.forgeDecision("read", "{}", func(st *standing, _ *Request, _ *tally) { st.Rules, st.Identity.Revoked = old, false })
		}, "stale_rules"},
		"a run of what was denied": {func(g *rig) {
			_, err := g.as("bot").Append("sessions", store.Event{Type: shape.TypeResult, Links: []objects.ID{g.call("rm", "{}", actionForbidden).Entry},
				Body: objects.Body{Content: shape.Result{Outcome: shape.OK}.Content()}})
			g.check(err)
		}, "ran_without_leave"},
		"a shorter history": {func(g *rig) {
			restore := g.keep(DecisionsPrefix + "bot")
			g.call("rm", "{}", actionForbidden)
			g.setPolicy(strict)
			restore()
			g.check(local.Forget(g.dir)) // as seen from another machine
		}, "decisions_rolled_back"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, strict)
			g.call("read", "{}", permitted)
			g.mustFind()
			c.forge(g)
			g.mustFind(c.want)
		})
	}
}

// keep returns a function that rolls a shard's files back to how they are now.
func (g *rig) keep(shard string) (restore func()) {
	files := map[string][]byte{}
	for _, name := range []string{"packs/" + shard + "/open.pack", "pins/" + shard, "refs/" + shard} {
		data, err := os.ReadFile(filepath.Join(g.dir, name))
		g.check(err)
		files[filepath.Join(g.dir, name)] = data
	}
	return func() {
		for path, data := range files {
			g.check(os.WriteFile(path, data, 0o600))
		}
	}
}

// edit changes a file in place, at a time that differs on any filesystem.
func (g *rig) edit(pattern, old, replacement string) {
	g.Helper()
	paths, _ := filepath.Glob(filepath.Join(g.dir, pattern))
	data, err := os.ReadFile(paths[0])
	if g.check(err); !bytes.Contains(data, []byte(old)) {
		g.Fatalf("%s does not hold %q", paths[0], old)
	}
	g.check(os.WriteFile(paths[0], bytes.Replace(data, []byte(old), []byte(replacement), 1), 0o600))
	g.check(os.Chtimes(paths[0], g.now, g.now))
}

func TestDamageFailsClosed(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(*rig)
		want   string
	}{
		"the rules":             {func(g *rig) { g.edit("packs/_govern/open.pack", `"rm"`, `"mr"`) }, `"_govern" does not verify`},
		"an old journal record": {func(g *rig) { g.edit("packs/_journal/open.pack", `"owner"`, `"other"`) }, `"_journal" does not verify`},
		"the last decision":     {func(g *rig) { g.edit("packs/_decisions-bot/open.pack", `"used":2`, `"used":0`) }, `"_decisions-bot" does not verify`},
		"removed decisions": {func(g *rig) {
			for _, dir := range []string{"packs", "pins", "refs"} {
				g.check(os.RemoveAll(filepath.Join(g.dir, dir, DecisionsPrefix+"bot")))
			}
		}, `"_decisions-bot" does not verify`},
		"a revocation rolled back": {func(g *rig) {
			restore := g.keep(rulesShard)
			g.done(Revoke(g.Context(), g.as("owner"), "bot", ""))
			g.call("read", "{}", agentRevoked)
			restore()
		}, "rolled back"},
		"an edited cache": {func(g *rig) { g.edit("cache/standing-*", `"calls":2`, `"calls":9`) }, "rate_limit"},
		"a revoked key": {func(g *rig) {
			g.done(g.as("admin").RevokeKey(g.Context(), "bot", ""))
		}, "is revoked"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, strict)
			g.call("read", "{}", permitted)
			g.call("read", "{}", permitted)
			c.damage(g)
			g.mustBeStopped(c.want)
		})
	}
}

// After an owner's key is stolen, an admin can cut off what the thief signed and go on.
func TestRecoveryFromAStolenOwnersKey(t *testing.T) {
	g := newRig(t, strict)
	g.setPolicy(`{"agents":["*"]}`)
	g.call("rm", "{}", permitted)
	g.done(g.as("admin").RevokeKey(t.Context(), "owner", "stolen", rulesShard+"@1"))
	g.mustBeStopped("does not verify")
	_, err := upkeep.Reconcile(t.Context(), g.as("admin"), rulesShard, upkeep.Truncation{Allow: true, Reason: "signed by a thief"})
	g.check(err)
	g.call("rm", "{}", actionForbidden)
	g.call("read", "{}", permitted)
	g.mustFind()
}

func TestOneForgerDoesNotHideTheOthers(t *testing.T) {
	g := newRig(t, strict)
	g.call("pay", "1", approvalRequired)
	g.done(Register(t.Context(), g.as("admin"), Enrolment{Agent: "rogue", Owner: "owner"}))
	g.forge("rogue", DecisionsPrefix+"rogue", DecisionType, "junk")
	s := g.as("")
	r, err := Load(t.Context(), s)
	g.check(err)
	if waiting, err := r.Waiting(t.Context(), s, ""); len(waiting) != 1 || !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("%d requests wait, with the error %v", len(waiting), err)
	}
	if p, err := r.Profile(t.Context(), s, "rogue"); err != nil || p.Problem == "" || p.Trust != 0 {
		t.Errorf("the forger's profile is %+v, with the error %v", p, err)
	}
	g.done(Revoke(t.Context(), g.as("owner"), "rogue", "forged a decision"))
}

func TestRotatedKeysKeepTheirStanding(t *testing.T) {
	g := newRig(t, strict)
	g.call("read", "{}", permitted)
	for _, name := range []string{"bot", "owner"} {
		_, _, err := g.as("admin").RotateKey(t.Context(), name, "")
		g.check(err)
	}
	g.approve(g.call("pay", "1", approvalRequired))
	g.call("pay", "1", approved)
	g.call("read", "{}", rateLimited)
	g.mustFind()
}
