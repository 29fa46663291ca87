package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// HashedName returns a file's name for parts that may hold anything.
func HashedName(parts ...string) string {
	sum := objects.Sum(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:16])
}

// WatchDir returns the folder, which it does not create, where recorders keep copies of
// files while a call runs. Each repository's is in one parent.
func WatchDir(repoDir string) (string, error) {
	root, err := Dir()
	return filepath.Join(root, "watch", nameOf(disk.Resolved(repoDir))), err
}

// EmptyWatches destroys those copies. Each file stays, so that its call can tell.
func EmptyWatches(repoDir string) (failure error) {
	dir, err := WatchDir(repoDir)
	if err != nil {
		return nil // then none was kept
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if err := os.Truncate(filepath.Join(dir, entry.Name()), 0); !disk.Missing(err) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}
