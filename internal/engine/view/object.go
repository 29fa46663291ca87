package view

import (
	"bytes"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// Object is an entry, a body or a blob, as the bytes that were hashed.
type Object struct {
	ID objects.ID
	// Kind is "entry", "body" or "blob".
	Kind string
	Size int64
	Open func() (io.ReadCloser, error)
}

func objectOf(id objects.ID, kind string, data []byte) *Object {
	return &Object{id, kind, int64(len(data)), func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
}

// Object is [store.Store.Resolve] for any kind of object. A prefix that fits one entry
// names that entry here too, whatever else it fits.
func (v *View) Object(rev string) (*Object, error) {
	r, found, err := v.lookUp("", rev)
	if err != nil {
		return nil, err
	}
	if r != nil {
		found = &search{entries: []*objects.Record{r}}
	}
	if len(found.entries) == 0 {
		blobs, err := blobsMatching(v.Files, found.hex())
		if err != nil {
			return nil, err
		}
		if err := unique(rev, len(blobs)+len(found.bodies)); err != nil {
			return nil, err
		}
		if len(blobs) == 1 {
			return v.blobObject(blobs[0])
		}
		if len(found.bodies) == 1 {
			return bodyObject(found.bodies[0])
		}
		if found.entries = found.akas; len(found.entries) == 0 {
			return nil, found.nothing(rev)
		}
	}
	if err := unique(rev, len(found.entries)); err != nil {
		return nil, err
	}
	if r, err = verified(found.entries[0]); err != nil {
		return nil, err
	}
	return objectOf(r.ID, "entry", r.Entry.AppendJSON(nil)), nil
}

func bodyObject(r *objects.Record) (*Object, error) {
	if _, err := verified(r); err != nil {
		return nil, err
	}
	if r.Withheld {
		return nil, fault.NotFound("the body of %s@%d is withheld from this bundle", r.Shard, r.Seq)
	} else if r.Erased {
		return nil, fault.NotFound("the body of %s@%d was erased", r.Shard, r.Seq)
	}
	return objectOf(r.BodyID, "body", r.RawBody), nil
}

func (v *View) blobObject(id objects.ID) (*Object, error) {
	if err := v.refuseErasedBlob(id); err != nil {
		return nil, err
	}
	size, err := v.CheckBlob(id)
	if err != nil {
		return nil, err
	}
	return &Object{id, "blob", size, func() (io.ReadCloser, error) {
		r, _, err := objects.OpenBlob(v.Files.FS, id)
		return r, err
	}}, nil
}

func blobsMatching(files *chain.Files, digits string) (ids []objects.ID, err error) {
	entries, err := disk.List(files.FS, path.Join(chain.BlobsDir, digits[:2]))
	for _, entry := range entries {
		if id, err := objects.ParseID(digits[:2] + entry.Name()); err == nil && strings.HasPrefix(entry.Name(), digits[2:]) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// OpenBlob streams a blob and returns its size. It reads the blob through once
// first, so that no byte of a damaged one is handed out.
func (v *View) OpenBlob(id objects.ID) (io.ReadCloser, int64, error) {
	if err := v.refuseErasedBlob(id); err != nil {
		return nil, 0, err
	}
	if _, err := v.CheckBlob(id); err != nil {
		return nil, 0, err
	}
	return objects.OpenBlob(v.Files.FS, id)
}

// CheckBlob reads a blob through, and returns its size.
func (v *View) CheckBlob(id objects.ID) (size int64, err error) {
	defer func() {
		if v.MirrorFS != nil && errors.Is(err, fault.ErrDamaged) {
			err = fault.Damaged("%s", err.Error()).WithHint("%s", RetakeHint(objects.BlobPath(id), true))
		}
	}()
	r, _, err := objects.OpenBlob(v.Files.FS, id)
	if err != nil {
		return 0, err
	}
	defer disk.Close(r)
	return io.Copy(io.Discard, r)
}

// OwedFile lists the blobs that damage kept an erasure or a prune from removing.
// The bodies that named them are gone, so nothing else leads to them.
const OwedFile = chain.UnsharedDir + "/owed-blobs"

// OwedBlobs returns the blobs that [OwedFile] lists.
func OwedBlobs(files *chain.Files) (map[objects.ID]bool, error) {
	var ids []objects.ID
	err := files.ReadUnshared(OwedFile, &ids)
	owed := map[objects.ID]bool{}
	for _, id := range ids {
		owed[id] = true
	}
	return owed, err
}

// UnusedBlobs returns those of the blobs that only doomed records attach. It fails
// if a block that may name one cannot be read.
func (v *View) UnusedBlobs(state *journal.State, ids []objects.ID, doomed func(*objects.Record) bool) ([]objects.ID, error) {
	unused := map[objects.ID]bool{}
	for _, id := range ids {
		unused[id] = true
	}
	scopes, err := v.AllScopes(state, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	q := &chain.Query{Match: func(r *objects.Record) bool { return len(r.Blobs) > 0 }}
	for _, sc := range scopes {
		ranges := chain.Whole(sc.Span)
		if len(ids) <= maxIndexLookups {
			ranges = v.Files.Narrow(sc.Shard, sc.Span, false, chain.MentioningAny(ids))
		}
		for r, err := range v.ReadRanges(sc, ranges, q) {
			if errors.Is(err, fault.ErrNotFound) { // pruned meanwhile
				break
			} else if err != nil {
				return nil, err
			}
			if !doomed(r) {
				for _, blob := range r.Blobs {
					delete(unused, blob.ID)
				}
			}
		}
	}
	return chain.SortedIDs(unused), nil
}

// maxIndexLookups is about where reading a pack becomes quicker than asking its index.
const maxIndexLookups = 2048
