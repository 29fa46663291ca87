package store

import (
	"encoding/json"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// readUnshared leaves value as it is if the file is missing.
func (s *Files) readUnshared(name string, value any) error {
	text, err := disk.ReadFile(s.FS, name, maxSettings)
	if disk.Missing(err) {
		return nil
	} else if err == nil && json.Unmarshal(text, value) != nil {
		return fault.Damaged("the file %s in %s is damaged", name, s.FS.Root()).WithHint("restore it from a backup, or remove it")
	}
	return err
}

func (s *Files) writeUnshared(name string, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = disk.MakeDir(s.FS, path.Dir(name))
	}
	if err != nil {
		return err
	}
	return disk.WriteFile(s.FS, name, append(text, '\n'))
}
