package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
)

// RefuseInside refuses an output, which need not exist yet, that lies in any
// repository. It could replace evidence there, or be removed by a prune.
func RefuseInside(output string) error {
	resolved, err := disk.RealPath(output)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", output, err)
	}
	for dir := resolved; ; dir = filepath.Dir(dir) {
		// Either sign will do, since a damaged repository needs the care most.
		for _, sign := range []string{packsDir, pinsDir} {
			if _, err := os.Lstat(filepath.Join(dir, sign, journal.Shard)); err == nil {
				return fault.Invalid("%s is inside the repository %s", output, dir).WithHint("name a place outside it")
			}
		}
		if dir == filepath.Dir(dir) {
			return nil
		}
	}
}
