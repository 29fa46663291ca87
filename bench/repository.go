package main

import (
	"os"
	"strings"
	"syscall"

	"github.com/dsmlog/dsm/internal/engine/store"
)

// eventShard holds the corpus in a filled repository.
const eventShard = "events"

// repository is a signed repository made by the dsm binary.
type repository struct {
	dir  string
	key  string // public, in hex
	fill usage  // of the process that appended the corpus
}

// dsm returns a command of the built binary on this repository.
func (r repository) dsm(args ...string) command {
	return command{args: args, env: []string{"DSM_DATA_DIR=" + r.dir}}
}

func (e *env) emptyRepo() (repository, error) {
	r := repository{dir: e.path("repo")}
	if _, err := e.run(r.dsm("init", "--origin", "example.com/bench")); err != nil {
		return r, err
	}
	key, err := e.output(r.dsm("key", "show"))
	r.key = strings.TrimSpace(key)
	return r, err
}

// filledRepo returns a new repository with count events in eventShard.
func (e *env) filledRepo(count int) (repository, error) {
	corpus, err := e.corpus(count)
	if err != nil {
		return repository{}, err
	}
	r, err := e.emptyRepo()
	if err != nil {
		return r, err
	}
	r.fill, err = e.run(r.dsm("append", eventShard, "--stdin", "--quiet").reading(corpus))
	return r, err
}

func (e *env) copyRepo(r repository) (repository, error) {
	source := os.DirFS(r.dir)
	r.dir = e.path("copy")
	defer syscall.Sync()
	return r, os.CopyFS(r.dir, source)
}

// generatedRepo fills a new repository through the engine, which gives the IDs of
// earlier entries and takes times in the past.
func (e *env) generatedRepo(fill func(*store.Store) error) (repository, error) {
	r, err := e.emptyRepo()
	if err != nil {
		return r, err
	}
	return r, e.inProcess(r, fill)
}
