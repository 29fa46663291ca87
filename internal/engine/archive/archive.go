// Package archive writes and checks the archive of a sealed shard: one tar file
// holding manifest.json and a repository with the journal and that shard alone.
package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// manifestFile is the archive's first member, and a copy of the seal in its journal.
const manifestFile = "manifest.json"

var kind = Kind{Noun: "archive", Own: []string{manifestFile}}

// Name returns the file name for a shard's archive. The seal's ID keeps apart
// the archives of different repositories.
func Name(t journal.Tombstone) string { return fmt.Sprintf("%s-%s.tar", t.Shard, t.ID.Short()) }

func manifest(t journal.Tombstone) ([]byte, error) {
	text, err := json.Marshal(t.Seal)
	return append(text, '\n'), err
}

// Archive is an archive that is open for reading.
type Archive struct {
	// Store reads the repository inside.
	Store *store.Store
	// Shard is the one that the manifest names.
	Shard    string
	files    *readfs.Tar
	manifest []byte
	closer   io.Closer
}

// IsFile reports whether a path names a tar file, by the mark in its first header.
// It leaves a pipe unread, and goes by the name of a file that this user may not read.
func IsFile(name string) bool {
	file, _, err := readfs.OpenRegular(name)
	if err != nil {
		return errors.Is(err, fs.ErrPermission) && filepath.Ext(name) == ".tar"
	}
	defer disk.Close(file)
	start := make([]byte, readfs.TarHeaderSize)
	n, _ := io.ReadFull(file, start) // whoever reads it next reports an error
	return readfs.IsTar(start[:n])
}

// Open opens the archive at a path.
func Open(name string) (*Archive, error) {
	file, size, err := readfs.OpenRegular(name)
	if err != nil {
		return nil, disk.ExplainUnreadable(name, err)
	}
	a, err := Read(name, file, size)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	a.closer = file
	return a, nil
}

// Read opens the archive in file. It checks only its outline.
func Read(name string, file io.ReaderAt, size int64) (*Archive, error) {
	files, err := readfs.NewTar(name, file, size)
	if err != nil {
		return nil, err
	}
	a := &Archive{files: files}
	var seal journal.Seal
	if a.manifest, err = disk.ReadFile(files, manifestFile, objects.MaxBody); err != nil && !disk.Missing(err) {
		return nil, err
	}
	if json.Unmarshal(a.manifest, &seal) != nil || objects.CheckShardName(seal.Shard) != nil || objects.Reserved(seal.Shard) {
		return nil, fault.Damaged("%s is not a shard's archive: it has no %s that names a shard", name, manifestFile)
	}
	a.Shard = seal.Shard
	a.Store, err = store.OpenFS(files, store.Options{})
	if errors.Is(err, fault.ErrNotFound) {
		err = fault.Damaged("%s is not a shard's archive: it holds no repository", name)
	}
	return a, err
}

// Close closes the file that [Open] opened.
func (a *Archive) Close() error { return a.closer.Close() }

// Tombstone returns the seal that the archive's journal gives its shard, if any.
func (a *Archive) Tombstone() (journal.Tombstone, bool) {
	l := a.lifecycle()
	return l.Tombstone, !l.ID.IsZero()
}

func (a *Archive) lifecycle() Lifecycle {
	sealed, _ := Sealed(a.Store) // Verify reports a failed journal
	if i := slices.IndexFunc(sealed, func(l Lifecycle) bool { return l.Shard == a.Shard }); i >= 0 {
		return sealed[i]
	}
	return Lifecycle{}
}

// Verify checks the shard, its attachments and the journal, that they are what
// the seal describes, and that the file holds nothing else.
func (a *Archive) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	if len(options.Shards) > 0 && !slices.Equal(options.Shards, []string{a.Shard}) {
		return nil, fault.NotFound("the archive holds only the shard %q", a.Shard)
	}
	options.Shards = []string{a.Shard}
	report, err := kind.Inspect(ctx, a.Store.Reader(), a.files, options)
	if err != nil {
		return nil, err
	}
	shard := report.Shards[0]
	t, sealed := a.Tombstone()
	if text, _ := manifest(t); !sealed || !bytes.Equal(text, a.manifest) {
		kind.Fail(report, "manifest_mismatch", manifestFile, "the manifest is not the seal that the journal holds")
	} else if shard.Pruned || shard.Total != t.Size {
		kind.Fail(report, "archive_incomplete", "", fmt.Sprintf("the archive does not hold the %d entries that were sealed", t.Size))
	}
	report.Scope += " An archive knows nothing of a revocation or an erasure made after it was written."
	return report, nil
}

// Check is Verify for a caller that needs only a yes, or the first reason for a no.
func (a *Archive) Check(ctx context.Context, options verify.Options) error {
	report, err := a.Verify(ctx, options)
	if err != nil || report.OK() {
		return err
	}
	return fault.Damaged("the archive does not verify: %s", report.AllFindings()[0].Message).
		WithHint("see why with: dsm verify %s", text.Shell(a.files.Root()))
}

// CheckIsOf is Check that also ties the archive to a seal. That needs no key, which
// an archive older than a rotation would not know.
func (a *Archive) CheckIsOf(ctx context.Context, t journal.Tombstone) error {
	if err := a.Check(ctx, verify.Options{}); err != nil {
		return err
	}
	return a.MustBeOf(t)
}

// MustBeOf fails unless the archive's journal holds a seal.
func (a *Archive) MustBeOf(t journal.Tombstone) error {
	if own, _ := a.Tombstone(); own.ID != t.ID {
		return fault.Damaged("the file is the archive of another seal")
	}
	return nil
}

// VerifyFile is [Archive.Verify] for a path. A file too damaged to open gets a verdict too.
func VerifyFile(ctx context.Context, name string, options verify.Options) (*verdict.Report, error) {
	a, err := Open(name)
	if errors.Is(err, fault.ErrDamaged) {
		return kind.Unreadable("archive_damaged", name, err.Error()), nil
	} else if err != nil {
		return nil, err
	}
	defer disk.Close(a)
	return a.Verify(ctx, options)
}
