package main

import (
	"cmp"
	"errors"
	"strings"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// fleetFlags are embedded by the commands that read many repositories as one.
type fleetFlags struct {
	Repos       []string `placeholder:"DIR" help:"Read every repository, mirror, bundle and archive under this folder or s3:// prefix, or the one at this URL. Repeatable. See docs/fleet.md."`
	TrustedKeys *string  `placeholder:"FILE" help:"The public keys that you trust, one a line, each with its machine's name. With --repos, each must lead to a repository."`
}

// many reports whether the command is to read a fleet. --trusted-keys alone counts, so that find refuses it.
func (f *fleetFlags) many() bool { return len(f.Repos) > 0 || f.TrustedKeys != nil }

func (f *fleetFlags) trusted(e *env) (fleet.Keys, error) {
	if f.TrustedKeys == nil {
		return nil, nil
	} else if *f.TrustedKeys == "" {
		return nil, fault.Invalid("--trusted-keys is empty")
	}
	return input.ParseFile(e.Stdin, *f.TrustedKeys, fleet.MaxKeysFile, fleet.ParseKeys)
}

// find returns the fleet that --repos names, which is to rest on the trusted keys and the given ones.
func (f *fleetFlags) find(e *env, given ...keys.Public) (*fleet.Fleet, error) {
	if len(f.Repos) == 0 {
		return nil, fault.Invalid("--trusted-keys needs --repos, which may name one repository")
	}
	trusted, err := f.trusted(e)
	if err = cmp.Or(f.refuseDataDir(e), err); err != nil {
		return nil, err
	}
	return e.fleetAt(f.Repos, trusted.With(given))
}

func (f *fleetFlags) refuseDataDir(e *env) error {
	if e.DataDir == "" {
		return nil
	}
	return fault.Invalid("--repos and --data-dir can't be used together").WithHint("name that repository with another --repos")
}

// heapFloor is never touched. Each repository of a fleet leaves much garbage and little
// that lives on, so that without it the collector would run for every tenth.
var heapFloor = sync.OnceValue(func() []byte { return make([]byte, 16<<20) })

func (e *env) fleetAt(roots []string, trusted fleet.Keys) (*fleet.Fleet, error) {
	heapFloor()
	return fleet.Find(e.Context(), roots, fleet.Options{Keys: trusted, Store: e.storeOptions(""), Stderr: e.Stderr, Progress: e.Progress("Repositories")})
}

// fleetSession is sessionFilter among the sessions of a fleet.
func (e *env) fleetSession(f *fleet.Fleet, name string, shards ...string) (string, error) {
	id, err := f.Session(e.Context(), name, shards...)
	id, err = e.announce(name, id, err)
	return e.filterBy(name, id, err)
}

// findFiltered is find for a command that takes log's filters. It settles what they mean across the fleet.
func (f *fleetFlags) findFiltered(e *env, filters *filterFlags, shard string) (*fleet.Fleet, error) {
	all, err := f.find(e)
	if err == nil {
		filters.Session, err = e.fleetSession(all, filters.Session, shard)
	}
	filters.inFleet = true
	return all, err
}

func (f *filterFlags) perRepository(e *env, shard string) fleet.Filter {
	return func(r verify.Source) (index.Filter, error) { return f.filter(e, r, shard) }
}

// concludeFleet tells what an answer that has been printed leaves out, and fails if a repository did.
func (e *env) concludeFleet(o *fleet.Outcome, err error) error {
	if err != nil {
		return err
	}
	for _, note := range o.Notes {
		e.Notef("note: %s", text.Line(note))
	}
	for _, p := range o.Problems {
		e.Notef("dsm: %s", text.Line(p.String()))
	}
	for _, key := range o.Missing {
		e.Notef("missing: %s", text.Line(key.Absence()))
	}
	if len(o.Problems) > 0 {
		e.Notef("hint: the other repositories were read; for a verdict on each, give dsm verify the same --repos")
	}
	return fleetExit(o.Status())
}

func fleetExit(status verdict.Status) error {
	if status == fleet.Unreached {
		return cli.ExitCode(cli.ExitTrouble)
	}
	return cli.Conclude(status == verdict.OK, nil)
}

// explainFleet points to --repos when a path that holds no repository is a fleet's folder, or an address.
func explainFleet(path string, err error) error {
	switch {
	case path == "" || !errors.Is(err, fault.ErrNotFound):
	case strings.Contains(path, "://"):
		return fault.Invalid("--data-dir takes a path, and this is an address").
			WithHint("check it with: dsm verify URL, read it with: dsm log --repos URL, or copy it with: dsm clone URL DIR")
	case fleet.Holds(path):
		return folderOfRepositories(path)
	}
	return err
}

func folderOfRepositories(path string) error {
	return fault.Invalid("%s is not a repository, but a folder of them", path).
		WithHint("name one of them, or have verify, log, session list, stats, recall, audit or web read them all with: --repos %s", text.Shell(path))
}
