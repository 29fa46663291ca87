// Package local keeps what this machine remembers of repositories, outside them.
//
// A mark is the memory of one repository: its identity, where it stands, and the
// tips that this user wrote to it. A place is the memory of one path: which mark
// it belongs to. A spool is a folder for a repository's waiting events.
//
//	places/HASH                     a path's place, found by the path alone
//	marks/IDENTITY/NAME/about       a mark, found by identity after a move
//	marks/IDENTITY/NAME/tips/*      its tips, a file for each shard
//	marks/IDENTITY/NAME/erasures/*  the entries that this user erased, likewise
//	marks/IDENTITY/NAME/journal     the state of its journal
//	copies/HASH                     the same for a mirror or a bucket, by its address
//	spool/NAME
//
// No folder is ever renamed, so a process that has looked one up can go on using
// it. Nothing lists more than the marks of one identity. A file that is torn or
// cannot be read counts as absent.
package local

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// Dir returns dsm's folder in the user's configuration folder. It may not exist.
func Dir() (string, error) {
	config, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(config, "dsm")
	// sudo may keep the caller's home, where a file of root's would stop the mark or the spool.
	if os.Geteuid() == 0 {
		if info, err := os.Stat(dir); err == nil {
			if _, foreign := disk.Foreign(info); foreign {
				return dir + "-root", nil
			}
		}
	}
	return dir, nil
}

// SpoolDir returns the folder, which it does not create, for the waiting events
// of the repository in repoDir. The repository may be missing or unmarked.
//
// The folder belongs to the marked repository even while another stands at its
// path. It stays the same after a move, under the old path and the new, and a
// repository that is created at a path takes it over from the one that was lost.
func SpoolDir(repoDir string) (string, error) {
	site, err := Locate(repoDir)
	if err != nil {
		return "", fmt.Errorf("no place for waiting events: %w", err)
	}
	name := site.place.name
	if site.place.state != marked {
		identity := IdentityOf(repoDir)
		if m := site.movedHere(identity); m != nil {
			name = m.name
		} else if !identity.IsZero() {
			name = site.freeName()
		}
	}
	return filepath.Join(site.root, "spool", name), nil
}
