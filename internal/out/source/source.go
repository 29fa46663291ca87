// Package source opens what a user names: a repository, a bundle, an archive, a
// URL or another tool's records. It also keeps an output from landing among them.
package source

import (
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/foreign/gef"
)

// Open opens the repository at or found from dataDir, and says what is there if it is none.
func Open(dataDir string, options store.Options) (*store.Store, error) {
	dir, err := store.Discover(dataDir)
	if err != nil {
		return nil, err
	}
	s, err := store.Open(dir, options)
	switch {
	case err == nil || store.IsGone(err): // whatever has taken its place
		return s, err
	case daryl.IsDir(dir):
		return nil, daryl.RefuseWrite(dir)
	case disk.IsFile(dir):
		return nil, fault.NotFound("%s is not a dsm repository", dir).
			WithHint("a bundle or an archive is read with: dsm verify FILE, or dsm report FILE -o report.html")
	}
	return nil, err
}

// Read is Open for a command that only reads, and so takes a Daryl directory too.
func Read(dataDir string, options store.Options) (_ verify.Source, release func() error, _ error) {
	s, err := Open(dataDir, options)
	if err == nil {
		return s, s.Close, nil
	}
	if dir, _ := store.Discover(dataDir); dir != "" && !store.IsGone(err) && daryl.IsDir(dir) {
		d, err := daryl.Open(dir)
		return d, func() error { return nil }, err
	}
	return nil, nil, err
}

// Kind is what a path or a URL names.
type Kind int

// The kinds.
const (
	Ledger     Kind = iota // GuardClaw's, or nothing that dsm knows
	Repository             // or a folder of them, here or at a URL
	Packed                 // a bundle or an archive
	Daryl
)

// KindOf refuses a directory that could be either GuardClaw's or Daryl's, or
// sound files of one kind could vouch for forged ones of the other.
func KindOf(path string) (Kind, error) {
	switch {
	case remote.IsRepository(path):
		return Repository, nil
	case archive.IsFile(path):
		return Packed, nil
	case !daryl.IsDir(path):
		return Ledger, nil
	case gef.IsDir(path):
		return 0, fault.Invalid("%s is laid out both for GuardClaw and for Daryl", path).WithHint("move one tool's files out of it")
	}
	return Daryl, nil
}
