package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/objects"
)

// Attach stores a file as a blob under its base name.
func (s *Store) Attach(path string) (objects.Blob, error) {
	file, err := os.Open(path)
	if err != nil {
		return objects.Blob{}, fmt.Errorf("cannot attach: %w", err)
	}
	defer file.Close()
	return s.PutBlob(filepath.Base(path), file)
}
