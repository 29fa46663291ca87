package source

import (
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// Within returns the trail of a project's folder, or the path itself if it holds none.
func Within(path string) string {
	if info, err := os.Stat(filepath.Join(path, ".dsm")); err == nil && info.IsDir() {
		return filepath.Join(path, ".dsm")
	}
	return path
}

// ProjectOf returns the folder in which a repository's recorded paths start, or "" if it is not
// at hand: the work tree that one is in if the trail is the project's, and else the one around the trail.
func ProjectOf(s *store.Store) string {
	beside := filepath.Dir(s.Dir())
	if !s.Reader().IsHome() {
		return ""
	} else if here, err := os.Getwd(); err == nil && git.Top(here) != "" {
		if found, _ := store.Discover(""); found == s.Dir() {
			return git.Top(here)
		}
	}
	if top := git.Top(beside); top != "" {
		return top
	}
	return beside
}
