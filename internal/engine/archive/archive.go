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
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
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
	} else if err == nil {
		a.Store.Files().HoldOnly(a.Shard)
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
		return Unreadable(name, err), nil
	} else if err != nil {
		return nil, err
	}
	defer disk.Close(a)
	return a.Verify(ctx, options)
}

// Unreadable returns the verdict on a file that [Read] found damaged.
func Unreadable(name string, damage error) *verdict.Report {
	return kind.Unreadable("archive_damaged", name, damage.Error())
}

// Kind is a kind of tar file that holds a repository.
type Kind struct {
	// Noun is what messages call it.
	Noun string
	// Own are its members beside the repository.
	Own []string
	// Anchors says whether it may hold checkpoints.
	Anchors bool
}

// Inspect is fsck for the repository inside a tar file. Such a file is written
// whole, so what a crash would excuse fails here, and so does any member that
// the chosen shards do not account for.
func (k Kind) Inspect(ctx context.Context, s *verify.Reader, files *readfs.Tar, options verify.Options) (*verdict.Report, error) {
	vouched, visit := map[string]bool{chain.FormatFile: true}, options.Visit
	options.NeedsBody = nil
	options.Visit = func(r *objects.Record) error {
		for _, blob := range r.Blobs {
			vouched[objects.BlobPath(blob.ID)] = true
		}
		if visit == nil {
			return nil
		}
		return visit(r)
	}
	report, err := s.Fsck(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, shard := range append(slices.Clone(options.Shards), journal.Shard) {
		vouched[pin.Path(shard)], vouched[refs.Path(shard)], vouched[chain.PackDir(shard)+"/*.pack"] = true, true, true
	}
	for _, name := range files.Names() {
		unread := slices.ContainsFunc(report.Notes, func(f verdict.Finding) bool { return f.File == name })
		isPack := strings.HasSuffix(name, ".pack") && vouched[path.Dir(name)+"/*.pack"]
		isAnchor := k.Anchors && path.Dir(name) == chain.AnchorsDir
		if !slices.Contains(k.Own, name) && (unread || !vouched[name] && !isPack && !isAnchor) {
			k.Fail(report, "stray_file", name, "the "+k.Noun+" holds a file that nothing in it vouches for")
		}
	}
	report.Notes = slices.DeleteFunc(report.Notes, func(f verdict.Finding) bool { return f.Code == "stray_file" })
	for _, r := range report.AllShards() {
		r.Notes = slices.DeleteFunc(r.Notes, func(f verdict.Finding) bool { return f.Code == "index_missing" })
		for _, note := range r.Notes {
			if slices.Contains([]string{"leftover_pack", "torn_tail", "ref_torn"}, note.Code) {
				k.Fail(report, note.Code, note.File, "the "+k.Noun+" is not as it was written: "+note.Message)
			}
		}
		text, _ := disk.ReadFile(files, pin.Path(r.ID), 1<<10) // a missing pin has failed already
		if r.PinStatus == verdict.AheadOfPin || bytes.IndexByte(text, '\n') != len(text)-1 {
			k.Fail(report, "pin_mismatch", pin.Path(r.ID), "the "+k.Noun+" is not as it was written: a pin is not one line that names the tip")
		}
		for i := range r.Findings {
			// The remedies for a repository are of no use to whoever holds a file.
			if r.Status != verdict.Unsupported && !slices.Contains([]string{"untrusted_key", "checkpoint_contradicted", "forked", "rolled_back"}, r.Findings[i].Code) {
				r.Findings[i].Hint = k.remedy()
			}
		}
	}
	return report, nil
}

func (k Kind) remedy() string { return "use another copy of the " + k.Noun }

// Fail records that a tar file was altered.
func (k Kind) Fail(report *verdict.Report, code, file, message string) {
	report.Fail(verdict.Tampered, verdict.Finding{Code: code, File: file, Message: message, Hint: k.remedy()})
}

// Unreadable returns the verdict on a tar file in which no entry could be checked.
func (k Kind) Unreadable(code, file, message string) *verdict.Report {
	report := verdict.New(verdict.TrustRepository, "Nothing in the file could be checked.")
	k.Fail(report, code, file, message)
	return report
}
