// Package source opens what a user names: a repository, a bundle, an archive, a
// URL or another tool's records. It also keeps an output from landing among them.
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/draw"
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
	case archive.IsFile(dir):
		return nil, fault.Refused("%s is a bundle or an archive, which can only be read", dir).
			WithHint("this command needs a repository: name one with --data-dir")
	case disk.IsFile(dir):
		return nil, fault.NotFound("%s is not a dsm repository, a bundle or an archive", dir).
			WithHint("a bundle or an archive is a plain tar file: if this one is compressed, expand it first")
	}
	if _, missing := os.Stat(dir); errors.Is(missing, fs.ErrNotExist) && strings.HasSuffix(dir, ".tar") {
		return nil, fault.NotFound("there is no file %s", dir)
	}
	return nil, err
}

// Read is Open for a command that only reads, and so takes a Daryl directory, a bundle
// or an archive too. It refuses one of the last two that is not as it was written.
func Read(dataDir string, options store.Options) (_ verify.Source, release func() error, _ error) {
	r, release, err := Examine(dataDir, options)
	if f, packed := r.(*bundle.File); packed {
		if err := f.Check(context.Background()); err != nil {
			return nil, nil, errors.Join(err, release())
		}
	}
	return r, release, err
}

// Examine is Read for a command that shows the verdict with whatever it reads, and so takes an altered file too.
func Examine(dataDir string, options store.Options) (_ verify.Source, release func() error, _ error) {
	s, err := Open(dataDir, options)
	if err == nil {
		return s, s.Close, nil
	}
	switch dir, _ := store.Discover(dataDir); {
	case dir == "" || store.IsGone(err):
	case daryl.IsDir(dir):
		d, err := daryl.Open(dir)
		return d, func() error { return nil }, err
	case archive.IsFile(dir):
		f, err := bundle.Open(dir)
		if err != nil {
			return nil, nil, err
		}
		return f, f.Close, nil
	}
	return nil, nil, err
}

// Omissions says what a bundle keeps from its reader, or is "".
func Omissions(r verify.Source) string {
	f, packed := r.(*bundle.File)
	if !packed || f.Bundle == nil {
		return ""
	}
	var parts []string
	if chosen := draw.Selection(f.Bundle.Session, f.Bundle.Since, f.Bundle.Until); chosen != "" {
		parts = append(parts, "withholds all bodies but those "+chosen)
	}
	if left := f.Bundle.LeftOut; len(left) > 0 {
		parts = append(parts, fmt.Sprintf("leaves out %s (%s)", text.Count(len(left), "shard", "shards"), text.Shorten(strings.Join(left, ", "), 200)))
	}
	if len(parts) == 0 {
		return ""
	}
	return "the bundle " + strings.Join(parts, ", and ")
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
