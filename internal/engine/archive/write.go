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
	"github.com/dsmlog/dsm/internal/format/journal"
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
