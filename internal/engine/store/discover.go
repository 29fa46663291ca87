package store

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/objects"
)

// absence is the error for a directory that holds no repository.
type absence struct {
	error
	marked bool
}

func (a *absence) Unwrap() error { return a.error }

func notARepository(dir string) error {
	return &absence{error: fault.NotFound("%s is not a dsm repository", dir).WithHint("create one with: dsm init")}
}

func gone(dir string) error {
	return &absence{marked: true, error: fault.NotFound("the repository that this user wrote at %s is gone", dir).
		WithHint("put it back, start a new one there with: dsm init, or drop its mark with: dsm doctor --forget")}
}

// IsGone reports whether an error of [Open], [Discover] or [DiscoverFrom] says that
// a repository which this user wrote has vanished, and not that there never was one.
func IsGone(err error) bool {
	a, ok := errors.AsType[*absence](err)
	return ok && a.marked
}

// markedAt returns the identity that this user's mark expects in dir, or the zero ID.
func markedAt(dir string) objects.ID {
	site, err := local.Locate(dir)
	if err != nil {
		return objects.ID{}
	}
	return site.Identity()
}

// InitDir returns where a new repository goes: in explicit, else in
// $DSM_DATA_DIR, else in ./.dsm.
func InitDir(explicit string) string { return cmp.Or(explicit, os.Getenv("DSM_DATA_DIR"), defaultDir) }

// Discover returns the directory that a command works on: explicit, else
// $DSM_DATA_DIR, else what [DiscoverFrom] finds from the working directory.
func Discover(explicit string) (string, error) {
	if dir := cmp.Or(explicit, os.Getenv("DSM_DATA_DIR")); dir != "" {
		return dir, nil
	}
	return DiscoverFrom(".")
}

// DiscoverFrom returns the nearest .dsm at or above start, else start's "data" if
// that holds a store, whether ours or one with a shards directory. From a linked
// git worktree that has none of its own, it looks in the main work tree first.
//
// It does not pass over a repository that is gone. It then returns that directory
// together with an error for which [IsGone] holds. It refuses a stranger's.
func DiscoverFrom(start string) (string, error) {
	start, err := filepath.Abs(start)
	if err != nil {
		return "", err
	}
	var lost string
	var lostIdentity objects.ID
	for folder := range git.Upwards(start) {
		dir := filepath.Join(folder, defaultDir)
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			if lost == "" || local.IdentityOf(dir) == lostIdentity { // it was moved up here
				return found(dir)
			}
			break
		}
		if lost == "" {
			if lostIdentity = markedAt(dir); !lostIdentity.IsZero() {
				lost = dir
			}
		}
	}
	if lost != "" {
		return lost, gone(lost)
	}
	data := filepath.Join(start, "data")
	if _, err := os.Stat(filepath.Join(data, formatFile)); err == nil {
		return found(data)
	}
	if _, err := os.Stat(filepath.Join(data, "shards")); err == nil { // which is only ever read
		return data, nil
	}
	return "", fault.NotFound("no dsm repository at or above %s", start).
		WithHint("create one with: dsm init, or name one with --data-dir")
}

func found(dir string) (string, error) {
	if err := refuseStranger(dir); err != nil {
		return "", err
	}
	return dir, nil
}
