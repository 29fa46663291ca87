package store

import (
	"bytes"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// FileWriter takes the files of a copy, by their paths in a repository.
type FileWriter func(name string, size int64, data io.Reader) error

// Bytes writes a file that is held in memory.
func (write FileWriter) Bytes(name string, data []byte) error {
	return write(name, int64(len(data)), bytes.NewReader(data))
}

// CopySealed writes a repository that holds the journal and one sealed shard,
// with its attachments. The files are opened under the locks and read after, so
// they are of one moment and yet no writer waits for the copy.
func (s *Store) CopySealed(shard string, write FileWriter) error {
	c := &heldCopy{s: s}
	defer c.close()
	c.addBytes(formatFile, []byte(formatText))
	var blobs []objects.ID
	err := s.asAdmin(shared, shard, "archiving", func(a adminTail) error {
		known := a.state.Shard(shard)
		if gone, err := s.prunedAway(known); err != nil {
			return err
		} else if gone {
			return prunedError(shard)
		}
		if tombstone := a.state.History(shard).Tombstone; tombstone == nil || tombstone.Size != known.Final {
			return fault.Refused("shard %q is not as it was sealed, so it cannot be archived", shard)
		}
		blobs = a.state.History(shard).Tombstone.Blobs
		if err := c.addShard(a.tail); err != nil {
			return err
		}
		return c.addJournal()
	})
	if err == nil {
		err = c.writeTo(write)
	}
	if err != nil || len(blobs) == 0 {
		return err
	}
	return s.copyAttached(shard, write)
}

// copyAttached leaves out a blob that the shard no longer attaches, even if another shard does.
func (s *Store) copyAttached(shard string, write FileWriter) error {
	attached := map[objects.ID]bool{}
	for r, err := range s.Log(shard, Query{Match: func(r *objects.Record) bool { return len(r.Blobs) > 0 }}) {
		if err != nil {
			return err
		}
		for _, blob := range r.Blobs {
			attached[blob.ID] = true
		}
	}
	return s.writeBlobs(attached, write)
}

func (s *Files) writeBlobs(ids map[objects.ID]bool, write FileWriter) error {
	for _, id := range sortedIDs(ids) {
		file, size, err := disk.OpenSized(s.FS, objects.BlobPath(id))
		if disk.Missing(err) {
			return fault.Damaged("the attachment %s is missing", id).WithHint("find the entry with: dsm fsck")
		} else if err != nil {
			return err
		}
		err = write(objects.BlobPath(id), size, io.NewSectionReader(file, 0, size))
		if disk.Close(file); err != nil {
			return err
		}
	}
	return nil
}

// heldCopy is files held open, which a later rename or removal cannot change.
type heldCopy struct {
	s       *Store
	files   []heldFile
	closers []io.Closer
}

type heldFile struct {
	name string
	data *io.SectionReader
}

func (c *heldCopy) close() {
	for _, file := range c.closers {
		disk.Close(file)
	}
}

func (c *heldCopy) addBytes(name string, data []byte) {
	c.files = append(c.files, heldFile{name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))})
}

func (c *heldCopy) writeTo(write FileWriter) error {
	for _, file := range c.files {
		if err := write(file.name, file.data.Size(), file.data); err != nil {
			return err
		}
	}
	return nil
}

// addJournal needs the repository's lock.
func (c *heldCopy) addJournal() error {
	_, err := c.s.record(nil, func(state *journal.State) ([]journal.Record, error) {
		t, err := c.s.loadTail(state, journal.Shard)
		if err != nil {
			return nil, err
		}
		defer t.close()
		return nil, c.addShard(t)
	})
	return err
}

// addShard takes a recovered shard, all of which is pinned. Indexes are derived, and stay behind.
func (c *heldCopy) addShard(t *tail) error {
	l, err := c.s.listPacks(t.shard)
	if err != nil {
		return err
	}
	var names []string
	for _, p := range l.closed {
		names = append(names, p.path())
	}
	if t.packSize > 0 {
		names = append(names, openPackPath(t.shard))
	}
	files := c.s.fs
	if t.shard != journal.Shard {
		files = c.s.Served()
	}
	for _, name := range names {
		file, size, err := disk.OpenSized(files, name)
		if err != nil {
			return err
		}
		c.closers, c.files = append(c.closers, file), append(c.files, heldFile{name, io.NewSectionReader(file, 0, size)})
	}
	return writeMarks(t.shard, t.at, t.pin.Last().Time, func(name string, data []byte) error {
		c.addBytes(name, data)
		return nil
	})
}

// writeMarks writes a copy's pin, of one line, and its ref.
func writeMarks(shard string, at journal.Mark, when time.Time, write func(name string, data []byte) error) error {
	line := pin.Line{Size: at.Size, Tip: at.Tip, Time: when, Action: "copy"}
	if err := write(pin.Path(shard), line.Encode(nil)); err != nil || at.Size == 0 {
		return err
	}
	return write(refsDir+"/"+shard, []byte(at.Tip.String()+"\n"))
}
