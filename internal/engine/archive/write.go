package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// partialSuffix is fixed, so that the next attempt replaces what a crash leaves.
const partialSuffix = ".partial"

// Write writes a sealed shard's archive into a directory, and returns its name
// there. The file appears only once it is durable and has been read back and verified.
func Write(ctx context.Context, s *store.Store, t journal.Tombstone, dir billy.Filesystem, progress func(done, total uint64)) (string, error) {
	d := draft{t, progress, disk.HostOfRoot(s.Dir()), 0o600, func(write chain.FileWriter) error { return CopySealed(s, t.Shard, write) }}
	if replaced := disk.Replaced(dir.Join(dir.Root(), Name(t))); replaced != nil {
		d.like, d.mode = replaced, replaced.Mode().Perm()|0o600
	}
	return Name(t), d.put(ctx, dir, Name(t))
}

// Scrub replaces an archive that holds erased bodies, as safely as [Write] makes
// one, and reports whether it did. The new one has the journal of today, which accounts for them.
func Scrub(ctx context.Context, s *store.Store, l Lifecycle, dir billy.Filesystem, name string) (bool, error) {
	file, size, err := disk.OpenSized(dir, name)
	if err != nil {
		return false, disk.ExplainUnreadable(dir.Join(dir.Root(), name), err)
	}
	defer disk.Close(file)
	old, err := Read(dir.Join(dir.Root(), name), file, size)
	if err != nil {
		return false, err
	}
	held, err := old.Store.Files().CountBodies(ctx, l.Shard, l.Erased)
	// Damage could hide a body from the count, unless the archive is newer than each erasure.
	if err == nil && (held > 0 || !slices.Equal(old.lifecycle().Erased, l.Erased)) {
		err = old.CheckIsOf(ctx, l.Tombstone)
	}
	if err != nil {
		return false, err
	} else if held == 0 {
		// An interrupted write may have left a copy, or a rename that is not durable.
		return false, disk.Remove(dir, name+partialSuffix)
	}
	replaced, err := dir.Lstat(name)
	if err != nil {
		return false, err
	}
	d := draft{l.Tombstone, nil, replaced, replaced.Mode().Perm(), func(write chain.FileWriter) error {
		defer disk.Close(file) // Windows cannot replace an open file
		return copyArchived(ctx, s, old.Store, l.Shard, write)
	}}
	err = d.put(ctx, dir, name)
	return err == nil, err
}

// draft is an archive to be written.
type draft struct {
	journal.Tombstone
	progress func(done, total uint64)
	// like, if set, is a file whose owner and group the archive gets, with mode.
	like fs.FileInfo
	mode fs.FileMode
	copy func(chain.FileWriter) error
}

