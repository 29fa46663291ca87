package govern

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a repository with an admin, an owner, and the agent "bot" under a policy.
type rig struct {
	*testing.T
	dir, keyDir string
	now         time.Time
}

func newRig(t *testing.T, policy string) *rig {
	t.Parallel()
	g := &rig{T: t, dir: filepath.Join(t.TempDir(), "repo"), keyDir: t.TempDir(), now: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)}
	admin, err := store.Init(g.dir, store.InitOptions{Options: g.options("")})
	g.check(errors.Join(err, admin.Close()))
	g.grant("owner", rulesShard)
	g.done(Register(t.Context(), g.as("admin"), Enrolment{Agent: "bot", Owner: "owner"}))
	g.setPolicy(policy)
	return g
}

func (g *rig) check(err error) {
	g.Helper()
	storetest.Check(g, err)
}

func (g *rig) done(id objects.ID, err error) objects.ID {
	g.Helper()
	g.check(err)
	return id
}

func (g *rig) options(name string) store.Options {
	return store.Options{KeyDir: g.keyDir, Agent: name, Now: func() time.Time { return g.now }}
}

// as returns a new handle each time, as a new process would have.
func (g *rig) as(name string) *store.Store {
	s, err := store.Open(g.dir, g.options(name))
	g.check(err)
	g.Cleanup(func() { g.check(s.Close()) })
	return s
}

// grant gives a name's key more shards, and makes the key if need be.
func (g *rig) grant(name string, shards ...string) {
	key, _ := g.as(name).CurrentKey()
	_, _, err := g.as("admin").AddKey(store.KeyGrant{Key: key, Agent: name, Shards: shards})
	g.check(err)
}

func (g *rig) setPolicy(text string) {
	p, err := ParsePolicy([]byte(text))
	g.check(err)
	g.done(SetPolicy(g.Context(), g.as("owner"), "", p))
}

// try makes a call as bot through a recorder.
func (g *rig) try(action, args string) record.Decision {
	recorder := record.NewRecorder(record.Options{Dir: g.dir, Store: g.options("bot"), Shard: "sessions", Gate: Gate, Warn: func(error) {}})
	defer recorder.Close()
	_, decision := recorder.Begin(record.Action{Name: action, Args: []byte(args)})
	return decision
}

// call requires a decision with the given reason.
func (g *rig) call(action, args string, want Reason) *Decision {
	g.Helper()
	told, d := g.try(action, args), g.last()
	if d.Reason != want || told.Allows() != (d.Verdict == Allow) {
		g.Fatalf("%s %s: the decision is %s (%s) and the agent is told %+v, want %s", action, args, d.Verdict, d.Reason, told, want)
	}
	return d
}

func (g *rig) mustBeStopped(why string) {
	g.Helper()
	if told := g.try("read", "{}"); told.Allows() || !strings.Contains(told.Reason, why) {
		g.Fatalf("the agent is told %+v, want a denial that says %q", told, why)
	}
}

func (g *rig) last() *Decision {
	g.Helper()
	d, err := lastDecision(g.as(""), DecisionsPrefix+"bot")
	g.check(err)
	return d
}

func (g *rig) approve(held *Decision) {
	g.Helper()
	g.done(Answer(g.Context(), g.as("owner"), held.ID.String(), Reply{Approve: true, For: time.Hour}))
}

// forge appends what the holder of a key likes to a reserved shard.
func (g *rig) forge(signer, shard, kind string, content any) {
	g.Helper()
	_, err := g.as(signer).TransactReserved(shard, false, func(*keys.Private) ([]store.Event, error) {
		body, err := store.Marshal(content, nil)
		return []store.Event{{Type: kind, Body: body}}, err
	})
	g.check(err)
}

// forgeDecision has bot record an intent and sign a decision on it, made from
// the rules and the tally as edit leaves them.
func (g *rig) forgeDecision(action, args string, edit func(*standing, *Request, *tally)) {
	g.Helper()
	ids, err := g.as("bot").Append("sessions", store.Event{Type: shape.TypeIntent,
		Body: objects.Body{Content: shape.Intent{Action: action, Args: []byte(args)}.Content()}})
	g.check(err)
	r, err := Load(g.Context(), g.as(""))
	g.check(err)
	st, before := r.standing("bot"), g.last().Tally
	request := Request{Agent: "bot", Shard: "sessions", Entry: ids[0], Type: shape.TypeIntent, Action: action}
	edit(st, &request, &before)
	d := st.decide(request, before, g.now)
	if d.Verdict != Allow {
		g.Fatalf("the forgery says %s (%s)", d.Verdict, d.Reason)
	}
	g.forge("bot", DecisionsPrefix+"bot", DecisionType, d)
}

func (g *rig) mustFind(codes ...string) {
	g.Helper()
	report, err := Review(g.Context(), g.as(""), ReviewOptions{})
	g.check(err)
	var got []string
	for _, f := range report.Findings {
		got = append(got, f.Code)
	}
	if !slices.Equal(got, codes) {
		g.Fatalf("the review finds %+v, want %v", report.Findings, codes)
	}
}

func (g *rig) keyOf(name string) keys.Public {
	key, err := g.as(name).CurrentKey()
	g.check(err)
	return key
}
