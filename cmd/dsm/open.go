package main

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
)

// signerFlag is embedded by commands that write.
type signerFlag struct {
	As string `placeholder:"AGENT" help:"Sign with this agent's key."`
}

// storeOptions returns the options with which commands open a repository.
func (e *env) storeOptions(agent string) store.Options {
	return store.Options{Agent: agent, Notify: func(note string) { e.Notef("note: %s", note) }}
}

// open opens the repository. It is closed when the command returns.
func (e *env) open() (*store.Store, error) { return e.openAs("") }

// openAs is open for a command that signs as the given agent.
func (e *env) openAs(agent string) (*store.Store, error) { return e.openWith(e.storeOptions(agent)) }

// erasedFlag is embedded by the commands with which a mirror's owner reads what it has kept.
type erasedFlag struct {
	ShowErased bool `help:"In a mirror, read the erased bodies and attachments that it has kept."`
}

func (f erasedFlag) open(e *env) (*verify.Reader, error) {
	s, err := e.openToRead()
	if err != nil {
		return nil, err
	} else if f.ShowErased {
		return s.Reader().ShowingErased()
	}
	return s.Reader(), nil
}

func (f erasedFlag) reader(e *env) (verify.Source, error) {
	if f.ShowErased {
		return f.open(e)
	}
	return e.reader()
}

// notePruned names the shards that a command which reads all passes over.
func (e *env) notePruned(r verify.Source) error {
	pruned, err := verify.PrunedShards(r)
	e.noteNotSearched(pruned)
	return err
}

func (e *env) noteNotSearched(pruned []string) {
	const listed = 10
	names := strings.Join(pruned[:min(len(pruned), listed)], ", ")
	if len(pruned) > listed {
		names += fmt.Sprintf(" and %d more", len(pruned)-listed)
	}
	if names != "" {
		e.Notef("note: pruned, and so not searched: %s (dsm sealed lists the archives)", names)
	}
}

func (e *env) openWith(options store.Options) (*store.Store, error) {
	s, err := source.Open(e.DataDir, options)
	if err == nil {
		e.AtExit(s.Close)
	}
	return s, explainFleet(e.DataDir, e.explainToken(err))
}

// reader opens the repository, a Daryl directory, a bundle or an archive for a command that only reads.
func (e *env) reader() (verify.Source, error) {
	r, err := e.readWith(source.Read)
	if omissions := source.Omissions(r); omissions != "" {
		e.Notef("note: %s", omissions)
	}
	return r, err
}

// examined is reader for a command that shows the verdict, which says all that is wrong with a file.
func (e *env) examined() (verify.Source, error) { return e.readWith(source.Examine) }

func (e *env) readWith(open func(string, store.Options) (verify.Source, func() error, error)) (verify.Source, error) {
	r, release, err := open(e.DataDir, e.storeOptions(""))
	if err != nil {
		return nil, explainFleet(e.DataDir, e.explainToken(err))
	} else if e.hasOnlyServer() && !e.isPacked() {
		e.Notef("note: this reads the repository here, and not the collector's, which a token cannot read")
	}
	e.AtExit(release)
	return r, nil
}

// isPacked costs the hook no search, since a file is only ever named.
func (e *env) isPacked() bool { return archive.IsFile(store.InitDir(e.DataDir)) }

// refusePacked is for a command that would otherwise take a bundle for a repository that is away.
func (e *env) refusePacked() error {
	if !e.isPacked() {
		return nil
	}
	_, err := e.open()
	return err
}

// openToRead is reader for a command that needs a journal, which a Daryl directory lacks.
func (e *env) openToRead() (*store.Store, error) {
	if !e.isPacked() {
		return e.open()
	}
	r, err := e.reader()
	if err != nil {
		return nil, err
	}
	return store.Over(r), nil
}

// create opens the repository, runs change and prints the ID of the entry that it made.
func (f signerFlag) create(e *env, change func(*store.Store) (objects.ID, error)) error {
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	id, err := change(s)
	if err == nil {
		e.PrintID(id)
	}
	return err
}

// shardNames gives none where it cannot read them, since nobody would see an error.
func (e *env) shardNames(dataDir string) (names []string) {
	e.DataDir = dataDir
	s, err := e.open()
	if err != nil {
		return nil
	}
	shards, _ := s.Shards()
	for _, shard := range shards {
		names = append(names, shard.Name)
	}
	return names
}