func (d draft) put(ctx context.Context, dir billy.Filesystem, name string) error {
	partial := name + partialSuffix
	file, err := disk.OpenPrivate(dir, partial, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if alone, err := disk.TryLock(file, true); err != nil || !alone {
		disk.Close(file)
		return errors.Join(err, fault.Refused("another process is writing %s", partial))
	}
	if f, ok := file.(disk.Owned); ok && d.like != nil {
		disk.Inherit(f, d.like, d.mode)
	}
	err = errors.Join(d.fill(ctx, file), file.Close())
	if err == nil {
		err = disk.Rename(dir, partial, name)
	}
	if err != nil {
		_ = dir.Remove(partial) // the cause matters more
		return fmt.Errorf("writing the archive %s: %w", dir.Join(dir.Root(), name), err)
	}
	return nil
}

func (d draft) fill(ctx context.Context, file billy.File) error {
	text, err := manifest(d.Tombstone)
	if err = errors.Join(err, file.Truncate(0)); err != nil {
		return err
	}
	out := readfs.NewTarWriter(file, d.Time)
	if err := out.Add(manifestFile, int64(len(text)), bytes.NewReader(text)); err != nil {
		return err
	}
	if err := d.copy(out.Add); err != nil {
		return err
	}
	if err := errors.Join(out.Close(), disk.Sync(file)); err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	a, err := Read(file.Name(), file, size)
	if err != nil {
		return err
	}
	return a.Check(ctx, verify.Options{Progress: d.progress})
}

// CopySealed writes a repository that holds the journal and one sealed shard,
// with its attachments. The files are opened under the locks and read after, so
// they are of one moment and yet no writer waits for the copy.
func CopySealed(s *store.Store, shard string, write chain.FileWriter) error {
	c := &heldCopy{s: s}
	defer c.close()
	c.addBytes(chain.FormatFile, []byte(chain.FormatText))
	var blobs []objects.ID
	err := s.AsAdmin(store.Shared, shard, "archiving", func(a store.AdminTail) error {
		known := a.State.Shard(shard)
		if gone, err := s.Reader().PrunedAway(known); err != nil {
			return err
		} else if gone {
			return view.PrunedError(shard)
		}
		if tombstone := a.State.History(shard).Tombstone; tombstone == nil || tombstone.Size != known.Final {
			return fault.Refused("shard %q is not as it was sealed, so it cannot be archived", shard)
		}
		blobs = a.State.History(shard).Tombstone.Blobs
		if err := c.addShard(a.Tail); err != nil {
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
	return copyAttached(s, shard, write)
}

// copyAttached leaves out a blob that the shard no longer attaches, even if another shard does.
func copyAttached(s *store.Store, shard string, write chain.FileWriter) error {
	attached := map[objects.ID]bool{}
	for r, err := range s.Log(shard, chain.Query{Match: func(r *objects.Record) bool { return len(r.Blobs) > 0 }}) {
		if err != nil {
			return err
		}
		for _, blob := range r.Blobs {
			attached[blob.ID] = true
		}
	}
	return s.Files().WriteBlobs(attached, write)
}

// heldCopy is files held open, which a later rename or removal cannot change.
type heldCopy struct {
	s       *store.Store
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

func (c *heldCopy) writeTo(write chain.FileWriter) error {
	for _, file := range c.files {
		if err := write(file.name, file.data.Size(), file.data); err != nil {
			return err
		}
	}
	return nil
}

// addJournal needs the repository's lock.
func (c *heldCopy) addJournal() error {
	_, err := c.s.Record(nil, func(state *journal.State) ([]journal.Record, error) {
		t, err := c.s.LoadTail(state, journal.Shard)
		if err != nil {
			return nil, err
		}
		defer t.Close()
		return nil, c.addShard(t)
	})
	return err
}

// addShard takes a recovered shard, all of which is pinned. Indexes are derived, and stay behind.
func (c *heldCopy) addShard(t *store.Tail) error {
	l, err := c.s.Files().ListPacks(t.Shard)
	if err != nil {
		return err
	}
	var names []string
	for _, p := range l.Closed {
		names = append(names, p.Path())
	}
	if t.PackSize > 0 {
		names = append(names, chain.OpenPackPath(t.Shard))
	}
	files := c.s.Files().FS
	if t.Shard != journal.Shard {
		files = c.s.Reader().Served()
	}
	for _, name := range names {
		file, size, err := disk.OpenSized(files, name)
		if err != nil {
			return err
		}
		c.closers, c.files = append(c.closers, file), append(c.files, heldFile{name, io.NewSectionReader(file, 0, size)})
	}
	return chain.WriteMarks(t.Shard, t.At, t.Pin.Last().Time, func(name string, data []byte) error {
		c.addBytes(name, data)
		return nil
	})
}

// copyArchived is [CopySealed] that takes the shard from an archive of it,
// without the bodies that have been erased and what only they attach.
func copyArchived(ctx context.Context, s *store.Store, archive *store.Store, shard string, write chain.FileWriter) error {
	c := &heldCopy{s: s}
	defer c.close()
	c.addBytes(chain.FormatFile, []byte(chain.FormatText))
	var state *journal.State
	err := s.AsAdmin(store.Shared, shard, "erasing from an archive", func(a store.AdminTail) error {
		if state = a.State; state.History(shard).Tombstone == nil {
			return fault.Refused("shard %q is not sealed", shard)
		}
		return c.addJournal()
	})
	if err != nil {
		return err
	}
	if _, err := restorable(archive, state, shard); err != nil {
		return err
	}
	if err := c.writeTo(write); err != nil {
		return err
	}
	sealed := state.History(shard).Tombstone
	blobs := map[objects.ID]bool{}
	if _, err := archive.Files().CopyShard(ctx, state, shard, pin.Line{Size: sealed.Size, Time: sealed.Time}, chain.Query{}, blobs, write); err != nil {
		return err
	}
	return archive.Files().WriteBlobs(blobs, write)
}
