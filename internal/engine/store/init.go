package store

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// InitOptions configures a new repository. Agent names its first key, and Key,
// if set, is that key; otherwise one is made and saved in KeyDir.
type InitOptions struct {
	Options
	// Origin names the repository in checkpoints. The default is a random name.
	Origin string
	NoSign bool
	// Shared opens the repository to its group. Otherwise it is its owner's alone.
	Shared bool
}

// Init creates a repository in dir, which must be missing or empty.
func Init(dir string, options InitOptions) (*Store, error) {
	dir, err := disk.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	s, mode := newStore(onDisk(dir), dir, false, options.Options), disk.Private
	if options.Shared {
		mode = disk.Shared
	}
	if err := s.settleIn(dir, mode, s.mustBeVacant); err != nil {
		return nil, err
	}
	return s.init(options)
}

// settleIn readies a directory on the real disk for a new repository or mirror,
// which is not held to what this user remembers of an earlier one.
func (s *Store) settleIn(dir string, mode fs.FileMode, mustBeFree func() error) error {
	if err := disk.MakePrivateRoot(dir); err != nil {
		return err
	}
	if err := mustBeFree(); err != nil {
		return err
	}
	if err := errors.Join(disk.SetRootMode(dir, mode), local.Forget(dir)); err != nil {
		return err
	}

	s.shieldFromGit()
	return nil
}

// InitFS creates a repository at the root of a filesystem. After a crash it can
// be repeated.
func InitFS(fsys billy.Filesystem, options InitOptions) (*Store, error) {
	return newStore(fsys, "", false, options.Options).init(options)
}

func (s *Store) init(options InitOptions) (*Store, error) {
	if err := cmp.Or(options.check(), s.mustBeVacant()); err != nil {
		return nil, err
	}
	err := s.Locked(Exclusive, "", func() error {
		if err := s.mustBeVacant(); err != nil {
			return err
		}
		return s.create(options)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (o *InitOptions) check() error {
	if o.Origin != "" && !checkpoint.ValidName(o.Origin) {
		return fault.Invalid("the origin %q holds a space, a plus sign or a control character", o.Origin).
			WithHint("use a name such as example.com/billing-agent")
	}
	return cmp.Or(objects.CheckLabel("origin", o.Origin), objects.CheckLabel("agent name", o.Agent))
}

// mustBeVacant accepts only what an unfinished init leaves.
func (s *Store) mustBeVacant() error {
	used, err := s.files.NamesOnDisk()
	if err != nil {
		return err
	}
	packs, err := disk.List(s.fs, chain.PackDir(journal.Shard))
	if err != nil {
		return err
	}
	if pinned, _ := pin.Last(s.fs, journal.Shard); len(used) > 0 || len(packs) > 0 || pinned.Size > 0 {
		return fault.Refused("%s already holds a repository", s.Dir()).WithHint("see what is in it with: dsm status")
	}
	entries, err := disk.List(s.fs, ".")
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(chain.TopLevel, name) && name != "lost+found" && name[0] != '.' {
			return fault.Refused("%s is not empty: it holds %q", s.Dir(), name).WithHint("name a new directory with --data-dir")
		}
	}
	return err
}

func (s *Store) create(options InitOptions) error {
	var nonce [16]byte
	_, _ = rand.Read(nonce[:]) // never fails
	genesis := &journal.Genesis{Format: journal.Format, Nonce: hex.EncodeToString(nonce[:]), Signed: !options.NoSign}
	genesis.Origin = cmp.Or(options.Origin, "dsm.invalid/"+genesis.Nonce[:16])
	var key *keys.Private
	if genesis.Signed {
		var err error
		if key = options.Key; key == nil {
			if key, err = s.keyring.newKey(); err != nil {
				return err
			}
		}
		genesis.Key, genesis.Algorithm, genesis.Agent = key.Public(), journal.Algorithm, cmp.Or(options.Agent, "admin")
	}
	drafts, err := recordDrafts([]journal.Record{genesis})
	if err != nil {
		return err
	}
	if err := disk.WriteFile(s.fs, chain.FormatFile, []byte(chain.FormatText)); err != nil {
		return err
	}
	t := &Tail{s: s, Shard: journal.Shard, journaled: true}
	defer t.Close()
	if err := t.createPin(); err != nil {
		return err
	}
	// The first block appears whole or not at all, since nothing could journal a torn one.
	c := s.encode(t.footing(key), drafts)
	if err := disk.WriteFile(s.fs, chain.OpenPackPath(journal.Shard), c.blocks[0]); err != nil {
		return err
	}
	t.identity, t.At = c.ids[0], journal.Mark{Size: 1, Tip: c.ids[0]}
	return t.publish(pin.Append)
}

// shieldFromGit writes, where they are missing, the files that keep git from
// rolling the repository back and from changing its line ends. A handle tries
// once, and failing fails nothing.
func (s *Store) shieldFromGit() {
	dir := s.reader.Memory.Dir
	if dir == "" || s.shielded.Swap(true) {
		return
	}
	for _, name := range []string{chain.IgnoreFile, chain.AttributesFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); !disk.Missing(err) {
			continue
		}
		patterns := ownPatterns(dir)
		text := strings.Join(patterns, " -text\n") + " -text\n"
		if name == chain.IgnoreFile {
			text = strings.Join(patterns, "\n") + "\n"
			// Git would go on committing the old files and leave out each new pack.
			if _, err := os.Lstat(filepath.Join(dir, chain.FormatFile)); err == nil && git.Tracks(dir, chain.FormatFile) {
				text = ""
				s.Notify("git tracks %s, and so can roll it back; to end that, run `git rm -r --cached` on it and remove its %s", dir, chain.IgnoreFile)
			}
		}
		_ = disk.WriteFile(onDisk(dir), name, []byte(text))
	}
}

// ownPatterns match all of dir, unless it is also a project's folder.
func ownPatterns(dir string) (patterns []string) {
	entries, _ := os.ReadDir(dir)
	working, _ := os.Getwd()
	foreign := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !chain.OwnName(e.Name()) && e.Name() != "lost+found" })
	if filepath.Base(dir) == defaultDir || !foreign && dir != working {
		return []string{"*"}
	}
	for _, name := range slices.Concat(chain.TopLevel, chain.SyncFiles) {
		patterns = append(patterns, "/"+name, "/"+name+"/**")
	}
	return patterns
}
