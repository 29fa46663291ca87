package store

import (
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// refuseNewName holds a shard that has not been begun to [objects.CheckNewShardName].
// A reserved one is named after an agent, whose name was judged when it was registered.
func (s *Files) refuseNewName(shard string) error {
	err := objects.CheckNewShardName(shard)
	if err == nil || objects.Reserved(shard) {
		return nil
	}
	if packs, statErr := disk.StampOf(s.FS, packDir(shard)); statErr == nil && packs.Exists() {
		return nil
	}
	return err
}

// CheckShardIn refuses a name that the repository which [Discover] finds could never
// write, so that nothing waits in a spool for it. One that is away may have the shard.
func CheckShardIn(explicitDir, shard string) error {
	if err := objects.CheckShardName(shard); err != nil || objects.CheckNewShardName(shard) == nil {
		return err
	}
	dir, _ := Discover(explicitDir)
	s, err := Open(dir, Options{})
	if err != nil {
		return nil
	}
	defer s.Close()
	return s.refuseNewName(shard)
}
