package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// maxSettings bounds the small files that are read whole.
const maxSettings = 64 << 20

// syncFiles are the names at the top of a repository that belong to mirrors and pushes.
var syncFiles = []string{MirrorFile, overlay.Dir, conflictsDir, remotesFile}

// Mirror is what a mirror remembers.
type Mirror struct {
	// Origin is where it fetches from. It is empty in a mirror that is pushed to.
	Origin string `json:"origin,omitempty"`
	// Keys are those it was cloned under, or else the first key that it saw.
	Keys []keys.Public `json:"keys,omitempty"`
	// Kept gives, by shard, the bodies that an admin has erased and this copy still holds.
	Kept map[string][]verdict.Range `json:"kept,omitempty"`
	// KeptShards are those that an admin has pruned and this copy still holds.
	KeptShards []string `json:"kept_shards,omitempty"`
	// OriginGave has, for each shard that another source has since extended, its size
	// after the last transfer from the origin. An origin that has that much only lags.
	OriginGave map[string]uint64 `json:"origin_gave,omitempty"`
	// Blobs is a digest of the names in objects/, as of a transfer that left none lacking.
	Blobs string `json:"blobs,omitempty"`
}

func readMirror(fsys billy.Filesystem) (m Mirror, err error) {
	text, err := disk.ReadFile(fsys, MirrorFile, maxSettings)
	if err == nil && json.Unmarshal(text, &m) != nil {
		err = fault.Damaged("the file %q in %s is damaged", MirrorFile, fsys.Root()).WithHint("clone the repository again")
	}
	return m, err
}

func (m *Mirror) write(fsys billy.Filesystem) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(fsys, MirrorFile, append(text, '\n'))
}

// IsMirror reports whether the repository is a copy, and not a home.
func (s *View) IsMirror() bool { return s.mirror != nil }

func (s *View) refuseMirror() error {
	if s.mirror == nil {
		return nil
	}
	return fault.Refused("%s is a mirror, which changes only by fetch or push", s.Dir()).
		WithHint("%s", cmp.Or(s.wayHome(), "do this in the repository that it mirrors; if this copy is to take its place, "+s.promotion()))
}

func (s *View) promotion() string {
	return "delete the file " + filepath.Join(s.Dir(), MirrorFile)
}

// wayHome is the advice for a mirror that stands where its home did, and else "".
func (s *View) wayHome() string {
	settings, _ := readMirror(s.FS) // without them, the mark may still tell
	_, marked := s.memory.own()
	identity, _ := s.firstEntry()
	if settings.Origin != s.Dir() && (marked.IsZero() || marked != identity.ID) {
		return ""
	}
	return "a mirror was put in the place of its home: to make it the home, " + s.promotion() + ", then run: dsm reconcile"
}

// retakeHint is how a copy mends one of its blobs.
func retakeHint(file string, damaged bool) string {
	const again = "fetch or push again, which brings it back"
	if damaged {
		return "delete the copy's " + file + ", then " + again
	}
	return again
}

// AdviseCopy replaces the hints that only a home can follow.
func AdviseCopy(report *verdict.Report) {
	for _, r := range report.AllShards() {
		for i := range r.Findings {
			switch f := &r.Findings[i]; {
			case f.Code == "blob_missing" || f.Code == "blob_damaged":
				f.Hint = retakeHint(f.File, f.Code == "blob_damaged")
			case strings.Contains(f.Hint, truncationCommand(r.ID)):
				f.Hint = "restore the shard's files from another copy, or clone again into another directory"
			}
		}
	}
}

// judgeAsMirror adds to a verdict what holds only of a mirror.
func (s *Verifier) judgeAsMirror(report *verdict.Report) error {
	if s.mirror == nil {
		return nil
	}
	if way := s.wayHome(); way == "" {
		AdviseCopy(report)
	} else {
		for _, r := range report.AllShards() {
			for i := range r.Findings {
				r.Findings[i].Hint = way
			}
		}
		report.Notes = append(report.Notes, verdict.Finding{Code: "mirror_at_home", File: MirrorFile, Message: "this mirror stands where its home did, so nothing can be recorded here", Hint: way})
	}
	return s.judgeConflicts(report)
}

// MirrorSettings returns what a mirror remembers, and refuses any other repository.
func (s *View) MirrorSettings() (Mirror, error) {
	if s.mirror == nil {
		return Mirror{}, fault.Refused("%s is not a mirror", s.Dir()).WithHint("name one with --data-dir, or make one with: dsm clone URL DIR")
	}
	return readMirror(s.FS)
}

// InitMirror makes an empty directory a mirror, which its first [Store.Fetch]
// fills. It also takes over a mirror that never got that far.
func InitMirror(dir string, settings Mirror, options Options) (*Store, error) {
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
func InitMirrorFS(fsys billy.Filesystem, settings Mirror, options Options) (*Store, error) {
	return newStore(fsys, "", true, options).initMirror(settings)
}

func (s *Store) initMirror(settings Mirror) (*Store, error) {
	if err := s.mustBeUnfilled(); err != nil {
		return nil, err
	}
	return s, s.mirrorLocked(func() error {
		if err := s.mustBeUnfilled(); err != nil {
			return err
		}
		return settings.write(s.mirror)
	})
}

func (s *Store) mustBeUnfilled() error {
	entries, err := disk.List(s.fs, ".")
	for _, entry := range entries {
		switch name := entry.Name(); {
		case slices.Contains([]string{MirrorFile, overlay.Dir, locksDir, disk.TempDir, "lost+found"}, name):
		case slices.Contains(topLevel, name) || slices.Contains(syncFiles, name):
			return fault.Refused("%s already holds a repository", s.Dir()).WithHint("update a mirror with dsm fetch, or name a new directory")
		case !strings.HasPrefix(name, "."):
			return fault.Refused("%s is not empty: it holds %q", s.Dir(), name).WithHint("name a new directory")
		}
	}
	return err
}

// mirrorLocked runs work as a mirror's only writer, after finishing what a crash left.
func (s *Store) mirrorLocked(work func() error) error {
	lock := disk.NewLock(s.mirror, locksDir+"/mirror")
	defer lock.Close()
	if err := lock.Acquire(true, s.options.LockTimeout); err != nil {
		return err
	}
	if err := errors.Join(overlay.Finish(s.mirror), s.Staging(s.mirror).sweepTemp()); err != nil {
		return err
	}
	s.shieldFromGit()
	return work()
}

// commit puts a stage in force and in place, and drops what earlier tries left.
func (s *Store) commit(stage *overlay.Stage) error {
	if err := stage.Commit(); err != nil {
		return err
	}
	if err := overlay.Finish(s.mirror); err != nil {
		return err
	}
	return overlay.RemoveTree(s.mirror, overlay.Dir)
}

// tidyMirror is tidy for a mirror, whose packs each fetch has merged already.
func (s *Store) tidyMirror(shard string) error {
	return s.mirrorLocked(func() error {
		defer s.relist(packDir(shard))
		stage := overlay.NewStage(s.mirror, s.mirror, overlay.Dir)
		if err := s.On(stage).mendIndexes(shard); err != nil {
			return err
		}
		return s.commit(stage)
	})
}

func (s *Files) mendIndexes(shard string) error {
	l, err := s.listPacks(shard)
	if err != nil {
		return err
	}
	for _, p := range l.closed {
		sound, err := s.indexIsSound(p)
		if err == nil && !sound {
			err = s.repack([]closedPack{p}, p.end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
