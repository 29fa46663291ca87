package mirror

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
)

// takeBlobs copies the attachments of the new entries, no larger than those say.
func (r *receiver) takeBlobs() error {
	for id := range r.attached {
		if err := r.takeBlob(id); errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) {
			return r.originDamaged(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// takeBlob copies one of r.attached, unless the copy has it.
func (r *receiver) takeBlob(id objects.ID) error {
	stamp, err := disk.StampOf(r.stage, objects.BlobPath(id))
	if err = errors.Join(err, r.ctx.Err()); err != nil || stamp.Exists() {
		return err
	}
	plain, claimed, err := r.openBlob(id)
	if err != nil {
		return err
	}
	defer disk.Close(plain)
	if size := r.attached[id]; claimed != size {
		return fault.Damaged("%s claims %d bytes, and its entry says %d", objects.BlobPath(id), claimed, size)
	}
	if err = r.staged.Files().WriteBlob(id, plain); err == nil {
		r.result.Blobs++
	}
	return err
}

// retakeBlobs copies again the attachments that the copy has lost. Only the entries
// say which it needs, so they are read only if its blobs are not those that the last
// transfer left. That asks nothing of the origin, which a web server could not list.
func (r *receiver) retakeBlobs() error {
	held, err := r.heldBlobs()
	if err != nil {
		return err
	}
	complete := r.old.At.Size == 0 || digestOf(held) == r.remembered.Blobs
	if !complete {
		if complete, err = r.takeLostBlobs(); err != nil || !complete {
			return err // with no digest, the next transfer looks again
		}
	}
	written, removed, err := r.stage.Changes()
	for _, name := range removed {
		if id, ok := chain.BlobID(name); ok {
			delete(held, id)
		}
	}
	for _, name := range written {
		if id, ok := chain.BlobID(name); ok {
			held[id] = true
		}
	}
	r.settings.Blobs = digestOf(held)
	return err
}

// heldBlobs lists the copy's blobs as they were before this transfer.
func (r *receiver) heldBlobs() (map[objects.ID]bool, error) {
	held := map[objects.ID]bool{}
	dirs, err := disk.List(r.base, chain.BlobsDir)
	for i := 0; i < len(dirs) && err == nil; i++ {
		if !dirs[i].IsDir() {
			continue
		}
		var names []string
		names, err = disk.Names(r.base, path.Join(chain.BlobsDir, dirs[i].Name()))
		for _, name := range names {
			if id, err := objects.ParseID(dirs[i].Name() + name); err == nil {
				held[id] = true
			}
		}
	}
	return held, err
}

func digestOf(blobs map[objects.ID]bool) string {
	digest := sha256.New()
	for _, id := range chain.SortedIDs(blobs) {
		_, _ = digest.Write(id[:]) // never fails
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// takeLostBlobs reports whether the copy now has all that its entries attach. One that
// the origin has lost too stops nothing: the copy is no worse for taking new entries.
func (r *receiver) takeLostBlobs() (complete bool, err error) {
	needed, complete, err := r.neededBlobs()
	if err != nil {
		return false, err
	}
	for _, id := range chain.SortedIDs(needed) {
		if err := r.takeBlob(id); errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) {
			r.result.Lacking, complete = append(r.result.Lacking, id), false
		} else if err != nil {
			return false, err
		}
	}
	return complete, nil
}

// neededBlobs returns what the copy's bodies attach, but for erased ones, and whether all could be read.
func (r *receiver) neededBlobs() (needed map[objects.ID]bool, all bool, err error) {
	scopes, err := r.staged.Reader().AllScopes(r.state, func(string) bool { return true })
	if err != nil {
		return nil, false, err
	}
	needed, all = map[objects.ID]bool{}, true
	for _, sc := range scopes {
		history := r.state.History(sc.Shard)
		q := &chain.Query{NeedsBody: chain.MayAttach, Match: func(e *objects.Record) bool { return len(e.Blobs) > 0 && !history.IsErased(e.Seq) }}
		for record, err := range r.staged.Reader().ReadScope(sc, q) {
			if errors.Is(err, fault.ErrDamaged) {
				all = false
				continue
			} else if err = errors.Join(err, r.ctx.Err()); err != nil {
				return nil, false, err
			}
			for _, blob := range record.Blobs {
				needed[blob.ID], r.attached[blob.ID] = true, blob.Size
			}
		}
	}
	return needed, all, nil
}

// quarantineBlobs moves the blobs that only a shard's quarantined bodies attach.
func (r *receiver) quarantineBlobs(shard string) error {
	// A query that matches every body has the dry run gather all their blobs.
	bodies := chain.NewCopies(new(chain.Query), map[objects.ID]bool{})
	if _, err := r.staged.Files().ScrubQuarantine(shard, bodies, false); err != nil || len(bodies.Blobs) == 0 {
		return err
	}
	unused, err := r.staged.Reader().UnusedBlobs(r.state, chain.SortedIDs(bodies.Blobs), func(*objects.Record) bool { return false })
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
		err = r.staged.Files().Quarantine(chain.QuarantinedBlob(shard, id), io.NewSectionReader(file, 0, size))
		if disk.Close(file); err == nil {
			err = r.stage.Remove(objects.BlobPath(id))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
