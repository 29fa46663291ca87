package collective

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a repository with the agents "a" and "b", who may share anything.
type rig struct {
	*testing.T
	dir, keyDir string
	now         time.Time
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	g := &rig{t, filepath.Join(t.TempDir(), "repo"), t.TempDir(), time.Date(2026, 3, 1, 23, 0, 0, 0, time.UTC)} // a Sunday
	s, err := store.Init(g.dir, store.InitOptions{Options: store.Options{KeyDir: g.keyDir}})
	storetest.Check(t, err)
	defer s.Close()
	for _, agent := range []string{"a", "b"} {
		_, err := govern.Register(t.Context(), s, govern.Enrolment{Agent: agent})
		storetest.Check(t, err)
	}
	_, err = govern.SetPolicy(t.Context(), s, "", &govern.Policy{Agents: []string{"*"}})
	storetest.Check(t, err)
	return g
}

func (g *rig) as(name string) *store.Store {
	s, err := store.Open(g.dir, store.Options{KeyDir: g.keyDir, Agent: name, Now: func() time.Time { return g.now }})
	storetest.Check(g, err)
	g.Cleanup(func() { storetest.Check(g, s.Close()) })
	return s
}

func (g *rig) share(agent, text string) (decision *govern.Decision) {
	s := g.as(agent)
	_, err := s.Append("sessions", store.Event{Body: store.Text([]byte(text))})
	storetest.Check(g, err)
	storetest.Check(g, Push(g.Context(), s, []string{"sessions"}, func(d *govern.Decision, _ objects.ID) error { decision = d; return nil }))
	return decision
}

func (g *rig) view() *View {
	v, err := Open(g.Context(), g.as(""))
	storetest.Check(g, err)
	return v
}

func (g *rig) mustRead(f Filter, want string) {
	g.Helper()
	items, _, err := g.view().Read(Reading{Filter: f, Tier: 1})
	var got []string
	for _, item := range items {
		got = append(got, item.Summary)
	}
	if err != nil || strings.Join(got, " ") != want {
		g.Fatalf("read %q, %v, want %q", got, err, want)
	}
}

func TestOrderPullAndDigests(t *testing.T) {
	g := newRig(t)
	g.share("b", "b1")
	g.share("a", "a1")
	g.now = g.now.Add(2 * time.Hour)
	g.share("a", "a2")
	merged, err := Merge(t.Context(), g.as("admin"))
	storetest.Check(t, err)
	g.now = g.now.Add(-48 * time.Hour)
	g.share("a", "a3")
	g.share("b", "b2")
	g.mustRead(Filter{}, "a1 b1 b2 a2 a3")
	g.mustRead(Filter{After: merged.String()}, "b2 a3")
	for period, want := range map[string]string{"hour": "01T23 3 02T01 2 ", "week": "23T00 3 02T00 2 ", "month": "01T00 5 "} {
		digests, err := g.view().Digests(period, Filter{})
		got := ""
		for _, d := range digests {
			got += fmt.Sprintf("%s %d ", d.Start.Format("02T15"), d.Entries)
		}
		if err != nil || got != want {
			t.Errorf("by %s: got %q, %v, want %q", period, got, err, want)
		}
	}
}

func TestReadsFitTheirBudget(t *testing.T) {
	g := newRig(t)
	for i := range 4 {
		g.share("a", strings.Repeat("水\x1b word ", 100*i+1))
	}
	v, tiers := g.view(), map[int]bool{}
	for budget := 1; budget < 9000; budget += 1 + budget/5 {
		for _, asJSON := range []bool{false, true} {
			items, _, err := v.Read(Reading{Tier: fullTier, MaxTokens: budget, JSON: asJSON})
			storetest.Check(t, err)
			output := ""
			for _, item := range items {
				line, _ := jsonx.Marshal(item)
				if tiers[item.Tier] = true; !asJSON {
					line = []byte(item.Line())
				}
				output += string(line) + "\n"
			}
			if text.Tokens(output) > budget || len(items) > 0 && items[0].Tier > 0 && len(items) < 4 {
				t.Fatalf("a budget of %d gives %d items of %d tokens", budget, len(items), text.Tokens(output))
			}
		}
	}
	if len(tiers) != fullTier+1 {
		t.Errorf("only the tiers %v were used", tiers)
	}
}

func TestUnadmittedProjectionIsLeftOut(t *testing.T) {
	g := newRig(t)
	allowed, s := g.share("a", "honest"), g.as("a")
	ids, err := s.Append("sessions", store.Event{Body: store.Text([]byte("smuggled"))})
	storetest.Check(t, err)
	_, err = s.TransactReserved(govern.LanePrefix+"a", false, func(*keys.Private) ([]store.Event, error) {
		body, err := store.Marshal(projection{"sessions", 1, ids[0], allowed.ID}, nil)
		return []store.Event{{Type: projectionType, Body: body}}, err
	})
	storetest.Check(t, err)
	if g.mustRead(Filter{}, "honest"); !slices.Equal(g.view().LeftOut, []string{"_lane-a@1 is left out: no decision allows it"}) {
		t.Errorf("left out: %q", g.view().LeftOut)
	}
}

func TestMergeShowsALaneRolledBack(t *testing.T) {
	g := newRig(t)
	g.share("a", "kept")
	before := t.TempDir()
	storetest.Check(t, os.CopyFS(before, os.DirFS(g.dir)))
	g.share("a", "regretted")
	_, err := Merge(t.Context(), g.as("admin"))
	storetest.Check(t, err)
	for _, name := range []string{"packs/_lane-a/open.pack", "pins/_lane-a", "refs/_lane-a"} {
		storetest.Check(t, os.Rename(filepath.Join(before, name), filepath.Join(g.dir, name)))
	}
	storetest.Check(t, local.Forget(g.dir)) // as seen from another machine
	if _, err := Open(t.Context(), g.as("")); !errors.Is(err, fault.ErrDamaged) || !strings.Contains(err.Error(), "cut or rewritten") {
		t.Errorf("got %v", err)
	}
}
