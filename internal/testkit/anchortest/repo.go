package anchortest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
)

// Repo is a repository on the real disk, whose steps fail the test on an error.
type Repo struct {
	*repo.Repo
	Engine *store.Store
	// Key is its first key.
	Key keys.Public

	t       testing.TB
	options repo.Options
}

// NewRepo returns a repository whose origin and first key are named after an agent.
func NewRepo(t testing.TB, agent string) *Repo {
	t.Helper()
	keyDir := t.TempDir()
	r, err := repo.Init(t.TempDir(), repo.InitOptions{Options: repo.Options{KeyDir: keyDir, Agent: agent}, Origin: "example.com/" + agent})
	storetest.Check(t, err)
	defer r.Close()
	key, err := r.PublicKey()
	storetest.Check(t, err)
	return (&Repo{Key: key, t: t, options: repo.Options{KeyDir: keyDir}}).open((*store.Store)(r).Dir(), "")
}

func (r *Repo) open(dir, agent string) *Repo {
	options := r.options
	options.Agent = agent
	opened, err := repo.Open(dir, options)
	storetest.Check(r.t, err)
	r.t.Cleanup(func() { storetest.Check(r.t, opened.Close()) })
	return &Repo{opened, (*store.Store)(opened), r.Key, r.t, r.options}
}

// As returns a handle that signs with an agent's key.
func (r *Repo) As(agent string) *Repo { return r.open(r.Engine.Dir(), agent) }

// Copy returns a copy with the same keys: a rollback, or the start of a fork.
func (r *Repo) Copy() *Repo {
	dir := filepath.Join(r.t.TempDir(), "copy")
	storetest.Check(r.t, os.CopyFS(dir, os.DirFS(r.Engine.Dir())))
	return r.open(dir, "")
}

// Add appends an entry of each text.
func (r *Repo) Add(shard string, texts ...string) *Repo {
	r.t.Helper()
	events := make([]repo.Event, len(texts))
	for i, text := range texts {
		events[i].Content = text
	}
	_, err := r.AppendAll(shard, events)
	storetest.Check(r.t, err)
	return r
}
