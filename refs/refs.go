// Package refs keeps a shard's ref: a text file of one line, the ID of its tip.
//
// A ref is overwritten in place, because a rename would cost several times a
// commit's one fsync. It may therefore be stale or torn after a crash, and is
// then rebuilt from the pin.
package refs

import (
	"io"
	"os"
	"path"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

const size = int64(len("v1:\n") + 2*len(objects.ID{}))

// Path returns where in a repository a shard's ref is kept.
func Path(shard string) string { return path.Join("refs", shard) }

// Read returns the ID that a ref names, or zero if the ref is missing or torn.
func Read(fsys billy.Filesystem, shard string) (objects.ID, error) {
	text, err := disk.ReadFile(fsys, Path(shard), size+2)
	if err != nil && !disk.Missing(err) {
		return objects.ID{}, err
	}
	id, _ := objects.ParseID(strings.TrimSpace(string(text)))
	return id, nil
}

// Replace sets a ref atomically and durably, or removes it if tip is zero. A ref
// that moves back needs this, since its old value will be outside the chain.
func Replace(fsys billy.Filesystem, shard string, tip objects.ID) error {
	if tip.IsZero() {
		return disk.Remove(fsys, Path(shard))
	}
	return disk.WriteFile(fsys, Path(shard), []byte(tip.String()+"\n"))
}

// Writer moves a ref. The caller holds the shard's lock.
type Writer struct{ file billy.File }

// OpenWriter opens a ref, creating it if need be.
func OpenWriter(fsys billy.Filesystem, shard string) (*Writer, error) {
	file, err := disk.Open(fsys, Path(shard), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	stored, err := file.Seek(0, io.SeekEnd)
	if err == nil && stored > size {
		err = file.Truncate(0)
	}
	if err != nil {
		disk.Close(file)
		return nil, err
	}
	return &Writer{file}, nil
}

// Set overwrites the ref without syncing.
func (w *Writer) Set(tip objects.ID) error {
	err := disk.WriteAt(w.file, []byte(tip.String()+"\n"), 0)
	if err != nil {
		// Half of one ID over another would name an entry outside the chain,
		// which is a finding. An empty ref is only torn.
		_ = w.file.Truncate(0)
	}
	return err
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }
