package store

import (
	"encoding/json"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// unsharedDir holds what the home must remember and no mirror, bundle or archive may carry.
const unsharedDir = "unshared"

// readUnshared leaves value as it is if the file is missing.
func (s *Store) readUnshared(name string, value any) error {
	text, err := disk.ReadFile(s.fs, name, maxSettings)
	if disk.Missing(err) {
		return nil
	} else if err == nil && json.Unmarshal(text, value) != nil {
		return fault.Damaged("the file %s in %s is damaged", name, s.Dir()).WithHint("restore it from a backup, or remove it")
	}
	return err
}

func (s *Store) writeUnshared(name string, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = disk.MakeDir(s.fs, path.Dir(name))
	}
	if err != nil {
		return err
	}
	return disk.WriteFile(s.fs, name, append(text, '\n'))
}
