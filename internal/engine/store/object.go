package store

import (
	"bytes"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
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

// Object is [Store.Resolve] for any kind of object. A prefix that fits one entry
// names that entry here too, whatever else it fits.
func (s *View) Object(rev string) (*Object, error) {
	r, found, err := s.lookUp("", rev)
	if err != nil {
		return nil, err
	}
	if r != nil {
		found = &search{entries: []*objects.Record{r}}
	}
	if len(found.entries) == 0 {
		blobs, err := s.blobsMatching(found.hex())
		if err != nil {
			return nil, err
		}
		if err := unique(rev, len(blobs)+len(found.bodies)); err != nil {
			return nil, err
		}
		if len(blobs) == 1 {
			return s.blobObject(blobs[0])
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
	if r.Erased {
		return nil, fault.NotFound("the body of %s@%d was erased", r.Shard, r.Seq)
	}
	return objectOf(r.BodyID, "body", r.RawBody), nil
}

func (s *View) blobObject(id objects.ID) (*Object, error) {
	if err := s.refuseErasedBlob(id); err != nil {
		return nil, err
	}
	size, err := s.checkBlob(id)
	if err != nil {
		return nil, err
	}
	return &Object{id, "blob", size, func() (io.ReadCloser, error) {
		r, _, err := objects.OpenBlob(s.FS, id)
		return r, err
	}}, nil
}

func (s *View) blobsMatching(digits string) (ids []objects.ID, err error) {
	entries, err := disk.List(s.FS, path.Join(blobsDir, digits[:2]))
	for _, entry := range entries {
		if id, err := objects.ParseID(digits[:2] + entry.Name()); err == nil && strings.HasPrefix(entry.Name(), digits[2:]) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// PutBlob stores a file of any size durably, for an event to attach. Storing it
// again takes no more room, and mends a damaged copy.
func (s *Store) PutBlob(name string, r io.Reader) (objects.Blob, error) {
	blob, _, err := s.putNamedBlob(name, r)
	return blob, err
}

func (s *Store) putNamedBlob(name string, r io.Reader) (blob objects.Blob, fresh bool, err error) {
	if err := objects.CheckLabel("attachment name", name); err != nil {
		return blob, false, err
	}
	blob, fresh, err = s.putBlob(func(w io.Writer) (objects.Blob, error) { return objects.EncodeBlob(w, r) })
	blob.Name = name
	return blob, fresh, err
}

// PutEncodedBlob is [Store.PutBlob] for what [objects.EncodeBlob] has made, with that ID.
func (s *Store) PutEncodedBlob(id objects.ID, encoded io.Reader) error {
	_, _, err := s.putBlob(func(w io.Writer) (objects.Blob, error) {
		_, err := io.Copy(w, encoded)
		return objects.Blob{ID: id}, err
	})
	return err
}

// putBlob also reports whether the repository lacked the blob.
func (s *Store) putBlob(encode func(io.Writer) (objects.Blob, error)) (blob objects.Blob, fresh bool, err error) {
	// A slow source must not hold the repository's lock, so the file's own keeps gc off it.
	var temp *disk.Temp
	err = s.locked(shared, "", func() (err error) {
		if temp, err = disk.NewTemp(s.fs); err == nil {
			_, err = disk.TryLock(temp, true)
		}
		return err
	})
	if temp != nil {
		defer temp.Discard()
	}
	if err != nil {
		return blob, false, err
	}
	if blob, err = encode(temp); err == nil {
		err = s.await(blob.ID)
	}
	if err != nil {
		return objects.Blob{}, false, err
	}
	err = s.locked(shared, "", func() error {
		_, err := s.fs.Lstat(objects.BlobPath(blob.ID))
		fresh = disk.Missing(err)
		if err := disk.MakeDir(s.fs, path.Dir(objects.BlobPath(blob.ID))); err != nil {
			return err
		}
		return temp.Keep(objects.BlobPath(blob.ID))
	})
	return blob, fresh, err
}

// OpenBlob streams a blob and returns its size. It reads the blob through once
// first, so that no byte of a damaged one is handed out.
func (s *View) OpenBlob(id objects.ID) (io.ReadCloser, int64, error) {
	if err := s.refuseErasedBlob(id); err != nil {
		return nil, 0, err
	}
	if _, err := s.checkBlob(id); err != nil {
		return nil, 0, err
	}
	return objects.OpenBlob(s.FS, id)
}

func (s *View) checkBlob(id objects.ID) (size int64, err error) {
	defer func() {
		if s.mirror != nil && errors.Is(err, fault.ErrDamaged) {
			err = fault.Damaged("%s", err.Error()).WithHint("%s", retakeHint(objects.BlobPath(id), true))
		}
	}()
	r, _, err := objects.OpenBlob(s.FS, id)
	if err != nil {
		return 0, err
	}
	defer disk.Close(r)
	return io.Copy(io.Discard, r)
}
