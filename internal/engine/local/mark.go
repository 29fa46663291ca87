package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// Mark is what this user remembers of one repository. It is safe for concurrent use.
type Mark struct {
	dir, name string
	identity  objects.ID
}

// about is what tells a repository that has moved from a copy.
type about struct {
	// original is false if another with the same identity was marked first.
	original    bool
	fingerprint string
	paths       []string
}

func (s *Site) markNamed(identity objects.ID, name string) *Mark {
	return &Mark{dir: filepath.Join(s.marksOf(identity), name), name: name, identity: identity}
}

func (s *Site) marksOf(identity objects.ID) string {
	return filepath.Join(s.root, "marks", fmt.Sprintf("%x", identity[:]))
}

func (m *Mark) about() (a about, found bool) {
	fields := readFields(filepath.Join(m.dir, "about"))
	if len(fields) < 3 {
		return about{}, false
	}
	return about{fields[0] == "true", fields[1], fields[2:]}, true
}

// Mark returns the mark that the repository with this identity is held to at the
// site: the site's own, or one that has come with a move. It is nil if there is none.
func (s *Site) Mark(identity objects.ID) *Mark {
	if !identity.IsZero() && s.Identity() == identity {
		return s.markNamed(identity, s.place.name)
	}
	return s.movedHere(identity)
}

// movedHere returns the mark of a repository that is no longer at its path and
// can be taken to be this one: the very same files, or else the original.
func (s *Site) movedHere(identity objects.ID) (original *Mark) {
	if identity.IsZero() {
		return nil
	}
	entries, _ := os.ReadDir(s.marksOf(identity))
	for _, entry := range entries {
		m := s.markNamed(identity, entry.Name())
		switch a, found := m.about(); {
		case !found:
		case disk.SameFile(a.paths[0], s.paths[0]):
			return m
		case stands(a.paths[0], identity):
		case a.fingerprint != "" && a.fingerprint == s.fingerprint():
			return m
		case a.original:
			original = m
		}
	}
	return original
}

func (s *Site) fingerprint() string { return fingerprintOf(filepath.Join(s.paths[0], "format")) }

// stands reports whether a repository is still in dir. Where that cannot be told, it is.
func stands(dir string, identity objects.ID) bool {
	if _, err := os.Stat(filepath.Join(dir, "format")); disk.Missing(err) || errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	found := IdentityOf(dir)
	return found == identity || found.IsZero()
}

// Claim is [Site.Mark] for a writer: it makes the mark if there is none, and
// notes a move. The site must not be marked with another identity.
func (s *Site) Claim(identity objects.ID) (*Mark, error) {
	m := s.Mark(identity)
	if m == nil {
		m = s.markNamed(identity, s.freeName())
	}
	was, found := m.about()
	now := about{was.original, s.fingerprint(), s.paths}
	for _, path := range was.paths {
		if !slices.Contains(now.paths, path) && disk.SameFile(path, s.paths[0]) {
			now.paths = append(slices.Clip(now.paths), path)
		}
	}
	if !found {
		others, _ := os.ReadDir(s.marksOf(identity))
		now.original = !slices.ContainsFunc(others, func(other os.DirEntry) bool { return other.Name() != m.name })
	} else if s.Identity() == identity && now.fingerprint == was.fingerprint &&
		slices.Equal(slices.Sorted(slices.Values(now.paths)), slices.Sorted(slices.Values(was.paths))) {
		return m, nil
	}
	err := writeFields(filepath.Join(m.dir, "about"), append([]string{strconv.FormatBool(now.original), now.fingerprint}, now.paths...)...)
	for _, path := range now.paths {
		if err == nil {
			err = s.writePlace(path, place{marked, m.name, identity})
		}
	}
	if err != nil {
		return nil, err
	}
	return m, s.leave(m, was.paths, now.paths, func(string) place { return place{moved, m.name, identity} })
}

// leave gives a new place to each of the paths, other than those kept, that belongs to a mark.
func (s *Site) leave(m *Mark, paths, kept []string, next func(path string) place) (err error) {
	for _, path := range paths {
		if p, _ := s.readPlace(path); p == (place{marked, m.name, m.identity}) && !slices.Contains(kept, path) {
			err = errors.Join(err, s.writePlace(path, next(path)))
		}
	}
	return err
}

// Forget drops the mark that a repository in repoDir is held to, so that its next
// writer starts afresh. Waiting events stay, for whichever repository is there.
func Forget(repoDir string) error {
	// There can be one for the path, one for a link's target, and some that came with a move.
	for range 8 {
		s, err := Locate(repoDir)
		if err != nil {
			return nil //nolint:nilerr // with no configuration folder nothing is remembered
		}
		m := s.Mark(s.Identity())
		if m == nil {
			m = s.movedHere(IdentityOf(repoDir))
		}
		if m == nil {
			return nil
		}
		if err := s.forget(m, repoDir); err != nil {
			return fmt.Errorf("forgetting what stood at %s: %w", repoDir, err)
		}
	}
	return nil
}

// forget syncs, unlike all else here: a mark that came back would be a false alarm.
func (s *Site) forget(m *Mark, repoDir string) error {
	a, found := m.about()
	given, err := disk.Abs(repoDir)
	if err != nil {
		return err
	}
	// If only a link to the repository was here, the repository keeps its mark.
	linked := found && !disk.SameFile(a.paths[0], repoDir) && stands(a.paths[0], m.identity)
	next := func(path string) place { return place{state: vacant, name: successor(path, m.name)} }
	err = s.leave(m, append([]string{given}, s.paths...), nil, next)
	if !linked {
		err = errors.Join(err, s.leave(m, a.paths, nil, next), os.RemoveAll(m.dir))
		if p, _ := s.readPlace(s.paths[0]); p.state != marked {
			err = errors.Join(err, s.writePlace(s.paths[0], place{state: vacant, name: m.name}))
		}
		_ = os.Remove(filepath.Dir(m.dir)) // unless a copy has a mark
	}
	if err != nil {
		return err
	}
	return disk.SyncRoot(filepath.Dir(s.placeFile(given)))
}
