package govern

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/repo"
)

// loadedAt returns when the agent's standing was last replayed from the rules.
func (g *rig) loadedAt() int64 {
	key := g.keyOf("bot")
	return openCache(g.as("bot").Files().ReadCache("standing-bot-"+key.String()[:16]), key).Time.Unix()
}

func (g *rig) checkpoint() {
	s := g.as("admin")
	_, err := s.Append("other", store.Event{})
	g.check(err)
	_, err = anchor.Create(g.Context(), (*repo.Repo)(s))
	g.check(err)
}

func TestACheckpointDoesNotHaveTheRulesReplayedButAKeyOrARollbackDoes(t *testing.T) {
	g := newRig(t, `{"agents":["*"]}`)
	call := func() int64 {
		t.Helper()
		g.now = g.now.Add(1e9)
		if g.try("read", "{}"); g.last().Verdict != Allow {
			t.Fatalf("%+v", g.last())
		}
		return g.loadedAt()
	}
	call()
	g.checkpoint()
	loaded := call()
	if g.checkpoint(); call() != loaded {
		t.Error("a checkpoint had the rules replayed")
	}
	if g.grant("newcomer", "x"); call() == loaded {
		t.Error("a new key did not")
	}

	old := t.TempDir()
	g.check(os.CopyFS(old, os.DirFS(g.dir)))
	g.checkpoint()
	call()
	for _, name := range []string{"packs/_journal/open.pack", "pins/_journal", "refs/_journal"} {
		g.check(os.Rename(filepath.Join(old, name), filepath.Join(g.dir, name)))
	}
	g.mustBeStopped("rolled back")
}
