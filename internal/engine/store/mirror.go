package store

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/overlay"
)

// InitMirror makes an empty directory a mirror, which its first [mirror.Fetch]
// fills. It also takes over a mirror that never got that far.
func InitMirror(dir string, settings view.MirrorSettings, options Options) (*Store, error) {
	dir, err := disk.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := newStore(onDisk(dir), dir, true, options)
	if err := s.settleIn(dir, disk.Private, s.mustBeUnfilled); err != nil {
		return nil, err
	}
	return s.initMirror(settings)
}

// InitMirrorFS is [InitMirror] at the root of a filesystem.
func InitMirrorFS(fsys billy.Filesystem, settings view.MirrorSettings, options Options) (*Store, error) {
	return newStore(fsys, "", true, options).initMirror(settings)
}

func (s *Store) initMirror(settings view.MirrorSettings) (*Store, error) {
	if err := s.mustBeUnfilled(); err != nil {
		return nil, err
	}
	return s, s.MirrorLocked(func() error {
		if err := s.mustBeUnfilled(); err != nil {
			return err
		}
		return settings.Write(s.reader.MirrorFS)
	})
}

func (s *Store) mustBeUnfilled() error {
	entries, err := disk.List(s.fs, ".")
	for _, entry := range entries {
		switch name := entry.Name(); {
		case slices.Contains([]string{chain.MirrorFile, overlay.Dir, chain.LocksDir, disk.TempDir, "lost+found"}, name):
		case slices.Contains(chain.TopLevel, name) || slices.Contains(chain.SyncFiles, name):
			return fault.Refused("%s already holds a repository", s.Dir()).WithHint("update a mirror with dsm fetch, or name a new directory")
		case !strings.HasPrefix(name, "."):
			return fault.Refused("%s is not empty: it holds %q", s.Dir(), name).WithHint("name a new directory")
		}
	}
	return err
}

// MirrorLocked runs work as a mirror's only writer, after finishing what a crash left.
func (s *Store) MirrorLocked(work func() error) error {
	return Holding(s.reader.MirrorFS, chain.LocksDir+"/mirror", Exclusive, s.Options.LockTimeout, func() error {
		if err := errors.Join(overlay.Finish(s.reader.MirrorFS), s.Staging(s.reader.MirrorFS).SweepTemp()); err != nil {
			return err
		}
		s.shieldFromGit()
		return work()
	})
}

// Commit puts a stage in force and in place, and drops what earlier tries left.
func (s *Store) Commit(stage *overlay.Stage) error {
	if err := stage.Commit(); err != nil {
		return err
	}
	if err := overlay.Finish(s.reader.MirrorFS); err != nil {
		return err
	}
	return overlay.RemoveTree(s.reader.MirrorFS, overlay.Dir)
}
