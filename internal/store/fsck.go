package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/refs"
	"github.com/dsmlog/dsm/verdict"
)

// Fsck is [Store.Verify] that also checks bodies' form, blobs, indexes, refs,
// anchors and caches, and notes stray files. It judges the store and not a trail,
// so a repository with no shard passes.
func (s *Store) Fsck(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	f := &fsck{s: s, attached: map[objects.ID]attachment{}}
	visit := options.Visit
	options.EveryAnchor = true
	options.Visit = func(r *objects.Record) error {
		for _, blob := range r.Blobs {
			f.attached[blob.ID] = attachment{blob, r.Shard, r.Seq}
		}
		if visit != nil {
			return visit(r)
		}
		return nil
	}
	report, err := (&verification{s: s, options: options}).run(ctx)
	if err == nil {
		err = s.noteConflicts(report)
	}
	if err != nil {
		return nil, err
	}
	f.report = report
	for _, r := range slices.Compact(append(slices.Clone(report.Shards), report.Journal)) {
		if err := errors.Join(f.shardFiles(r), ctx.Err()); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(f.blobs(ctx, len(options.Shards) == 0), f.snapshot(), f.strays()); err != nil {
		return nil, err
	}
	for _, r := range append(slices.Clone(report.Shards), report.Journal) {
		report.Status = report.Status.Worse(r.Status)
	}
	return report, nil
}

type fsck struct {
	s        *Store
	report   *verdict.Report
	attached map[objects.ID]attachment
}

// attachment is the last entry that names a blob.
type attachment struct {
	objects.Blob
	shard string
	seq   uint64
}

func (f *fsck) stray(name string) {
	const maxStrays = 100
	if len(f.report.Notes) < maxStrays {
		f.report.Notes = append(f.report.Notes, verdict.Finding{Code: "stray_file", File: name, Message: "dsm does not read this file"})
	}
}

func (f *fsck) shardFiles(r *verdict.Shard) error {
	l, err := f.s.listPacks(r.ID)
	if err != nil {
		return err
	}
	for _, name := range l.strays() {
		f.stray(name)
	}
	for _, name := range l.packs() {
		if r.Pruned {
			f.stray(name)
		}
	}
	cutting := slices.ContainsFunc(r.Cuts, func(cut verdict.Cut) bool { return cut.Pending })
	if r.Status != verdict.OK || cutting || r.Pruned {
		return nil // the packs come first
	}
	for _, p := range l.closed {
		if err := f.s.judgeIndex(r, p); err != nil {
			return err
		}
	}
	ref, err := refs.Read(f.s.fs, r.ID)
	if errors.Is(err, fault.ErrDamaged) {
		r.Fail(verdict.Tampered, verdict.Finding{Code: "ref_damaged", File: refs.Path(r.ID), Message: err.Error(), Hint: "remove it, then run: dsm reconcile"})
		return nil
	}
	if err == nil && ref.IsZero() && r.Total > 0 {
		r.Note(verdict.Finding{Code: "ref_torn", File: refs.Path(r.ID), Hint: "dsm reconcile",
			Message: "the ref is missing or torn; the next writer rebuilds it from the pin"})
	}
	return err
}

// blobs checks the attached blobs and, if all is set, the others.
func (f *fsck) blobs(ctx context.Context, all bool) error {
	var ids []objects.ID
	for id := range f.attached {
		ids = append(ids, id)
	}
	err := disk.Walk(f.s.fs, blobsDir, func(name string, _ int64) error {
		id, err := objects.ParseID(strings.ReplaceAll(strings.TrimPrefix(name, blobsDir), "/", ""))
		if err != nil || objects.BlobPath(id) != name {
			f.stray(name)
		} else if all {
			ids = append(ids, id)
		}
		return nil
	})
	slices.SortFunc(ids, func(a, b objects.ID) int { return bytes.Compare(a[:], b[:]) })
	for _, id := range slices.Compact(ids) {
		if err = errors.Join(err, ctx.Err()); err == nil {
			err = f.blob(id)
		}
	}
	return err
}

func (f *fsck) blob(id objects.ID) error {
	user, attached := f.attached[id]
	finding := verdict.Finding{File: objects.BlobPath(id), Hint: "store the file again with: dsm hash-object -w FILE"}
	switch _, err := f.s.checkBlob(id); {
	case errors.Is(err, fault.ErrDamaged):
		finding.Code, finding.Message = "blob_damaged", err.Error()
	case !errors.Is(err, fault.ErrNotFound):
		return err
	case !attached:
		return nil
	default:
		if excused, err := f.excused(user); err != nil || excused {
			return err
		}
		finding.Code, finding.Message = "blob_missing", err.Error()
	}
	i := slices.IndexFunc(f.report.Shards, func(r *verdict.Shard) bool { return r.ID == user.shard })
	if i < 0 {
		f.report.Fail(verdict.Tampered, finding)
		return nil
	}
	finding.Seq, finding.Message = &user.seq, fmt.Sprintf("entry %d attaches %q, but %s", user.seq, user.Name, finding.Message)
	f.report.Shards[i].Fail(verdict.Tampered, finding)
	return nil
}

// excused looks again at a missing blob. An erasure or a prune may have removed it
// since its entry was read, and a restore may have brought it back.
func (f *fsck) excused(user attachment) (bool, error) {
	if erased, err := f.s.isErased(user.shard, user.seq); err != nil || erased {
		return erased, err
	}
	if f.s.isPruned(user.shard) {
		return true, nil
	}
	_, err := f.s.checkBlob(user.ID)
	return err == nil, nil
}

// snapshot fails one that writers would accept but that the journal does not give.
func (f *fsck) snapshot() error {
	stored, err := disk.ReadFile(f.s.fs, snapshotFile, maxSnapshot)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) {
		return nil
	}
	claimed := journal.ParseSnapshot(stored)
	if claimed == nil {
		return err
	}
	r, err := f.s.replay(journal.NewState(), claimed.At.Size)
	if err != nil || r.At != claimed.At {
		return err
	}
	want, err := r.Snapshot()
	if err == nil && !bytes.Equal(stored, want) && r.err() == nil {
		f.report.Fail(verdict.Tampered, verdict.Finding{Code: "cache_forged", File: snapshotFile, Hint: "rebuild it with: dsm gc",
			Message: "the cache of the journal's state is not what the journal says"})
	}
	return err
}

func (f *fsck) strays() error {
	_, strays, err := f.s.listAnchors()
	if err != nil {
		return err
	}
	for _, name := range strays {
		f.stray(name)
	}
	for _, dir := range []string{".", packsDir, pinsDir, refsDir, disk.TempDir} {
		entries, err := disk.List(f.s.fs, dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			switch name := entry.Name(); {
			case dir == disk.TempDir && disk.IsTempName(name):
				f.report.Notes = append(f.report.Notes, verdict.Finding{Code: "temporary_file", File: path.Join(dir, name),
					Message: "a write is under way, or was interrupted", Hint: "dsm gc"})
			case dir == disk.TempDir, dir == "." && !ownName(name),
				dir != "." && objects.CheckShardName(name) != nil, dir == packsDir && entry.Mode().IsRegular():
				f.stray(path.Join(dir, name))
			}
		}
	}
	return nil
}
