package store

import (
	"bytes"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/refs"
	"github.com/dsmlog/dsm/verdict"
)

// Fsck is [Store.Verify] that also checks bodies' form, unattached blobs, indexes,
// refs, anchors and caches, and notes stray files. It judges the store and not a trail,
// so a repository with no shard passes.
func (s *Verifier) Fsck(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	options.EveryAnchor = true
	if options.Visit == nil { // so that each body is parsed
		options.Visit = func(*objects.Record) error { return nil }
	}
	v := &verification{s: s, options: options}
	report, err := v.run(ctx)
	if err == nil {
		err = s.judgeAsMirror(report)
	}
	if err != nil {
		return nil, err
	}
	f := &fsck{s: s, report: report}
	for _, r := range report.AllShards() {
		if err := errors.Join(f.shardFiles(r), s.noteRevived(v.journal.State, r), ctx.Err()); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(f.blobs(ctx, v.blobs, len(options.Shards) == 0 && !options.SkipAttachments), f.snapshot(), f.strays()); err != nil {
		return nil, err
	}
	for _, r := range report.AllShards() {
		report.Status = report.Status.Worse(r.Status)
	}
	return report, nil
}

type fsck struct {
	s      *Verifier
	report *verdict.Report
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
	ref, err := refs.Read(f.s.FS, r.ID)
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

// blobs notes strays among the blobs and, if all is set, checks and notes those that were not read.
func (f *fsck) blobs(ctx context.Context, read map[objects.ID]error, all bool) error {
	unread := map[objects.ID]bool{}
	err := disk.Walk(f.s.FS, blobsDir, func(name string, _ int64) error {
		id, isBlob := blobID(name)
		if !isBlob {
			f.stray(name)
			return nil
		}
		if _, seen := read[id]; seen || !all {
			return nil
		}
		switch _, err := f.s.checkBlob(id); {
		case err == nil:
			unread[id] = true
		case errors.Is(err, fault.ErrDamaged):
			f.report.Fail(verdict.Tampered, verdict.Finding{Code: "blob_damaged", File: name, Message: err.Error(), Hint: fault.Hint(err)})
		case !errors.Is(err, fault.ErrNotFound):
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return f.s.noteUnattached(f.report, unread)
}

// snapshot fails one that writers would accept but that the journal does not give.
func (f *fsck) snapshot() error {
	stored, err := disk.ReadFile(f.s.FS, snapshotFile, maxSettings)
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
		entries, err := disk.List(f.s.FS, dir)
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
