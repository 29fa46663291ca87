package store

import (
	"errors"
	"io"
	"path"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// A clone keeps the attachments that only cut entries use beside those entries,
// as quarantine/SHARD/objects/, which is neither read nor served.

func quarantinedBlob(shard string, id objects.ID) string {
	return path.Join(quarantineDir, shard, objects.BlobPath(id))
}

func isQuarantinedBlob(shard, name string) bool {
	return strings.HasPrefix(name, path.Join(quarantineDir, shard, blobsDir)+"/")
}

// quarantineBlobs moves the blobs that only a shard's quarantined bodies attach.
func (r *receiver) quarantineBlobs(shard string) error {
	// A query that matches every body has the dry run gather all their blobs.
	bodies := newCopies(new(Query), map[objects.ID]bool{})
	if _, err := r.staged.scrubQuarantine(shard, bodies, false); err != nil || len(bodies.blobs) == 0 {
		return err
	}
	unused, err := r.staged.unusedBlobs(r.state, sortedIDs(bodies.blobs), func(*objects.Record) bool { return false })
	if err != nil && !errors.Is(err, fault.ErrDamaged) { // which hides who uses them, so they stay
		return err
	}
	for _, id := range unused {
		file, size, err := disk.OpenSized(r.stage, objects.BlobPath(id))
		if disk.Missing(err) {
			continue
		} else if err != nil {
			return err
		}
		err = r.staged.quarantine(quarantinedBlob(shard, id), io.NewSectionReader(file, 0, size))
		if disk.Close(file); err == nil {
			err = r.stage.Remove(objects.BlobPath(id))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeQuarantinedBlobs destroys the copies of some blobs in every shard's quarantine.
func (s *Files) removeQuarantinedBlobs(ids map[objects.ID]bool) error {
	if len(ids) == 0 {
		return nil
	}
	return disk.Walk(s.FS, quarantineDir, func(name string, _ int64) error {
		id, err := objects.ParseID(path.Base(path.Dir(name)) + path.Base(name))
		if err == nil && ids[id] {
			return disk.Remove(s.FS, name)
		}
		return nil
	})
}
