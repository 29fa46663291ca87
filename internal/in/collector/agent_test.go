package collector

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

// unbound returns a server that listens nowhere, its repository, and a token for each agent.
func unbound(t testing.TB, agents ...string) (s *Server, home *store.Store, tokens []string) {
	dir := t.TempDir()
	home, err := store.Init(filepath.Join(dir, "trail"), store.InitOptions{Options: store.Options{KeyDir: filepath.Join(dir, "keys")}})
	storetest.Check(t, err)
	for _, agent := range agents {
		token, err := AddToken(t.Context(), home, agent, nil)
		storetest.Check(t, err)
		tokens = append(tokens, token)
	}
	s, err = Listen(t.Context(), home, Options{windowSlots: 64})
	storetest.Check(t, err)
	t.Cleanup(func() { _, _ = s.close(), home.Close() })
	return s, home, tokens
}

func TestCallsArePairedWithinOneAgent(t *testing.T) {
	s, home, _ := unbound(t, "bot", "spy")
	recorder := func(name string) *record.Recorder {
		a, err := s.agent(name)
		storetest.Check(t, err)
		return a.Recorder("sessions")
	}
	bot, spy := recorder("bot"), recorder("spy")
	call := func(source, key string) record.Action {
		return record.Action{Labels: record.Labels{SessionID: "shared", Source: source}, Name: "pay", Key: key}
	}
	ok := record.Result{Outcome: shape.OK}
	bot.Begin(call("bot", "1"))
	bot.Begin(call("bot", "2"))
	spy.Begin(call("spy", "1"))                                   // is no duplicate
	storetest.Check(t, spy.Answer(call("spy", "2"), ok))          // gets an intent of its own
	storetest.Check(t, spy.CloseOpen(call("spy", "").Labels, ok)) // closes its first alone
	storetest.Check(t, bot.Answer(call("bot", "1"), ok))

	var story []string
	sources := map[objects.ID]string{}
	for e, err := range home.Log("sessions", chain.Query{}) {
		storetest.Check(t, err)
		sources[e.ID] = e.Source
		story = append(story, e.Source+" "+e.Type+" "+sources[shape.Closed(e)])
	}
	if want := []string{"bot intent ", "bot intent ", "spy intent ", "spy intent ", "spy result spy", "spy result spy", "bot result bot"}; !slices.Equal(story, want) {
		t.Fatalf("got %q", story)
	}
}
